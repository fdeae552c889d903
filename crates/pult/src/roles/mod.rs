//! The processes that pult runs as, and how their parts are wired together.

mod args;
mod cluster_args;
mod custody;
mod data_folder;
mod given_tokens;
mod helm_args;
mod oidc_args;
mod operator;
mod process;
mod relocation;
mod replica;
mod retention;
mod routes;
mod server;
mod set_aside;
mod spicedb_args;
mod storage_args;
mod temporal_args;
mod valkey_args;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use args::{GatewayArgs, RegistryArgs, ServeArgs};
pub use custody::{FileOptions, LocalData};
pub use data_folder::{
    ADMIN_TOKEN_FILE, DataFiles, DataFolder, EMPTY_DATABASE, EMPTY_DATABASE_HINT, URL_FILE, advice_for,
    default_data_folder, has_served, is_served, lock_database, master_key, open_private, replace_private,
    take_turn, write_private,
};
pub use operator::{OperatorArgs, operator};
pub use process::runtime;
use pult_flow::workload::{Credentials, KEY_VARIABLE, SECRETS_VARIABLE, WorkloadError};
pub use replica::{gateway, registry};
pub use server::Server;
pub use storage_args::BlobOptions;

pub fn serve(args: ServeArgs) -> anyhow::Result<()> {
    runtime(args.threads)?.block_on(async {
        let server = Server::start(args, false).await?;
        match server.admin_token() {
            Some(_) => {
                let file = server.data().join(ADMIN_TOKEN_FILE);
                tracing::info!("serving on {}; the admin's token is in {}", server.url(), file.display());
            }
            None => tracing::info!("serving on {}", server.url()),
        }
        server.stop_requested().await;
        server.shut_down().await
    })
}

#[derive(clap::Args)]
pub struct WorkloadArgs {
    folder: PathBuf,
}

pub fn workload(args: WorkloadArgs) -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).with_target(false).init();
    let key = std::env::var(KEY_VARIABLE).ok().map(Into::into);
    let secrets: BTreeMap<String, String> = match std::env::var(SECRETS_VARIABLE) {
        Ok(json) => serde_json::from_str(&json)
            .map_err(|_| anyhow::anyhow!("{SECRETS_VARIABLE} is not a JSON object of texts"))?,
        Err(_) => BTreeMap::new(),
    };
    let secrets = secrets.into_iter().map(|(id, value)| (id, value.into())).collect();
    match runtime(Some(1))?.block_on(pult_flow::workload::run(&args.folder, Credentials { key, secrets })) {
        Err(refusal @ (WorkloadError::FlowChanged(_) | WorkloadError::FlowRefused(_))) => {
            eprintln!("{refusal}");
            std::process::exit(pult_control::WORKLOAD_REFUSED.into())
        }
        other => Ok(other?),
    }
}
