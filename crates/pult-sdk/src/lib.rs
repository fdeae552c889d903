//! A pipeline is an ordinary Rust program: one name, and one binary.
//!
//! ```no_run
//! use pult_sdk::kinds::Machine;
//! use pult_sdk::{Activity, Result, Run};
//!
//! fn main() -> std::process::ExitCode {
//!     pult_sdk::main("hello", pipeline)
//! }
//!
//! async fn pipeline(run: Run, _input: ()) -> Result<String> {
//!     let machine = run.attach::<Machine>("gpu-1").ready().await?;
//!     run.activity("greet", greet, "world".to_owned()).on(&machine).await
//! }
//!
//! async fn greet(here: Activity, name: String) -> Result<String> {
//!     Ok(format!("hello {name}, from {}", here.machine()))
//! }
//! ```
//!
//! The pipeline function runs many times: again from its start whenever a run resumes, and with
//! default values in a recording pass. So it must ask for the same steps each time, and leave every
//! effect to a step: [`Run::declare`], [`Run::activity`] or [`Run::once`].

mod activity;
mod graph;
mod handle;
mod history;
pub mod kinds;
mod leader;
mod log;
mod options;
mod recorder;
mod resource;
mod roles;
mod run;
mod secret;
mod server;
mod steps;
mod target;

use std::process::ExitCode;

pub use activity::{Activity, Call, permanent};
pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
pub use futures_util::future::{join_all, try_join_all};
pub use handle::{Attached, Handle, Parent, Stand};
pub use pult_api::fleet::facts::Facts;
pub use resource::{Id, Ready, Resource, Spec};
pub use run::Run;
pub use secrecy::{ExposeSecret, SecretString};
pub use secret::SecretRef;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use serde_json::{Value, json};
pub use steps::StepError;
pub use tokio::{join, try_join};

/// Plays the role that the environment names: leads a run, runs one activity, or prints the plan.
///
/// `name` is the pipeline's id. A run without input gives the pipeline `I::default()`.
pub fn main<I, O>(name: &str, pipeline: impl AsyncFn(Run, I) -> Result<O>) -> ExitCode
where
    I: DeserializeOwned + Default,
    O: Serialize,
{
    let input = |input: &Value| match input {
        Value::Null => Ok(I::default()),
        given => steps::decode(given).context("the input does not fit the pipeline"),
    };
    let pipeline = &pipeline;
    roles::play(&roles::Pipeline {
        name,
        check: &|given| input(given).map(drop),
        start: &|run, given| {
            let input = input(given);
            Box::pin(async move { steps::encode(&pipeline(run, input?).await?, "the pipeline's output") })
        },
    })
}
