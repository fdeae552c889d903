//! What one process of a pipeline's binary does.

mod join;
mod lead;
mod machine;
mod plan;

use std::io::Write as _;
use std::panic::AssertUnwindSafe;
use std::process::ExitCode;

use anyhow::{Context as _, Result, anyhow, bail};
use futures_util::FutureExt as _;
use futures_util::future::LocalBoxFuture;
use pult_api::automation::remote::{LEAD_ROLE, MACHINE_ROLE, PLAN_ROLE, ROLE};
use serde_json::Value;

use crate::Run;
use crate::log::say;
use crate::options::{HELP, Options};

type Outcome<'a> = LocalBoxFuture<'a, Result<Value>>;

/// A pipeline function, with JSON for its input and its output.
pub struct Pipeline<'a> {
    pub name: &'a str,
    pub check: &'a dyn Fn(&Value) -> Result<()>,
    pub start: &'a dyn Fn(Run, &Value) -> Outcome<'a>,
}

pub fn play(pipeline: &Pipeline) -> ExitCode {
    match choose(pipeline) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn choose(pipeline: &Pipeline) -> Result<()> {
    let options = Options::read()?;
    // The pipeline has the main thread, so blocking there does not cost the lease.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let played = match options.role.as_deref() {
        None if options.is_on("help") => print(&format!("The pipeline `{}`. {HELP}", pipeline.name)),
        None if options.is_on("plan") => runtime.block_on(plan::show(pipeline, &options)),
        None | Some(LEAD_ROLE) => runtime.block_on(lead::lead(pipeline, &options)),
        Some(PLAN_ROLE) => runtime.block_on(plan::show(pipeline, &options)),
        Some(MACHINE_ROLE) => runtime.block_on(machine::act(pipeline)),
        Some(other) => bail!("{ROLE} is `{other}`, and not {LEAD_ROLE}, {MACHINE_ROLE} or {PLAN_ROLE}"),
    };
    runtime.shutdown_background();
    played
}

fn print(text: &str) -> Result<()> {
    writeln!(std::io::stdout(), "{text}").context("cannot write to standard output")
}

/// Turns a panic into an error.
async fn contained(outcome: Outcome<'_>) -> Result<Value> {
    AssertUnwindSafe(outcome).catch_unwind().await.unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("it panicked: {}", text.unwrap_or("with no message")))
    })
}
