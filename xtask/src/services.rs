//! The real services behind pult, each on loopback, as `tools/test-service` runs them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::e2e::output_of;

const START_TIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    Temporal,
    Valkey,
    /// A fake.
    SpiceDb,
}

/// Ended when dropped.
pub struct Service {
    kind: Kind,
    pub port: u16,
    options: Vec<String>,
    folder: TempDir,
    child: Option<Child>,
}

pub fn script() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tools/test-service")
}

/// One of the services' own programs, such as `psql`, `pgbench` or `temporal`. They are installed if need be.
pub fn program(name: &str) -> Result<Command> {
    Ok(Command::new(Path::new(output_of(Command::new(script()).arg("bin"))?.trim_end()).join(name)))
}

impl Service {
    /// Returns once it answers. The options go to the server.
    pub fn start(kind: Kind, options: &[&str]) -> Result<Self> {
        Self::start_in(TempDir::new()?, kind, options)
    }

    pub fn start_in(folder: TempDir, kind: Kind, options: &[&str]) -> Result<Self> {
        program("psql")?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let options = options.iter().map(ToString::to_string).collect();
        let mut service = Self { kind, port, options, folder, child: None };
        service.resume()?;
        Ok(service)
    }

    /// As pult's flag takes it.
    pub fn url(&self) -> String {
        match self.kind {
            Kind::Postgres => format!("postgres://pult@127.0.0.1:{}/postgres", self.port),
            Kind::Temporal | Kind::SpiceDb => format!("127.0.0.1:{}", self.port),
            Kind::Valkey => format!("redis://127.0.0.1:{}", self.port),
        }
    }

    /// For PostgreSQL, `INT` is a quick shutdown, and `QUIT` a crash.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        if let Some(mut child) = self.child.take() {
            kill_process(Pid::from_child(&child), signal)?;
            child.wait()?;
        }
        Ok(())
    }

    /// Starts it on the port and the data that it had.
    pub fn resume(&mut self) -> Result<()> {
        let name = match self.kind {
            Kind::Postgres => "postgres",
            Kind::Temporal => "temporal",
            Kind::Valkey => "valkey",
            Kind::SpiceDb => "spicedb",
        };
        let log = self.folder.path().join("log");
        let output = File::create(&log)?;
        let child = Command::new(script())
            .args([name, &self.port.to_string()])
            .arg(self.folder.path())
            .args(&self.options)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn();
        self.child = Some(child.with_context(|| format!("cannot start {name}"))?);
        let began = Instant::now();
        while !self.answers()? {
            let has_ended = self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(Some(_))));
            if has_ended || began.elapsed() > START_TIME {
                bail!("{name} did not get ready:\n{}", fs::read_to_string(log)?);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    fn answers(&self) -> Result<bool> {
        if TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).is_err() {
            return Ok(false);
        }
        let url = self.url();
        let (name, arguments) = match self.kind {
            Kind::Postgres => ("pg_isready", vec!["-d", &url]),
            Kind::Temporal => (
                "temporal",
                vec!["operator", "namespace", "describe", "-n", "control-plane", "--address", &url],
            ),
            Kind::Valkey | Kind::SpiceDb => return Ok(true),
        };
        Ok(program(name)?.args(arguments).output()?.status.success())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.stop(if self.kind == Kind::Postgres { Signal::QUIT } else { Signal::KILL });
    }
}
