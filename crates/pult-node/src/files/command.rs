//! A rule's check or reload.

use std::io::{self, Read as _, Seek as _, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use pult_api::fleet::files::{Fault, File, Invocation};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::Work;
use crate::run::invocation::inherited;
use crate::run::processes::MARK;

const FILE: &str = "%s";
const LITERAL: &str = "%%s";
const OUTPUT_KEPT: u64 = 2048;

#[derive(Clone, Serialize, Deserialize)]
pub struct Hook {
    pub command: Invocation,
    role: String,
    rule: String,
    file: PathBuf,
    timeout_seconds: u32,
}

/// Whether the check can be pointed at a staged copy. Any other sees the file only in its place.
pub fn checks_staged(file: &File) -> bool {
    file.check.iter().flat_map(Invocation::parts).any(|part| part.replace(LITERAL, "").contains(FILE))
}

fn fill(part: &str, path: &str) -> String {
    part.split(LITERAL).map(|piece| piece.replace(FILE, path)).collect::<Vec<_>>().join(FILE)
}

impl Hook {
    pub fn check(file: &File, subject: &Path) -> Option<Self> {
        let path = subject.to_string_lossy();
        let command = match file.check.as_ref()? {
            Invocation::Arguments(parts) => {
                Invocation::Arguments(parts.iter().map(|it| fill(it, &path)).collect())
            }
            Invocation::Line(line) => {
                Invocation::Line(fill(line, &shlex::try_quote(&path).unwrap_or_default()))
            }
        };
        Some(Self::new("check", command, file, subject))
    }

    pub fn reload(file: &File, place: &Path) -> Option<Self> {
        Some(Self::new("reload", file.reload.clone()?, file, place))
    }

    fn new(role: &str, command: Invocation, file: &File, subject: &Path) -> Self {
        let File { rule, timeout_seconds, .. } = file;
        Self {
            command,
            role: role.into(),
            rule: rule.clone(),
            file: subject.into(),
            timeout_seconds: *timeout_seconds,
        }
    }

    pub async fn run(&self, work: &Work, stop: &CancellationToken) -> Result<(), Fault> {
        let fault = |how: String| {
            Fault::new(
                &format!("{}_failed", self.role),
                format!("the {} of rule {} {how}", self.role, self.rule),
            )
        };
        let cannot_run = |error: io::Error| fault(format!("could not run {}: {error}", self.program()));
        if stop.is_cancelled() {
            return Err(stopped());
        }
        // No pipe, which a daemon that the command starts would hold open.
        let mut output = tempfile::tempfile_in(&work.folder).map_err(cannot_run)?;
        let mut child = self.command(work, &output).and_then(|mut it| it.spawn()).map_err(cannot_run)?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let ended: Result<ExitStatus, Fault> = tokio::select! {
            status = child.wait() => status.map_err(cannot_run),
            () = tokio::time::sleep(Duration::from_secs(self.timeout_seconds.into())) => {
                Err(fault(format!("did not end within {} s", self.timeout_seconds)))
            }
            () = stop.cancelled() => Err(stopped()),
        };
        let fault = match ended {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) => fault(format!("failed ({status})")),
            Err(fault) => {
                let _ = group.map(|group| kill_process_group(group, Signal::KILL));
                let _ = child.wait().await;
                fault
            }
        };
        Err(Fault { output: tail(&mut output).unwrap_or_default(), ..fault })
    }

    fn program(&self) -> &str {
        match &self.command {
            Invocation::Line(_) => "/bin/sh",
            Invocation::Arguments(parts) => parts.first().map_or("", String::as_str),
        }
    }

    fn command(&self, work: &Work, output: &std::fs::File) -> io::Result<Command> {
        let mut command = Command::new(self.program());
        match &self.command {
            Invocation::Line(line) => command.args(["-c", line]),
            Invocation::Arguments(parts) => command.args(parts.iter().skip(1)),
        };
        command.env_clear().envs(inherited()).env(MARK, &work.id).env("PULT_FILE", &self.file);
        command.envs(work.root.iter().map(|root| ("PULT_ROOT", root)));
        command.current_dir(work.path("/")).process_group(0);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        Ok(command)
    }
}

pub fn stopped() -> Fault {
    Fault::new("stopped", "it was stopped")
}

fn tail(output: &mut std::fs::File) -> io::Result<String> {
    let mut bytes = Vec::new();
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(OUTPUT_KEPT)))?;
    output.take(OUTPUT_KEPT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim_end().replace('\0', ""))
}
