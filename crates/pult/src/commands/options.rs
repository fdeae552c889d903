//! The options that all commands share: which server, with which credential, and how to print.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::builder::BoolishValueParser;
use pult_client::Client;

use super::login::{self, Logins};
use crate::failure::Failure;
use crate::roles;
use crate::ui::Format;

const DEFAULT_URL: &str = "http://127.0.0.1:7400";

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The server [default: the one of the last `pult login`, else the one that runs on the data folder]
    #[arg(long, env = "PULT_URL", value_parser = parse_url, global = true)]
    pub url: Option<String>,
    /// Prefer the variable: other users can see a flag [default: what `pult login` saved, else admin.token in the data folder]
    #[arg(long, env = "PULT_TOKEN", hide_env_values = true, global = true)]
    pub token: Option<String>,
    /// The data folder of a server on this machine
    #[arg(long, env = "PULT_DATA", value_name = "DIR", global = true)]
    pub data: Option<PathBuf>,
    /// Also trust the authorities in this PEM file
    #[arg(long, env = "PULT_CA", value_name = "FILE", global = true)]
    ca: Option<PathBuf>,
    /// Send the token over plain HTTP even beyond loopback
    #[arg(long, env = "PULT_INSECURE", value_parser = BoolishValueParser::new(), global = true)]
    insecure: bool,
    /// The namespace to work in [default: the token's, else `default`]
    #[arg(long, short, env = "PULT_NAMESPACE", global = true)]
    pub(super) namespace: Option<String>,
    /// How to print the result
    #[arg(long, short, env = "PULT_OUTPUT", value_name = "FORMAT", default_value = "table", global = true)]
    pub(super) output: Output,
    /// Return once a command is accepted, without waiting for its operation
    #[arg(long, env = "PULT_NO_WAIT", value_parser = BoolishValueParser::new(), global = true)]
    pub(super) no_wait: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Output {
    Table,
    Json,
    Yaml,
    /// For `pult usage`, `activity` and `audit`
    Csv,
}

impl Output {
    pub(super) fn format(self) -> Option<Format> {
        match self {
            Self::Table | Self::Csv => None,
            Self::Json => Some(Format::Json),
            Self::Yaml => Some(Format::Yaml),
        }
    }
}

pub fn parse_url(text: &str) -> Result<String, &'static str> {
    match reqwest::Url::parse(text) {
        Ok(url) if url.path().trim_end_matches('/') == "/v1" => Err("leave out /v1, which is for models"),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text.into()),
        _ => Err("expected a URL such as https://pult.example.com"),
    }
}

impl Options {
    /// None where the output is for people.
    pub fn format(&self) -> anyhow::Result<Option<Format>> {
        anyhow::ensure!(
            !matches!(self.output, Output::Csv),
            "only `pult usage`, `activity` and `audit` print CSV; use -o json or -o yaml"
        );
        Ok(self.output.format())
    }

    fn data_folder(&self) -> anyhow::Result<PathBuf> {
        self.data.clone().map_or_else(roles::default_data_folder, Ok)
    }

    fn local_url(&self) -> Option<String> {
        let text = fs::read_to_string(self.data_folder().ok()?.join(roles::URL_FILE)).ok()?;
        Some(text.trim().into())
    }

    /// The server that was named, by its address or its folder; else that of the last sign-in; else the local one.
    pub fn target(&self) -> anyhow::Result<Target> {
        // A script that brings its own server and token does not depend on what its user has saved.
        let logins =
            if self.url.is_some() && self.token.is_some() { Logins::default() } else { Logins::read()? };
        // A token without a server is meant for the local one, and must not follow a sign-in elsewhere.
        let signed_in = logins.current.clone().filter(|_| self.data.is_none() && self.token.is_none());
        let url = self.url.clone().or(signed_in).unwrap_or_else(|| {
            if let Ok(data) = self.data_folder() {
                await_local_server(&data);
            }
            self.local_url().unwrap_or_else(|| DEFAULT_URL.into())
        });
        let login = logins.get(&url);
        Ok(Target {
            ca: self.ca.clone().or_else(|| login?.ca.clone()),
            insecure: self.insecure || login.is_some_and(|login| login.insecure),
            has_login: login.is_some(),
            url,
        })
    }

    pub(super) fn client(&self) -> anyhow::Result<Client> {
        let Target { url, ca, insecure, has_login } = self.target()?;
        let client = || Client::anonymous(&url, ca.as_deref(), insecure);
        let token = match &self.token {
            Some(token) => token.clone(),
            None if has_login => return Ok(client()?.with_token_source(login::token_source(url))),
            None if may_have_local_token(&url, self.local_url().as_deref()) => {
                let path = self.data_folder()?.join(roles::ADMIN_TOKEN_FILE);
                fs::read_to_string(&path).map_err(|error| {
                    Failure::new(format!("found no token: cannot read {}: {error}", path.display())).hint(
                        "start a server with `pult serve`, name its data folder with --data, run `pult login URL`, \
                         or set PULT_URL and PULT_TOKEN",
                    )
                })?
            }
            None => {
                let failure = Failure::new("found no token for the server that --url or PULT_URL names");
                return Err(failure
                    .hint("run `pult login`, or set PULT_TOKEN; the local server's token goes to no other server")
                    .into());
            }
        };
        Ok(client()?.with_token(&token)?)
    }
}

/// A server, and how to reach it.
pub struct Target {
    pub url: String,
    pub ca: Option<PathBuf>,
    pub insecure: bool,
    pub has_login: bool,
}

/// After `pult serve &`, the next command may well come first.
fn await_local_server(data: &Path) {
    let deadline = Instant::now() + Duration::from_secs(2);
    let connect = || {
        let url = reqwest::Url::parse(fs::read_to_string(data.join(roles::URL_FILE)).ok()?.trim()).ok()?;
        TcpStream::connect(&*url.socket_addrs(|| None).ok()?).ok()
    };
    while connect().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn may_have_local_token(url: &str, local_url: Option<&str>) -> bool {
    Some(url.trim_end_matches('/')) == local_url || pult_client::is_loopback(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_local_token_goes_to_no_other_server() {
        let local = Some("https://pult.example");
        for url in ["https://pult.example", "https://pult.example/", "http://localhost:1", "http://[::1]:1"] {
            assert!(may_have_local_token(url, local), "{url}");
        }
        for url in ["https://pult.example.invalid", "http://pult.example", "https://pult.example:1"] {
            assert!(!may_have_local_token(url, local), "{url}");
        }
    }
}
