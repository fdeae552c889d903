//! The settings that say where managed runs run.

use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use pult_control::{AgentContainer, AgentPods, RunIsolation, RunSettings};

use super::agent_args::{Resources, image, resources};
use crate::failure::Failure;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Managed runs")]
pub struct RunOptions {
    /// User ids that nothing else on this machine has, such as 61000-61099. Each run gets one. It needs root
    #[arg(long, env = "PULT_RUN_USERS", value_name = "RANGE", value_parser = users, conflicts_with = "run_server")]
    run_users: Option<RangeInclusive<u32>>,
    /// Where those users get their folders
    #[arg(long, env = "PULT_RUN_FOLDER", value_name = "DIR", default_value = "/var/lib/pult-runs")]
    run_folder: PathBuf,
    /// How pods reach the API, such as http://pult-api.pult.svc:7400. With it, each run is a pod beside the agents'
    #[arg(long, env = "PULT_RUN_SERVER", value_name = "URL", value_parser = server)]
    run_server: Option<String>,
    /// An image with pult and the libraries that pipelines need [default: the agents']
    #[arg(long, env = "PULT_RUN_IMAGE", value_name = "IMAGE", value_parser = image)]
    run_image: Option<String>,
    /// What each pod is sure to get
    #[arg(long, env = "PULT_RUN_REQUESTS", value_name = "LIST", default_value = "cpu=10m,memory=32Mi,ephemeral-storage=128Mi", value_parser = resources)]
    run_requests: Resources,
    /// The most that it may take
    #[arg(long, env = "PULT_RUN_LIMITS", value_name = "LIST", default_value = "cpu=1,memory=1Gi,ephemeral-storage=4Gi", value_parser = resources)]
    run_limits: Resources,
    /// How many run at once. The others wait
    #[arg(long, env = "PULT_MAX_MANAGED_RUNS", value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    max_managed_runs: u16,
}

impl RunOptions {
    /// `data` need not exist yet. The public URL is left to the caller, who may have yet to bind its port.
    pub fn settings(&self, data: &Path, agent_pods: Option<&AgentPods>) -> anyhow::Result<RunSettings> {
        let (folder, limit) = (std::path::absolute(data)?.join("runs"), self.max_managed_runs.into());
        let plain = RunSettings { folder, limit, ..RunSettings::default() };
        if let Some(server) = self.run_server.clone() {
            let pods = agent_pods.ok_or_else(|| {
                Failure::new("managed runs as pods go where the agents' pods go")
                    .hint("set --agent-runtime kubernetes, or leave out --run-server")
            })?;
            let container = AgentContainer {
                image: self.run_image.as_ref().unwrap_or(&pods.native.image).clone(),
                requests: self.run_requests.clone(),
                limits: self.run_limits.clone(),
            };
            return Ok(RunSettings { isolation: RunIsolation::Pods { server, container }, ..plain });
        }
        let Some(users) = self.run_users.clone() else { return Ok(plain) };
        check_users(&users)?;
        if data.metadata().is_ok_and(|folder| folder.mode() & 0o077 != 0) {
            let failure = Failure::new("the users of managed runs could look into the data folder");
            return Err(failure.hint(format!("run: chmod 700 {}", data.display())).into());
        }
        let folder = std::path::absolute(&self.run_folder)?;
        prepare(&folder).with_context(|| format!("cannot use {} for managed runs", folder.display()))?;
        let limit = limit.min(users.clone().count());
        Ok(RunSettings { isolation: RunIsolation::Users(users), folder, limit, ..plain })
    }
}

/// pult kills every process of these users, and they get what their groups may read.
fn check_users(users: &RangeInclusive<u32>) -> Result<(), Failure> {
    for file in ["/etc/passwd", "/etc/group"] {
        if let Some(name) = holder(&fs::read_to_string(file).unwrap_or_default(), users) {
            let failure = Failure::new(format!("--run-users includes the id of {name} in {file}"));
            return Err(failure.hint("choose ids that nothing else has"));
        }
    }
    if !rustix::process::geteuid().is_root() {
        return Err(Failure::new("only root can start managed runs as other users")
            .hint("leave out --run-users; then only admins of the installation may start managed runs"));
    }
    Ok(())
}

fn holder<'a>(table: &'a str, users: &RangeInclusive<u32>) -> Option<&'a str> {
    let has_one = |line: &&str| {
        line.split(':').nth(2).and_then(|id| id.parse().ok()).is_some_and(|id| users.contains(&id))
    };
    table.lines().find(has_one)?.split(':').next()
}

/// Each user must be able to pass through it, and none to change it.
fn prepare(folder: &Path) -> anyhow::Result<()> {
    if !folder.exists() {
        fs::DirBuilder::new().recursive(true).mode(0o711).create(folder)?;
        // The umask may have taken some away.
        fs::set_permissions(folder, fs::Permissions::from_mode(0o711))?;
    }
    let own = folder.metadata()?;
    anyhow::ensure!(own.uid() == 0 && own.mode() & 0o022 == 0, "somebody besides root may write to it");
    for step in folder.canonicalize()?.ancestors() {
        anyhow::ensure!(step.metadata()?.mode() & 0o001 != 0, "other users cannot enter {}", step.display());
    }
    Ok(())
}

fn users(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let ends = text.split_once('-').and_then(|(first, last)| first.parse().ok().zip(last.parse().ok()));
    match ends {
        Some((first @ 1000.., last @ ..0x8000_0000)) if first <= last && last - first < 65536 => {
            Ok(first..=last)
        }
        _ => Err("expected up to 65,536 user ids from 1000 on, such as 61000-61099"),
    }
}

fn server(text: &str) -> Result<String, &'static str> {
    let is_url = ["http://", "https://"]
        .iter()
        .any(|scheme| text.strip_prefix(scheme).is_some_and(|it| !it.is_empty()));
    if !is_url || pult_client::is_loopback(text) {
        return Err("expected a URL that pods can reach, such as http://pult-api.pult.svc:7400");
    }
    Ok(text.trim_end_matches('/').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_users_is_nobody_elses() {
        assert_eq!(users("61000-61099"), Ok(61000..=61099));
        for wrong in
            ["61000", "0-10", "999-1001", "61001-61000", "1000-99999999", "a-b", "4294967295-4294967295"]
        {
            assert!(users(wrong).is_err(), "{wrong}");
        }
        let table = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n";
        assert_eq!(holder(table, &(65000..=65600)), Some("nobody"));
        assert_eq!(holder(table, &(61000..=61099)), None);
    }
}
