//! `pult auth`.

use std::process::ExitCode;

use console::style;
use pult_api::auth::Decision;
use pult_api::resource::{Phase, Resource};
use pult_client::Link;
use serde_json::{Value, json};

use super::secret::Subject;
use super::session::Session;
use crate::failure::Failure;
use crate::ui;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether something would be allowed, and why; exits 1 if not
    #[command(
        after_help = "Examples:\n  pult auth can get usage\n  pult auth can create keys -n search\n  pult auth can publish agents/helper --as human:ada --group platform"
    )]
    Can(Question),
    /// Give a person, service or group a right
    Grant(Relationship),
    /// Take a right away; succeeds once it is refused everywhere
    Revoke(Relationship),
}

#[derive(clap::Args)]
pub struct Question {
    /// get, create, update, delete, call (an agent), or a command's own verb, such as publish or revoke
    verb: String,
    /// A path of the API, such as keys, usage or agents/helper
    target: String,
    /// Ask about somebody else, which takes an admin
    #[arg(long = "as", value_name = "TYPE:ID")]
    subject: Option<Subject>,
    /// A group that they are in; may be repeated
    #[arg(long = "group", value_name = "NAME", requires = "subject")]
    groups: Vec<String>,
}

#[derive(clap::Args)]
pub struct Relationship {
    /// Such as human:ada, service:search or group:platform
    subject: Subject,
    /// admin, publisher, usage_reader, activity_reader or auditor; member of a namespace; invoker of an
    /// agent; user of a secret
    relation: String,
    /// namespace:ID, agent:ID or secret:ID [default: the one of --namespace, else control_plane:main]
    resource: Option<String>,
}

impl Relationship {
    /// Its collection, its fields, and how people say it.
    fn resolve(&self, session: &Session) -> (Link, Value, String) {
        let own_namespace = || session.namespace.as_ref().map(|namespace| format!("namespace:{namespace}"));
        let resource =
            self.resource.clone().or_else(own_namespace).unwrap_or_else(|| "control_plane:main".into());
        let link = match resource.split_once(':') {
            Some(("namespace", id)) => Link::to("relationships").with("namespace", id),
            Some(("control_plane", _)) => Link::to("relationships"),
            _ => session.link("relationships"),
        };
        let words = format!("{} of {resource}", self.relation);
        (
            link,
            json!({"resource": resource, "relation": self.relation, "subject": self.subject.to_string()}),
            words,
        )
    }
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<ExitCode> {
    let (command, summary) = match command {
        Command::Can(question) => return can(session, question).await,
        Command::Grant(wanted) => {
            let (link, fields, words) = wanted.resolve(session);
            (pult_client::Command::post(link, &fields), format!("{} is {words}", wanted.subject))
        }
        Command::Revoke(wanted) => {
            let (link, fields, words) = wanted.resolve(session);
            let is_it = |held: &Resource| {
                held.phase != Phase::CreateFailed && fields == Value::Object(held.fields.clone())
            };
            let held =
                session.client.list::<Resource>(&link).await?.into_iter().find(is_it).ok_or_else(|| {
                    Failure::new(format!("no relationship makes {} {words}", wanted.subject))
                        .hint("list them with `pult get relationships`")
                })?;
            let command = pult_client::Command::delete(link.join(&held.id), held.revision);
            (command, format!("{} is no longer {words}", wanted.subject))
        }
    };
    if let Some(operation) = session.execute(&command).await? {
        session.conclude(&operation, &summary)?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn can(
    session: &Session,
    Question { verb, target, subject, groups }: Question,
) -> anyhow::Result<ExitCode> {
    let path = format!("/{}", target.trim_matches('/'));
    let (method, path) = match verb.to_lowercase().as_str() {
        "get" | "list" | "read" | "watch" => ("GET", path),
        "create" | "post" => ("POST", path),
        "update" | "patch" => ("PATCH", path),
        "put" => ("PUT", path),
        "delete" => ("DELETE", path),
        "call" | "invoke" => ("CALL", path),
        verb => ("POST", format!("{path}:{verb}")),
    };
    let link = (session.link("auth").join("can").with("method", method).with("path", &*path))
        .with("subject", subject.map(|subject| subject.to_string()).as_deref())
        .with("groups", Some(&*groups.join(",")).filter(|groups| !groups.is_empty()));
    let decision: Decision = session.client.get(&link).await?;
    let answer = if decision.allowed { style("yes").green() } else { style("no").red() };
    session.print(&decision, || format!("{answer}: {}", ui::line(&decision.reason)))?;
    Ok(if decision.allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
