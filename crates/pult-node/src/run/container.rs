//! A job inside an image, with the machine's podman or docker.

use std::collections::BTreeMap;
use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use pult_api::fleet::run::Container;
use tokio::process::Command;

use super::GRACE;
use super::invocation::{self, Invocation, is_installed};
use crate::Work;

/// Where the container has the job's folder.
const FOLDER: &str = "/job";
const PATIENCE: Duration = Duration::from_secs(30);

pub fn around(inner: Invocation, container: &Container, work: &Work) -> io::Result<Invocation> {
    let Running { engine, name } = Running::of(work)?;
    let mut arguments = vec![
        engine.into(),
        "run".into(),
        "--rm".into(),
        format!("--volume={}:{FOLDER}:z", inner.folder.display()),
        format!("--workdir={FOLDER}"),
    ];
    if !container.options.iter().any(|option| option.starts_with("--net")) {
        arguments.push("--network=host".into());
    }
    arguments.extend(inner.environment.iter().map(|(name, value)| format!("--env={name}={value}")));
    arguments.extend(container.options.iter().cloned());
    let mut command = inner.arguments.into_iter();
    let entrypoint = format!("--entrypoint={}", command.next().unwrap_or_default());
    // After the options, since the last name counts and a stop goes by this one.
    arguments.extend([format!("--name={name}"), entrypoint, container.image.clone()]);
    arguments.extend(command);
    Ok(Invocation { arguments, environment: BTreeMap::new(), folder: inner.folder })
}

/// A job's container. It is no child of the job's shell, so it is stopped through its engine.
pub struct Running {
    engine: &'static str,
    name: String,
}

impl Running {
    pub fn of(work: &Work) -> io::Result<Self> {
        let engine = ["podman", "docker"].into_iter().find(|engine| is_installed(engine));
        let engine =
            engine.ok_or_else(|| io::Error::other("neither podman nor docker is on the node's PATH"))?;
        Ok(Self { engine, name: format!("pult-{}", work.id) })
    }

    /// It may not exist yet, while its image is pulled.
    pub async fn ask_to_stop(&self) {
        let _ = self.call(&["stop", "-t", &GRACE.as_secs().to_string(), &self.name]).await;
    }

    pub async fn remove(&self) -> io::Result<()> {
        let _ = self.call(&["rm", "--force", &self.name]).await;
        let filter = format!("name={}", self.name);
        let listed = self.call(&["ps", "--all", "--filter", &filter, "--format", "{{.Names}}"]).await?;
        if !listed.status.success() {
            return Err(io::Error::other(format!("{} cannot list its containers", self.engine)));
        }
        if String::from_utf8_lossy(&listed.stdout).lines().any(|name| name == self.name) {
            return Err(io::Error::other(format!("{} still has the container {}", self.engine, self.name)));
        }
        Ok(())
    }

    async fn call(&self, arguments: &[&str]) -> io::Result<Output> {
        let mut command = Command::new(self.engine);
        command
            .args(arguments)
            .env_clear()
            .envs(invocation::inherited())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let answer = tokio::time::timeout(PATIENCE, command.output()).await;
        answer.map_err(|_| io::Error::other(format!("{} does not answer", self.engine)))?
    }
}
