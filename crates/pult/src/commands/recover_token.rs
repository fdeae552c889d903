//! `pult token recover`: a new admin token, for whoever holds the data folder and the master key.

use std::time::{Duration, Instant};

use pult_api::secret::{TOKEN_PREFIX, random_secret};
use secrecy::ExposeSecret as _;
use serde_json::json;

use super::parse_id;
use super::session::Options;
use crate::failure::{DEAD_REPLICA_HINT, Failure};
use crate::roles::{self, FileOptions, LocalData};
use crate::ui;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Also revoke this token; the first admin's is `admin`. May be repeated
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    revoke: Vec<String>,
    #[command(flatten)]
    files: FileOptions,
}

pub async fn run(options: &Options, args: Args) -> anyhow::Result<()> {
    let format = options.format()?;
    let data = args.files.open(options.data.as_deref()).await?;
    let (secret, file) = (random_secret(TOKEN_PREFIX), data.folder.join(roles::ADMIN_TOKEN_FILE));
    let (id, revocations) = data.custody.recover_admin(&secret, &args.revoke).await?;
    roles::write_private(&file, secret.expose_secret())?;
    match format {
        Some(format) => ui::print(format.render(&json!({"id": id, "file": file}))?)?,
        None => ui::done(&format!("the new admin token {id} is in {}", file.display())),
    }
    if options.target().is_ok_and(|target| target.has_login) {
        ui::warn("a saved sign-in comes before that file; `pult logout` forgets it");
    }
    if args.revoke.is_empty() {
        ui::hint("earlier tokens still work; see `pult get tokens`, and end one with `pult token revoke ID`");
    }
    for (id, operation) in args.revoke.iter().zip(revocations) {
        report_revocation(&data, id, &operation).await?;
    }
    data.custody.close().await;
    Ok(())
}

/// Only a running server can hear from the replicas.
async fn report_revocation(data: &LocalData, id: &str, operation: &str) -> anyhow::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !data.custody.has_succeeded(operation).await? {
        if !roles::is_served(&data.folder) {
            ui::warn(&format!(
                "registries that run apart take the token {id} until the server starts and tells them"
            ));
            return Ok(());
        }
        if Instant::now() > deadline {
            let message =
                format!("the control plane refuses the token {id}, but not every replica has confirmed it");
            return Err(Failure::new(message).hint(DEAD_REPLICA_HINT).into());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    ui::done(&format!("token {id} is revoked"));
    Ok(())
}
