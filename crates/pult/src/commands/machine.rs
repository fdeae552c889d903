//! `pult machine`.

use std::path::PathBuf;

use pult_api::fleet::facts::ReportedFacts;
use pult_api::resource::Resource;
use pult_client::Link;
use serde_json::{Map, Value, json};

use super::parse_id;
use super::secret::{self, confirm, parse_label};
use super::session::Session;
use crate::failure::Failure;
use crate::text;
use crate::ui::{self, Detail, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a machine; print its node's token once, or install the node with --ssh
    Add(Box<NewMachine>),
    /// List machines, and how each stands
    List {
        /// Only those with all of these labels
        #[arg(long, short, value_name = "KEY=VALUE,…")]
        labels: Option<String>,
    },
    /// Show what a machine's node has reported
    Facts {
        #[arg(value_parser = parse_id)]
        id: String,
    },
    /// Print a new token for a machine's node, once
    Token {
        #[arg(value_parser = parse_id)]
        id: String,
    },
    /// Install or upgrade a machine's node over SSH; succeeds once that node has connected
    Install {
        #[arg(value_parser = parse_id)]
        id: String,
    },
}

#[derive(clap::Args)]
pub struct NewMachine {
    #[arg(value_parser = parse_id)]
    id: String,
    /// What it is for, in your own words
    #[arg(long)]
    role: Option<String>,
    /// Its group of machines
    #[arg(long, value_name = "ID")]
    column: Option<String>,
    /// A label to choose it by; may be repeated
    #[arg(long = "label", short, value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// Something that it can do, such as gpu,model=h100; may be repeated
    #[arg(long = "capability", value_name = "NAME[,KEY=VALUE…]", value_parser = parse_capability)]
    capabilities: Vec<Value>,
    /// Install the node there
    #[arg(long, value_name = "[USER@]HOST[:PORT]", value_parser = parse_destination, requires_all = ["host_key", "ssh_secret"])]
    ssh: Option<Value>,
    /// The file with the host's public key
    #[arg(long, value_name = "FILE", requires = "ssh")]
    host_key: Option<PathBuf>,
    /// The secret that holds the user's private key
    #[arg(long, value_name = "ID", requires = "ssh")]
    ssh_secret: Option<String>,
    /// The control plane's URL as the machine reaches it [default: as this command does]
    #[arg(long, value_name = "URL", requires = "ssh")]
    control_plane: Option<String>,
    /// The authority behind that URL's certificate, unless the machine trusts it anyway
    #[arg(long, value_name = "FILE", requires = "ssh")]
    control_plane_ca: Option<PathBuf>,
    /// A hop by which the machine reaches the control plane; may be repeated
    #[arg(long = "mesh-peer", value_name = "HOST[:PORT]", requires = "ssh")]
    mesh_peers: Vec<String>,
}

fn object(pairs: impl IntoIterator<Item = (String, String)>) -> Map<String, Value> {
    pairs.into_iter().map(|(name, value)| (name, value.into())).collect()
}

fn parse_capability(text: &str) -> Result<Value, &'static str> {
    let mut parts = text.split(',');
    let name = parts.next();
    Ok(json!({"name": name, "labels": object(parts.map(parse_label).collect::<Result<Vec<_>, _>>()?)}))
}

fn parse_destination(text: &str) -> Result<Value, &'static str> {
    let (user, place) = text.rsplit_once('@').unwrap_or(("root", text));
    let url = url::Url::parse(&format!("ssh://{place}")).ok().filter(|url| url.path().is_empty());
    let parts = url.as_ref().and_then(|url| Some((url.host_str()?.trim_matches(['[', ']']), url.port())));
    let (host, port) = parts.ok_or("expected [USER@]HOST[:PORT], with an IPv6 address in brackets")?;
    Ok(json!({"user": user, "host": host, "port": port.unwrap_or(22)}))
}

