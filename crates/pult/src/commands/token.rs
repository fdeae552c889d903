//! `pult token`.

use serde::Serialize;
use serde_json::json;

use super::parse_id;
use super::secret::{Issue, Subject, confirm, hand_over};
use super::session::Session;
use pult_client::Link;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a token, and print its secret once; --namespace binds it to that namespace
    Create(NewToken),
    /// Withdraw a token for good
    Revoke {
        #[arg(value_parser = parse_id)]
        id: String,
    },
    /// Write a new admin token to admin.token, on the server's own machine
    Recover(super::recover_token::Args),
}

#[derive(clap::Args, Serialize)]
pub struct NewToken {
    /// `admin` to manage, `user` for what its subject's relationships allow, `replica` for `pult gateway` and `pult registry`, `node` for `pult node`
    #[arg(long, value_parser = ["admin", "user", "replica", "node"])]
    role: String,
    /// The one machine that a node's token stands for
    #[arg(long = "machine", value_name = "ID", value_parser = parse_id, required_if_eq("role", "node"))]
    #[serde(rename = "machineId", skip_serializing_if = "Option::is_none")]
    machine_id: Option<String>,
    /// Whom it stands for in the audit log, such as human:ada
    #[arg(long, value_name = "TYPE:ID")]
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<Subject>,
    /// A group that its subject counts as a member of; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    issue: Issue,
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<()> {
    let tokens = Link::to("tokens");
    match command {
        Command::Create(token) => {
            let mut body = serde_json::to_value(&token)?;
            let mut scope = String::new();
            if let Some(namespace) = &session.namespace {
                body["namespace"] = namespace.as_str().into();
                scope = format!(", for the namespace {namespace}");
            }
            let created = confirm(session, tokens, &body).await?;
            hand_over(
                session,
                &created,
                &format!("{} token {} is created{scope}", token.role, created.resource.id),
            )
        }
        Command::Recover(_) => anyhow::bail!("`token recover` talks to no server"),
        Command::Revoke { id } => {
            let revoked = confirm(session, tokens.join(&id).verb("revoke"), &json!({})).await?;
            session.conclude(&revoked, &format!("token {id} is revoked"))
        }
    }
}
