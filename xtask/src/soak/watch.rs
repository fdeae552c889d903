//! One sample of all that could pile up.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result};

use super::series::{Slack, Table};
use super::site::{Parts, Site};
use crate::bench::api::Api;
use crate::bench::process::children_of;
use crate::bench::rig::output_of;

const MEMORY: Slack = Slack::Share(0.1, 1.0);
const COUNT: Slack = Slack::Fixed(3.0);
/// SQLite lets its log reach 1,000 pages before it starts it again.
const LOG: Slack = Slack::Fixed(4.2);

const QUEUES: [(&str, &str); 5] = [
    ("usage inbox, batches", "usage_inbox"),
    ("open operations", "operations WHERE ended = 0"),
    ("waiting events", "events WHERE is_waiting = 1"),
    ("orders for the node", "unit_orders"),
    ("locks", "locks"),
];
const ASK_STORE: &str = "import sqlite3, sys; print(*sqlite3.connect('file:pult.db?mode=ro', uri=True).execute(sys.argv[1]).fetchone())";

pub fn sample(site: &Site, parts: &Parts, table: &mut Table) -> Result<()> {
    for (name, id) in parts.ids() {
        sample_process(name, id, table).with_context(|| format!("the {name} is gone"))?;
    }
    for (name, address) in [("gateway", site.gateway), ("registry", site.registry)] {
        let waiting = Api::new(address, &site.admin_token)?.metric("pult_usage_queue_bytes")?;
        table.add(&format!("{name}: usage queue, KB"), Slack::Fixed(16.0), waiting / 1e3);
    }
    let data = site.folder.join("data");
    let counts = QUEUES.map(|(_, rows)| format!("(SELECT count(*) FROM {rows})")).join(", ");
    let mut python = Command::new("python3");
    let counts = output_of(python.args(["-Sc", ASK_STORE, &format!("SELECT {counts}")]).current_dir(&data))?;
    for ((name, _), count) in QUEUES.iter().zip(String::from_utf8(counts)?.split_whitespace()) {
        table.add(name, COUNT, count.parse()?);
    }
    table.add("write-ahead log, MB", LOG, fs::metadata(data.join("pult.db-wal"))?.len() as f64 / 1e6);
    table.add("blobs on disk", Slack::Fixed(12.0), files_in(&data.join("blobs")) as f64);
    table.add("node: files of units", COUNT, files_in(&site.folder.join("node/units")) as f64);
    Ok(())
}

fn sample_process(name: &str, id: u32, table: &mut Table) -> Result<()> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let field = |name: &str| {
        let figure = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
        anyhow::Ok(figure.with_context(|| format!("its status has no {name}"))?.parse::<f64>()?)
    };
    // Not the binary's own pages, which come and go as the kernel sees fit.
    let kibibytes = field("RssAnon:")? + field("VmSwap:")?;
    table.add(&format!("{name}: memory, MB"), MEMORY, kibibytes * 1024.0 / 1e6);
    table.add(&format!("{name}: descriptors"), COUNT, fs::read_dir(format!("/proc/{id}/fd"))?.count() as f64);
    table.add(&format!("{name}: threads"), COUNT, field("Threads:")?);
    table.add(&format!("{name}: children"), COUNT, children_of(id)?.len() as f64);
    Ok(())
}

/// With folders, at any depth. Any of them may go while it is counted.
fn files_in(folder: &Path) -> usize {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| 1 + files_in(&entry.path())).sum()
}
