//! Where a run's time went.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use parking_lot::Mutex;

pub struct Clock {
    start: Instant,
    phases: Mutex<Vec<Phase>>,
}

struct Phase {
    name: String,
    began: Duration,
    took: Duration,
    /// Of the whole machine, and so with the phases beside it.
    busy_percent: Option<u64>,
    passed: bool,
}

impl Clock {
    pub fn start() -> Self {
        Self { start: Instant::now(), phases: Mutex::default() }
    }

    pub fn time<T>(&self, name: &str, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let (began, before) = (self.start.elapsed(), ticks());
        let outcome = work();
        let busy_percent = before.zip(ticks()).and_then(|((busy, all), (busy_after, all_after))| {
            (100 * busy_after.saturating_sub(busy)).checked_div(all_after.saturating_sub(all))
        });
        let took = self.start.elapsed() - began;
        let phase = Phase { name: name.into(), began, took, busy_percent, passed: outcome.is_ok() };
        self.phases.lock().push(phase);
        outcome.with_context(|| format!("the phase `{name}` failed"))
    }

    pub fn print(self) {
        let mut phases = self.phases.into_inner();
        phases.sort_by_key(|phase| phase.began);
        println!("\n began   took   CPU  phase");
        for Phase { name, began, took, busy_percent, passed } in phases {
            let busy = busy_percent.map_or_else(String::new, |percent| format!("{percent}%"));
            let verdict = if passed { "" } else { ": FAILED" };
            println!("{} {} {busy:>5}  {name}{verdict}", minutes(began), minutes(took));
        }
        println!("       {}        in all", minutes(self.start.elapsed()));
    }
}

fn minutes(time: Duration) -> String {
    format!("{:3}:{:02}", time.as_secs() / 60, time.as_secs() % 60)
}

/// Since the boot: those in which a core was busy, and all.
fn ticks() -> Option<(u64, u64)> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let counts: Vec<u64> = stat.split_whitespace().skip(1).take(8).filter_map(|it| it.parse().ok()).collect();
    let (all, idle) = (counts.iter().sum::<u64>(), counts.get(3)? + counts.get(4)?);
    Some((all - idle, all))
}