fn link(id: &str) -> Link {
    Link::to("machines").join(id)
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add(machine) => add(session, *machine).await,
        Command::List { labels } => {
            let machines: Vec<Resource> =
                session.client.list(&Link::to("machines").with("labels", labels.as_deref())).await?;
            session.print(&machines, || table(&machines))
        }
        Command::Facts { id } => {
            let reported: ReportedFacts = session.client.get(&link(&id).join("facts")).await?;
            let mut lines = reported.facts.lines();
            lines.push(("Reported", ui::ago(reported.reported_at)));
            let line = |(title, text): &(&str, String)| ui::line(&format!("{title:<11}{text}"));
            session.print(&reported, || lines.iter().map(line).collect::<Vec<_>>().join("\n"))
        }
        Command::Token { id } => {
            hand_over_token(session, &id, &format!("the node of {id} has a new token")).await
        }
        Command::Install { id } => {
            let command = pult_client::Command::post(link(&id).verb("install"), &json!({}));
            session.client.command::<Value>(&command).await?;
            follow_installation(session, &id).await
        }
    }
}

async fn add(session: &Session, new: NewMachine) -> anyhow::Result<()> {
    let NewMachine { id, role, column, labels, capabilities, mut ssh, .. } = new;
    if let (Some(ssh), Some(host_key)) = (&mut ssh, &new.host_key) {
        ssh["hostKey"] = text::read(host_key)?.into();
        ssh["secretId"] = new.ssh_secret.into();
        let as_we_do = new.mesh_peers.is_empty().then(|| session.client.server());
        ssh["controlPlane"] = new.control_plane.as_deref().or(as_we_do).into();
        ssh["ca"] = new.control_plane_ca.as_deref().map(text::read).transpose()?.into();
        ssh["nodeArgs"] = new.mesh_peers.iter().map(|peer| format!("--mesh-peer={peer}")).collect();
    }
    let body = json!({
        "id": id, "role": role, "column": column, "labels": object(labels), "capabilities": capabilities, "ssh": ssh,
    });
    session.prepare(&pult_client::Command::post(Link::to("machines"), &body)).await?;
    match ssh {
        Some(_) => follow_installation(session, &id).await,
        None => {
            hand_over_token(session, &id, &format!("machine {id} is created, and waits for its node")).await
        }
    }
}

async fn hand_over_token(session: &Session, id: &str, summary: &str) -> anyhow::Result<()> {
    let token = confirm(session, Link::to("tokens"), &json!({"role": "node", "machineId": id})).await?;
    secret::hand_over(session, &token, summary)?;
    let server = session.client.server();
    ui::hint(&format!(
        "on the machine, with the token in PULT_TOKEN: pult node --control-plane {server} --data /var/lib/pult-node"
    ));
    Ok(())
}

async fn follow_installation(session: &Session, id: &str) -> anyhow::Result<()> {
    let machine: Resource = session.client.get(&link(id)).await?;
    let operation = machine.state["installation"]["operationId"].as_str().unwrap_or_default();
    if !session.waits {
        ui::hint(&format!("follow it with `pult get operations {operation} --watch`"));
        return session.print(&machine, || ui::line(operation));
    }
    session.follow(&Link::to("operations").join(operation), Detail::EveryStep).await?;
    let machine: Resource = session.client.get(&link(id)).await?;
    let Some(error) = machine.state["installation"]["error"].as_str() else {
        return session.conclude(&machine, &format!("the node of {id} is installed, and has connected"));
    };
    let failure =
        Failure::new(format!("the node of {id} is not installed")).details(error.lines().map(Into::into));
    Err(failure
        .hint(format!("changing the machine's ssh tries again, and so does `pult machine install {id}`"))
        .into())
}

fn table(machines: &[Resource]) -> Table {
    let mut table = Table::new(["ID", "STATUS", "CONFIG", "ROLE", "COLUMN", "VIA", "UNMET NEEDS"]);
    for Resource { id, fields, state, .. } in machines {
        let field = |name| fields.get(name).unwrap_or(&Value::Null);
        let cells = [
            &state["status"],
            &state["config"]["status"],
            field("role"),
            field("column"),
            &state["via"],
            &state["unmetNeeds"],
        ];
        table.push([id.clone()].into_iter().chain(cells.map(ui::cell)));
    }
    table
}
