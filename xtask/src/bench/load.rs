//! Putting load on a proxy with wrk.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::proxies::Proxy;

const CONNECTIONS: u32 = 32;
/// A large body is a long conversation, with the quotes and line ends that real text has.
const TURN_BYTES: usize = 2000;
const PROSE: &str = "The report calls the plan \"sound\", but it leaves two questions open.\n\
                     Who pays for the second year, and what happens if the supplier is late?\n";
const SCRIPT: &str = r#"
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
function init(args)
  wrk.body = io.open(args[1]):read("*a")
  wrk.headers["Authorization"] = "Bearer " .. args[2]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
        e.connect + e.read + e.write + e.status + e.timeout)
end
"#;

pub struct Sample {
    pub requests: u64,
    pub per_cpu_second: f64,
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

pub struct Load<'a> {
    wrk: &'a Path,
    script: PathBuf,
    body: PathBuf,
    key: &'a str,
}

impl<'a> Load<'a> {
    pub fn new(wrk: &'a Path, folder: &Path, body_bytes: usize, key: &'a str) -> Result<Self> {
        let load = Self { wrk, script: folder.join("load.lua"), body: folder.join("body.json"), key };
        fs::write(&load.script, SCRIPT)?;
        fs::write(&load.body, chat_request(body_bytes))?;
        Ok(load)
    }

    pub fn measure(&self, proxy: &Proxy, seconds: u32) -> Result<Sample> {
        let cpu_before = proxy.process.cpu_seconds()?;
        let output = Command::new(self.wrk)
            .args(["-t1", &format!("-c{CONNECTIONS}"), &format!("-d{seconds}s"), "-s"])
            .arg(&self.script)
            .args([&format!("http://{}/v1/chat/completions", proxy.address), "--"])
            .arg(&self.body)
            .arg(self.key)
            .output()?;
        let cpu_seconds = proxy.process.cpu_seconds()? - cpu_before;

        let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        let figures = report.lines().find_map(|line| {
            let figures: Vec<f64> = line.split('\t').map(str::parse).collect::<Result<_, _>>().ok()?;
            <[f64; 5]>::try_from(figures).ok()
        });
        let [requests, micros, p50, p99, errors] =
            figures.with_context(|| format!("wrk failed:\n{report}"))?;
        ensure!(errors == 0.0 && requests > 0.0, "not every request was answered with 200:\n{report}");
        Ok(Sample {
            requests: requests as u64,
            per_cpu_second: requests / cpu_seconds,
            per_second: requests * 1e6 / micros,
            p50_ms: p50 / 1e3,
            p99_ms: p99 / 1e3,
        })
    }
}

/// A request of exactly `bytes`.
fn chat_request(bytes: usize) -> String {
    let render = |turns: &[String]| {
        let messages = turns.iter().zip(["user", "assistant"].into_iter().cycle());
        let messages: Vec<_> = messages.map(|(text, role)| json!({"role": role, "content": text})).collect();
        json!({"model": "mock", "messages": messages, "max_tokens": 64}).to_string()
    };
    let turn: String = PROSE.chars().cycle().take(TURN_BYTES).collect();
    let mut turns = vec![turn; bytes / TURN_BYTES];
    turns.push(String::new());
    while render(&turns).len() > bytes {
        turns.remove(0);
    }
    let padding = "and so on ".chars().cycle().take(bytes - render(&turns).len());
    turns.last_mut().into_iter().for_each(|last| last.extend(padding.clone()));
    render(&turns)
}

#[cfg(test)]
mod tests {
    #[test]
    fn bodies_have_the_size_that_the_table_states() {
        for (_, bytes) in crate::bench::BODY_SIZES {
            assert_eq!(super::chat_request(bytes).len(), bytes);
        }
    }
}
