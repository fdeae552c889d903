//! `pult job`: running a command or a playbook on machines.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::ArgGroup;
use console::style;
use pult_api::automation::artifact::{ArtifactType, Named};
use pult_api::fleet::run::{JobLog, JobState, JobStatus, LogLine, ResultStatus};
use pult_api::resource::{Accepted, Resource};
use pult_api::selector::Selector;
use pult_client::Link;
use serde_json::{Map, Value, json};

use super::configure::parse_labels;
use super::session::Session;
use super::{artifact, kinds, parse_id};
use crate::failure::Failure;
use crate::text;
use crate::ui::{self, Detail, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command or a playbook on machines, and show its output as it comes
    Run(Box<Run>),
    /// Run an earlier job again, as a new one
    Rerun {
        #[arg(value_parser = parse_id)]
        id: String,
        /// Only on the machines where it did not succeed
        #[arg(long)]
        failed: bool,
    },
    /// Show a job's result on each machine
    Show {
        #[arg(value_parser = parse_id)]
        id: String,
    },
    /// Print a job's output
    Logs {
        #[arg(value_parser = parse_id)]
        id: String,
        /// Only this machine's
        #[arg(long, short, value_name = "ID", value_parser = parse_id)]
        machine: Option<String>,
        /// Go on until the job has ended
        #[arg(long, short)]
        follow: bool,
    },
    /// Stop a job, and wait until its nodes have seen its processes gone
    Cancel {
        #[arg(value_parser = parse_id)]
        id: String,
    },
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("where").required(true)), group(ArgGroup::new("what").required(true)))]
pub struct Run {
    /// On this machine; repeat it for more
    #[arg(long, short, value_name = "ID", value_parser = parse_id, value_delimiter = ',', group = "where")]
    machine: Vec<String>,
    /// On the machines with all of these labels
    #[arg(long, short = 'l', value_name = "NAME=VALUE,...", value_parser = parse_labels, group = "where")]
    selector: Option<Selector>,
    /// On every machine
    #[arg(long, group = "where")]
    all: bool,
    /// An Ansible playbook, hub://NAME[@VERSION], or - for standard input
    #[arg(long, value_name = "FILE", group = "what")]
    playbook: Option<PathBuf>,
    /// Which file to run, of a project from the hub [default: site.yml, playbook.yml or main.yml]
    #[arg(long, value_name = "PATH", conflicts_with = "command")]
    playbook_file: Option<String>,
    /// An Ansible collection from the hub; repeat it for more
    #[arg(long, value_name = "NAME[@VERSION]", conflicts_with = "command")]
    collection: Vec<Named>,
    /// An extra variable of the playbook, as text. A JSON object gives other types: '{"reboot": false}'
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = parse_variables, conflicts_with = "command")]
    variables: Vec<Map<String, Value>>,
    /// An environment variable
    // It has no -e, which to Ansible's users means --var.
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = parse_pair)]
    environment: Vec<(String, String)>,
    /// Run it in this image, with the machine's podman or docker
    #[arg(long)]
    image: Option<String>,
    /// An option for `podman run` or `docker run`, such as --volume=/models:/models
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true, requires = "image")]
    container_option: Vec<String>,
    /// Refuse machines that lack this capability
    #[arg(long, value_name = "NAME")]
    need: Vec<String>,
    /// How long it may run on each machine [default: 1h]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// How long to wait for a node that is not connected [default: 1m]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    connect_timeout: Option<Duration>,
    /// On how many machines at a time [default: all]
    #[arg(long, value_name = "N")]
    parallelism: Option<u32>,
    /// Start on no further machine once more than this many have failed
    #[arg(long, value_name = "N")]
    max_failures: Option<u32>,
    /// The job's id [default: a random one]
    #[arg(long, value_parser = parse_id)]
    id: Option<String>,
    /// The program and its arguments, with no shell
    #[arg(trailing_var_arg = true, group = "what")]
    command: Vec<String>,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

fn parse_variables(text: &str) -> Result<Map<String, Value>, String> {
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| format!("expected a JSON object: {error}"));
    }
    let (name, value) = parse_pair(text).or(Err("expected NAME=VALUE, or a JSON object"))?;
    Ok(Map::from_iter([(name, value.into())]))
}

