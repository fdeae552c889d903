//! `pult pipeline`: reading a pipeline's binary, and giving it to the server.

use std::env;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use pult_api::automation::artifact::{ArtifactSpec, ArtifactType, Named};
use pult_api::automation::plan::{INPUT_VARIABLE, PipelinePlan};
use pult_api::automation::remote::{PLAN_ROLE, ROLE};
use pult_api::resource::Resource;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt as _;

use super::artifact;
use super::run::read_input;
use super::session::Session;
use crate::failure::Failure;
use crate::ui::{self, Format, Graph, Table};

/// Longer than the SDK lets a recording pass last.
const PLAN_TIME: Duration = Duration::from_secs(30);
const MOST_PLAN_BYTES: u64 = 64 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the resources and activities that a run would ask for. It runs the binary, which executes no step
    Plan(Plan),
    /// Store a binary in the hub, and make it the one that `pult run start` runs
    Push {
        /// A program that is built with pult-sdk
        binary: PathBuf,
        /// With a name, the binary is not run to ask for its own. Without a version it takes the next number
        #[arg(value_name = "NAME[@VERSION]")]
        name: Option<Named>,
    },
}

#[derive(clap::Args)]
pub struct Plan {
    /// A program that is built with pult-sdk
    binary: PathBuf,
    /// The pipeline's input: JSON, @FILE, or @- for standard input
    #[arg(long, short, value_name = "JSON")]
    input: Option<String>,
    /// For Graphviz, as in `pult pipeline plan FILE --dot | dot -Tsvg`
    #[arg(long)]
    dot: bool,
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Plan(args) => plan(args, session.format).await?,
        Command::Push { binary, name } => push(session, &binary, name).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// It needs no server.
pub async fn plan(Plan { binary, input, dot }: Plan, format: Option<Format>) -> anyhow::Result<()> {
    let plan = record(&binary, &read_input(input.as_deref())?).await?;
    let graph = Graph::new(plan.steps.iter().map(|step| (&*step.key, &*step.after)));
    if dot {
        ui::print(graph.dot(plan.steps.iter().map(|step| [step.key.clone(), step.what.clone()])))?;
    } else if let Some(format) = format {
        ui::print(format.render(&plan)?)?;
    } else {
        let mut table = Table::new(["step", "kind", "what"]);
        for (step, name) in plan.steps.iter().zip(graph.beside(plan.steps.iter().map(|step| &*step.key))) {
            let place = if step.machines.is_empty() {
                String::new()
            } else {
                format!(" on {}", step.machines.join(", "))
            };
            table.push([name, ui::line(&step.type_name), ui::line(&format!("{}{place}", step.what))]);
        }
        ui::print(table)?;
    }
    if input.is_none() {
        ui::hint("without --input the pipeline got its input's defaults, such as empty names and lists");
    }
    if let Some(cause) = &plan.incomplete {
        ui::warn(&format!(
            "there may be more steps. With default values, the pipeline stopped here: {cause}"
        ));
    }
    Ok(())
}

/// Has the binary make a recording pass. It gets none of pult's settings, and so no token.
async fn record(binary: &Path, input: &Value) -> anyhow::Result<PipelinePlan> {
    let name = binary.display();
    // A bare name is a file here, and not a program on the PATH.
    let file = binary.canonicalize().with_context(|| format!("cannot find {name}"))?;
    ensure!(
        file.is_file(),
        "{name} is not a file; name the binary that cargo built, as in target/release/NAME"
    );
    if file.metadata()?.permissions().mode() & 0o111 == 0 {
        let failure = Failure::new(format!("{name} is not a program"));
        let hint =
            "name the binary that cargo built; a document of the kind Pipeline goes to `pult apply -f`";
        return Err(failure.hint(hint).into());
    }
    let mut given = tempfile::NamedTempFile::new()?;
    serde_json::to_writer(&mut given, input)?;
    let mut child = tokio::process::Command::new(file)
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"PULT_")))
        .env(ROLE, PLAN_ROLE)
        .env(INPUT_VARIABLE, format!("@{}", given.path().display()))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot run {name}"))?;
    let (stdout, mut output) = (child.stdout.take().context("the binary has no output")?, Vec::new());
    let ending = async {
        stdout.take(MOST_PLAN_BYTES).read_to_end(&mut output).await?;
        child.wait().await
    };
    let Ok(status) = tokio::time::timeout(PLAN_TIME, ending).await else {
        bail!("{name} printed no plan within {} s", PLAN_TIME.as_secs());
    };
    let status = status?;
    ensure!(status.success(), "{name} made no plan ({status})");
    // The pipeline's own code may have printed before it.
    let last_line = output.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    serde_json::from_slice(last_line).map_err(|_| {
        let failure = Failure::new(format!("{name} is not a pipeline: it printed no plan"));
        failure.hint("a pipeline's `main` calls `pult_sdk::main`").into()
    })
}

async fn push(session: &Session, binary: &Path, named: Option<Named>) -> anyhow::Result<()> {
    let Named { name, version } = match named {
        Some(named) => named,
        None => record(binary, &Value::Null).await?.pipeline.parse().map_err(anyhow::Error::msg)?,
    };
    let spec = ArtifactSpec {
        digest: artifact::upload(session, binary).await?.digest,
        name: name.clone(),
        version: version.unwrap_or_default(),
        content: ArtifactType::Pipeline,
        ..ArtifactSpec::default()
    };
    let (artifact, _) = session.client.add_artifact(session.namespace.as_deref(), &spec, &json!({})).await?;
    let (all, own) = (session.link("pipelines"), session.link("pipelines").join(&name));
    let command = match session.client.find::<Resource>(&own).await? {
        None => pult_client::Command::post(all, &json!({"id": name, "artifactId": artifact.id})),
        Some(pipeline) if pipeline.fields.get("artifactId").is_some_and(|id| *id == artifact.id) => {
            return session.conclude(&pipeline, &format!("pipelines/{name} runs {artifact} already"));
        }
        Some(pipeline) => {
            pult_client::Command::patch(own.clone(), pipeline.revision, &json!({"artifactId": artifact.id}))
        }
    };
    let changed = session.prepare(&command).await;
    changed.with_context(|| format!("{artifact} is pushed, but pipelines/{name} does not run it"))?;
    let pipeline: Resource = session.client.get(&own).await?;
    session.conclude(
        &pipeline,
        &format!("pipelines/{name} runs {artifact}; start it with `pult run start {name}`"),
    )
}
