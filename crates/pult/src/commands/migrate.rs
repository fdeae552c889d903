//! `pult migrate`: bringing the schema up to date ahead of the servers, and moving from SQLite to PostgreSQL.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use pult_store::{Database, KNOWN_SCHEMA, Store};

use crate::failure::Failure;
use crate::roles::{self, DataFiles, DataFolder};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The server's data folder [default: pult in the user's data folder]
    #[arg(long, env = "PULT_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// The database, as sqlite:FILE or postgres://… [default: pult.db in the data folder]
    #[arg(long, env = "PULT_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    /// Move the installation from SQLite to this empty PostgreSQL database
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// Let servers run on a SQLite file again that was moved away from; it lacks all that happened since
    #[arg(long, conflicts_with = "to")]
    undo_move: bool,
    /// Refuse a database on which no server has run, as after a slip in its address
    #[arg(long, conflicts_with_all = ["to", "undo_move"])]
    existing: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let folder = args.data.map_or_else(roles::default_data_folder, Ok)?;
    let files = DataFiles::locate(&folder, args.database.as_deref(), None)?;
    if let Some(file) = files.database.file() {
        if !file.exists() {
            let failure = Failure::new(format!("there is no database {}", file.display()));
            return Err(failure.hint("name the server's folder with --data, or its --database").into());
        }
        // A server of the previous release locks only its folder, which is usually the file's.
        let beside = file.parent().filter(|_| file.ends_with("pult.db"));
        if let Some(folder) = [folder.as_path()].into_iter().chain(beside).find(|it| roles::is_served(it)) {
            let failure = Failure::new(format!("a server is using the data folder {}", folder.display()));
            let is_moving = args.to.is_some() || args.undo_move;
            let hint = if is_moving {
                "stop it first"
            } else {
                "stop it first; on SQLite, the new server migrates as it starts"
            };
            return Err(failure.hint(hint).into());
        }
    }
    let _no_server = roles::lock_database(&files.database)?;
    if let Some(url) = &args.to {
        return move_to(&folder, &files, url).await;
    }
    if args.undo_move {
        return undo_move(&files).await;
    }
    if args.existing {
        let asking =
            async { Store::connect(&files.database).await?.read().await?.holds_installation().await };
        let holds_data = asking.await.map_err(|error| files.explain(error.into()))?;
        ensure!(holds_data, "the database {} is empty, and should hold an installation", files.database);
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

async fn move_to(folder: &Path, files: &DataFiles, url: &str) -> anyhow::Result<()> {
    let target = Database::parse(url).map_err(|cause| anyhow!("--to cannot be used: {cause}"))?;
    ensure!(target.is_shared(), "--to must name a database on PostgreSQL");
    ensure!(
        !files.database.is_shared(),
        "--database names the SQLite file to move from, and --to the new database"
    );
    let _no_server = folder.exists().then(|| DataFolder::lock(folder)).transpose()?;
    let failed = |what: &str, error: pult_store::Error| {
        let failure = Failure::new(format!("{what}: {error}"));
        error.advice().into_iter().fold(failure, Failure::hint)
    };
    let source = Store::connect(&files.database).await.map_err(|error| files.explain(error.into()))?;
    let holds_data = async { source.read().await?.holds_installation().await }.await;
    ensure!(
        holds_data.map_err(|error| files.explain(error.into()))?,
        "{} holds no installation",
        files.database
    );
    let has_moved_nothing = |error| failed("nothing was moved", error);
    let target = Store::connect(&target).await.map_err(has_moved_nothing)?;
    let spinner = ui::waiting("copying and comparing");
    let arrived = source.start_move(&target).await;
    spinner.finish_and_clear();
    let arrived = arrived.map_err(has_moved_nothing)?;
    for table in &arrived.left_behind {
        ui::warn(&format!("the table {table} is not pult's, and stays behind"));
    }
    let rows = arrived.rows;
    arrived.commit().await.map_err(|error| {
        failed("the move may not be complete", error)
            .hint("if `pult doctor --database URL` finds no schema there, run `pult migrate --undo-move`, and move again")
    })?;
    source.close().await;
    target.close().await;
    ui::done(&format!("{rows} rows are on PostgreSQL, and match those of {}", files.database));
    ui::hint(&format!(
        "start `pult serve --data {} --database URL`; replicas go on as they are",
        folder.display()
    ));
    ui::hint("no server runs on the old file any more, unless you run `pult migrate --undo-move`");
    ui::hint("blobs stay where they are; before you add processes, give all of them one --blobs");
    Ok(())
}

async fn undo_move(files: &DataFiles) -> anyhow::Result<()> {
    let undoing = async {
        let store = Store::connect(&files.database).await?;
        let was_moved = store.forget_move().await;
        store.close().await;
        was_moved
    };
    let was_moved = undoing.await.map_err(|error| files.explain(error.into()))?;
    ensure!(was_moved, "the database {} was not moved away from", files.database);
    ui::done(&format!("servers run on {} again", files.database));
    ui::warn(
        "it lacks all that has happened on PostgreSQL, revocations too; if a server has run there, restore a backup instead",
    );
    Ok(())
}