fn read_playbook(file: &Path) -> anyhow::Result<String> {
    let playbook = text::read(file)?;
    anyhow::ensure!(!playbook.trim().is_empty(), "the playbook {} is empty", file.display());
    Ok(playbook)
}

impl Run {
    async fn body(self, session: &Session) -> anyhow::Result<Value> {
        let hub = Session::new(session.client.clone());
        let id_of = async |named: &Named, content| {
            let found = artifact::find(&hub, named, Some(content)).await?;
            ui::note(ui::line(&format!("using {found} from the hub")));
            anyhow::Ok(found.id)
        };
        let (mut playbook, mut playbook_id, mut collection_ids) = (None, None, Vec::new());
        if let Some(file) = &self.playbook {
            match artifact::named_by(file)? {
                Some(named) => playbook_id = Some(id_of(&named, ArtifactType::Playbook).await?),
                None => playbook = Some(read_playbook(file)?),
            }
        }
        for named in &self.collection {
            collection_ids.push(id_of(named, ArtifactType::Collection).await?);
        }
        let map = |pairs: &[(String, String)]| json!(pairs.iter().cloned().collect::<BTreeMap<_, _>>());
        let labels = self.selector.as_ref().map_or(&[][..], Selector::terms);
        Ok(json!({
            "id": self.id,
            "selector": self.machine.is_empty().then(|| json!({"labels": map(labels)})),
            "machineIds": self.machine,
            "command": self.command,
            "playbook": playbook,
            "playbookArtifactId": playbook_id,
            "playbookFile": self.playbook_file,
            "collectionArtifactIds": collection_ids,
            "variables": self.variables.into_iter().flatten().collect::<Map<_, _>>(),
            "environment": map(&self.environment),
            "image": self.image,
            "containerOptions": self.container_option,
            "needs": self.need.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "timeoutSeconds": self.timeout.map(|it| it.as_secs()),
            "connectTimeoutSeconds": self.connect_timeout.map(|it| it.as_secs()),
            "parallelism": self.parallelism,
            "maxFailures": self.max_failures,
        }))
    }
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(run) => return start(session, &run.body(session).await?).await,
        Command::Rerun { id, failed } => {
            return start(session, &repetition(session, &id, failed).await?).await;
        }
        Command::Show { id } => {
            let (job, state) = load(session, &id).await?;
            session.print(&job, || {
                format!("{}: {}\n{}", job.id, ui::status(state.status.name()), results(&state))
            })?;
        }
        Command::Logs { id, machine, follow } => {
            let is_one = machine.is_some() || load(session, &id).await?.1.results.len() == 1;
            print_logs(session, &link(&id).join("logs").with("machine", machine.as_deref()), follow, is_one)
                .await?;
        }
        Command::Cancel { id } => cancel(session, &id).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn link(id: &str) -> Link {
    Link::to("jobs").join(id)
}

async fn load(session: &Session, id: &str) -> anyhow::Result<(Resource, JobState)> {
    let job: Resource = session.client.find(&link(id)).await?.ok_or_else(|| kinds::not_found("jobs", id))?;
    let state = serde_json::from_value(job.state.clone())?;
    Ok((job, state))
}

async fn repetition(session: &Session, id: &str, only_failed: bool) -> anyhow::Result<Value> {
    let (job, state) = load(session, id).await?;
    let mut body = Value::Object(job.fields);
    if only_failed {
        anyhow::ensure!(state.status.has_ended(), "{id} has not ended");
        anyhow::ensure!(state.status != JobStatus::Succeeded, "{id} succeeded on every machine");
        let failed = state.results.into_iter().filter(|result| result.status != ResultStatus::Succeeded);
        body["machineIds"] = failed.map(|result| result.machine_id).collect();
        body["selector"] = Value::Null;
    }
    Ok(body)
}

async fn start(session: &Session, body: &Value) -> anyhow::Result<ExitCode> {
    let accepted: Accepted =
        session.client.command(&pult_client::Command::post(Link::to("jobs"), body)).await?;
    let id = Link::given(&accepted.resource_link).last_segment().to_owned();
    if !session.waits {
        session.print(&accepted, || ui::line(&id))?;
        ui::hint(&format!("follow it with `pult job logs {id} --follow`"));
        return Ok(ExitCode::SUCCESS);
    }
    if session.format.is_none() {
        let state = load(session, &id).await?.1;
        ui::note(format!("{id} has started. Ctrl-C leaves it running; `pult job cancel {id}` stops it."));
        print_logs(session, &link(&id).join("logs"), true, state.results.len() == 1).await?;
    }
    session.client.follow(&Link::given(&accepted.operation_link), |_| {}).await?;
    let (job, state) = load(session, &id).await?;
    if state.status == JobStatus::Succeeded {
        session.conclude(&job, &format!("{id}: {}", state.summary))?;
        return Ok(ExitCode::SUCCESS);
    }
    match session.format {
        Some(format) => ui::print(format.render(&job)?)?,
        None => ui::note(results(&state)),
    }
    let failure = Failure::new(format!("{id} did not succeed: {}", state.summary));
    // A shell's codes for a program that it cannot find or run.
    let hint = if state.results.iter().all(|result| matches!(result.exit_code, Some(126 | 127))) {
        "a command is a program on the machine: a pipe needs `-- sh -c '…'`, and a playbook `--playbook FILE`"
            .into()
    } else {
        format!("try those machines again with `pult job rerun {id} --failed`")
    };
    Err(failure.hint(hint).into())
}

async fn cancel(session: &Session, id: &str) -> anyhow::Result<()> {
    let accepted: Accepted =
        session.client.command(&pult_client::Command::post(link(id).verb("cancel"), &json!({}))).await?;
    if !session.waits {
        return session.conclude(&accepted, &format!("{id} is being cancelled"));
    }
    session.follow(&Link::given(&accepted.operation_link), Detail::TroubleOnly).await?;
    let (job, state) = load(session, id).await?;
    anyhow::ensure!(state.status != JobStatus::Succeeded, "{id} succeeded before it could be cancelled");
    if state.status != JobStatus::Cancelled {
        let failure = Failure::new(format!("{id} could not be seen to stop everywhere: {}", state.summary));
        return Err(failure.hint(format!("see where with `pult job show {id}`")).into());
    }
    session.conclude(&job, &format!("{id} is cancelled: {}", state.summary))
}

/// One machine's lines come without its name, so that they can be piped on as they are.
pub(super) async fn print_logs(
    session: &Session,
    logs: &Link,
    follow: bool,
    is_one: bool,
) -> anyhow::Result<()> {
    let render = |item: &LogLine| match session.format {
        Some(format) => format.render_event(item),
        None if is_one => Ok(ui::paragraphs(&item.line)),
        None => {
            Ok(format!("{} {}", style(ui::line(&item.machine_id) + " |").dim(), ui::paragraphs(&item.line)))
        }
    };
    let (logs, mut cursor) = (logs.with("follow", follow.then_some("true")), None);
    loop {
        let page: JobLog = session.client.get_patiently(&logs.with("cursor", cursor.as_deref())).await?;
        let is_last = page.next_cursor.is_none() || (!follow && page.items.is_empty());
        for item in page.items.iter().chain(page.unfinished.iter().filter(|_| is_last)) {
            if !ui::deliver(render(item)?)? {
                return Ok(());
            }
        }
        if is_last {
            return Ok(());
        }
        cursor = page.next_cursor;
    }
}

fn results(state: &JobState) -> Table {
    let mut table = Table::new(["machine", "status", "exit", "took", "detail"]);
    for result in &state.results {
        let took = result.ended_at.zip(result.started_at).map(|(end, start)| ui::elapsed(end.since(start)));
        table.push([
            ui::line(&result.machine_id),
            ui::status(result.status.name()).to_string(),
            result.exit_code.map_or_else(|| "-".into(), |code| code.to_string()),
            took.unwrap_or_else(|| "-".into()),
            ui::line(result.detail.as_deref().unwrap_or_default()),
        ]);
    }
    table
}
