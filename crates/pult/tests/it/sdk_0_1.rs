//! A pipeline that uses all that the SDK of release 0.1 offers. It must go on compiling, so it is never edited.
#![allow(dead_code, deprecated, clippy::all, reason = "it is only compiled")]

use std::process::ExitCode;
use std::time::Duration;

use pult_sdk::kinds::{
    Artifact, ArtifactOutputs, Job, JobOutputs, Key, KeyOutputs, KubernetesObjects, Machine, Model,
    ModelOutputs, NoOutputs, Process, ProcessOutputs, Provider, Restart, Route, Secret, Tier,
};
use pult_sdk::{
    Activity, Attached, Call, Context as _, Error, ExposeSecret as _, Facts, Handle, Id, Parent, Ready,
    Resource, Result, Run, SecretRef, SecretString, Spec, Stand, StepError, Value, anyhow, bail, ensure,
    join, join_all, json, permanent, try_join, try_join_all,
};
use serde::Deserialize;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
struct Input {
    token: SecretRef,
}

fn start() -> ExitCode {
    pult_sdk::main("everything", async |run: Run, input: Input| -> Result<Value> {
        let (secret, machines) = try_join!(models(&run, &input.token), fleet(&run))?;
        let (called, kept) = join!(activities(&run, &machines, secret), ownership(&run));
        called.and(kept)?;
        let (id, pipeline, is_recording): (&str, &str, bool) = (run.id(), run.pipeline(), run.is_recording());
        let url: String = run.clone().gateway_url().await?;
        let number: u32 = run.once("number", async { Ok(4) }).await?;
        run.sleep("rest", MINUTE).await?;
        run.log(number);
        Ok(json!([id, pipeline, is_recording, url]))
    })
}

async fn models(run: &Run, token: &SecretRef) -> Result<SecretRef> {
    let tier = Tier::new(1u64, 1u64).id("small").label("team", "a").set("displayName", "Small");
    let tier: Ready<Tier> = run.declare("tier", tier).ready().await?;
    let providers = [Provider::openai("a").credential(token), Provider::anthropic("b"), Provider::echo()];
    let providers = providers.map(|provider| run.declare("provider", provider));
    let providers = try_join_all(providers.iter().map(Handle::ready)).await?;
    let model = run.declare("model", Model::new("chat", &providers[0]).upstream_model("m")).ready().await?;
    let ModelOutputs { gateway_name, .. } = &*model;
    let route = Route::new(gateway_name.clone()).target(&model, 1u32).target("by-id", 2);
    let route = run.declare("route", route).ready().await?;
    let key = Key::new(&tier).model(&model).model(&String::from("by-id")).route(&route);
    let key = run.declare("key", key).ready().await?;
    let KeyOutputs { secret, .. } = &*key;
    Ok(secret.clone())
}

async fn fleet(run: &Run) -> Result<Vec<Ready<Machine>>> {
    let attached: Attached<Machine> = run.attach("gpu-1");
    let machine = attached.ready().await?;
    let Facts { hostname, addresses, gpus, memory, cpu, os, .. } = run.facts(&machine).await?;
    let _: (String, Vec<String>, usize, u64, u32, String) =
        (hostname, addresses, gpus.len(), memory.total_bytes, cpu.count, os.architecture);
    let process = Process::new(&machine, ["serve"]).env("A", "b").secret_env("B", &SecretRef::named("s"));
    let process = process.tcp_probe(1u16).http_probe(1u16, "/").timeout(MINUTE);
    let process = process.restart(Restart::Always).restart(Restart::OnFailure).restart(Restart::Never);
    let process = run.declare("process", process).ready().await?;
    let ProcessOutputs { machine_id, state, .. } = &*process;
    let _: (&String, u32, Option<i32>) = (machine_id, state.restarts, state.exit_code);
    let machines = run.machines("pool", [("pool", "lab")]).await?;
    let jobs = [Job::command(&machines, ["true"]), Job::playbook(&["gpu-1"], "[]")];
    let jobs = jobs.map(|job| run.declare("job", job));
    for job in join_all(jobs.iter().map(Handle::ready)).await {
        let JobOutputs { state, .. } = &*job?;
        let _: (&String, usize) = (&state.summary, state.results.len());
    }
    Ok(machines)
}

async fn activities(run: &Run, machines: &[Ready<Machine>], secret: SecretRef) -> Result<()> {
    run.register(measure);
    let call = || -> Call<u32> { run.activity("measure", measure, secret.clone()) };
    let careful = call().attempts(2u32).retry_delay(MINUTE).timeout(MINUTE).at_most_once().secret(&secret);
    let one: u32 = careful.needs("gpu", [("model", "h100")]).on(&machines[0]).await?;
    let each: Vec<u32> = call().on_each(machines).await?;
    ensure!(each.contains(&one), "they differ");
    let results: Vec<Result<u32>> = call().try_on_each(machines).await?;
    for error in results.into_iter().filter_map(Result::err) {
        let StepError { step, message, .. } = error.downcast_ref().context("another error")?;
        if step.is_empty() {
            bail!("{message}");
        }
    }
    Ok(())
}

async fn measure(here: Activity, secret: SecretRef) -> Result<u32> {
    let value: SecretString = here.secret(&secret)?;
    let words: [&str; 5] = [here.machine(), here.run_id(), here.step(), secret.id(), value.expose_secret()];
    let refusal: Error = permanent(anyhow!("not here"));
    if words.contains(&"") { Err(refusal) } else { Ok(here.attempt()) }
}

async fn ownership(run: &Run) -> Result<()> {
    let secret: Handle<Secret> = run.declare("secret", Secret::random());
    let _: SecretRef = (*secret.ready().await?).clone();
    let child = secret.declare("child", Secret::new(String::from("value")));
    let report = run.declare("report", Artifact::report("text").name("report").file_name("report.txt"));
    let ready = report.ready().await?.clone();
    let ArtifactOutputs { name, version, digest, .. } = &*ready;
    let _: [&str; 5] = [name, version, digest, ready.id(), Id::<Artifact>::id(&ready)];
    let stand: Stand = run.stand();
    give(&child, &report).await?;
    give(&child, &stand).await?;
    give(&child, run).await?;
    report.keep().await?;
    run.declare("file", Artifact::file("weights")).keep_for(MINUTE).await?;
    child.delete().await?;
    let earlier: Option<Attached<Library>> = run.find("earlier", "kept").await?;
    if earlier.is_some() {
        stand.delete::<Library>("kept").await?;
    }
    Ok(())
}

async fn give<K: Resource>(handle: &Handle<K>, parent: &impl Parent) -> Result<()> {
    handle.transfer(parent, Some(MINUTE)).await
}

struct Library;

impl Resource for Library {
    const COLLECTION: &str = KubernetesObjects::COLLECTION;
    type Outputs = NoOutputs;

    fn into_spec(self, run: &Run) -> Spec {
        let _ = KubernetesObjects::new([json!({})]).into_spec(run);
        Spec::new(json!({})).set("id", "a").insert("labels", "b", "c").push("manifests", json!({}))
    }
}
