//! A server under measurement, as the kernel sees it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

const START_TIMEOUT: Duration = Duration::from_secs(180);
const QUIET: Duration = Duration::from_millis(100);

/// Ended when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::create(log)?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot run {:?}", command.get_program()))?,
            log: log.into(),
        })
    }

    pub fn wait_until(&mut self, ready: impl FnMut() -> bool) -> Result<()> {
        self.wait_within(START_TIMEOUT, ready)
    }

    pub fn wait_within(&mut self, limit: Duration, mut ready: impl FnMut() -> bool) -> Result<()> {
        let started = Instant::now();
        while !ready() {
            if self.child.try_wait()?.is_some() || started.elapsed() > limit {
                bail!("a server did not get ready:\n{}", fs::read_to_string(&self.log)?);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    /// Waits until it has finished the requests that the load left behind.
    pub fn wait_until_quiet(&self) -> Result<()> {
        let mut before = self.cpu_seconds()?;
        for _ in 0..100 {
            std::thread::sleep(QUIET);
            let now = self.cpu_seconds()?;
            if now - std::mem::replace(&mut before, now) < QUIET.as_secs_f64() / 4.0 {
                return Ok(());
            }
        }
        bail!("a server stays busy without load")
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Lets it shut down in good order.
    pub fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        Ok(self.child.wait().map(drop)?)
    }

    /// User and system time of all its threads, living or not.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let (_, after_name) = stat.rsplit_once(')').context("the process has no name")?;
        let ticks: f64 =
            after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
        Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
    }

    pub fn resident_bytes(&self) -> Result<f64> {
        let statm = fs::read_to_string(format!("/proc/{}/statm", self.child.id()))?;
        let pages: f64 = statm.split_whitespace().nth(1).context("the process has no size")?.parse()?;
        Ok(pages * rustix::param::page_size() as f64)
    }
}

pub fn children_of(process: u32) -> Result<Vec<u32>> {
    let mut children = String::new();
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        // A thread may end meanwhile.
        children += &fs::read_to_string(thread?.path().join("children")).unwrap_or_default();
    }
    Ok(children.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
}

/// Resident memory, with each shared page divided among the processes that share it.
pub fn proportional_bytes(process: u32) -> Result<f64> {
    let sums = fs::read_to_string(format!("/proc/{process}/smaps_rollup"))?;
    let size = sums.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
    Ok(size.context("the process has no size")?.trim().parse::<f64>()? * 1024.0)
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
