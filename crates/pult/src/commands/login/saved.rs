//! The file in which sign-ins are kept, each for one server.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Context as _;
use pult_api::sign_in::OidcClient;
use serde::{Deserialize, Serialize};

use super::renewal::Renewal;
use crate::failure::Failure;
use crate::roles;

const FILE_NAME: &str = "logins.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    pub token: String,
    pub renewal: Option<Renewal>,
    /// How the server was reached, which holds for later commands too.
    pub ca: Option<PathBuf>,
    pub insecure: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Logins {
    /// The server of the latest sign-in.
    pub current: Option<String>,
    servers: BTreeMap<String, Login>,
    #[serde(skip)]
    turn: Option<File>,
}

impl Logins {
    pub fn read() -> anyhow::Result<Self> {
        let Ok(file) = folder().map(|folder| folder.join(FILE_NAME)) else { return Ok(Self::default()) };
        match fs::read(&file) {
            Ok(json) => serde_json::from_slice(&json).map_err(|error| {
                let failure =
                    Failure::new(format!("{}:{}: the file is damaged", file.display(), error.line()));
                failure.hint("remove it, and run `pult login` again").into()
            }),
            // A service's home is often missing, or another user's.
            Err(_) if !file.exists() => Ok(Self::default()),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
        }
    }

    /// Reads the file in order to change it. Other commands that would change it wait until this is dropped.
    pub async fn lock() -> anyhow::Result<Self> {
        let folder = folder()?;
        pult_disk::create_folder(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let turn = tokio::task::spawn_blocking(move || roles::take_turn(&folder)).await??;
        Ok(Self { turn: Some(turn), ..Self::read()? })
    }

    pub fn save(&self) -> anyhow::Result<()> {
        debug_assert!(self.turn.is_some());
        roles::write_private(&folder()?.join(FILE_NAME), &serde_json::to_string_pretty(self)?)
    }

    pub fn get(&self, url: &str) -> Option<&Login> {
        self.servers.get(&name(url))
    }

    /// The other servers that take the JWTs which this one asks for.
    pub fn sharing(&self, asked: &OidcClient, url: &str) -> Vec<String> {
        let shares = |known: &OidcClient| {
            known.issuer == asked.issuer && known.audience.iter().any(|name| asked.audience.contains(name))
        };
        let others = self.servers.iter().filter(|(other, _)| **other != name(url));
        others
            .filter(|(_, login)| login.renewal.as_ref().is_some_and(|it| shares(&it.client)))
            .map(|(other, _)| other.clone())
            .collect()
    }

    pub fn get_mut(&mut self, url: &str) -> Option<&mut Login> {
        self.servers.get_mut(&name(url))
    }

    pub fn add(&mut self, url: &str, login: Login) {
        self.current = Some(name(url));
        self.servers.insert(name(url), login);
    }

    pub fn remove(&mut self, url: &str) -> Option<Login> {
        self.current.take_if(|current| *current == name(url));
        self.servers.remove(&name(url))
    }
}

/// One spelling for each server.
fn name(url: &str) -> String {
    let url = reqwest::Url::parse(url).map_or_else(|_| url.into(), String::from);
    url.trim_end_matches('/').trim_end_matches(pult_api::API_ROOT).into()
}

fn folder() -> anyhow::Result<PathBuf> {
    Ok(dirs::config_dir().context("this user has no config folder; set HOME")?.join("pult"))
}
