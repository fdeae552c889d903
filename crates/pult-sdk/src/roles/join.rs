//! Starting a run, or finding it, and taking its lease.

use std::time::Duration;

use anyhow::{Result, ensure};
use pult_api::automation::run::{LED_ELSEWHERE, Lead, Lease, RUN_ENDED, RUN_ENDING, RunState};
use pult_api::resource::{Accepted, Resource};
use pult_client::{Command, Link};
use serde_json::{Value, json};

use super::Pipeline;
use crate::log::say;
use crate::server::{Server, has_code, persistently};

const POLL: Duration = Duration::from_millis(200);

/// None if the run has ended, and this is its own token.
pub async fn find_or_start(
    server: &Server,
    pipeline: &Pipeline<'_>,
    id: &str,
    input: Value,
) -> Result<Option<RunState>> {
    // A wrong address fails at once. Only a server that has answered is waited for.
    let found = match server.client.find::<Resource>(&server.run).await {
        Err(error) if has_code(&error, RUN_ENDED) => return Ok(None),
        Err(error) => return Err(error.into()),
        Ok(Some(found)) => found,
        Ok(None) => {
            (pipeline.check)(&input)?;
            start(server, pipeline.name, id, &input).await?;
            server.client.get_patiently(&server.run).await?
        }
    };
    let field = |name| found.fields.get(name).unwrap_or(&Value::Null);
    // A managed run's pipeline may have been given another id than its binary's.
    ensure!(
        field("pipelineId") == pipeline.name || field("mode") == "managed",
        "the run {id} belongs to the pipeline {}, and this is `{}`",
        field("pipelineId"),
        pipeline.name
    );
    ensure!(
        input.is_null() || *field("input") == input,
        "the run {id} has another input; leave out --input to resume it, or choose another id"
    );
    Ok(Some(serde_json::from_value(found.state)?))
}

async fn start(server: &Server, pipeline: &str, id: &str, input: &Value) -> Result<()> {
    let pipelines = server.link("pipelines");
    let own = pipelines.join(pipeline);
    if persistently(|| server.client.find::<Value>(&own)).await?.is_none() {
        let command = Command::post(pipelines, &json!({"id": pipeline}));
        match persistently(|| server.client.command::<Accepted>(&command)).await {
            Ok(accepted) => drop(server.client.follow(&Link::given(&accepted.operation_link), |_| ()).await?),
            Err(error) if has_code(&error, "already_exists") => {}
            Err(error) => return Err(anyhow::Error::from(error).context("cannot create the pipeline")),
        }
    }
    let command =
        Command::post(server.link("runs"), &json!({"id": id, "pipelineId": pipeline, "input": input}));
    persistently(|| server.client.command::<Accepted>(&command)).await?;
    Ok(())
}

/// None if the run takes no leader any more.
pub async fn take_lease(server: &Server, lead: &Lead) -> Result<Option<Lease>> {
    let (link, mut has_said) = (server.run.verb("lead"), false);
    loop {
        match persistently(|| server.post::<Lease>(&link, lead)).await {
            Err(error) if has_code(&error, LED_ELSEWHERE) => {
                if !std::mem::replace(&mut has_said, true) {
                    say(&format!("{error}; waiting for its lease to lapse (--take-over does not wait)"));
                }
                tokio::time::sleep(POLL).await;
            }
            Err(error) if has_code(&error, RUN_ENDED) || has_code(&error, RUN_ENDING) => return Ok(None),
            lease => return Ok(Some(lease?).filter(|lease| lease.status.is_open())),
        }
    }
}

pub async fn await_end(server: &Server) -> Result<RunState> {
    loop {
        let run: Resource = persistently(|| server.client.get(&server.run)).await?;
        let state: RunState = serde_json::from_value(run.state)?;
        if state.status.has_ended() || state.cleanup.is_some() {
            return Ok(state);
        }
        tokio::time::sleep(POLL).await;
    }
}
