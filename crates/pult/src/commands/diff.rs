//! `pult diff`.

use std::process::ExitCode;

use console::style;
use pult_api::plan::PlanItem;
use serde_json::Value;

use super::apply::{self, Action};
use super::session::Session;
use crate::manifest::Manifest;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    documents: apply::Args,
    /// Exit with 1 if anything would change
    #[arg(long)]
    exit_code: bool,
}

pub async fn run(session: &Session, args: Args) -> anyhow::Result<ExitCode> {
    let manifest = Manifest::read(&args.documents.files)?;
    let plan = apply::plan(session, &manifest).await?;
    let changes: Vec<_> = plan.items.iter().filter(|item| item.command.is_some()).collect();
    if session.format.is_some() || !changes.is_empty() {
        session
            .print(&plan, || changes.iter().map(|item| describe(item)).collect::<Vec<_>>().join("\n\n"))?;
    }

    let count = |action| plan.items.iter().filter(|item| Action::of(item) == action).count();
    let (created, changed, unchanged) =
        (count(Action::Created), count(Action::Changed), count(Action::Unchanged));
    ui::note(format!("{created} to create, {changed} to change, {unchanged} unchanged."));
    if manifest.documents.iter().any(|document| document.credential.is_some()) {
        ui::note("Credentials are never read back, so they were not compared.");
    }
    Ok(if args.exit_code && !changes.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn describe(item: &PlanItem) -> String {
    let before = item.before.as_ref().map(ui::fields).unwrap_or_default();
    let after = ui::fields(&item.after);
    let heading = match item.before {
        None => style(format!("+ {}", apply::name(item))).green(),
        Some(_) => style(format!("~ {}", apply::name(item))).yellow(),
    };
    let mut lines = vec![heading.bold().to_string()];
    let dropped = before.iter().filter(|(name, _)| value_of(&after, name).is_none());
    for (name, _) in after.iter().chain(dropped) {
        let (old, new) = (value_of(&before, name), value_of(&after, name));
        if old != new {
            let field = |sign, value| style(ui::line(&format!("    {sign} {name}: {value}")));
            lines.extend(old.map(|value| field('-', value).red().to_string()));
            lines.extend(new.map(|value| field('+', value).green().to_string()));
        }
    }
    lines.join("\n")
}

fn value_of<'a>(fields: &[(String, &'a Value)], wanted: &str) -> Option<&'a Value> {
    fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value)
}
