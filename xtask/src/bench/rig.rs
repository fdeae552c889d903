//! What every measure needs from the machine: tools, cores and a disk.

use std::ffi::OsStr;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;

use super::Args;

#[derive(Clone, Copy)]
pub enum Cores {
    /// The core of whatever is being measured.
    Proxy,
    /// The core of the load, the mock and the control plane.
    Load,
    Both,
}

pub struct Rig {
    pub pult: PathBuf,
    pub rounds: u32,
    pub seconds: u32,
    pub agents: usize,
    pub requests: u32,
    pub keys: u32,
    pub nodes: usize,
    pub simulated_nodes: usize,
    pub tasks: usize,
    pub activities: u32,
    pub blob_megabytes: u64,
    pub cache: PathBuf,
    load_core: usize,
    proxy_core: usize,
}

impl Rig {
    /// Confines this thread, and whatever it starts, to the load's core.
    pub fn new(args: &Args) -> Result<Self> {
        let pult = match &args.pult {
            Some(file) => file.canonicalize().with_context(|| format!("cannot find {}", file.display()))?,
            None => build()?,
        };
        let cache = dirs::cache_dir().context("the user has no cache folder")?.join("pult");
        fs::create_dir_all(&cache)?;

        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

        let allowed = sched_getaffinity(None)?;
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
        let [load_core, .., proxy_core] = cores[..] else { bail!("the benchmark needs two cores") };
        let mut only_one = CpuSet::new();
        only_one.set(load_core);
        sched_setaffinity(None, &only_one)?;
        Ok(Self {
            pult,
            rounds: args.rounds,
            seconds: args.seconds,
            agents: args.agents as usize,
            requests: args.requests,
            keys: args.keys,
            nodes: args.nodes as usize,
            simulated_nodes: args.simulated_nodes as usize,
            tasks: args.tasks as usize,
            activities: args.activities,
            blob_megabytes: args.blob_megabytes,
            cache,
            load_core,
            proxy_core,
        })
    }

    /// Not under `/tmp`, which may be in memory, where a durable write is free.
    pub fn folder(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("bench-", &self.cache)?)
    }

    /// Whatever `start` starts may use both cores.
    pub fn on_both_cores<T>(&self, start: impl FnOnce() -> Result<T>) -> Result<T> {
        let before = sched_getaffinity(None)?;
        let mut both = before;
        both.set(self.proxy_core);
        sched_setaffinity(None, &both)?;
        let started = start();
        sched_setaffinity(None, &before)?;
        started
    }

    /// Without the user's settings, which could send a server's traffic or traces elsewhere.
    pub fn command(&self, cores: Cores, program: impl AsRef<OsStr>, folder: &Path) -> Command {
        let list = match cores {
            Cores::Proxy => self.proxy_core.to_string(),
            Cores::Load => self.load_core.to_string(),
            Cores::Both => format!("{},{}", self.load_core, self.proxy_core),
        };
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &list]).arg(program).current_dir(folder).env_clear();
        command.envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME"));
        command
    }
}

pub fn find_tool(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path).chain(["/usr/sbin".into()]).map(|folder| folder.join(name));
    places.find(|place| place.is_file()).with_context(|| {
        format!(
            "{name} is missing; on Debian or Ubuntu, run: sudo apt-get install curl nginx wrk python3-venv"
        )
    })
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

pub fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(output.stdout)
}

pub fn build() -> Result<PathBuf> {
    let messages = output_of(
        Command::new(env!("CARGO"))
            .args(["build", "--release", "--package=pult", "--package=chain", "--features=pult/full"])
            .args(["--message-format", "json-render-diagnostics"])
            .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")),
    )?;
    let messages = serde_json::Deserializer::from_slice(&messages).into_iter::<serde_json::Value>();
    let mut executables =
        messages.flatten().filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    executables.find(|file| file.ends_with("pult")).context("the release build made no binary")
}
