//! `pult diff`.

use std::process::ExitCode;

use console::style;
use pult_api::plan::PlanItem;
use pult_api::resource::Resource;
use pult_client::Link;
use serde_json::Value;

use super::apply::{self, Action};
use super::session::Session;
use crate::manifest::Manifest;
use crate::ui;

const HAS_CREDENTIAL: &str = "hasCredential";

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
    let mut plan = apply::plan(session, &manifest).await?;
    let mut has_uncompared = false;
    for item in plan.items.iter_mut().filter(|item| manifest.documents[item.document].credential.is_some()) {
        let Some(before) = &mut item.before else { continue };
        let provider: Resource = session.client.get(&Link::to(&item.collection).join(&item.id)).await?;
        if provider.fields.get(HAS_CREDENTIAL) == Some(&Value::Bool(false)) {
            before.insert(HAS_CREDENTIAL.into(), false.into());
            item.after.insert(HAS_CREDENTIAL.into(), true.into());
        } else {
            has_uncompared = true;
        }
    }
    let changes: Vec<_> = plan.items.iter().filter(|item| action_of(item) != Action::Unchanged).collect();
    if session.format.is_some() || !changes.is_empty() {
        session
            .print(&plan, || changes.iter().map(|item| describe(item)).collect::<Vec<_>>().join("\n\n"))?;
    }

    let count = |action| plan.items.iter().filter(|item| action_of(item) == action).count();
    let (created, changed, unchanged) =
        (count(Action::Created), count(Action::Changed), count(Action::Unchanged));
    ui::note(format!("{created} to create, {changed} to change, {unchanged} unchanged."));
    if has_uncompared {
        ui::note("Credentials are never read back, so they were not compared.");
    }
    Ok(if args.exit_code && !changes.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A credential is sent apart from the plan's command.
fn action_of(item: &PlanItem) -> Action {
    if item.after.contains_key(HAS_CREDENTIAL) { Action::Changed } else { Action::of(item) }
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
