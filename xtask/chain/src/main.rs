//! Activities that do next to nothing, one after another. Each adds 1 to what the one before returned.

use std::process::ExitCode;
use std::time::Instant;

use pult_sdk::kinds::Machine;
use pult_sdk::{Activity, Result, Run, json};

/// With it, the leader leaves after the last activity as a killed one would, and the run stays open.
const LEAVE: &str = "CHAIN_LEAVE";

#[derive(Default, serde::Deserialize)]
struct Input {
    machine: String,
    activities: u64,
}

fn main() -> ExitCode {
    pult_sdk::main("chain", async |run: Run, input: Input| {
        let machine = run.attach::<Machine>(&input.machine).ready().await?;
        // The first also takes the binary to the machine.
        let mut count = run.activity("first", add_one, 0).on(&machine).await?;
        let started = Instant::now();
        for number in 1..input.activities {
            count = run.activity(&format!("add-{number}"), add_one, count).on(&machine).await?;
        }
        let output = json!({"count": count, "secondsAfterFirst": started.elapsed().as_secs_f64()});
        if std::env::var_os(LEAVE).is_some() && !run.is_recording() {
            println!("{output}");
            std::process::exit(0);
        }
        Ok(output)
    })
}

async fn add_one(_: Activity, count: u64) -> Result<u64> {
    Ok(count + 1)
}
