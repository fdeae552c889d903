//! The role `lead`: running the pipeline function against the run's history, to the run's end.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use pult_api::automation::run::{Finish, Lead, Lease, RUN_ENDED, RunState, RunStatus, Step};
use pult_api::resource::Accepted;
use pult_api::secret::random_id;
use pult_api::selector::{ID_RULE, is_id};
use pult_client::Command;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Pipeline, contained, join, print};
use crate::Run;
use crate::history::History;
use crate::leader::Leader;
use crate::log::{Log, say};
use crate::options::Options;
use crate::server::{Halt, Server, has_code, persistently};
use crate::steps::Role;

pub async fn lead(pipeline: &Pipeline<'_>, options: &Options) -> Result<()> {
    let id = options.get("run").unwrap_or_else(|| format!("{:.24}-{}", pipeline.name, &random_id("")[1..11]));
    ensure!(is_id(pipeline.name), "the pipeline's name {ID_RULE}");
    ensure!(is_id(&id), "the run's id {ID_RULE}");
    let (input, namespace) = (options.input()?, options.get("namespace"));
    let starter = Server::new(options.client()?, namespace.clone(), &id);
    let Some(state) = join::find_or_start(&starter, pipeline, &id, input).await? else {
        return report(&id, finish(&starter, &Finish::default()).await?);
    };
    if state.status.has_ended() {
        say(&format!("the run {id} has ended already, so nothing runs; to run again, choose a new id"));
    }
    let mut lead = Lead { leader: own_name(), take_over: options.is_on("take-over") };
    let Some(lease) = join::take_lease(&starter, &lead).await? else {
        return report(&id, await_end(&starter).await?);
    };
    lead.take_over = false;
    // A managed run's binary is started with the run token.
    let is_managed = lease.token.is_none();
    let client = lease
        .token
        .as_ref()
        .map_or_else(|| Ok(starter.client.clone()), |it| starter.client.with_token(it))?;
    let renewal =
        tokio::spawn(renew(Server::new(client.clone(), namespace.clone(), &id), lead, lease.lease_seconds));
    let server = Server::new(client, namespace, &id);
    let steps = server.run.join("steps");
    let steps: Vec<Step> =
        persistently(|| server.client.list(&steps)).await.context("cannot read the history")?;
    match steps.len() {
        _ if is_managed => {}
        0 => say(&format!("leading the run {id}; if this process dies, resume it with --run {id}")),
        count => say(&format!("resuming the run {id} after {count} steps")),
    }
    let leader = Arc::new(Leader {
        public_url: options.get("public-url").unwrap_or_else(|| server.client.server().into()),
        server,
        history: History::new(steps),
        log: Log::default(),
        binary: options.get("binary").map_or_else(own_binary, |path| Ok(path.into()))?,
        digest: OnceCell::new_with(state.binary.filter(|_| is_managed)),
        is_managed,
    });
    let background = Arc::clone(&leader);
    tokio::spawn(async move {
        tokio::select! {
            () = background.log.keep_sending(&background.server) => {}
            Ok(halt) = renewal => background.server.halt(halt),
        }
    });
    if !is_managed {
        tokio::spawn(cancel_on_interrupt(starter));
    }

    let run = Run::new(&lease.pipeline_id, &id, Role::Leading(Arc::clone(&leader)));
    let ending = match drive(pipeline, &run, &leader, &lease.input).await {
        Ok(Ok(output)) => Finish { output, error: None },
        Ok(Err(error)) => failure(&format!("{error:#}")),
        Err(Halt::Broken(cause)) => failure(&cause),
        Err(Halt::Ending) => failure("its leader was told that it is ending"),
        Err(Halt::Replaced(cause)) => {
            bail!("this process no longer leads the run {id}, and another may: {cause}")
        }
        Err(Halt::Unreachable(cause)) => bail!("{cause}; resume the run with --run {id}"),
        Err(Halt::CodeChanged(change)) => {
            let change = format!("the pipeline's code has changed under the run {id}: {change}");
            // Only a person can bring the old code back. A managed run would be given the same again.
            if !is_managed {
                leader.log.write(&change);
                leader.log.flush(&leader.server).await;
                let _ = leader.server.post::<Value>(&leader.server.run.verb("resign"), &json!({})).await;
                bail!(
                    "{change}\nResume it with the code that started it, or end it with `pult run cancel {id}`."
                );
            }
            failure(&change)
        }
    };
    leader.log.flush(&leader.server).await;
    report(&id, finish(&leader.server, &ending).await?)
}

