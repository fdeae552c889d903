//! A large blob up and down with the command line: its speed beside `sha256sum`, and the memory that it takes.

use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};

use super::installation::serve;
use super::report::{Finding, Report, Target, quantile};
use super::rig::{Cores, Rig};

const ROUNDS: u8 = 3;
const SMALL_MEGABYTES: u64 = 32;
const MOST_GROWTH_MEGABYTES: f64 = 64.0;

/// What a command took.
struct Cost {
    seconds: f64,
    megabytes: f64,
}

pub fn up_and_down(rig: &Rig, report: &mut Report) -> Result<()> {
    let folder = rig.folder()?;
    let (here, limit) = (folder.path(), (rig.blob_megabytes.max(SMALL_MEGABYTES) << 20).to_string());
    let (server, address, token) = serve(rig, here, Cores::Both, &["--max-blob", &limit])?;
    let artifact = |arguments: &[&str]| {
        let mut command = rig.command(Cores::Both, &rig.pult, here);
        command.arg("artifact").args(arguments);
        measure(command.env("PULT_URL", format!("http://{address}")).env("PULT_TOKEN", token.trim()), here)
    };
    let sum = |file: &str| -> Result<(Cost, String)> {
        let cost = measure(rig.command(Cores::Both, Path::new("sha256sum"), here).arg(file), here)?;
        Ok((cost, format!("{:.64}", fs::read_to_string(here.join("output"))?)))
    };
    let round = |megabytes: u64, seed: u8| -> Result<[Cost; 3]> {
        fill(&here.join("sent"), megabytes, seed)?;
        let (summing, digest) = sum("sent")?;
        let (up, down) = (artifact(&["push", "sent", "bench"])?, artifact(&["pull", "bench", "received"])?);
        ensure!(sum("received")?.1 == digest, "other bytes came back");
        // Removing the blob spares the disk, and shows that the server found the same digest.
        fs::remove_file(here.join(format!("data/blobs/sha256-{digest}")))
            .context("the blob has another digest")?;
        fs::remove_file(here.join("received"))?;
        Ok([up, down, summing])
    };

    let small = round(SMALL_MEGABYTES, 0)?;
    let server_before = peak_megabytes(server.id()).context("the server has no size")?;
    let rounds = (1..=ROUNDS).map(|seed| round(rig.blob_megabytes, seed)).collect::<Result<Vec<_>>>()?;
    let server_after = peak_megabytes(server.id()).context("the server has no size")?;

    let size = rig.blob_megabytes;
    let speed = |side: usize| quantile(rounds.iter().map(|costs| size as f64 / costs[side].seconds), 0.5);
    for (side, way) in ["Pushing", "Pulling"].into_iter().enumerate() {
        let figures = [("pult", speed(side)), ("sha256sum", speed(2))];
        report.add(Finding::new(
            &format!("{way} a blob of {size} MiB"),
            "MiB/s",
            figures,
            Target::AtLeast(0.5),
        ));
    }
    let client = |[up, down, _]: &[Cost; 3]| up.megabytes.max(down.megabytes);
    let is_read = rounds.iter().all(|[up, down, _]| up.megabytes.min(down.megabytes) > 0.0);
    ensure!(is_read, "the CLI's memory could not be read");
    let client_after = quantile(rounds.iter().map(client), 1.0);
    for (who, before, after) in
        [("server", server_before, server_after), ("CLI", client(&small), client_after)]
    {
        let name =
            format!("Growth of the {who}'s peak memory, from a blob of {SMALL_MEGABYTES} MiB to {size} MiB");
        report.add(Finding::within(&name, "MiB", (after - before).max(0.0), MOST_GROWTH_MEGABYTES));
        report.note(format!("With the large blob, the {who} peaked at {after:.0} MiB."));
    }
    Ok(())
}

fn fill(path: &Path, megabytes: u64, seed: u8) -> Result<()> {
    let (mut file, mut random, mut chunk) =
        (File::create(path)?, fastrand::Rng::with_seed(seed.into()), vec![0; 1 << 20]);
    for _ in 0..megabytes {
        random.fill(&mut chunk);
        file.write_all(&chunk)?;
    }
    // Or its own way to the disk would be charged to the push.
    Ok(file.sync_all()?)
}

/// What it prints goes to the file `output`.
fn measure(command: &mut Command, folder: &Path) -> Result<Cost> {
    let (output, started, mut megabytes) = (File::create(folder.join("output"))?, Instant::now(), 0.0);
    let mut child = command.stdout(output.try_clone()?).stderr(output).spawn()?;
    loop {
        megabytes = peak_megabytes(child.id()).unwrap_or(megabytes);
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "a command failed: {}", fs::read_to_string(folder.join("output"))?);
            return Ok(Cost { seconds: started.elapsed().as_secs_f64(), megabytes });
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn peak_megabytes(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(peak.trim().parse::<f64>().ok()? / 1024.0)
}
