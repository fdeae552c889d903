//! The pipelines of the tests. The test binary is also their binary, through [`main`].

use std::collections::HashMap;
use std::fs;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use pult_sdk::kinds::{Artifact, Job, Key, Machine, Model, Process, Provider, Secret, Tier};
use pult_sdk::{
    Activity, ExposeSecret as _, Result, Run, SecretRef, Value, anyhow, ensure, join, json, permanent,
    try_join,
};
use serde::{Deserialize, Serialize};

use crate::harness::{Api, wait_until};

#[test]
#[ignore = "the entry of a pipeline's binary, and no test"]
fn main() {
    if std::env::var_os("PULT_ROLE").is_some() {
        std::process::exit((pult_sdk::main("test", pipeline) != ExitCode::SUCCESS).into());
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Input {
    scenario: String,
    /// Each activity adds a line to `calls` there, and `hold` waits for the file `go`.
    folder: PathBuf,
    machine: String,
}

async fn pipeline(run: Run, input: Input) -> Result<Value> {
    match &*input.scenario {
        "evaluation" => evaluation(run, input).await,
        "steps" => steps(run, input).await,
        "failures" => failures(run, input).await,
        "twice" => {
            let [first, _] = [(); 2].map(|()| run.declare("same", Secret::random()));
            Ok(first.ready().await?.id().into())
        }
        _ => {
            run.declare("secret", Secret::random()).ready().await?;
            run.log("waiting");
            run.sleep("wait", Duration::from_secs(3600)).await.map(Value::from)
        }
    }
}

async fn evaluation(run: Run, input: Input) -> Result<Value> {
    let machine = run.attach::<Machine>(&input.machine).ready().await?;
    let tier = run.declare("tier", Tier::new(600, 200_000));
    let password = run.declare("password", Secret::new("open-sesame-0123456789")).ready().await?;
    let script = format!("echo $$ ${{#PASSWORD}} > {}/process; exec sleep 600", input.folder.display());
    let process = run
        .declare("server", Process::new(&machine, ["sh", "-c", &script]).secret_env("PASSWORD", &password));
    let provider = run.declare("provider", Provider::echo().credential(&password));
    let model = provider.declare("model", Model::new(run.id(), &provider.ready().await?));
    let (tier, model) = try_join!(tier.ready(), model.ready())?;
    let key = run.declare("key", Key::new(&tier).model(&model)).ready().await?;
    run.log(format!("the model is {}", model.gateway_name));

    let (held, greeted) = join!(
        run.activity("hold", hold, input.clone()).on(&machine),
        run.activity("greet", note, (input.clone(), HashMap::new())).on(&machine)
    );
    held.and(greeted)?;
    process.ready().await?;
    let question = Question {
        url: run.gateway_url().await?,
        model: model.gateway_name.clone(),
        key: key.secret.clone(),
    };
    let answer = run.activity("ask", ask, (input, question)).on(&machine).await?;
    let report = run.declare("report", Artifact::report(answer.to_string()).name("findings"));
    report.keep_for(Duration::from_secs(3600)).await?;
    Ok(answer)
}

/// `CHANGE` in the leader's environment stands for an edit of the code.
async fn steps(run: Run, input: Input) -> Result<Value> {
    let change = std::env::var("CHANGE").unwrap_or_default();
    let leader = run.once("leader", async { Ok(std::process::id()) }).await?;
    // An error that the code has seen is replayed, and does not hide the other branch.
    let refused = run.declare("refused", Secret::new(""));
    let both = try_join!(refused.ready(), run.once("beside", async { Ok(()) }));
    ensure!(both.is_err() || run.is_recording(), "an empty secret was accepted");
    run.declare("notes", Artifact::report(if change == "content" { "new" } else { "old" })).ready().await?;
    ensure!(change != "fails", "a new check fails");
    let numbers = (0..20).map(|it| (it.to_string(), it + u32::from(change == "argument"))).collect();
    let name = if change == "name" { "renamed" } else { "first" };
    run.activity(name, note, (input.clone(), numbers)).on(&input.machine).await?;
    run.activity("hold", hold, input.clone()).on(&input.machine).await?;
    Ok(leader.into())
}

async fn failures(run: Run, input: Input) -> Result<Value> {
    run.register(hostname);
    let machines = run.machines("all", [("pool", "test")]).await?;
    let quick = Duration::from_millis(1);
    let fail = |name: &str| run.activity(name, fail, (input.clone(), name.to_owned())).retry_delay(quick);
    let mut errors = Vec::new();
    let flaky = fail("flaky").on_each(&machines).await?;
    let outcomes = fail("on-b").attempts(2).try_on_each(&machines).await?;
    errors.extend(outcomes.into_iter().map(Result::err));
    errors.push(fail("permanent").on("a").await.err());
    errors.push(fail("panic").at_most_once().on("a").await.err());
    errors.push(fail("panic").on("a").await.err());
    errors.push(run.activity("secret", reveal, SecretRef::named("foreign")).on("a").await.err());
    let mut hosts = Vec::new();
    if !run.is_recording() {
        hosts = run.activity("registered", hostname, ()).on_each(&machines).await?;
        errors.push(run.activity("hidden", hold, input.clone()).on("a").await.err());
    }
    let job = run.declare("job", Job::command(&machines, ["true"]));
    let summary = job.ready().await?.state.summary.clone();
    job.delete().await?;
    let is_gone = run.find::<Job>("find", &format!("{}-job", run.id())).await?.is_none();
    let has_facts = !run.facts("a").await?.hostname.is_empty();
    let errors: Vec<_> = errors.iter().map(|error| error.as_ref().map(|it| format!("{it:#}"))).collect();
    let seen = json!({"flaky": flaky, "errors": errors, "hosts": hosts, "job": [summary, is_gone], "facts": has_facts});
    run.declare("seen", Artifact::report(seen.to_string())).keep().await?;
    run.declare("unheeded", Tier::new(0, 0));
    Ok(Value::Null)
}

fn count_call(here: &Activity, input: &Input) -> Result<()> {
    let mut calls = fs::OpenOptions::new().create(true).append(true).open(input.folder.join("calls"))?;
    Ok(calls.write_all(format!("{}@{}\n", here.step(), here.machine()).as_bytes())?)
}

async fn note(here: Activity, (input, _): (Input, HashMap<String, u32>)) -> Result<()> {
    count_call(&here, &input)
}

async fn hold(here: Activity, input: Input) -> Result<()> {
    count_call(&here, &input)?;
    wait_until("the test to let go", || input.folder.join("go").exists() || !input.folder.exists());
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Question {
    url: String,
    model: String,
    key: SecretRef,
}

/// It is as careless with the key as can be.
async fn ask(here: Activity, (input, question): (Input, Question)) -> Result<Value> {
    count_call(&here, &input)?;
    let key = here.secret(&question.key)?.expose_secret().to_owned();
    fs::write(input.folder.join("key"), &key)?;
    println!("asking with {key}");
    let call = move || {
        let status = Api::new(question.url.trim_end_matches("/v1"), &key, None).chat(&question.model).status;
        json!({"status": status, "key": key})
    };
    Ok(tokio::task::spawn_blocking(call).await?)
}

async fn fail(here: Activity, (input, how): (Input, String)) -> Result<u32> {
    count_call(&here, &input)?;
    match &*how {
        "flaky" => ensure!(here.attempt() == 2, "not yet"),
        "on-b" => ensure!(here.machine() != "b", "not here"),
        "permanent" => return Err(permanent(anyhow!("never")).context("in vain")),
        _ => panic!("out of bounds"),
    }
    Ok(here.attempt())
}

async fn reveal(here: Activity, secret: SecretRef) -> Result<usize> {
    Ok(here.secret(&secret)?.expose_secret().len())
}

async fn hostname(here: Activity, (): ()) -> Result<String> {
    Ok(here.machine().into())
}