async fn drive(
    pipeline: &Pipeline<'_>,
    run: &Run,
    leader: &Leader,
    input: &Value,
) -> Result<Result<Value>, Halt> {
    let whole = async {
        let outcome = contained((pipeline.start)(run.clone(), input)).await;
        if leader.server.is_halted() {
            return Err(leader.server.halted().await);
        }
        if let Some(missed) = leader.history.missed() {
            let end = outcome.map_or_else(|error| format!("it fails ({error:#})"), |_| "it returns".into());
            return Err(Halt::CodeChanged(format!("{end}, and {missed}")));
        }
        Ok(match outcome {
            Ok(output) => run.check_creations().await.map(|()| output),
            failed => failed,
        })
    };
    tokio::select! {
        biased;
        halt = leader.server.halted() => Err(halt),
        outcome = whole => outcome,
        change = leader.history.stall() => Err(Halt::CodeChanged(change)),
    }
}

/// Keeps the lease, and says why it could not.
async fn renew(server: Server, lead: Lead, lease_seconds: u32) -> Halt {
    let link = server.run.verb("lead");
    let renewing = async {
        loop {
            tokio::time::sleep(Duration::from_secs(lease_seconds.max(1).into()) / 3).await;
            match server.call(|| server.post::<Lease>(&link, &lead)).await {
                Ok(lease) if lease.status.is_open() => {}
                Ok(_) => return Halt::Ending,
                Err(refusal) => return Halt::Replaced(refusal.to_string()),
            }
        }
    };
    tokio::select! {
        halt = renewing => halt,
        halt = server.halted() => halt,
    }
}

async fn cancel_on_interrupt(starter: Server) -> Result<()> {
    tokio::signal::ctrl_c().await?;
    say("cancelling the run; press Ctrl-C again to stop waiting for its end");
    let cancel = async {
        let command = Command::post(starter.run.verb("cancel"), &json!({}));
        if let Err(error) = persistently(|| starter.client.command::<Accepted>(&command)).await {
            say(&format!("cannot cancel the run: {error}"));
        }
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = cancel => Ok(()),
        _ = tokio::signal::ctrl_c() => std::process::exit(130),
    }
}

fn failure(cause: &str) -> Finish {
    Finish { output: Value::Null, error: Some(format!("{cause:.4000}")) }
}

/// Ends the run, and waits until what it owned is gone.
async fn finish(server: &Server, ending: &Finish) -> Result<RunState> {
    let link = server.run.verb("finish");
    loop {
        let state: RunState =
            persistently(|| server.post(&link, ending)).await.context("cannot end the run")?;
        if state.status.has_ended() || state.cleanup.is_some() {
            return Ok(state);
        }
    }
}

/// For a run that is ending or has ended. Its own token can learn the outcome only from `:finish`.
async fn await_end(server: &Server) -> Result<RunState> {
    match join::await_end(server).await {
        Err(error) if error.downcast_ref().is_some_and(|it| has_code(it, RUN_ENDED)) => {
            finish(server, &Finish::default()).await
        }
        state => state,
    }
}

fn report(id: &str, state: RunState) -> Result<()> {
    let cause = state.error.map(|error| format!(": {error}")).unwrap_or_default();
    if let Some(obstacle) = state.cleanup {
        let outcome = state.outcome.unwrap_or(state.status).name();
        bail!(
            "the run {id} is to end as {outcome}{cause}\nIts cleanup is held up, and the server keeps trying: {obstacle}"
        );
    }
    ensure!(state.status == RunStatus::Succeeded, "the run {id} ended as {}{cause}", state.status.name());
    say(&format!("the run {id} succeeded"));
    if state.output.is_null() { Ok(()) } else { print(&state.output.to_string()) }
}

/// Containers share host names and process ids, so it ends in a random part.
fn own_name() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| "host".into());
    random_id(&format!("{}:{}", host.trim(), std::process::id()))
}

/// Linux keeps this name true when cargo replaces the file.
fn own_binary() -> Result<PathBuf> {
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() { Ok(running) } else { std::env::current_exe().context("cannot find this binary") }
}
