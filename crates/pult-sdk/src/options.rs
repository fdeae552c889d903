//! The binary's flags and variables.

use std::collections::HashMap;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use pult_api::automation::remote::ROLE;
use pult_api::automation::run::MOST_VALUE_BYTES;
use pult_client::Client;
use serde_json::Value;

pub const HELP: &str = "\
Starts a run of this pipeline and leads it, or resumes one.

Options, each also a variable such as PULT_RUN:
  --run ID          The run to start, or to resume if it exists [default: a new id]
  --input JSON      The pipeline's input, or @FILE
  --take-over       Do not wait for the lease of the run's last leader to lapse
  --binary FILE     What machines run, where they cannot run this file
  --namespace NAME  [default: the token's, else `default`]
  --url URL         The server, with a token in PULT_TOKEN [default: the one that runs on the data folder]
  --public-url URL  Where activities reach the gateway [default: the server's address]
  --data DIR        The data folder of a server on this machine
  --ca FILE         Also trust the authorities in this PEM file
  --insecure        Send the token over plain HTTP even beyond loopback
  --plan            Execute nothing, and list the steps
  --help";

const VALUES: [&str; 8] = ["public-url", "run", "input", "binary", "namespace", "url", "data", "ca"];
const SWITCHES: [&str; 4] = ["take-over", "insecure", "plan", "help"];

pub struct Options {
    flags: HashMap<String, String>,
    pub role: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Options {
    /// Whoever assigns a role says all else in the environment too, and the arguments are left alone.
    pub fn read() -> Result<Self> {
        let (role, mut flags) = (variable(ROLE), HashMap::new());
        let mut arguments = env::args_os()
            .skip(1)
            .filter(|_| role.is_none())
            .map(|argument| argument.into_string().map_err(|_| anyhow!("an argument is not UTF-8")));
        while let Some(argument) = arguments.next().transpose()? {
            let (flag, given) = argument.split_once('=').map_or((&*argument, None), |(a, b)| (a, Some(b)));
            let name = if flag == "-h" { "help" } else { flag.strip_prefix("--").unwrap_or_default() };
            let value = match given {
                None if SWITCHES.contains(&name) => "true".into(),
                None if VALUES.contains(&name) => {
                    arguments.next().with_context(|| format!("{flag} needs a value"))??
                }
                Some(value) if VALUES.contains(&name) => value.into(),
                _ => bail!("`{flag:.40}` is not an option in this form; see --help"),
            };
            flags.insert(name.to_owned(), value);
        }
        Ok(Self { flags, role })
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let from_environment = || variable(&format!("PULT_{}", name.replace('-', "_").to_uppercase()));
        self.flags.get(name).cloned().or_else(from_environment)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|it| ["1", "true", "yes", "on"].contains(&&*it.to_lowercase()))
    }

    /// Null where none is given.
    pub fn input(&self) -> Result<Value> {
        let Some(mut text) = self.get("input") else { return Ok(Value::Null) };
        let mut source = "the input".to_owned();
        if let Some(path) = text.strip_prefix('@') {
            source = path.into();
            // With room for indentation. The server has the exact limit.
            let is_small = fs::metadata(path).map_or(true, |file| file.len() <= 4 * MOST_VALUE_BYTES as u64);
            ensure!(is_small, "{path} is too large: an input is at most {MOST_VALUE_BYTES} bytes");
            let bytes = fs::read(path).with_context(|| format!("cannot read {path}"))?;
            let (decoded, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
            ensure!(!is_malformed, "{path} is neither UTF-8, nor UTF-16 with a byte order mark");
            text = decoded.into_owned();
        }
        serde_json::from_str(&text).with_context(|| format!("{source} is not JSON"))
    }

    pub fn client(&self) -> Result<Client> {
        let data = self.get("data").map(PathBuf::from).or_else(|| Some(dirs::data_dir()?.join("pult")));
        let local = |file| Some(fs::read_to_string(data.as_ref()?.join(file)).ok()?.trim().to_owned());
        let url = self.get("url").or_else(|| local("server.url")).context(
            "found no server: start one with `pult serve`, name its data folder with --data, or set PULT_URL and PULT_TOKEN",
        )?;
        // The local server's token goes to no other server.
        let is_local = local("server.url").as_deref() == Some(url.trim_end_matches('/'));
        let token = variable("PULT_TOKEN").or_else(|| local("admin.token").filter(|_| is_local));
        let token = token.context("found no token for this server: set PULT_TOKEN")?;
        let ca = self.get("ca").map(PathBuf::from);
        Ok(Client::anonymous(&url, ca.as_deref(), self.is_on("insecure"))?.with_token(&token)?)
    }
}
