//! How long a backup of many keys takes, and how long from its restore until a key answers.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::api::Api;
use super::installation::{Installation, secret_of};
use super::mock::Mock;
use super::process::Process;
use super::report::{Finding, Report};
use super::rig::{Cores, Rig, free_address};
use crate::services::{Kind, Service};

/// Backups are due every 5 minutes.
const BACKUP_SECONDS: f64 = 300.0;
const RECOVERY_SECONDS: f64 = 3600.0;

pub fn until_a_key_answers(rig: &Rig, report: &mut Report) -> Result<()> {
    let (mock, folder) = (Mock::start()?, rig.folder()?);
    let (file, key) = (folder.path().join("backup"), folder.path().join("master.key"));
    let original = Installation::start(rig, &mock, rig.keys, Cores::Both)?;
    fs::copy(original.data().join("master.key"), &key)?;
    let token = fs::read_to_string(original.data().join("admin.token"))?;
    original.command_line(rig)(&["backup", &file.to_string_lossy()])?;
    drop(original);

    for (name, has_postgres) in [("SQLite", false), ("PostgreSQL", true)] {
        let postgres = has_postgres
            .then(|| rig.on_both_cores(|| Service::start_in(rig.folder()?, Kind::Postgres, &[])))
            .transpose()?;
        let (home, address) = (rig.folder()?, free_address()?);
        let pult = |arguments: &[&str]| {
            let mut command = rig.command(Cores::Both, &rig.pult, home.path());
            command.args(arguments).args(["--data", "data"]);
            command.envs(postgres.as_ref().map(|postgres| ("PULT_DATABASE", postgres.url())));
            command
        };
        let started = Instant::now();
        finish(pult(&["restore", "--master-key", &key.to_string_lossy()]).arg(&file))?;
        let loaded = started.elapsed();
        let mut server = Process::start(
            &mut pult(&["serve", "--listen", &address.to_string()]),
            &home.path().join("log"),
        )?;
        let caller = Api::new(address, &secret_of(rig.keys - 1))?;
        let chat = json!({"model": "mock", "messages": [{"role": "user", "content": "hello"}]});
        let limit = Duration::from_secs_f64(RECOVERY_SECONDS);
        server.wait_within(limit, || caller.post("/v1/chat/completions", &chat).is_ok())?;
        let recovered = started.elapsed();

        let (started, again) = (Instant::now(), home.path().join("backup"));
        finish(pult(&["backup"]).arg(&again).env("PULT_TOKEN", token.trim()))?;
        let backed_up = started.elapsed();
        let keys = rig.keys;
        report.add(Finding::within(
            &format!("Backing up {keys} keys from {name}"),
            "s",
            backed_up.as_secs_f64(),
            BACKUP_SECONDS,
        ));
        let what = format!("Restoring {keys} keys to {name}, until one answers");
        report.add(Finding::within(&what, "s", recovered.as_secs_f64(), RECOVERY_SECONDS));
        report.note(format!(
            "On {name}, `pult restore` took {loaded:.1?} of that, and the backup has {:.1} MB.",
            megabytes(&again)?
        ));
    }
    Ok(())
}

fn finish(command: &mut std::process::Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "pult failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn megabytes(file: &Path) -> Result<f64> {
    Ok(file.metadata()?.len() as f64 / 1e6)
}
