//! `pult migrate`: bringing the schema up to date ahead of the servers.

use std::path::PathBuf;

use pult_store::{KNOWN_SCHEMA, Store};

use crate::failure::Failure;
use crate::roles::{self, DataFiles};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The server's data folder [default: pult in the user's data folder]
    #[arg(long, env = "PULT_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// The database, as sqlite:FILE or postgres://… [default: pult.db in the data folder]
    #[arg(long, env = "PULT_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let folder = args.data.map_or_else(roles::default_data_folder, Ok)?;
    let files = DataFiles::locate(&folder, args.database.as_deref(), None)?;
    if let Some(file) = files.database.file() {
        if !file.exists() {
            let failure = Failure::new(format!("there is no database {}", file.display()));
            return Err(failure.hint("name the server's folder with --data, or its --database").into());
        }
        if roles::is_served(&folder) {
            let failure = Failure::new(format!("a server is using the data folder {}", folder.display()));
            return Err(failure
                .hint("stop it first; on SQLite, the new server migrates as it starts")
                .into());
        }
    }
    let migrating = async {
        let store = Store::connect(&files.database).await?;
        let before = store.schema_number().await?;
        store.migrate().await?;
        let after = store.schema_number().await?;
        store.close().await;
        pult_store::Result::Ok((before, after))
    };
    ui::done(&match migrating.await.map_err(|error| files.explain(error.into()))? {
        (before, after) if before < after => format!("the schema has gone from {before} to {after}"),
        (_, KNOWN_SCHEMA) => format!("the schema is {KNOWN_SCHEMA}, and up to date"),
        (_, after) => format!("the schema is {after}, from a later version, and this one can run on it"),
    });
    Ok(())
}
