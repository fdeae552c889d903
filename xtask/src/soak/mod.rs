//! A whole installation under a steady, mixed load, while its memory, descriptors and queues must stay flat.

mod load;
mod series;
mod site;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};

use self::load::{CHORES, Tally};
use self::series::Table;
use self::site::Site;
use crate::bench::rig_for;

const SAMPLES: u32 = 120;
/// How long the last turn of a chore may take.
const LAST_TURN: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// How long the load lasts. The first quarter is the warm-up
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
    /// Soak this binary instead of building one. It needs `chain` beside it
    #[arg(long, value_name = "FILE")]
    pult: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let (site, parts) = Site::start(rig_for(args.pult.clone())?)?;
    let (site, length) = (Arc::new(site), Duration::from_secs(60) * args.minutes);
    let (started, cpu_before) = (Instant::now(), parts.cpu_seconds()?);
    let chores = CHORES.iter().map(|chore| {
        let site = Arc::clone(&site);
        thread::spawn(move || chore.repeat(&site, started + length))
    });
    let chores: Vec<_> = chores.collect();

    let mut table = Table::default();
    for sample in 1..=SAMPLES {
        thread::sleep((length * sample / SAMPLES).saturating_sub(started.elapsed()));
        watch::sample(&site, &parts, &mut table).with_context(|| parts.last_words())?;
    }
    let cores = (parts.cpu_seconds()? - cpu_before) / length.as_secs_f64();
    while !chores.iter().all(JoinHandle::is_finished) && started.elapsed() < length + LAST_TURN {
        thread::sleep(Duration::from_millis(100));
    }

    print!("{table}\n| Load | Turns | Failed |\n|---|--:|--:|\n");
    let mut failures = Vec::from_iter(table.rising().map(|name| format!("not flat: {name}")));
    for (name, thread) in CHORES.iter().map(|chore| chore.name).zip(chores) {
        if !thread.is_finished() {
            failures.push(format!("{name}: a turn does not end"));
            continue;
        }
        let Tally { turns, errors } = thread.join().map_err(|_| anyhow!("{name} panicked"))?;
        println!("| {name} | {turns} | {} |", errors.len());
        failures.extend(errors.first().map(|error| format!("{name}: {error:#}")));
    }
    println!("\nThe server, the gateway, the registry and the node used {cores:.2} of a core.");
    ensure!(failures.is_empty(), "{}\n{}", failures.join("\n"), parts.last_words());
    Ok(())
}
