//! The shell that waits for a job's command, and leaves its exit code in a file.
//!
//! It holds a file lock for as long as it lives, so a later daemon needs no process id to tell
//! whether the job still runs.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::time::Duration;

use pult_api::fleet::run::RunOutcome;
use pult_api::fleet::unit::{OUTPUT_HEAD_BYTES, OUTPUT_TAIL_BYTES};
use rustix::fs::{FallocateFlags, fallocate};
use tokio::process::{Child, Command};

use super::invocation::{self, Invocation};
use super::processes;
use crate::Work;

/// The lock is its standard input, which the command does not get. `exec` keeps the shell's own
/// commands from standing in for a program, and the trap lets it outlast a signal to the whole group.
const SCRIPT: &str =
    r#"code=$1; shift; trap : HUP INT TERM; (exec "$@") </dev/null; s=$?; echo $s >"$code"; exit $s"#;
const LOCK: &str = "keeper.lock";
const GROUP: &str = "keeper.group";
const EXIT_CODE: &str = "exit-code";
const INTERRUPTION: &str = "interruption";
const PACE: Duration = Duration::from_millis(200);

pub struct Keeper {
    folder: PathBuf,
    output: File,
    /// Only the daemon that started it has it.
    child: Option<Child>,
    /// The shell exits with the command's code, which a full disk cannot lose.
    seen_code: Option<i32>,
}

impl Keeper {
    pub fn start(invocation: &Invocation, work: &Work) -> io::Result<Self> {
        let lock = File::create(work.folder.join(LOCK))?;
        lock.try_lock()?;
        let keeper = Self::find(work)?;
        let child = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "pult"])
            .arg(keeper.folder.join(EXIT_CODE))
            .args(&invocation.arguments)
            .current_dir(&invocation.folder)
            .env_clear()
            .envs(invocation::inherited())
            .envs(&invocation.environment)
            .env(processes::MARK, &work.id)
            .stdin(lock)
            .stdout(keeper.output.try_clone()?)
            .stderr(keeper.output.try_clone()?)
            .process_group(0)
            .spawn()?;
        // Without it, the job's processes are still found by their mark.
        let _ = fs::write(keeper.folder.join(GROUP), child.id().unwrap_or_default().to_string());
        Ok(Self { child: Some(child), ..keeper })
    }

    /// For a command that has run in this folder before.
    pub fn start_again(invocation: &Invocation, work: &Work) -> io::Result<Self> {
        for name in [LOCK, EXIT_CODE, GROUP] {
            pult_disk::remove_file(&work.folder.join(name))?;
        }
        Self::start(invocation, work)
    }

    pub fn find(work: &Work) -> io::Result<Self> {
        work.folder.join(LOCK).metadata()?;
        let output = File::options().create(true).append(true).open(work.output_file())?;
        Ok(Self { folder: std::path::absolute(&work.folder)?, output, child: None, seen_code: None })
    }

    /// How long it had run when this daemon found it. Only that needs the wall clock.
    pub fn age(&self) -> Duration {
        if self.child.is_some() {
            return Duration::ZERO;
        }
        let start = self.folder.join(LOCK).metadata().and_then(|lock| lock.modified());
        start.ok().and_then(|start| start.elapsed().ok()).unwrap_or_default()
    }

    fn is_alive(&self) -> bool {
        match File::open(self.folder.join(LOCK)) {
            Ok(lock) => lock.try_lock_shared().is_err(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    pub async fn ended(&mut self) {
        loop {
            self.free_unwanted_output();
            match &mut self.child {
                Some(child) => {
                    if let Ok(status) = tokio::time::timeout(PACE, child.wait()).await {
                        self.seen_code = status.ok().and_then(|status| status.code());
                        return;
                    }
                }
                None => {
                    if !self.is_alive() {
                        return;
                    }
                    tokio::time::sleep(PACE).await;
                }
            }
        }
    }

    /// Only the head and the tail of long output are sent, so the rest need not fill the disk.
    fn free_unwanted_output(&self) {
        let Ok(file) = self.output.metadata() else { return };
        let kept = OUTPUT_HEAD_BYTES + 16 * OUTPUT_TAIL_BYTES;
        if file.len() > kept && file.blocks() * 512 > 2 * kept {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&self.output, hole, OUTPUT_HEAD_BYTES, file.len() - kept);
        }
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.read(EXIT_CODE).and_then(|code| code.trim().parse().ok()).or(self.seen_code)
    }

    /// The job's process group, unless its number may have gone to another since.
    pub fn group(&self) -> Option<i32> {
        let is_ours = self.child.is_some() || self.is_alive();
        self.read(GROUP)?.parse().ok().filter(|group| is_ours && *group > 1)
    }

    pub fn note_interruption(&self, interruption: &RunOutcome) {
        // A full disk must not keep a job from being stopped.
        let _ = fs::write(self.folder.join(INTERRUPTION), serde_json::json!(interruption).to_string());
    }

    pub fn interruption(&self) -> Option<RunOutcome> {
        serde_json::from_str(&self.read(INTERRUPTION)?).ok()
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.join(name)).ok()
    }
}
