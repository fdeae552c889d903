//! One run of helm: no shell, no inherited environment, and nothing secret among its arguments.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read as _, Seek as _};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::process::{Child, Command};

use super::{Helm, HelmError};
use crate::Access;

pub const WAIT: &str = "--wait=watcher";
const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Run<'a> {
    helm: &'a Helm,
    home: &'a Path,
    flags: Vec<OsString>,
    input: String,
    output: Option<File>,
    limit: Duration,
}

/// For helm's caches and settings. Only pult's user can enter it.
pub fn new_home() -> Result<TempDir, HelmError> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    Ok(tempfile::Builder::new().prefix("pult-helm-").permissions(private).tempdir()?)
}

impl<'a> Run<'a> {
    /// `words` are ours: the subcommand, and flags without values.
    pub fn new(helm: &'a Helm, home: &'a Path, words: &[&'static str]) -> Self {
        let flags = words.iter().map(OsString::from).collect();
        Self { helm, home, flags, input: String::new(), output: None, limit: PATIENCE }
    }

    /// One argument, so that the value cannot be taken for a flag.
    pub fn flag(mut self, name: &'static str, value: impl AsRef<OsStr>) -> Self {
        let mut flag = OsString::from(format!("--{name}="));
        flag.push(value);
        self.flags.push(flag);
        self
    }

    pub fn in_namespace(self, namespace: &str) -> Result<Self, HelmError> {
        let (file, context) = match &self.helm.access {
            Access::Kubeconfig { file, context } => (file.clone(), context.clone().unwrap_or_default()),
            Access::InCluster => (write_pod_kubeconfig(self.home)?, "pod".into()),
        };
        Ok(self.flag("kubeconfig", file).flag("kube-context", context).flag("namespace", namespace))
    }

    pub fn with_values(self, values: &Value) -> Self {
        Self { input: as_yaml(values), ..self.flag("values", "-") }
    }

    /// helm has `lock` as its output, and so holds it for as long as it lives, even if pult dies.
    pub fn changing(self, lock: &File, timeout: Duration) -> Result<Self, HelmError> {
        lock.set_len(0)?;
        let (output, limit) = (Some(lock.try_clone()?), longest_run(timeout));
        Ok(Self { output, limit, ..self.flag("timeout", format!("{}s", timeout.as_secs())) })
    }

    /// Its standard output.
    pub async fn on(self, operands: &[&OsStr]) -> Result<Vec<u8>, HelmError> {
        let waits = self.flags.iter().any(|flag| flag == WAIT);
        let _slot = if waits { &self.helm.waiting_slots } else { &self.helm.quick_slots }.acquire().await;
        let settings = &self.helm.settings;
        // With a pipe, a helm that outlives pult would die of its first warning, before it records a failure.
        let mut errors = tempfile::tempfile_in(self.home)?;
        let mut command = Command::new(locate(&settings.program)?);
        command.args(&self.flags).arg("--").args(operands).current_dir(self.home).process_group(0);
        command.env_clear().env("PATH", PATH).env("HOME", self.home).env("TMPDIR", self.home);
        command.envs(settings.environment.iter().cloned());
        command.stdin(Stdio::piped()).stdout(self.output.map_or_else(Stdio::piped, Stdio::from));
        let mut running = Running(command.stderr(errors.try_clone()?).spawn()?);

        let (stdin, stdout, mut output) = (running.0.stdin.take(), running.0.stdout.take(), Vec::new());
        // A helm that fails early reads nothing, and its status says why.
        let feed = async { stdin?.write_all(self.input.as_bytes()).await.ok() };
        let collect = async { stdout?.read_to_end(&mut output).await.ok() };
        let ending = async { tokio::join!(feed, collect, running.0.wait()).2 };
        let Ok(status) = tokio::time::timeout(self.limit, ending).await else {
            running.0.kill().await?;
            return Err(HelmError::Failed(format!("helm did not end in {} s", self.limit.as_secs())));
        };
        let status = status?;
        if status.success() {
            return Ok(output);
        }
        let mut complaint = Vec::new();
        errors.rewind()?;
        errors.read_to_end(&mut complaint)?;
        // `repo update` prints its cause among its output, after a tab.
        if let Some((_, cause)) =
            String::from_utf8_lossy(&output).split_once(":\n\t").filter(|_| self.flags[0] == "repo")
        {
            return Err(HelmError::Failed(cause.lines().next().unwrap_or_default().into()));
        }
        // Warnings come before it.
        Err(HelmError::Failed(
            match format!("\n{}", String::from_utf8_lossy(&complaint)).split_once("\nError: ") {
                Some((_, error)) => error.trim().into(),
                None => format!("helm ended with {status}"),
            },
        ))
    }
}

/// helm applies its timeout to the hooks before, to the wait, and to the hooks after.
pub fn longest_run(timeout: Duration) -> Duration {
    timeout * 3 + PATIENCE
}

struct Running(Child);

impl Drop for Running {
    /// On SIGTERM helm marks its revision as failed. Killed outright, it would leave it pending.
    fn drop(&mut self) {
        if let Some(pid) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

fn locate(program: &Path) -> Result<PathBuf, HelmError> {
    let found = if program.components().count() > 1 {
        Some(program.to_owned()).filter(|file| file.is_file())
    } else {
        let folders = std::env::var_os("PATH").unwrap_or_else(|| PATH.into());
        std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|file| file.is_file())
    };
    let missing = || format!("found no {}; install helm 4, or name it with --helm", program.display());
    Ok(std::path::absolute(found.ok_or_else(|| HelmError::Unavailable(missing()))?)?)
}

/// It names the token's file, so that helm reads the token anew when it is rotated.
fn write_pod_kubeconfig(home: &Path) -> Result<PathBuf, HelmError> {
    let variable =
        |name| std::env::var(name).map_err(|_| HelmError::Unavailable(format!("{name} is not set")));
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let server = if host.contains(':') {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    };
    let cluster = json!({"server": server, "certificate-authority": format!("{SERVICE_ACCOUNT}/ca.crt")});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "pod", "cluster": cluster}],
        "users": [{"name": "pod", "user": {"tokenFile": format!("{SERVICE_ACCOUNT}/token")}}],
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
    });
    let file = home.join("kubeconfig");
    std::fs::write(&file, kubeconfig.to_string())?;
    Ok(file)
}

/// JSON is YAML, but for a few characters that YAML refuses or takes for the end of a line.
pub fn as_yaml(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(character));
            }
            _ => text.push(character),
        }
    }
    text
}
