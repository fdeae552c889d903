use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::wait_for;

pub fn pult(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pult"));
    command.args(args).env_clear().current_dir("/").stdin(Stdio::null());
    command
}

/// A process that listens. It is killed when this is dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
    pub url: String,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command.stderr(File::create(log.path()).unwrap()).spawn().unwrap();
        let mut process = Self { child, log, url: String::new() };
        process.url = wait_for("the process to listen", || {
            assert_eq!(process.child.try_wait().unwrap(), None, "{}", process.log());
            let log = process.log();
            Some(log.split_once("serving on ")?.1.split_once([';', '\n', '"'])?.0.to_owned())
        });
        process
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        let status = wait_for("the process to exit", || self.child.try_wait().unwrap());
        assert!(status.success(), "{status}: {}", self.log());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the log of {}\n{}", self.url, self.log());
        }
    }
}
