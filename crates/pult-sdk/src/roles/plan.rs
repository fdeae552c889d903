//! The role `plan`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use pult_api::automation::plan::PipelinePlan;
use pult_api::automation::run::MOST_STEPS;
use serde_json::Value;

use super::{Pipeline, contained, print};
use crate::Run;
use crate::log::say;
use crate::options::Options;
use crate::recorder::Recorder;
use crate::steps::Role;

const LONGEST_PASS: Duration = Duration::from_secs(20);

/// Makes a recording pass, and says why it stopped early, if it did.
pub async fn record(
    pipeline: &Pipeline<'_>,
    run: &str,
    input: &Value,
    recorder: &Arc<Recorder>,
) -> Option<String> {
    let run = Run::new(pipeline.name, run, Role::Recording(Arc::clone(recorder)));
    // Default values make code panic that real ones do not, and that is reported otherwise.
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| ()));
    let whole = async {
        contained((pipeline.start)(run.clone(), input)).await?;
        run.check_creations().await
    };
    let stop = tokio::select! {
        biased;
        () = recorder.is_over.notified() => Some(format!("it asks for more than {MOST_STEPS} steps")),
        outcome = whole => outcome.err().map(|error| format!("{error:#}")),
        () = tokio::time::sleep(LONGEST_PASS) => Some("it waits for something that is not a step".into()),
    };
    std::panic::set_hook(hook);
    stop
}

pub async fn show(pipeline: &Pipeline<'_>, options: &Options) -> Result<()> {
    let (input, recorder) = (options.input()?, Arc::default());
    (pipeline.check)(&input)?;
    let run = options.get("run").unwrap_or_else(|| "run".into());
    let incomplete = record(pipeline, &run, &input, &recorder).await;
    let steps = std::mem::take(&mut *recorder.steps.lock());
    if options.role.is_some() {
        return print(&serde_json::to_string(&PipelinePlan {
            pipeline: pipeline.name.into(),
            steps,
            incomplete,
        })?);
    }
    let width = steps.iter().map(|step| step.key.chars().count()).max().unwrap_or(0);
    for step in steps {
        let place = if step.machines.is_empty() {
            String::new()
        } else {
            format!(" on {}", step.machines.join(", "))
        };
        print(&format!("{:width$}  {:8}  {}{place}", step.key, step.type_name, step.what))?;
    }
    if let Some(cause) = incomplete {
        say(&format!("There may be more steps. With default values, the pipeline stopped here: {cause}"));
    }
    Ok(())
}
