//! The role `machine`: one attempt of one activity.

use std::io::Write as _;
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context as _, Result, anyhow};
use pult_api::automation::remote::{ActivityCall, ActivityResult, CALL_FILE, RESULT_FILE, RESULT_UNWRITTEN};
use serde_json::Value;

use super::{Pipeline, contained, plan};
use crate::activity::Permanent;
use crate::log::say;
use crate::recorder::Recorder;
use crate::{Activity, permanent};

const MOST_MESSAGE_BYTES: usize = 64 << 10;

pub async fn act(pipeline: &Pipeline<'_>) -> Result<()> {
    let file =
        |name| env::var_os(name).with_context(|| format!("{name} is not set; this role is for a node"));
    let (call, result_file) =
        (fs::read(file(CALL_FILE)?).context("cannot read the call")?, file(RESULT_FILE)?);
    // serde's own message could quote a secret.
    let call = pult_api::json::read(&call).map_err(|_| anyhow!("the call is not one that this SDK knows"))?;
    let result = match attempt(pipeline, call).await {
        Ok(value) => ActivityResult::Completed { value },
        Err(error) => {
            // A cut could leave half a secret, which the node would not know to mask.
            let message = Some(format!("{error:#}")).filter(|message| message.len() <= MOST_MESSAGE_BYTES);
            let message = message.unwrap_or_else(|| {
                eprintln!("{error:#}");
                "its error is over 64 KiB long; see the run's log".into()
            });
            ActivityResult::Failed { message, is_retryable: !error.is::<Permanent>() }
        }
    };
    let store = || {
        let mut file = fs::File::create(result_file)?;
        file.write_all(&serde_json::to_vec(&result)?)?;
        file.sync_data()
    };
    if let Err(error) = store() {
        say(&format!("cannot write the result: {error}"));
        // Any other exit would have a function that has completed run again.
        if matches!(result, ActivityResult::Completed { .. }) {
            std::process::exit(RESULT_UNWRITTEN.into());
        }
    }
    Ok(())
}

async fn attempt(pipeline: &Pipeline<'_>, mut call: ActivityCall) -> Result<Value> {
    let recorder = Arc::new(Recorder { wanted: Some(call.activity.clone()), ..Recorder::default() });
    let stop = plan::record(pipeline, &call.run_id, &call.run_input, &recorder).await;
    let function = recorder.found.lock().take().ok_or_else(|| {
        let stop = stop.map(|cause| format!(" (it stopped: {cause})")).unwrap_or_default();
        permanent(anyhow!(
            "the recording pass does not reach `{}`{stop}; name it in `run.register(..)` at the pipeline's start",
            call.activity
        ))
    })?;
    let input = call.input.take();
    contained(function(Activity(call), input)).await
}
