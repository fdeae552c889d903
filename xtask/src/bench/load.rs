//! Putting load on a proxy with wrk.

use std::fs;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::mock::{Behaviour, Mock};
use super::process::Process;
use super::rig::{Cores, Rig};

#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    pub bytes: usize,
    pub streamed: bool,
}

pub const SMALL: Shape = Shape { name: "200 B", bytes: 200, streamed: false };
pub const LARGE: Shape = Shape { name: "100 KB", bytes: 100_000, streamed: false };
pub const STREAMED: Shape = Shape { name: "streams of 100 chunks", bytes: 200, streamed: true };

/// A large body is a long conversation, with the quotes and line ends that real text has.
const TURN_BYTES: usize = 2000;
const PROSE: &str = "The report calls the plan \"sound\", but it leaves two questions open.\n\
                     Who pays for the second year, and what happens if the supplier is late?\n";
/// With several keys, each request puts a random key's number in place of the secret's last digits.
const SCRIPT: &str = r#"
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
local keys, before, after
function init(args)
  wrk.body = io.open("body.json"):read("*a")
  wrk.headers["Authorization"] = "Bearer " .. args[1]
  keys = tonumber(args[2])
  math.randomseed(os.time())
  if keys > 1 then
    local whole = wrk.format()
    local _, last = whole:find(args[1], 1, true)
    before, after = whole:sub(1, last - 9), whole:sub(last + 1)
  end
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
        e.connect + e.read + e.write + e.status + e.timeout)
end
"#;
const SPREADING: &str = r#"
function request()
  return before .. string.format("%09d", math.random(keys) - 1) .. after
end
"#;

/// Whatever stands between the load and the mock.
pub trait Proxy {
    fn process(&self) -> &Process;
    fn door(&self) -> Door;
    /// Returns once all the work for the requests so far is done. `answered` of them are new.
    fn settle(&self, _answered: u64) -> Result<()> {
        self.process().wait_until_quiet()
    }
}

/// How to call a proxy.
#[derive(Clone)]
pub struct Door {
    pub url: String,
    pub model: &'static str,
    pub secret: String,
    pub keys: u32,
}

pub struct Sample {
    /// As the mock counted them, so that calls which wrk cut short count for their part.
    pub requests: f64,
    pub cpu_seconds: f64,
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Sample {
    pub fn per_cpu_second(&self) -> f64 {
        self.requests / self.cpu_seconds
    }
}

/// What wrk saw. Times are in microseconds.
pub struct Tally {
    answered: f64,
    micros: f64,
    p50: f64,
    p99: f64,
    /// Socket errors and error statuses.
    pub errors: f64,
    report: String,
}

pub fn run_wrk(rig: &Rig, door: &Door, shape: Shape, seconds: u32) -> Result<Tally> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("load.lua"), [SCRIPT, if door.keys > 1 { SPREADING } else { "" }].concat())?;
    fs::write(folder.path().join("body.json"), chat_request(shape, door.model))?;
    let output = (rig.command(Cores::Load, "wrk", folder.path()))
        .args(["--threads", "1", "--connections", "32", "--timeout", "30s", "--script", "load.lua"])
        .args(["--duration", &format!("{seconds}s"), &door.url, "--", &door.secret, &door.keys.to_string()])
        .output()?;
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let figures = report.lines().find_map(|line| {
        let figures: Vec<f64> = line.split('\t').map(str::parse).collect::<Result<_, _>>().ok()?;
        <[f64; 5]>::try_from(figures).ok()
    });
    let [answered, micros, p50, p99, errors] = figures.with_context(|| format!("wrk failed:\n{report}"))?;
    Ok(Tally { answered, micros, p50, p99, errors, report: report.into_owned() })
}

pub fn measure(rig: &Rig, mock: &Mock, proxy: &dyn Proxy, shape: Shape, seconds: u32) -> Result<Sample> {
    mock.behave(if shape.streamed { Behaviour::Paced } else { Behaviour::Plain });
    let (cpu_before, served_before) = (proxy.process().cpu_seconds()?, mock.served());
    let Tally { answered, micros, p50, p99, errors, report } = run_wrk(rig, &proxy.door(), shape, seconds)?;
    ensure!(errors == 0.0, "not every request was answered with 200:\n{report}");
    proxy.settle(answered as u64)?;

    let requests = mock.served() - served_before;
    ensure!(requests > 0.0 && requests >= answered, "the mock served {requests} requests:\n{report}");
    Ok(Sample {
        requests,
        cpu_seconds: proxy.process().cpu_seconds()? - cpu_before,
        per_second: answered * 1e6 / micros,
        p50_ms: p50 / 1e3,
        p99_ms: p99 / 1e3,
    })
}

/// A request of exactly `bytes`.
pub fn chat_request(Shape { bytes, streamed, .. }: Shape, model: &str) -> String {
    let render = |turns: &[String]| {
        let messages = turns.iter().zip(["user", "assistant"].into_iter().cycle());
        let messages: Vec<_> = messages.map(|(text, role)| json!({"role": role, "content": text})).collect();
        json!({"model": model, "messages": messages, "max_tokens": 128, "stream": streamed}).to_string()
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
    use super::*;

    #[test]
    fn bodies_have_the_size_that_the_table_states() {
        for shape in [SMALL, LARGE, STREAMED] {
            for model in ["mock", "tensorzero::model_name::mock"] {
                assert_eq!(chat_request(shape, model).len(), shape.bytes);
            }
        }
    }
}
