//! Takes a GPU machine, starts a model, issues a key, runs tests and keeps a report.
//!
//! Nothing here cleans up. The run owns what it declares, and its end deletes all but the report.

mod activities;

use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;

use pult_sdk::kinds::{Artifact, Key, Machine, Model, Process, Provider, Secret, Tier};
use pult_sdk::{Context as _, Handle, Ready, Result, Run, Value, bail, ensure, json, try_join_all};
use serde::Deserialize;

use self::activities::{Access, Case, Installation, ask, inspect};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Input {
    /// Those of the machines to choose from.
    labels: BTreeMap<String, String>,
    /// Where gateways reach the machine. By default, the first address that its node reports.
    address: Option<String>,
    port: u16,
    llama: Installation,
    cases: Vec<Case>,
    /// The share of the cases that must pass.
    pass_mark: f64,
}

fn main() -> ExitCode {
    pult_sdk::main("evaluation", evaluate)
}

async fn evaluate(run: Run, input: Input) -> Result<Value> {
    let Input { labels, address, port, llama, cases, pass_mark } = input;
    ensure!(run.is_recording() || !cases.is_empty(), "the input has no cases; input.json is an example");
    let mut names = HashSet::new();
    if let Some(double) = cases.iter().find(|case| !names.insert(&case.name)) {
        bail!("two cases are named {:?}", double.name);
    }

    let machines = run.machines("machines", labels.iter().map(|(name, value)| (&**name, &**value))).await?;
    let (machine, claim) = take(&run, &machines).await?;
    let facts = run.facts(machine).await?;
    let address = address.or(facts.addresses.first().cloned()).context("the machine has no address")?;
    let version = run.activity("inspect", inspect, llama.clone()).on(machine).await?;

    // From here on each is the child of the one before. So the key is revoked first, and the machine is freed last.
    let api_key = claim.ready().await?;
    let process = Process::new(machine, llama.command(&address, port))
        .secret_env("LLAMA_API_KEY", &api_key)
        .http_probe(port, "/health");
    let server = claim.declare("server", process);
    let tier = run.declare("tier", Tier::new(600, 200_000));
    server.ready().await?;

    let endpoint = format!("http://{address}:{port}/v1");
    let provider = server.declare("provider", Provider::openai(endpoint).credential(&api_key));
    let model =
        provider.declare("model", Model::new(format!("evaluation/{}", run.id()), &provider.ready().await?));
    let served = model.ready().await?;
    let key = model.declare("key", Key::new(&tier.ready().await?).model(&served)).ready().await?;

    let access =
        Access { url: run.gateway_url().await?, model: served.gateway_name.clone(), key: key.secret.clone() };
    let calls = cases.iter().map(|case| {
        run.activity(&format!("case-{}", case.name), ask, (access.clone(), case.clone())).on(machine)
    });
    let results = try_join_all(calls).await?;
    let (passed, all) = (results.iter().filter(|result| result.passed).count(), results.len());
    run.log(format!("{passed} of {all} cases passed"));

    let report = json!({
        "run": run.id(), "machine": machine.id(), "gpus": facts.gpus, "server": version, "weights": llama.weights,
        "passed": passed, "cases": results,
    });
    let report = Artifact::report(format!("{report:#}\n")).name("evaluation-report").file_name("report.json");
    let report = run.declare("report", report);
    report.keep().await?;

    let kept = report.ready().await?;
    let kept = format!("{}@{}", kept.name, kept.version);
    let is_enough = run.is_recording() || passed as f64 / all as f64 >= pass_mark;
    ensure!(is_enough, "only {passed} of {all} cases passed; see {kept}");
    Ok(json!({"passed": passed, "cases": all, "report": kept}))
}

/// Takes the first machine that no other run has. The claim is the secret that the model's server will demand of the
/// gateway: its id names the machine, and an id is unique.
async fn take<'a>(run: &Run, machines: &'a [Ready<Machine>]) -> Result<(&'a Ready<Machine>, Handle<Secret>)> {
    let mut refusals = Vec::new();
    for machine in machines {
        let secret = Secret::random().id(&format!("evaluation-on-{}", machine.id()));
        let claim = run.declare(&format!("take-{}", machine.id()), secret);
        match claim.ready().await {
            Ok(_) => return Ok((machine, claim)),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    bail!("no machine is free: {}", refusals.join("; "))
}
