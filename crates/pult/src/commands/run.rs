//! `pult run`: starting, following and ending the runs of pipelines.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context as _;
use console::style;
use pult_api::automation::run::{RunLine, RunLog, RunState, RunStatus, Step};
use pult_api::resource::{Accepted, Resource};
use pult_client::Link;
use serde_json::{Value, json};

use super::session::Session;
use super::{kinds, parse_id};
use crate::failure::Failure;
use crate::text;
use crate::ui::{self, Detail, Graph, Table};

/// Enough for the latest lines of a log.
const TAIL_BYTES: &str = "4096";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have the server run a pipeline's binary, show its log as it comes, and print its output
    Start(Start),
    /// Show how a run stands, and its steps
    Show {
        #[arg(value_parser = parse_id)]
        id: String,
    },
    /// Print what a run's leader and activities wrote
    Logs {
        #[arg(value_parser = parse_id)]
        id: String,
        /// Only the lines of activities on this machine
        #[arg(long, short, value_name = "ID", value_parser = parse_id)]
        machine: Option<String>,
        /// Go on until the run has ended
        #[arg(long, short)]
        follow: bool,
        /// Begin each line with its time
        #[arg(long, short)]
        timestamps: bool,
    },
    /// Draw a run's steps, and what each came after
    Graph {
        #[arg(value_parser = parse_id)]
        id: String,
        /// For Graphviz, as in `pult run graph ID --dot | dot -Tsvg`
        #[arg(long)]
        dot: bool,
    },
    /// Wait until a run has ended, and fail unless it succeeded
    Wait {
        #[arg(value_parser = parse_id)]
        id: String,
    },
    /// Stop a run, and wait until all that it owned is gone
    Cancel {
        #[arg(value_parser = parse_id)]
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Start {
    #[arg(value_parser = parse_id)]
    pipeline: String,
    /// The pipeline's input: JSON, @FILE, or @- for standard input
    #[arg(long, short, value_name = "JSON")]
    input: Option<String>,
    /// The run's id. If that run exists, it is joined [default: a random one]
    #[arg(long, value_parser = parse_id)]
    id: Option<String>,
    /// End it, and clean up, if it takes longer than this
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

pub fn read_input(given: Option<&str>) -> anyhow::Result<Value> {
    let Some(given) = given else { return Ok(Value::Null) };
    match given.strip_prefix('@').map(Path::new) {
        Some(file) => serde_json::from_str(&text::read(file)?)
            .with_context(|| format!("{} is not JSON", text::name(file))),
        None => serde_json::from_str(given).map_err(|error| {
            let failure = Failure::new(format!("--input is not JSON: {error}"));
            failure.hint(r#"write it as '{"name": "value"}', or name a file as @FILE"#).into()
        }),
    }
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Start(args) => start(session, args).await?,
        Command::Show { id } => show(session, &id).await?,
        Command::Logs { id, machine, follow, timestamps } => {
            load(session, &id).await?;
            if let Some(machine) = &machine {
                let is_used = |step: &Step| step.machines.iter().any(|it| it.machine_id == *machine);
                if !steps(session, &id).await?.iter().any(is_used) {
                    ui::warn(&format!("{id} has had no activity on the machine {machine}"));
                }
            }
            let print = |item: &RunLine| match session.format {
                _ if machine.is_some() && item.machine_id != machine => Ok(true),
                Some(format) => ui::deliver(format.render_event(item)?),
                None if timestamps => ui::deliver(format!("{} {}", style(item.at).dim(), log_line(item))),
                None => ui::deliver(log_line(item)),
            };
            read_log(session, &link(session, &id).join("logs"), follow, print).await?;
        }
        Command::Graph { id, dot } => {
            load(session, &id).await?;
            let steps = steps(session, &id).await?;
            if dot {
                let label = |step: &Step| [step.key.clone(), step.status.name().into()];
                ui::print(graph(&steps).dot(steps.iter().map(label)))?;
            } else {
                session.print(&steps, || drawing(&steps))?;
            }
        }
        Command::Wait { id } => {
            load(session, &id).await?;
            let spinner = ui::waiting(&format!("waiting for {id}"));
            // Among pult's own lines is whatever keeps the run from ending.
            let show = |item: &RunLine| {
                if item.source == "pult" {
                    spinner.suspend(|| ui::note(log_line(item)));
                }
                Ok(true)
            };
            read_log(session, &link(session, &id).join("logs").with("tail", TAIL_BYTES), true, show).await?;
            drop(spinner);
            conclude(session, &id).await?;
        }
        Command::Cancel { id } => cancel(session, &id).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn link(session: &Session, id: &str) -> Link {
    session.link("runs").join(id)
}

async fn load(session: &Session, id: &str) -> anyhow::Result<(Resource, RunState)> {
    let found = session.client.find(&link(session, id)).await?;
    let run: Resource = found.ok_or_else(|| kinds::not_found("runs", id))?;
    let state = serde_json::from_value(run.state.clone())?;
    Ok((run, state))
}

async fn steps(session: &Session, id: &str) -> anyhow::Result<Vec<Step>> {
    Ok(session.client.list(&link(session, id).join("steps")).await?)
}

async fn start(session: &Session, Start { pipeline, input, id, timeout }: Start) -> anyhow::Result<()> {
    let body = json!({
        "id": id,
        "pipelineId": pipeline,
        "mode": "managed",
        "input": read_input(input.as_deref())?,
        "timeoutSeconds": timeout.map(|it| it.as_millis().div_ceil(1000).min(u32::MAX.into()) as u32),
    });
    let accepted: Accepted =
        session.client.command(&pult_client::Command::post(session.link("runs"), &body)).await?;
    let id = Link::given(&accepted.resource_link).last_segment().to_owned();
    if !session.waits {
        session.print(&accepted, || ui::line(&id))?;
        ui::hint(&format!("follow it with `pult run logs {id} --follow`"));
        return Ok(());
    }
    ui::note(format!("Following {id}. Ctrl-C leaves it running; `pult run cancel {id}` stops it."));
    // Standard output is for the pipeline's own output.
    let print = |item: &RunLine| {
        ui::note(log_line(item));
        Ok(true)
    };
    read_log(session, &link(session, &id).join("logs"), true, print).await?;
    conclude(session, &id).await
}

/// Of a run that has ended.
async fn conclude(session: &Session, id: &str) -> anyhow::Result<()> {
    let (run, state) = load(session, id).await?;
    match session.format {
        Some(format) => ui::print(format.render(&run)?)?,
        None if state.output.is_null() => {}
        None => ui::print(ui::Format::Json.render(&state.output)?)?,
    }
    if state.status != RunStatus::Succeeded {
        let cause = state.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        let failure = Failure::new(format!("{id} {}{cause}", outcome(state.status)));
        return Err(failure.hint(format!("see its steps with `pult run show {id}`")).into());
    }
    ui::done(&format!("{id} succeeded"));
    Ok(())
}

fn outcome(status: RunStatus) -> &'static str {
    match status {
        RunStatus::Cancelled => "was cancelled",
        RunStatus::TimedOut => "timed out",
        RunStatus::Abandoned => "was abandoned",
        other => other.name(),
    }
}

async fn cancel(session: &Session, id: &str) -> anyhow::Result<()> {
    load(session, id).await?;
    let command = pult_client::Command::post(link(session, id).verb("cancel"), &json!({}));
    let accepted: Accepted = session.client.command(&command).await?;
    if !session.waits {
        return session.conclude(&accepted, &format!("{id} is being cancelled"));
    }
    session.follow(&Link::given(&accepted.operation_link), Detail::EveryStep).await?;
    let (run, state) = load(session, id).await?;
    anyhow::ensure!(
        state.status == RunStatus::Cancelled,
        "{id} {} before it could be cancelled",
        outcome(state.status)
    );
    session.conclude(&run, &format!("{id} is cancelled, and all that it owned is gone"))
}

/// `take` answers whether it wants more.
async fn read_log(
    session: &Session,
    logs: &Link,
    follow: bool,
    take: impl Fn(&RunLine) -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let (logs, mut cursor) = (logs.with("follow", follow.then_some("true")), None);
    loop {
        let page: RunLog = session.client.get_patiently(&logs.with("cursor", cursor.as_deref())).await?;
        for item in &page.items {
            if !take(item)? {
                return Ok(());
            }
        }
        if page.next_cursor.is_none() || (!follow && page.items.is_empty()) {
            return Ok(());
        }
        cursor = page.next_cursor;
    }
}

fn log_line(item: &RunLine) -> String {
    let machine = item.machine_id.as_ref().map(|id| format!("@{id}")).unwrap_or_default();
    let source = style(ui::line(&format!("{}{machine} |", item.source))).dim();
    ui::paragraphs(&item.line)
        .split('\n')
        .map(|line| format!("{source} {line}"))
        .collect::<Vec<_>>()
        .join("\n")
}

async fn show(session: &Session, id: &str) -> anyhow::Result<()> {
    let (run, state) = load(session, id).await?;
    if let Some(format) = session.format {
        return ui::print(format.render(&run)?);
    }
    let field = |name: &str| ui::cell(run.fields.get(name).unwrap_or(&Value::Null));
    let took = state.ended_at.map(|end| format!(" It took {}.", ui::elapsed(end.since(run.created_at))));
    let mut text = format!(
        "{}: {}\nA run of {} ({}), started by {} {}.{}\n",
        run.id,
        ui::status(state.status.name()),
        field("pipelineId"),
        field("mode"),
        ui::line(&state.started_by),
        ui::ago(run.created_at),
        took.unwrap_or_default(),
    );
    let leader = state.leader.as_ref().filter(|_| state.status.is_open()).cloned();
    let resumed = (state.leaders > 1).then(|| (state.leaders - 1).to_string());
    let output = (!state.output.is_null()).then(|| state.output.to_string());
    let facts = [
        ("Leader", leader),
        ("Times resumed", resumed),
        ("Error", state.error),
        ("Cleanup", state.cleanup),
        ("Output", output),
    ];
    text.extend(facts.iter().filter_map(|(name, it)| Some(format!("{name}: {}\n", ui::line(it.as_ref()?)))));
    ui::print(format!("{text}\n{}", drawing(&steps(session, id).await?)))
}

fn graph(steps: &[Step]) -> Graph {
    Graph::new(steps.iter().map(|step| (&*step.key, &*step.after)))
}

fn drawing(steps: &[Step]) -> String {
    if steps.is_empty() {
        return "It has taken no step.".into();
    }
    let mut table = Table::new(["step", "status", "took", "what"]);
    for (step, name) in steps.iter().zip(graph(steps).beside(steps.iter().map(|step| &*step.key))) {
        let took = step.ended_at.zip(step.started_at).map(|(end, start)| ui::elapsed(end.since(start)));
        let status = ui::status(step.status.name()).to_string();
        table.push([name, status, took.unwrap_or_else(|| "-".into()), ui::line(&step.summary())]);
    }
    table.to_string()
}
