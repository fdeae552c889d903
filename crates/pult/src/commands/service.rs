//! `pult service`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use console::style;
use pult_api::resource::{Resource, VerifiedState};
use pult_client::Link;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use super::parse_id;
use super::session::Session;
use crate::manifest::Manifest;
use crate::ui::{self, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a service's values after its patches, and which of them set each
    Values(Proposal),
    /// Show what applying a service would change in the cluster
    Diff {
        #[command(flatten)]
        proposal: Proposal,
        /// Exit with 1 if anything would change, or has drifted
        #[arg(long)]
        exit_code: bool,
    },
    /// Apply a manual service once, or try a failed one again
    Sync {
        #[arg(value_parser = parse_id)]
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Proposal {
    #[arg(value_parser = parse_id)]
    id: String,
    /// As if these documents were applied: a YAML or JSON file, a folder of them, or - for standard input
    #[arg(long = "file", short, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Values(proposal) => {
            let answer = ask(session, &proposal, "values").await?;
            session.print(&answer, || values_table(&answer))?;
        }
        Command::Diff { proposal, exit_code } => {
            let diff = ask(session, &proposal, "diff").await?;
            let lines = describe(&diff);
            if session.format.is_some() || !lines.is_empty() {
                session.print(&diff, || lines.join("\n"))?;
            } else {
                ui::note("Nothing would change.");
            }
            for key in items(&diff["staleKeys"]) {
                let (patch, path) = (ui::cell(&key["patchId"]), key["path"].as_str().unwrap_or_default());
                ui::warn(&format!("the patch {patch} sets {path}, which the chart no longer has"));
            }
            if exit_code && !lines.is_empty() {
                return Ok(ExitCode::FAILURE);
            }
        }
        Command::Sync { id } => {
            let sync =
                pult_client::Command::post(Link::to("service-configs").join(&id).verb("sync"), &json!({}));
            if let Some(operation) = session.execute(&sync).await? {
                session.conclude(&operation, &format!("service-configs/{id} is in sync"))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Waits while the service is on its way, and fails if it ends in trouble.
pub async fn await_settled(session: &Session, id: &str) -> anyhow::Result<()> {
    let (link, mut progress) = (Link::to("service-configs").join(id), None);
    loop {
        let config: Resource = session.client.get(&link).await?;
        if config.verified_state == Some(VerifiedState::Degraded) {
            let message = config.state["message"].as_str().unwrap_or_default();
            if config.state["status"] == "failed" {
                anyhow::bail!(
                    "{id}: {message} (from its last try; `pult service sync {id}` tries again now)"
                );
            }
            anyhow::bail!("{id}: {message}");
        }
        if matches!(config.state["status"].as_str(), Some("ready" | "absent" | "out_of_sync" | "no_cluster"))
        {
            return Ok(());
        }
        progress.get_or_insert_with(|| ui::waiting(&format!("waiting for the service {id}")));
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn ask(session: &Session, Proposal { id, files }: &Proposal, what: &str) -> anyhow::Result<Value> {
    let link = Link::to("service-configs").join(id).join(what);
    if files.is_empty() {
        return Ok(session.client.get(&link).await?);
    }
    let manifest = Manifest::read(files)?;
    let all: Vec<_> = (0..manifest.documents.len()).collect();
    match session.client.command(&pult_client::Command::post(link, &json!(manifest.request(&all)))).await {
        Err(pult_client::Error::Problem(problem)) => Err(manifest.explain(&all, &problem).into()),
        answer => Ok(answer?),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn values_table(answer: &Value) -> Table {
    let mut table = Table::new(["path", "source", "value"]);
    add_rows(&mut table, &answer["sources"], "", &answer["values"]);
    table
}

fn add_rows(table: &mut Table, sources: &Value, prefix: &str, values: &Value) {
    for (name, value) in values.as_object().into_iter().flatten() {
        let path = format!("{prefix}{}", name.replace('\\', "\\\\").replace('.', "\\."));
        match sources.get(&path) {
            Some(source) => table.push([ui::line(&path), ui::cell(source), ui::line(&value.to_string())]),
            None => add_rows(table, sources, &format!("{path}."), value),
        }
    }
}

fn describe(diff: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if diff["installedVersion"] != diff["version"] {
        let [old, new] =
            ["installedVersion", "version"].map(|side| diff[side].as_str().unwrap_or("not installed"));
        lines.push(style(ui::line(&format!("chart: {old} -> {new}"))).bold().to_string());
    }
    for change in items(&diff["changes"]) {
        let heading = |sign| style(format!("{sign} {}", ui::cell(&change["object"]))).bold();
        match change["change"].as_str() {
            Some("removed") => {
                lines.push(heading('-').red().to_string());
                continue;
            }
            Some("added") => lines.push(heading('+').green().to_string()),
            _ => lines.push(heading('~').yellow().to_string()),
        }
        lines.extend(items(&change["fields"]).iter().flat_map(describe_field));
    }
    for drift in items(&diff["drift"]) {
        let how = if drift["missing"] == true {
            "is missing".into()
        } else {
            format!("has drifted: {}", ui::cell(&drift["paths"]))
        };
        lines.push(style(format!("! {} {how}", ui::cell(&drift["object"]))).yellow().to_string());
    }
    lines
}

fn describe_field(field: &Value) -> Vec<String> {
    let (path, before, after) =
        (field["path"].as_str().unwrap_or_default(), &field["before"], &field["after"]);
    let signed = |indent: &str, tag, text: &str| match tag {
        ChangeTag::Delete => Some(style(ui::line(&format!("{indent}- {text}"))).red().to_string()),
        ChangeTag::Insert => Some(style(ui::line(&format!("{indent}+ {text}"))).green().to_string()),
        ChangeTag::Equal => None,
    };
    // A whole file in a ConfigMap, of which only the changed lines matter.
    if let Some((old, new)) =
        before.as_str().zip(after.as_str()).filter(|(old, _)| old.trim_end().contains('\n'))
    {
        let difference = TextDiff::from_lines(old, new);
        let changed = difference
            .iter_all_changes()
            .filter_map(|it| signed("        ", it.tag(), it.value().trim_end()));
        return [ui::line(&format!("    ~ {path}:"))].into_iter().chain(changed).collect();
    }
    let sides =
        [(ChangeTag::Delete, before), (ChangeTag::Insert, after)].into_iter().filter(|(_, it)| !it.is_null());
    sides.filter_map(|(tag, value)| signed("    ", tag, &format!("{path}: {value}"))).collect()
}
