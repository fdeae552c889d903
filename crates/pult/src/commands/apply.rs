//! `pult apply`. The server checks all documents and plans the commands; this sends them.

use std::path::PathBuf;

use anyhow::Context as _;
use console::style;
use pult_api::plan::{Plan, PlanItem};
use pult_api::resource::{Accepted, Resource};
use pult_client::{Answer, Command, Link};
use secrecy::{ExposeSecret as _, SecretString};
use serde::Serialize;
use serde_json::json;

use super::secret;
use super::session::Session;
use crate::manifest::{Credential, Manifest};
use crate::ui::{self, Detail};

#[derive(clap::Args)]
#[group(id = "documents")]
pub struct Args {
    /// A YAML or JSON file, a folder of them, or - for standard input
    #[arg(long = "file", short, value_name = "FILE", required = true, num_args = 1..)]
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Created,
    Changed,
    Unchanged,
}

impl Action {
    pub fn of(item: &PlanItem) -> Self {
        match (&item.command, &item.before) {
            (None, _) => Self::Unchanged,
            (Some(_), None) => Self::Created,
            (Some(_), Some(_)) => Self::Changed,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    collection: String,
    id: String,
    pub action: Action,
    operation_link: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    one_time_secret: Option<String>,
}

pub async fn run(session: &Session, args: Args) -> anyhow::Result<()> {
    let manifest = Manifest::read(&args.files)?;
    let credentials = (manifest.documents.iter())
        .map(|document| document.credential.as_ref().map(Credential::resolve).transpose())
        .collect::<anyhow::Result<Vec<_>>>()?;
    let mut plan = plan(session, &manifest).await?;
    // A plan leaves out the values of secrets.
    for item in plan.items.iter_mut().filter(|item| item.collection == "secrets") {
        let value = manifest.documents.get(item.document).and_then(|document| document.fields.get("value"));
        if let Some((command, value)) = item.command.as_mut().zip(value) {
            command.body["value"] = value.clone();
        }
    }
    let width = plan.items.iter().map(|item| name(item).len()).max().unwrap_or(0);

    let mut results = Vec::new();
    let outcome = async {
        for item in &plan.items {
            let document =
                manifest.documents.get(item.document).context("the plan names no document of ours")?;
            let applied =
                carry_out(session, item, credentials[item.document].as_ref()).await.with_context(|| {
                    let (done, all) = (results.len(), plan.items.len());
                    format!("{}: stopped at {}, with {done} of {all} applied", document.place(""), name(item))
                })?;
            if session.format.is_none() {
                ui::print(format!("{:width$}  {}", name(item), applied.summary(session)))?;
            }
            results.push(applied);
        }
        anyhow::Ok(())
    }
    .await;
    // After a failure too, since the results so far may hold a secret that is shown only once.
    if let Some(format) = session.format {
        ui::print(format.render(&results)?)?;
    }
    if results.iter().any(|applied| applied.one_time_secret.is_some()) {
        ui::note(secret::SHOWN_ONCE);
    }
    outcome
}

pub async fn plan(session: &Session, manifest: &Manifest) -> anyhow::Result<Plan> {
    match session.client.plan(&manifest.request(), session.namespace.as_deref()).await {
        Err(pult_client::Error::Problem(problem)) => Err(manifest.explain(&problem).into()),
        plan => Ok(plan?),
    }
}

/// Such as `tiers/standard`.
pub fn name(item: &PlanItem) -> String {
    ui::line(&format!("{}/{}", item.collection, item.id))
}

/// Sends the item's command, if it has one, and then a provider's credential.
pub async fn carry_out(
    session: &Session,
    item: &PlanItem,
    credential: Option<&SecretString>,
) -> anyhow::Result<Applied> {
    let mut applied = Applied {
        collection: item.collection.clone(),
        id: item.id.clone(),
        action: Action::of(item),
        operation_link: None,
        one_time_secret: None,
    };
    if let Some(planned) = &item.command {
        let command = Command::planned(planned).context("the plan holds a command that cannot be sent")?;
        applied.operation_link = Some(match session.client.command(&command).await? {
            Answer::Accepted(accepted) => settle(session, accepted).await?,
            Answer::Confirmed(confirmed) => {
                if applied.action == Action::Created {
                    applied.one_time_secret = Some(secret::of(&confirmed)?.into());
                }
                confirmed.operation_link
            }
        });
    }
    if let Some(secret) = credential {
        let provider = Link::to(&item.collection).join(&item.id);
        let revision = async || session.client.get::<Resource>(&provider).await.map(|found| found.revision);
        let before = revision().await?;
        let command = Command::put(provider.join("credential"), &json!({"secret": secret.expose_secret()}));
        let link = settle(session, session.client.command(&command).await?).await?;
        // A credential is never read back. Only the revision tells that this one was new.
        if revision().await? != before {
            applied.operation_link = Some(link);
            if applied.action == Action::Unchanged {
                applied.action = Action::Changed;
            }
        }
    }
    Ok(applied)
}

async fn settle(session: &Session, accepted: Accepted) -> anyhow::Result<String> {
    if session.waits {
        session.wait(&accepted.operation_link, Detail::TroubleOnly).await?;
    }
    Ok(accepted.operation_link)
}

impl Applied {
    fn summary(&self, session: &Session) -> String {
        match (self.action, &self.one_time_secret, &self.operation_link) {
            (_, Some(secret), _) => format!("{}  {}", style("created").green(), ui::line(secret)),
            (_, _, Some(link)) if !session.waits => {
                format!("accepted  {}", ui::line(Link::given(link).last_segment()))
            }
            (Action::Created, ..) => style("created").green().to_string(),
            (Action::Changed, ..) => style("changed").yellow().to_string(),
            (Action::Unchanged, ..) => style("unchanged").dim().to_string(),
        }
    }
}
