//! `pult backup`.

use std::fs::File;
use std::io::{self, Read as _};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use indicatif::{HumanBytes, ProgressBar};
use pult_api::resource::Resource;
use pult_client::{Client, Command, Link};
use pult_control::backup::{self, Contents};
use pult_control::storage::{Location, Storage};
use reqwest::Method;
use serde_json::json;

use super::session::{Options, Session};
use crate::failure::Failure;
use crate::ui;

/// The server may first have to wait for long reports.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    /// A file, or s3://BUCKET/NAME with the AWS_ variables [default: the server writes it to its --backup-to]
    #[arg(value_name = "FILE")]
    file: Option<Location>,
}

pub async fn run(options: Options, args: Args) -> anyhow::Result<()> {
    let Some(file) = args.file else { return have_server_write(&Session::open(options)?).await };
    let (format, client) = (options.format()?, options.client()?);
    let spinner = ui::waiting("asking the server");
    // Returning, and not exiting at once, removes the draft.
    let saved = tokio::select! {
        saved = save(&client, &file, &spinner) => Some(saved),
        Ok(()) = tokio::signal::ctrl_c() => None,
    };
    spinner.finish_and_clear();
    let Some(contents) = saved.transpose()? else { std::process::exit(130) };
    match format {
        Some(format) => ui::print(format.render(&contents)?)?,
        None => ui::done(&format!("{file} is written and verified: {}", describe(&contents))),
    }
    warn_of_lost_blobs(&contents);
    ui::hint("restoring it needs the master key, which is not in it");
    Ok(())
}

async fn have_server_write(session: &Session) -> anyhow::Result<()> {
    let command = Command::post(Link::to("backups"), &json!({}));
    let Some(operation) = session.execute(&command).await? else { return Ok(()) };
    let backup: Resource = session.client.get(&Link::given(&operation.resource_link)).await?;
    let contents: Contents = serde_json::from_value(backup.state["contents"].clone())?;
    let file = backup.state["file"].as_str().unwrap_or_default();
    session.conclude(&backup, &format!("{file} is written and verified: {}", describe(&contents)))?;
    warn_of_lost_blobs(&contents);
    Ok(())
}

async fn save(client: &Client, file: &Location, spinner: &ProgressBar) -> anyhow::Result<Contents> {
    let (storage, name) = open(file)?;
    if let Location::Local(path) = file {
        check_replaceable(path)?;
    }
    let mut draft = storage.draft().await?;
    let request = client.request(Method::GET, &Link::to("backups").verb("download").to_string());
    let silent = |_| anyhow!("the server has sent nothing for {LONGEST_SILENCE:?}");
    let mut answer = tokio::time::timeout(LONGEST_SILENCE, client.send(request)).await.map_err(silent)??;
    let mut size = 0;
    while let Some(chunk) =
        tokio::time::timeout(LONGEST_SILENCE, answer.chunk()).await.map_err(silent)?.map_err(|_| {
            Failure::new(format!("the backup broke off after {}, and nothing was written", HumanBytes(size)))
                .hint("if the server is still running, its log has the cause")
        })?
    {
        draft.write(&chunk).await?;
        size += chunk.len() as u64;
        spinner.set_message(format!("received {}", HumanBytes(size)));
    }
    spinner.set_message("verifying");
    let verified = backup::verify(draft.read_back().await?, None).await;
    let contents = verified.context("what the server sent is of no use, and nothing was written")?;
    storage.publish(draft, name).await.with_context(|| format!("cannot write {file}"))?;
    if let Location::S3 { .. } = file {
        let stored =
            storage.read(name).await?.with_context(|| format!("S3 took {file}, and does not have it"))?;
        backup::verify(stored, None).await.with_context(|| format!("cannot read {file} back"))?;
    }
    Ok(contents)
}

/// Where the file lies, and its name there.
pub fn open(file: &Location) -> anyhow::Result<(Storage, &str)> {
    let (place, name) = file.split().with_context(|| format!("{file} is a folder; name a file in it"))?;
    if let Location::Local(folder) = &place
        && !folder.is_dir()
    {
        bail!("there is no folder for {file}");
    }
    Ok((Storage::open(&place, &std::env::temp_dir())?, name))
}

/// A slip of the hand must not replace a database or a key.
fn check_replaceable(path: &Path) -> anyhow::Result<()> {
    let Ok(existing) = path.metadata() else { return Ok(()) };
    let start = || {
        let mut start = Vec::new();
        File::open(path)?.take(64).read_to_end(&mut start)?;
        io::Result::Ok(start)
    };
    if existing.is_file() && (existing.len() == 0 || start().is_ok_and(|start| backup::is_backup(&start))) {
        return Ok(());
    }
    Err(Failure::new(format!("{} exists, and is not a backup", path.display()))
        .hint("choose another name")
        .into())
}

pub fn describe(contents: &Contents) -> String {
    let Contents { taken_at, size, rows, blobs, .. } = contents;
    format!("{} as of {taken_at} (rows: {rows}, blobs: {blobs})", HumanBytes(*size))
}

pub fn warn_of_lost_blobs(contents: &Contents) {
    if contents.lost_blobs > 0 {
        ui::warn(&format!(
            "the backup lacks {} of the blobs, which were missing or damaged in the blob store; the server's log names them",
            contents.lost_blobs
        ));
    }
}
