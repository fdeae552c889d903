//! Opening a server's data from the command line, on the server's own machine.

use std::fs::File;
use std::path::{Path, PathBuf};

use pult_control::{Custody, MasterKey};

use super::data_folder::{self, DataFiles, default_data_folder};
use crate::failure::Failure;

/// The settings of `pult serve` that move its files out of the data folder.
#[derive(clap::Args)]
pub struct FileOptions {
    /// The server's database, as sqlite:FILE or postgres://… [default: pult.db in the data folder]
    #[arg(long, env = "PULT_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
    /// The file with the master key [default: master.key in the data folder]
    #[arg(long, env = "PULT_MASTER_KEY_FILE", value_name = "FILE")]
    master_key_file: Option<PathBuf>,
}

/// Having one proves access to the data and to its master key.
pub struct LocalData {
    pub folder: PathBuf,
    pub files: DataFiles,
    pub key: MasterKey,
    pub custody: Custody,
    _turn: File,
}

impl FileOptions {
    pub async fn open(&self, data: Option<&Path>) -> anyhow::Result<LocalData> {
        let folder = data.map_or_else(default_data_folder, |data| Ok(data.into()))?;
        let files = DataFiles::locate(&folder, self.database.as_deref(), self.master_key_file.as_deref())?;
        if let Some(Err(cause)) = files.database.file().map(Path::metadata) {
            let failure = Failure::new(format!("cannot open the database {}: {cause}", files.database));
            return Err(failure
                .hint(
                    "run this on the server's machine, as the server's user, and name its folder with --data",
                )
                .into());
        }
        let turn = data_folder::take_turn(&folder)?;
        let key = data_folder::master_key(&files.master_key, true)?;
        let custody = Custody::open(&files.database, &key).await.map_err(|error| files.explain(error))?;
        Ok(LocalData { folder, files, key, custody, _turn: turn })
    }
}
