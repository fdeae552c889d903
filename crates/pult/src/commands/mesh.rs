//! `pult mesh`.

use console::style;
use pult_api::fleet::mesh::{Branch, Mesh, MeshNode, PeerAddress};
use pult_api::resource::Resource;
use pult_client::Link;
use serde_json::{Value, json};

use super::parse_id;
use super::session::Session;
use crate::failure::Failure;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Let a machine's node relay for others
    Admit {
        /// The machine's id
        #[arg(value_parser = parse_id)]
        machine: String,
        /// Where the control plane dials it, if it cannot dial the control plane
        #[arg(long, value_name = "HOST[:PORT]")]
        address: Option<PeerAddress>,
    },
    /// Stop a machine from relaying, and sever the links that go through it
    Dismiss {
        /// The machine's id
        #[arg(value_parser = parse_id)]
        machine: String,
    },
    /// Print the control plane's public key, for `pult node --control-plane-key`
    Key,
}

pub async fn run(session: &Session, args: Args) -> anyhow::Result<()> {
    match args.command {
        Some(Command::Admit { machine, address }) => admit(session, &machine, address).await,
        Some(Command::Dismiss { machine }) => dismiss(session, &machine).await,
        Some(Command::Key) => {
            let Mesh { key, .. } = session.client.get(&Link::to("mesh")).await?;
            session.print(&json!({"key": key}), || ui::line(&key))
        }
        None => {
            let mesh: Mesh = session.client.get(&Link::to("mesh")).await?;
            session.print(&mesh, || drawing(&mesh))?;
            if mesh.nodes.is_empty() {
                ui::hint("there are no machines yet; add one with `pult machine add`");
            }
            Ok(())
        }
    }
}

async fn hop_of(session: &Session, machine: &str) -> anyhow::Result<Option<Resource>> {
    let hops: Vec<Value> = session.client.list(&Link::to("hops")).await?;
    let hop = hops.into_iter().find(|hop| hop["machineId"] == machine);
    Ok(hop.map(serde_json::from_value).transpose()?)
}

async fn admit(session: &Session, machine: &str, address: Option<PeerAddress>) -> anyhow::Result<()> {
    let (hops, address) = (Link::to("hops"), address.map(|address| address.to_string()));
    let command = match hop_of(session, machine).await? {
        Some(hop) => {
            pult_client::Command::patch(hops.join(&hop.id), hop.revision, &json!({"address": address}))
        }
        None => pult_client::Command::post(
            hops,
            &json!({"id": machine, "machineId": machine, "address": address}),
        ),
    };
    conclude(session, &command, &format!("{machine} is admitted as a hop; `pult mesh` shows when it relays"))
        .await
}

async fn dismiss(session: &Session, machine: &str) -> anyhow::Result<()> {
    let hop = hop_of(session, machine).await?.ok_or_else(|| {
        Failure::new(format!("{machine} is not a hop")).hint("`pult get hops` lists those that are")
    })?;
    let command = pult_client::Command::delete(Link::to("hops").join(&hop.id), hop.revision);
    conclude(session, &command, &format!("{machine} is no longer a hop")).await
}

async fn conclude(session: &Session, command: &pult_client::Command, summary: &str) -> anyhow::Result<()> {
    session.execute(command).await?.map_or(Ok(()), |operation| session.conclude(&operation, summary))
}

fn drawing(mesh: &Mesh) -> String {
    let mut lines = vec![style("control plane").bold().to_string()];
    draw(&mesh.tree(), "", &mut lines);
    let name = |node: &MeshNode| ui::line(&node.machine_id) + if node.is_hop { " (hop)" } else { "" };
    let absent: Vec<_> = mesh.absent().map(name).collect();
    if !absent.is_empty() {
        lines.push(format!("\n{} {}", style("not connected:").yellow(), absent.join(", ")));
    }
    lines.join("\n")
}

fn draw(branches: &[Branch<'_>], indent: &str, lines: &mut Vec<String>) {
    for (index, Branch { node, behind }) in branches.iter().enumerate() {
        let (fork, stem) =
            if index + 1 == branches.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let remarks = style(ui::line(&remarks(node).join("; "))).dim();
        lines.push(format!("{indent}{fork}{}  {remarks}", ui::line(&node.machine_id)));
        draw(behind, &format!("{indent}{stem}"), lines);
    }
}

fn remarks(node: &MeshNode) -> Vec<String> {
    let routes = node.routes.iter().map(|route| {
        format!("{} {}", if route.has_dialled { "dials" } else { "dialled by" }, route.neighbour())
    });
    let role = match routes.collect::<Vec<_>>() {
        _ if !node.is_hop => None,
        routes if routes.is_empty() => Some("hop, not relaying".into()),
        routes => Some(format!("hop, {}", routes.join(", "))),
    };
    let link =
        node.connected_since.map_or("no link of its own".into(), |at| format!("connected {}", ui::ago(at)));
    role.into_iter().chain([link]).collect()
}
