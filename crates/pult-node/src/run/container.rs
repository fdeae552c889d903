//! A job inside an image, with the machine's podman or docker.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write as _};
use std::os::unix::fs::OpenOptionsExt as _;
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
    // Values stay out of the arguments, which every user of the machine can read. A file holds only short lines.
    let (listed, passed): (BTreeMap<_, _>, BTreeMap<_, _>) = inner
        .environment
        .into_iter()
        .partition(|(_, value)| value.len() < 4096 && !value.contains(['\n', '\r']));
    let path = std::path::absolute(work.folder.join("environment"))?;
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
    listed.iter().try_for_each(|(name, value)| writeln!(file, "{name}={value}"))?;
    arguments.push(format!("--env-file={}", path.display()));
    arguments.extend(passed.keys().map(|name| format!("--env={name}")));
    arguments.extend(container.options.iter().cloned());
    let mut command = inner.arguments.into_iter();
    let entrypoint = format!("--entrypoint={}", command.next().unwrap_or_default());
    // After the options, since the last name counts and a stop goes by this one.
    arguments.extend([format!("--name={name}"), entrypoint, container.image.clone()]);
    arguments.extend(command);
    Ok(Invocation { arguments, environment: passed, folder: inner.folder })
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
