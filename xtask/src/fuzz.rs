//! Runs libFuzzer on the checks in `xtask/fuzz`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use crate::bench::rig::output_of;

#[derive(clap::Args)]
pub struct Args {
    /// Fuzz only this parser: json, body, events, flow, selector, link-frames or circuit-frames
    target: Option<String>,
    /// How long each target is fuzzed
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Run this fuzzer instead of building one
    #[arg(long, value_name = "FILE")]
    fuzzer: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let fuzzer = match &args.fuzzer {
        Some(file) => file.canonicalize().with_context(|| format!("cannot find {}", file.display()))?,
        None => build()?,
    };
    let names = String::from_utf8(output_of(Command::new(&fuzzer).env_remove("FUZZ_TARGET"))?)?;
    let names = Vec::from_iter(names.lines());
    let chosen = args.target.as_deref().map_or_else(|| names.clone(), |name| vec![name]);
    ensure!(chosen.iter().all(|name| names.contains(name)), "the targets are {}", names.join(", "));

    let cache = dirs::cache_dir().context("the user has no cache folder")?.join("pult/fuzz");
    let mut failures = Vec::new();
    println!("| Target | Executions | Edges at the start | Edges at the end | |\n|---|--:|--:|--:|---|");
    for name in chosen {
        let folder = cache.join(name);
        fs::create_dir_all(folder.join("corpus"))?;
        let status = Command::new(&fuzzer)
            .args(["corpus", "seeds", "-dict=words", "-max_len=8192", "-timeout=10", "-print_final_stats=1"])
            .arg(format!("-max_total_time={}", args.seconds))
            .env("FUZZ_TARGET", name)
            .current_dir(&folder)
            .stderr(File::create(folder.join("log"))?)
            .status()?;
        let log = String::from_utf8_lossy(&fs::read(folder.join("log"))?).into_owned();
        let figures = |label| log.split(label).skip(1).filter_map(|after| after.split_whitespace().next());
        let [executions, first, last] =
            [figures("executed_units:").next(), figures("INITED cov:").next(), figures(" cov:").last()]
                .map(|figure| figure.unwrap_or("-"));
        println!(
            "| {name} | {executions} | {first} | {last} | {} |",
            if status.success() { "passed" } else { "failed" }
        );
        if !status.success() {
            let cause =
                log.lines().skip_while(|line| !line.contains("panicked at") && !line.contains("ERROR"));
            let cause = Vec::from_iter(cause.take(4)).join("\n");
            failures.push(format!("{name} failed; its input and log are in {}\n{cause}", folder.display()));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

/// Only the workspace's own crates are built for it: their dependencies are those of the tests.
fn build() -> Result<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?;
    let messages = output_of(
        Command::new(env!("CARGO"))
            .args(["build", "--workspace", "--features=pult/full,pult-fuzz/libfuzzer", "--example=libfuzzer"])
            .arg("--message-format=json-render-diagnostics")
            .env("RUSTC_WORKSPACE_WRAPPER", root.join("tools/rustc-with-coverage"))
            .current_dir(root),
    )?;
    let mut messages = serde_json::Deserializer::from_slice(&messages).into_iter::<Value>().flatten();
    messages
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("no fuzzer was built")
}
