//! `pult workload`: one version of one agent, as a child process or in a pod.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pult_flow::workload::{
    Credentials, KEY_VARIABLE, LOOPBACK, SECRETS_VARIABLE, WorkloadError, parcel, pod_address, run,
};

use super::runtime;

#[derive(clap::Args)]
pub struct WorkloadArgs {
    folder: PathBuf,
    /// In a pod: make the folder from the files in this one
    #[arg(long, requires = "revision")]
    parcel: Option<PathBuf>,
    /// The revision that those files must be of
    #[arg(long, requires = "parcel")]
    revision: Option<String>,
}

pub fn workload(WorkloadArgs { folder, parcel, revision }: WorkloadArgs) -> anyhow::Result<()> {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).with_target(false);
    // It would report a full disk on that same disk, and panic at the second failure.
    log.log_internal_errors(false).init();
    let (address, credentials) = match parcel.zip(revision) {
        Some((files, revision)) => {
            tracing::info!("starting revision {revision}");
            (pod_address(), parcel::unpack(&files, &revision, &folder))
        }
        None => (LOOPBACK, Ok(credentials_from_environment()?)),
    };
    match runtime(Some(1))?.block_on(async { run(&folder, address, credentials?).await }) {
        Err(refusal @ (WorkloadError::FlowChanged(_) | WorkloadError::FlowRefused(_))) => {
            eprintln!("{refusal}");
            std::process::exit(pult_control::WORKLOAD_REFUSED.into())
        }
        other => Ok(other?),
    }
}

fn credentials_from_environment() -> anyhow::Result<Credentials> {
    let key = std::env::var(KEY_VARIABLE).ok().map(Into::into);
    let secrets: BTreeMap<String, String> = match std::env::var(SECRETS_VARIABLE) {
        Ok(json) => serde_json::from_str(&json)
            .map_err(|_| anyhow::anyhow!("{SECRETS_VARIABLE} is not a JSON object of texts"))?,
        Err(_) => BTreeMap::new(),
    };
    Ok(Credentials { key, secrets: secrets.into_iter().map(|(id, value)| (id, value.into())).collect() })
}
