//! The processes that pult runs as, and how their parts are wired together.

mod agent_args;
mod args;
mod cluster_args;
mod custody;
mod data_folder;
mod given_tokens;
mod helm_args;
mod launch_run;
mod mesh;
mod model_api;
mod node;
mod oidc_args;
mod operator;
mod process;
mod relocation;
mod replica;
mod retention;
mod routes;
mod run_args;
mod server;
mod set_aside;
mod spicedb_args;
mod storage_args;
mod temporal_args;
mod valkey_args;
mod workload;

pub use args::{GatewayArgs, RegistryArgs, ServeArgs};
pub use custody::{FileOptions, LocalData};
pub use data_folder::{
    ADMIN_TOKEN_FILE, DataFiles, DataFolder, EMPTY_DATABASE, EMPTY_DATABASE_HINT, URL_FILE, advice_for,
    default_data_folder, has_served, is_served, lock_database, master_key, open_private, replace_private,
    take_turn, write_private,
};
pub use launch_run::{LaunchRunArgs, launch_run};
pub use node::{NodeArgs, SimulateArgs, node, simulate};
pub use operator::{OperatorArgs, operator};
pub use process::runtime;
pub use replica::{gateway, registry};
pub use server::Server;
pub use storage_args::BlobOptions;
pub use workload::{WorkloadArgs, workload};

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
        process::report_ready();
        server.stop_requested().await;
        server.shut_down().await
    })
}
