//! `pult operator move`: the Job that takes a stopped Platform's data to another database or blob store.
//!
//! It may be killed and run again at any point, also with other targets or none.

use anyhow::{Context as _, anyhow, ensure};
use futures_util::TryStreamExt as _;
use pult_control::storage::{Location, Storage};
use pult_control::{Digest, Hasher};
use pult_store::{Database, KNOWN_SCHEMA, Store};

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
    let source = connect(&args.database).await.context("the database cannot be used")?;
    let target = match &args.database_to {
        Some(url) => Some(connect(url).await.context("the new database cannot be used")?),
        None => None,
    };
    let is_closed = matches!(source.schema_number().await, Err(pult_store::Error::Moved));
    let blobs_to = args.blobs_to.as_ref().map(open).transpose()?;
    let digests = match &blobs_to {
        Some(_) if is_closed || source.schema_number().await? > 0 => blobs_of(&source).await?,
        _ => Vec::new(),
    };
    if args.check {
        if let Some(target) = &target {
            // Dropping it leaves the database as it was.
            target.start_load(KNOWN_SCHEMA).await.context("the new database cannot be used")?;
        }
        if let Some(to) = &blobs_to {
            try_writing(to).await.context("the blob store cannot be used")?;
            // The volume is still the server's.
            if matches!(args.blobs, Location::S3 { .. }) {
                require_any(&digests, [to, &open(&args.blobs)?]).await?;
            }
        }
        return Ok(());
    }
    if let Some(to) = &blobs_to {
        let from = open(&args.blobs)?;
        require_any(&digests, [to, &from]).await?;
        for digest in digests {
            copy_blob(digest, &from, to).await?;
        }
    }
    // The old database is closed before the new one commits, so an earlier run may have ended between the two.
    if is_closed {
        if let Some(target) = &target
            && target.read().await?.holds_installation().await?
        {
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

fn open(place: &Location) -> anyhow::Result<Storage> {
    Ok(Storage::open(place, &std::env::temp_dir())?)
}

async fn connect(url: &str) -> anyhow::Result<Store> {
    let database = Database::parse(url).map_err(|cause| anyhow!("{cause}"))?;
    ensure!(database.is_shared(), "expected a URL such as postgres://USER:PASSWORD@HOST/DATABASE");
    Ok(Store::connect(&database).await?)
}

async fn blobs_of(store: &Store) -> anyhow::Result<Vec<Digest>> {
    let digests = store.read().await?.blobs_after("", usize::MAX).await?;
    Ok(digests.iter().filter_map(|digest| digest.parse().ok()).collect())
}

async fn try_writing(storage: &Storage) -> anyhow::Result<()> {
    const NAME: &str = "write-check";
    let mut draft = storage.draft().await?;
    draft.write(b"pult\n").await?;
    storage.publish(draft, NAME).await?;
    // Blobs are never removed, so a key may well lack that right.
    let _ = storage.remove(NAME).await;
    Ok(())
}

/// Some blobs may have been lost before. If all seem to be, the place is wrong.
async fn require_any(digests: &[Digest], places: [&Storage; 2]) -> anyhow::Result<()> {
    for storage in places {
        for digest in digests {
            if storage.has(&digest.file_name()).await? {
                return Ok(());
            }
        }
    }
    ensure!(
        digests.is_empty(),
        "none of the installation's {} blobs can be found; copy them to the new place",
        digests.len()
    );
    Ok(())
}

/// The copy is read back.
async fn copy_blob(digest: Digest, from: &Storage, to: &Storage) -> anyhow::Result<()> {
    if holds(to, digest).await? {
        return Ok(());
    }
    let (mut draft, mut hasher) = (to.draft().await?, Hasher::default());
    if let Some(mut chunks) = from.read(&digest.file_name()).await? {
        while let Some(chunk) = chunks.try_next().await? {
            hasher.add(&chunk);
            draft.write(&chunk).await?;
        }
    }
    if hasher.take() != digest.0 {
        ui::warn(&format!("the blob {digest} was missing or damaged already; upload it again"));
        return Ok(());
    }
    to.publish(draft, &digest.file_name()).await?;
    ensure!(holds(to, digest).await?, "the new blob store took {digest}, and does not give it back");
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
