//! `pult master-key`: changing the key that the data opens with.
//!
//! A rotation lets the new key open the data too, then puts it into the key file, and only then shuts
//! out the old one. So wherever it stops, the key in the file opens the data. A running server holds
//! only the data key, and notices nothing.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use pult_control::MasterKey;
use secrecy::ExposeSecret as _;

use crate::failure::Failure;
use crate::roles::{self, FileOptions, LocalData};
use crate::{text, ui};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The server's data folder [default: pult in the user's data folder]
    #[arg(long, env = "PULT_DATA", value_name = "DIR", global = true)]
    data: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Put a new key into the key file, and shut out the old one
    Rotate {
        /// A file with the new key, or - for standard input [default: a random key]
        #[arg(long, value_name = "FILE")]
        new_key_file: Option<PathBuf>,
        #[command(flatten)]
        files: FileOptions,
    },
    /// Let a new key open the data too, where you replace the key file yourself
    Prepare {
        /// A file with the new key, or - for standard input
        #[arg(long, value_name = "FILE")]
        new_key_file: PathBuf,
        #[command(flatten)]
        files: FileOptions,
    },
    /// Shut out the old key, once the key file holds the prepared one
    Finish(FileOptions),
    /// Shut out a prepared key that the key file does not hold
    Cancel(FileOptions),
    /// Print a random key
    Generate,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let open = async |files: FileOptions| {
        let data = files.open(args.data.as_deref()).await?;
        // What follows may replace a waiting key, which must never be the one in the file.
        let has_switched = data.custody.switch_to(&data.key).await?;
        anyhow::Ok((data, has_switched))
    };
    match args.command {
        Command::Generate => ui::print(MasterKey::generate().to_text().expose_secret()),
        Command::Rotate { new_key_file, files } => {
            let next = new_key_file.as_deref().map_or_else(|| Ok(MasterKey::generate()), read_key)?;
            rotate(open(files).await?.0, &next).await
        }
        Command::Prepare { new_key_file, files } => {
            let (next, (data, _)) = (read_key(&new_key_file)?, open(files).await?);
            admit(&data, &next).await?;
            ui::done("the old key and the new key both open the data");
            ui::hint(&format!("put the new key into {}, then run `pult master-key finish`", key_file(&data)));
            data.custody.close().await;
            Ok(())
        }
        Command::Finish(files) => {
            let (data, _) = open(files).await?;
            if data.custody.has_waiting_key().await? {
                let failure = Failure::new(format!("{} still holds the old key", key_file(&data)));
                return Err(failure
                    .hint("put the prepared key there, or run `pult master-key cancel`")
                    .into());
            }
            conclude(data).await
        }
        Command::Cancel(files) => {
            let (data, has_switched) = open(files).await?;
            if has_switched {
                ui::warn("the key file held the prepared key already, so the rotation is finished instead");
            } else {
                ensure!(data.custody.has_waiting_key().await?, "no key is prepared");
                data.custody.dismiss_waiting_key().await?;
            }
            conclude(data).await
        }
    }
}

async fn rotate(data: LocalData, next: &MasterKey) -> anyhow::Result<()> {
    admit(&data, next).await?;
    crash_point("admitted");
    if let Err(error) = roles::replace_private(&data.files.master_key, next.to_text().expose_secret()) {
        // The write may have failed after the file was replaced.
        if roles::master_key(&data.files.master_key, true).is_ok_and(|in_file| in_file == data.key) {
            data.custody.dismiss_waiting_key().await?;
        }
        let hint = "where pult cannot write the key file, use `pult master-key prepare`";
        return Err(Failure::new(format!("{error:#}")).hint(hint).into());
    }
    crash_point("replaced");
    data.custody.switch_to(next).await.context("the new key is in place; run `pult master-key finish`")?;
    crash_point("switched");
    conclude(data).await?;
    ui::hint("copy the new key to a safe place, and keep the old one as long as the backups made with it");
    Ok(())
}

async fn admit(data: &LocalData, next: &MasterKey) -> anyhow::Result<()> {
    ensure!(*next != data.key, "the new key is the one that {} holds already", key_file(data));
    if data.custody.has_waiting_key().await? {
        ui::warn("this replaces a key that was prepared earlier");
    }
    Ok(data.custody.admit_key(&data.key, next).await?)
}

async fn conclude(data: LocalData) -> anyhow::Result<()> {
    for _ in 0..40 {
        if data.custody.forget_former_keys().await? {
            ui::done(&format!("only the key in {} opens the data", key_file(&data)));
            data.custody.close().await;
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let failure = Failure::new("the key is changed, but a long reader keeps old pages in the database's log");
    Err(failure.hint("run `pult master-key finish` later").into())
}

fn read_key(file: &Path) -> anyhow::Result<MasterKey> {
    MasterKey::parse(&text::read(file)?).map_err(|rule| {
        let failure = Failure::new(format!("{} holds no master key: {rule}", text::name(file)));
        failure.hint("make one with `pult master-key generate`").into()
    })
}

fn key_file(data: &LocalData) -> std::path::Display<'_> {
    data.files.master_key.display()
}

/// In test builds, `FAILPOINTS=master-key/NAME=return` ends the process here, with nothing cleaned up.
fn crash_point(_name: &str) {
    if fail::has_failpoints() {
        let _scenario = fail::FailScenario::setup();
        fail::fail_point!(&format!("master-key/{_name}"), |_| std::process::exit(137));
    }
}
