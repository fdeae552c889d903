//! A server under measurement, as the kernel sees it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};

const START_TIMEOUT: Duration = Duration::from_secs(30);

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

    pub fn wait_until(&mut self, mut ready: impl FnMut() -> bool) -> Result<()> {
        let started = Instant::now();
        while !ready() {
            if self.child.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                bail!("a server did not get ready:\n{}", fs::read_to_string(&self.log)?);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// User and system time of all its threads, living or not.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let (_, after_name) = stat.rsplit_once(')').context("the process has no name")?;
        let ticks: f64 =
            after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
        Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
    }

    pub fn resident_mb(&self) -> Result<f64> {
        let statm = fs::read_to_string(format!("/proc/{}/statm", self.child.id()))?;
        let pages: f64 = statm.split_whitespace().nth(1).context("the process has no size")?.parse()?;
        Ok(pages * rustix::param::page_size() as f64 / 1e6)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
