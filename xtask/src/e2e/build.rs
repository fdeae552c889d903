//! The debug build that the tests run.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result};
use serde_json::Value;

use super::{output_of, root};

/// One selection for every build here, so that cargo compiles each crate once.
const PACKAGES: [&str; 6] = ["pult", "pult-engine", "pult-replica", "pult-store", "chain", "evaluation"];

fn cargo(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args([subcommand, "--locked", "--quiet", "--features=pult/full"]).current_dir(root()?);
    command.args(PACKAGES.map(|name| format!("--package={name}")));
    Ok(command)
}

/// What cargo said of each executable.
pub struct Build(Vec<Value>);

impl Build {
    /// Every binary, and these tests.
    pub fn with(tests: &str) -> Result<Self> {
        let said =
            output_of(cargo("build")?.args(["--bins", tests, "--message-format=json-render-diagnostics"]))?;
        let messages = said.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(Self(messages.filter(|message| message["executable"].is_string()).collect()))
    }

    pub fn pult(&self) -> Result<PathBuf> {
        self.executable("pult", "pult", false)
    }

    /// As cargo would run it. Cargo itself cannot pick one crate's tests from a build of several.
    pub fn test(&self, package: &str, target: &str) -> Result<Command> {
        let mut command = Command::new(self.executable(package, target, true)?);
        let folder = root()?.join("crates").join(package);
        command.current_dir(&folder).env("CARGO_MANIFEST_DIR", &folder);
        Ok(command)
    }

    fn executable(&self, package: &str, target: &str, is_test: bool) -> Result<PathBuf> {
        let manifest = format!("/{package}/Cargo.toml");
        self.0
            .iter()
            .filter(|it| it["manifest_path"].as_str().is_some_and(|path| path.ends_with(&manifest)))
            .find(|it| it["target"]["name"] == target && it["profile"]["test"] == is_test)
            .and_then(|it| it["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo built no executable {target} of {package}"))
    }
}
