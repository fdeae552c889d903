//! What the leader of a run does for its steps.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pult_api::automation::run::{Step, StepRequest, StepStatus, Work};
use tokio::sync::OnceCell;

use crate::history::History;
use crate::log::{Log, say};
use crate::resource::Content;
use crate::server::{Halt, Server};

/// The server would hang up on a longer one, which looks like an outage.
const MOST_REQUEST_BYTES: usize = 1 << 20;

pub struct Leader {
    pub server: Server,
    pub history: History,
    pub log: Log,
    /// What machines run, and its digest once the server has it.
    pub binary: PathBuf,
    pub digest: OnceCell<String>,
    /// The server started this process, and copies what it prints to the run's log.
    pub is_managed: bool,
    /// Where others reach the gateway.
    pub public_url: String,
}

impl Leader {
    /// Sends a step until it has ended. A refusal is stored too, since the code may go on from it.
    pub async fn see_through(&self, mut request: StepRequest) -> Step {
        let step = loop {
            match self.send(&request).await {
                Ok(step) if step.status == StepStatus::Running => {}
                Ok(step) if step.status == StepStatus::Cancelled => return self.halt(Halt::Ending).await,
                Ok(step) => break step,
                Err(refusal) if matches!(request.work, Work::Fail { .. }) => {
                    let cause = format!("step `{}` cannot be stored: {refusal:#}", request.key);
                    return self.halt(Halt::Broken(cause)).await;
                }
                Err(refusal) => {
                    request.work = Work::Fail { kind: request.work.kind(), error: format!("{refusal:#}") };
                }
            }
        };
        say(&format!(
            "{} {}",
            if step.status == StepStatus::Succeeded { "done" } else { "failed" },
            step.key
        ));
        step
    }

    async fn send(&self, request: &StepRequest) -> Result<Step> {
        anyhow::ensure!(serde_json::to_vec(request)?.len() <= MOST_REQUEST_BYTES, "it is over 1 MiB as JSON");
        let link = self.server.run.join("steps");
        self.server.call(|| self.server.post(&link, request)).await
    }

    pub async fn halt<T>(&self, why: Halt) -> T {
        self.server.halt(why);
        std::future::pending().await
    }

    pub async fn binary_digest(&self) -> Result<String> {
        self.digest.get_or_try_init(|| self.upload_file(&self.binary)).await.cloned()
    }

    pub async fn upload(&self, content: &Content) -> Result<String> {
        match content {
            Content::File(path) => self.upload_file(path).await,
            Content::Bytes(bytes) => Ok(self
                .server
                .call(|| self.server.client.upload_bytes(self.server.namespace(), bytes.clone()))
                .await?
                .digest),
        }
    }

    async fn upload_file(&self, path: &Path) -> Result<String> {
        Ok(self.server.call(|| self.server.client.upload_blob(self.server.namespace(), path)).await?.digest)
    }
}
