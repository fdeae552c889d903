//! Native agents beside `lfx serve`, on the same flow and the same mock model.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::api::Api;
use super::installation::Installation;
use super::mock::{self, Mock};
use super::process::{Process, proportional_bytes};
use super::report::{Finding, Report, Target, milliseconds, quantile};
use super::rig::{Cores, Rig, free_address, output_of};

const PUBLISHERS: usize = 4;
const MOST_LFX_STARTS: u32 = 3;
const WARM_UP_CALLS: usize = 3;
const CALLS: usize = 30;
const QUESTION: &str = "What does the fox do?";
const LFX_KEY: &str = "bench";
/// In a container, lfx rewrites 127.0.0.1 to the container's host.
const MOCK_HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// One side's figures.
struct Costs {
    start_ms: f64,
    call_ms: f64,
    megabytes: f64,
}

pub fn beside_lfx(rig: &Rig, report: &mut Report) -> Result<()> {
    let installed =
        output_of(&mut Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tools/lfx-env")))?;
    let lfx = PathBuf::from(String::from_utf8(installed)?.trim_end());
    let (mock, folder) = (Mock::start_on(MOCK_HOST)?, rig.folder()?);
    let flow = folder.path().join("flow.json");
    fs::write(&flow, with_model(&lfx.join("starters/Basic Prompting.json"))?)?;

    let theirs = measure_lfx(rig, &lfx, &mock, &flow)?;
    let ours = measure_pult(rig, report, &mock, &flow)?;
    for (name, unit, ours, theirs, most) in [
        ("Memory for each agent (proportional set size)", "MB", ours.megabytes, theirs.megabytes, 0.05),
        ("Time for a call to an agent", "ms", ours.call_ms, theirs.call_ms, 0.02),
        ("Publish to active, beside lfx's start", "ms", ours.start_ms, theirs.start_ms, 0.1),
    ] {
        report.add(Finding::new(name, unit, [("pult", ours), ("lfx", theirs)], Target::AtMost(most)));
    }
    Ok(())
}

/// Starters leave the model empty, and lfx has no default.
fn with_model(starter: &Path) -> Result<String> {
    let mut flow: Value = serde_json::from_slice(&fs::read(starter)?)?;
    let mut nodes = flow["data"]["nodes"].as_array_mut().into_iter().flatten();
    let node = nodes
        .find(|node| node["data"]["type"] == "LanguageModelComponent")
        .context("the starter has no model")?;
    node["data"]["node"]["template"]["model"]["value"] = json!([{"name": "mock", "provider": "OpenAI"}]);
    Ok(flow.to_string())
}

/// The median of calls made one after another, on one connection.
fn time_calls(call: impl Fn() -> Result<String>) -> Result<f64> {
    let took = (0..WARM_UP_CALLS + CALLS).map(|_| milliseconds(|| expect_answer(&call()?)));
    Ok(quantile(took.collect::<Result<Vec<_>>>()?.into_iter().skip(WARM_UP_CALLS), 0.5))
}

fn expect_answer(answer: &str) -> Result<()> {
    ensure!(answer == mock::ANSWER, "the answer is not the model's: {answer}");
    Ok(())
}

fn measure_lfx(rig: &Rig, lfx: &Path, mock: &Mock, flow: &Path) -> Result<Costs> {
    let folder = rig.folder()?;
    let start = |address: SocketAddr, api: &Api| {
        let mut command = rig.command(Cores::Both, lfx.join("bin/lfx"), folder.path());
        command.arg("serve").arg(flow).args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
        command.envs([("DO_NOT_TRACK", "true"), ("LANGFLOW_API_KEY", LFX_KEY), ("OPENAI_API_KEY", "unused")]);
        command.env("OPENAI_BASE_URL", format!("http://{}/v1", mock.address)).env("HOME", folder.path());
        let mut process = Process::start(&mut command, &folder.path().join("log"))?;
        process.wait_until(|| api.page("/health").is_ok())?;
        anyhow::Ok(process)
    };
    let (mut starts, mut running) = (Vec::new(), None);
    for _ in 0..rig.rounds.min(MOST_LFX_STARTS) {
        drop(running.take());
        let address = free_address()?;
        let api = Api::new(address, LFX_KEY)?;
        starts.push(milliseconds(|| start(address, &api).map(|process| running = Some((process, api))))?);
    }
    let (process, api) = running.context("lfx was not started")?;
    let flows: Value = serde_json::from_str(&api.page(&format!("/flows?x-api-key={LFX_KEY}"))?)?;
    let path =
        format!("/flows/{}/run?x-api-key={LFX_KEY}", flows[0]["id"].as_str().context("lfx serves no flow")?);
    let call_ms = time_calls(|| {
        let reply = api.post(&path, &json!({"input_value": QUESTION}))?;
        Ok(reply["result"].as_str().map_or_else(|| reply.to_string(), str::to_owned))
    })?;
    Ok(Costs { start_ms: quantile(starts, 0.5), call_ms, megabytes: proportional_bytes(process.id())? / 1e6 })
}

fn measure_pult(rig: &Rig, report: &mut Report, mock: &Mock, flow: &Path) -> Result<Costs> {
    let installation = Installation::start(rig, mock, 1, Cores::Both)?;
    let (agents, cli) = (rig.agents, installation.command_line(rig));
    let policy = flow.with_file_name("policy.yaml");
    fs::write(
        &policy,
        "{kind: AgentPublicationPolicy, desiredState: enabled, tierId: bench, modelIds: [mock]}",
    )?;
    cli(&["apply", "-f", &policy.to_string_lossy()])?;

    let ids: Vec<_> = (0..agents).map(|number| format!("agent-{number}")).collect();
    let publish = |id: &String| {
        let status = cli(&[
            "agent",
            "publish",
            &flow.to_string_lossy(),
            "--id",
            id,
            "--version",
            "1.0.0",
            "-o",
            "json",
        ])?;
        ensure!(
            serde_json::from_str::<Value>(&status)?["publicationState"] == "active",
            "{id} is not active: {status}"
        );
        Ok(())
    };
    let (timed, rest) = ids.split_at((rig.rounds as usize).min(agents / 2));
    let starts = timed.iter().map(|id| milliseconds(|| publish(id))).collect::<Result<Vec<_>>>()?;
    let key =
        cli(&["key", "create", "caller", "--owner", "service:bench", "--tier", "bench", "--agent", &ids[0]])?;
    let caller = Api::new(installation.address, key.trim())?;
    let call_ms = time_calls(|| caller.call_agent(&ids[0], QUESTION))?;
    let among_few = mean_megabytes(&installation.workloads()?)?;

    let filling_ms = milliseconds(|| {
        std::thread::scope(|scope| {
            let shares = rest.chunks(rest.len().div_ceil(PUBLISHERS));
            let threads: Vec<_> =
                shares.map(|share| scope.spawn(|| share.iter().try_for_each(publish))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().ok().context("a publisher panicked")?)
        })
    })?;
    let answers = installation.api.call_agents(&ids, QUESTION);
    let answering =
        answers.iter().filter(|answer| answer.as_deref().is_ok_and(|it| it == mock::ANSWER)).count();
    let workloads = installation.workloads()?;
    ensure!(workloads.len() == agents, "{} workloads run for {agents} agents", workloads.len());
    let figures = [("answering", answering as f64), ("published", agents as f64)];
    report.add(Finding::new(
        "Agents that answer when all are called at once",
        "agents",
        figures,
        Target::AtLeast(1.0),
    ));

    let server = proportional_bytes(installation.control_plane.id())? / 1e6;
    report.note(format!(
        "Agents: memory is the proportional set size on both sides, after calls. pult's is the mean of {agents} \
         workloads, and {among_few:.1} MB with only {}; `pult serve` itself takes {server:.1} MB. \
         Publishing the other {} took {:.0} s, {PUBLISHERS} at a time.",
        timed.len(),
        rest.len(),
        filling_ms / 1e3,
    ));
    if let Some(Err(error)) = answers.iter().find(|answer| answer.is_err()) {
        report.note(format!("The first agent that did not answer: {error:#}"));
    }
    Ok(Costs { start_ms: quantile(starts, 0.5), call_ms, megabytes: mean_megabytes(&workloads)? })
}

fn mean_megabytes(processes: &[u32]) -> Result<f64> {
    let total = processes.iter().map(|&id| proportional_bytes(id)).sum::<Result<f64>>()?;
    Ok(total / processes.len() as f64 / 1e6)
}
