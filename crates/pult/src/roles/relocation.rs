//! `pult operator move`: the Job that takes a stopped Platform's data to another database or blob store.
//!
//! It may be killed and run again at any point, also with other targets or none.

use anyhow::{Context as _, anyhow, ensure};
use futures_util::TryStreamExt as _;
use pult_control::storage::{Location, Storage};
use pult_control::{Digest, Hasher};
use pult_store::{Database, Store};

use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// Only see that the targets can take the data. The servers may be running
    #[arg(long)]
    check: bool,
    #[arg(long, env = "PULT_DATABASE", hide_env_values = true)]
    database: String,
    #[arg(long, env = "PULT_BLOBS")]
    blobs: Location,
    #[arg(long, env = "PULT_MOVE_DATABASE_TO", hide_env_values = true)]
    database_to: Option<String>,
    #[arg(long, env = "PULT_MOVE_BLOBS_TO")]
    blobs_to: Option<Location>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let open = |place: &Location| Storage::open(place, &std::env::temp_dir());
    let target = match &args.database_to {
        Some(url) => Some(connect(url).await.context("the new database cannot be used")?),
        None => None,
    };
    if let Some(place) = &args.blobs_to {
        let blobs = open(place)?;
        blobs.probe().await.context("the new blob store cannot be used")?;
        if !args.check {
            copy_blobs(&open(&args.blobs)?, &blobs).await?;
        }
    }
    if args.check {
        let is_taken = is_occupied(target.as_ref()).await.context("the new database cannot be used")?;
        ensure!(!is_taken, "the new database holds an installation already");
        return Ok(());
    }
    let source = connect(&args.database).await.context("the old database cannot be used")?;
    // The old database is closed before the new one commits, so an earlier run may have ended between the two.
    if matches!(source.schema_number().await, Err(pult_store::Error::Moved)) {
        if is_occupied(target.as_ref()).await? {
            return Ok(());
        }
        source.forget_move().await?;
    }
    if let Some(target) = &target {
        let arrived = source.start_move(target).await.context("the database was not moved")?;
        let rows = arrived.rows;
        arrived.commit().await?;
        ui::done(&format!("{rows} rows are in the new database, and match the old ones"));
    }
    Ok(())
}

async fn connect(url: &str) -> anyhow::Result<Store> {
    let database = Database::parse(url).map_err(|cause| anyhow!("{cause}"))?;
    ensure!(database.is_shared(), "expected a URL such as postgres://USER:PASSWORD@HOST/DATABASE");
    Ok(Store::connect(&database).await?)
}

async fn is_occupied(store: Option<&Store>) -> pult_store::Result<bool> {
    match store {
        Some(store) => store.read().await?.holds_installation().await,
        None => Ok(false),
    }
}

/// Each copy is read back. A blob that was damaged before stays behind, lest it replace a sound one.
async fn copy_blobs(from: &Storage, to: &Storage) -> anyhow::Result<()> {
    let mut count = 0;
    for name in from.names().await? {
        let Ok(digest) = name.replacen('-', ":", 1).parse::<Digest>() else { continue };
        count += 1;
        if holds(to, digest).await? {
            continue;
        }
        let mut chunks = from.read(&name).await?.with_context(|| format!("the blob {digest} has gone"))?;
        let (mut draft, mut hasher) = (to.draft().await?, Hasher::default());
        while let Some(chunk) = chunks.try_next().await? {
            hasher.add(&chunk);
            draft.write(&chunk).await?;
        }
        if hasher.take() != digest.0 {
            ui::warn(&format!("the blob {digest} is damaged, and stays behind; upload it again"));
            count -= 1;
            continue;
        }
        to.publish(draft, &name).await?;
        ensure!(holds(to, digest).await?, "the new blob store took {digest}, and does not give it back");
    }
    ui::done(&format!("{count} blobs are in the new blob store"));
    Ok(())
}

async fn holds(storage: &Storage, digest: Digest) -> anyhow::Result<bool> {
    let Some(mut chunks) = storage.read(&digest.file_name()).await? else { return Ok(false) };
    let mut hasher = Hasher::default();
    while let Some(chunk) = chunks.try_next().await? {
        hasher.add(&chunk);
    }
    Ok(hasher.take() == digest.0)
}
