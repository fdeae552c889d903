//! `pult tree`.

use std::process::ExitCode;

use console::style;
use pult_api::automation::tree::{Tree, TreeNode};
use pult_api::time::Time;

use super::kinds;
use super::session::Session;
use super::target::Target;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub async fn run(session: &Session, Args { target }: Args) -> anyhow::Result<ExitCode> {
    let (collection, id) = target.parts()?;
    let kind = kinds::find(session, &collection).await?;
    anyhow::ensure!(!kind.singleton, "the {} has no place in a tree", kind.collection);
    let resource = kinds::fetch(session, &kind, &id).await?;
    let tree: Tree = session.client.get(&kinds::link(session, &kind).join(&resource.id).join("tree")).await?;
    session.print(&tree, || draw(&tree))?;
    if tree.hidden {
        ui::note("It also owns some that you may not see.");
    }
    if tree.more {
        ui::note("It owns more than these. Ask for a branch to see the rest of it.");
    }
    Ok(ExitCode::SUCCESS)
}

fn draw(tree: &Tree) -> String {
    // From the last node back, so that each knows at which depths a sibling is still to come.
    let (mut lines, mut continued) = (Vec::new(), Vec::new());
    for node in tree.nodes.iter().rev() {
        continued.resize(node.depth, false);
        let trunk =
            |depth: &[bool]| String::from_iter(depth.iter().map(|&on| if on { "│  " } else { "   " }));
        let stem = match continued.split_last() {
            Some((&has_next, above)) => trunk(above) + if has_next { "├─ " } else { "└─ " },
            None => String::new(),
        };
        lines.push(format!("{}{}", style(stem).dim(), describe(node)));
        if let Some(own) = continued.last_mut() {
            *own = true;
        }
    }
    if !tree.ancestors.is_empty() {
        let owners: Vec<_> = tree.ancestors.iter().map(|owner| owner.name.as_str()).collect();
        lines.push(style(format!("owned by {}", ui::line(&owners.join(" > ")))).dim().to_string());
    }
    lines.reverse();
    lines.join("\n")
}

fn describe(node: &TreeNode) -> String {
    let mut notes = Vec::from_iter(node.run.iter().map(|run| format!("made by the run {run}")));
    let ends = |at| if at > Time::now() { "ends" } else { "ended" };
    notes.extend(node.delete_at.map(|at| format!("TTL {} {}", ends(at), ui::ago(at))));
    notes.extend(node.delete_error.as_ref().map(|error| {
        match node.other_users().map(|(_, name)| name).collect::<Vec<_>>() {
            users if users.is_empty() => error.clone(),
            users => format!("{error} ({})", users.join(", ")),
        }
    }));
    let notes = (!notes.is_empty()).then(|| format!("  {}", ui::line(&notes.join("; "))));
    format!("{}  {}{}", ui::line(&node.name), ui::status(&node.status()), notes.unwrap_or_default())
}
