//! `pult agent check`, which needs no server.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context as _;
use pult_api::resource::wire_name;
use pult_flow::{Engine, Finding, FindingKind, Flow};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::text;
use crate::ui::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The flow as Langflow exports it, or - for standard input
    flow: PathBuf,
}

pub fn run(args: &Args, format: Option<Format>) -> anyhow::Result<ExitCode> {
    let name = text::name(&args.flow);
    let checked = match serde_json::from_str::<Value>(&text::read(&args.flow)?) {
        Ok(document) => Flow::from_json(&document),
        Err(error) => Err(vec![Finding {
            kind: FindingKind::Structure,
            node: None,
            field: None,
            message: format!("the flow: is not JSON ({error}); export it again"),
        }]),
    };
    match (&checked, format) {
        (Ok(flow), None) => ui::print(describe(&name, flow))?,
        (Err(findings), None) => {
            let failure =
                Failure::new("the flow is refused").details(findings.iter().map(Finding::to_string));
            return Err(failure).context(name);
        }
        (Ok(flow), Some(format)) => ui::print(format.render(&needs(flow))?)?,
        (Err(findings), Some(format)) => {
            let problems: Vec<_> = findings.iter().map(problem).collect();
            ui::print(format.render(&json!({"accepted": false, "problems": problems}))?)?;
        }
    }
    Ok(if checked.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn problem(Finding { kind, node, field, message }: &Finding) -> Value {
    let kind = match kind {
        FindingKind::Secret => "secret",
        FindingKind::InternalAddress => "internal_address",
        FindingKind::Component => "component",
        FindingKind::Structure => "structure",
    };
    json!({"kind": kind, "node": node, "field": field, "message": message})
}

fn needs(flow: &Flow) -> Value {
    let models = flow.model_uses().into_iter().map(|it| json!({"node": it.node, "name": it.name}));
    let secrets = flow
        .variables()
        .iter()
        .map(|it| json!({"node": it.node, "field": it.field, "id": it.name.to_lowercase()}));
    json!({
        "accepted": true,
        "problems": [],
        "engine": flow.engine(),
        "onlyOnLfx": flow.only_on_lfx(),
        "models": models.collect::<Value>(),
        "secrets": secrets.collect::<Value>(),
    })
}

fn describe(name: &str, flow: &Flow) -> String {
    let models =
        flow.model_uses().into_iter().map(|it| it.name.unwrap_or_else(|| "the policy's default".into()));
    let secrets = flow.variables().iter().map(|it| it.name.to_lowercase());
    let cause = match flow.engine() {
        Engine::Native => String::new(),
        Engine::Lfx => format!(", for {}", flow.only_on_lfx().join(", ")),
    };
    let lines = [
        format!("{name} is accepted"),
        format!("engine:  {}{cause}", wire_name(&flow.engine())),
        format!("models:  {}", list(models)),
        format!("secrets: {}", list(secrets)),
    ];
    lines.map(|line| ui::line(&line)).join("\n")
}

fn list(names: impl Iterator<Item = String>) -> String {
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
