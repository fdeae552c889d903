//! `pult configure`.

use std::process::ExitCode;
use std::time::Duration;

use console::style;
use pult_api::fleet::files::{
    ByLabels, Configure, FileChange, FilePreview, MachineResult, Preview, ResultStatus, Rollout,
};
use pult_api::operation::{Operation, OperationState};
use pult_api::resource::{Accepted, wire_name};
use pult_api::selector::Selector;
use pult_client::{Command, Link};
use serde_json::json;

use super::parse_id;
use super::session::Session;
use crate::failure::Failure;
use crate::ui::{self, Detail, Table};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Args {
    /// The machines to configure
    #[arg(value_name = "MACHINE", value_parser = parse_id, group = "which")]
    machines: Vec<String>,
    /// Those with all of these labels, such as pool=gpu,site=ams
    #[arg(long, short = 'l', alias = "labels", value_name = "LABELS", value_parser = parse_labels, group = "which")]
    selector: Option<Selector>,
    /// Every machine
    #[arg(long, group = "which")]
    all: bool,
    /// Show what would change on the machines, and change nothing
    #[arg(long)]
    diff: bool,
    /// With --diff, exit with 1 if anything would change
    #[arg(long, requires = "diff")]
    exit_code: bool,
    /// How many machines are changed at once [default: 10]
    #[arg(long, value_name = "N", conflicts_with = "diff")]
    batch_size: Option<u32>,
    /// How long a machine may take, with the wait for its node [default: 10m]
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration, conflicts_with = "diff")]
    timeout: Option<Duration>,
}

/// An empty variable in a script must not mean the whole fleet.
pub fn parse_labels(text: &str) -> Result<Selector, String> {
    let selector = text.parse::<Selector>().map_err(|error| error.to_string())?;
    if selector.terms().is_empty() { Err("name a label, or use --all".into()) } else { Ok(selector) }
}

pub async fn run(session: &Session, args: Args) -> anyhow::Result<ExitCode> {
    let selector = args.selector.or(args.all.then(Selector::default));
    let body = serde_json::to_value(Configure {
        selector: selector.map(|selector| ByLabels { labels: selector.terms().iter().cloned().collect() }),
        machine_ids: args.machines,
        batch_size: args.batch_size,
        timeout_seconds: args.timeout.map(|it| it.as_secs().try_into().unwrap_or(u32::MAX)),
    })?;
    let command = |verb| Command::post(Link::to("machines").verb(verb), &body);
    if args.diff {
        let has_changes = show_preview(session, &session.client.command(&command("diff")).await?)?;
        return Ok(if args.exit_code && has_changes { ExitCode::FAILURE } else { ExitCode::SUCCESS });
    }
    if !session.waits {
        return session.execute(&command("configure")).await.map(|_| ExitCode::SUCCESS);
    }
    let accepted: Accepted = session.client.command(&command("configure")).await?;
    let link = Link::given(&accepted.operation_link);
    let operation = session.follow(&link, Detail::EveryStep).await?;
    let rollout: Rollout = session.client.get(&link.join("machines")).await?;
    show_results(session, &operation, &rollout.machines).map(|()| ExitCode::SUCCESS)
}

fn show_results(session: &Session, operation: &Operation, machines: &[MachineResult]) -> anyhow::Result<()> {
    if session.format.is_some() || machines.iter().any(|it| it.status != ResultStatus::NotStarted) {
        session.print(&json!({"operation": operation, "machines": machines}), || table(machines))?;
    }
    for machine in machines.iter().filter(|machine| !machine.output.is_empty()) {
        for line in ui::paragraphs(&machine.output).lines() {
            ui::note(format!("{} | {line}", ui::line(&machine.machine_id)));
        }
    }
    if operation.state == OperationState::Succeeded {
        let changed = machines.iter().filter(|machine| !machine.changed.is_empty()).count();
        ui::done(&format!("confirmed: {changed} changed, {} unchanged", machines.len() - changed));
        return Ok(());
    }
    let left = operation.steps.iter().filter_map(|step| step.undo_error.as_ref());
    let causes: Vec<_> = operation.error.iter().chain(left).map(|failure| failure.message.as_str()).collect();
    Err(Failure::new(format!("the configure did not finish: {}", causes.join(": "))).into())
}

fn table(machines: &[MachineResult]) -> Table {
    let mut table = Table::new(["machine", "result", "detail"]);
    for machine in machines {
        let detail = match (&machine.error, machine.status) {
            (Some(error), _) => error.message.clone(),
            (None, ResultStatus::Confirmed) if machine.changed.is_empty() => "unchanged".into(),
            (None, ResultStatus::Confirmed) => format!("changed {}", machine.changed.join(", ")),
            (None, _) => "-".into(),
        };
        let status = ui::status(&wire_name(&machine.status)).to_string();
        table.push([ui::line(&machine.machine_id), status, ui::line(&detail)]);
    }
    table
}

/// Says whether anything would change.
fn show_preview(session: &Session, preview: &Preview) -> anyhow::Result<bool> {
    let files = || preview.machines.iter().flat_map(|it| it.files.iter().map(|file| (&it.machine_id, file)));
    let changes = files().filter(|(_, file)| file.change != FileChange::Unchanged);
    let changes: Vec<_> = changes.map(|(machine, file)| describe(machine, file)).collect();
    if session.format.is_some() || !changes.is_empty() {
        session.print(preview, || changes.join("\n\n"))?;
    }
    let failed: Vec<_> =
        preview.machines.iter().filter_map(|it| Some((&it.machine_id, it.error.as_ref()?))).collect();
    for (machine, error) in &failed {
        ui::warn(&format!("{machine}: {error}"));
    }
    if !failed.is_empty() {
        let (failed, all) = (failed.len(), preview.machines.len());
        return Err(Failure::new(format!("there is no preview for {failed} of {all} machines")).into());
    }
    let count = |change| files().filter(|(_, file)| file.change == change).count();
    let [created, changed, unchanged] =
        [FileChange::Create, FileChange::Update, FileChange::Unchanged].map(count);
    ui::note(format!("{created} to create, {changed} to change, {unchanged} unchanged."));
    Ok(!changes.is_empty())
}

fn describe(machine: &str, file: &FilePreview) -> String {
    let (sign, note) = match file.change {
        FileChange::Create => ('+', ""),
        FileChange::Release => ('?', ": no rule names it now; it stays, and will no longer be watched"),
        FileChange::Update | FileChange::Unchanged => ('~', ""),
    };
    let heading = ui::line(&format!("{sign} {machine} {} (rule {}){note}", file.path, file.rule));
    // Not by `lines`, which would hide a change of line ends.
    let lines = file.diff.split_terminator('\n').map(|line| {
        let text = style(ui::paragraphs(line));
        match line.chars().next() {
            Some('+') => text.green(),
            Some('-') => text.red(),
            Some('@') => text.cyan(),
            _ => text,
        }
    });
    [style(heading).bold()]
        .into_iter()
        .chain(lines)
        .map(|line| line.to_string())
        .collect::<Vec<_>>()
        .join("\n")
}
