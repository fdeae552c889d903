//! A user's shell: an empty folder and a clean environment, in which `pult` is run.

use std::fs;
use std::io::Write as _;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::Server;

pub const PLATFORM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/platform.yaml");

pub struct Shell {
    folder: TempDir,
    data: Option<PathBuf>,
}

impl Shell {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), data: None }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.folder().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn prepare(&self, mut command: Command) -> Command {
        command.current_dir(self.folder()).env_clear().env("HOME", self.folder());
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs(self.data.as_ref().map(|data| ("PULT_DATA", data)));
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.prepare(Command::new(env!("CARGO_BIN_EXE_pult")));
        command.args(args);
        command
    }

    pub fn pult(&self, args: &[&str]) -> Run {
        self.pult_reading(args, "")
    }

    pub fn pult_reading(&self, args: &[&str], stdin: &str) -> Run {
        Run::of(&mut self.command(args), stdin)
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.pult(&[args, &["-o", "json"]].concat()).ok()).unwrap()
    }
}

/// A shell whose `PULT_DATA` is the folder of a running server.
pub struct Platform {
    server: Server,
    shell: Shell,
}

impl Platform {
    pub fn empty() -> Self {
        Self::around(Server::start())
    }

    pub fn around(server: Server) -> Self {
        Self { shell: Shell { data: Some(server.data().into()), ..Shell::new() }, server }
    }

    pub fn example() -> Self {
        let platform = Self::empty();
        platform.pult(&["apply", "-f", PLATFORM]).ok();
        platform
    }

    pub fn url(&self) -> &str {
        self.server.url()
    }

    pub fn data(&self) -> &Path {
        self.server.data()
    }

    /// What the gateway answers to a secret as a command printed it.
    pub fn gateway_status(&self, printed: &str) -> u16 {
        self.server.with(printed.trim_end()).get("/v1/models").status
    }
}

impl Deref for Platform {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Server {
    /// Runs the command line against it, with no input.
    pub fn run(&self, args: &[&str]) -> Run {
        Run::of(&mut self.cli(args), "")
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command, stdin: &str) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let run = Self { code: output.status.code(), stdout, stderr };
        let is_plain =
            |text: &str| !text.contains(|character: char| character.is_control() && character != '\n');
        assert!(
            is_plain(&run.stdout) && is_plain(&run.stderr),
            "control characters outside a terminal: {run:?}"
        );
        run
    }

    /// Its standard output, once it has succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}: {self:?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}: {self:?}");
        self
    }
}
