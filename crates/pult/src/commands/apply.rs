//! `pult apply`. The server checks all documents and plans the commands; this sends them.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Context as _;
use console::style;
use futures_util::{StreamExt as _, stream};
use pult_api::plan::{Plan, PlanItem, PlannedCommand};
use pult_api::resource::{Accepted, Resource};
use pult_client::{Answer, Command, Link};
use secrecy::{ExposeSecret as _, SecretString};
use serde::Serialize;
use serde_json::json;

use super::session::Session;
use super::{secret, service};
use crate::manifest::{Credential, Manifest};
use crate::ui::{self, Detail};

/// How many commands are on their way at a time. One snapshot confirms them together.
pub const AT_ONCE: usize = 16;
/// The server orders the work on these, and needs them all to do so: a chart may not install without its patch.
const FOR_THE_CLUSTER: [&str; 3] = ["service-configs", "service-patches", "cluster-profiles"];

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
    restore_hidden(&mut plan, &manifest);
    let width = plan.items.iter().map(|item| name(item).len()).max().unwrap_or(0);

    let mut results = Vec::new();
    let outcome = carry_out_all(session, &manifest, &plan, &credentials, |item, applied| {
        if session.format.is_none() {
            ui::print(format!("{:width$}  {}", name(item), applied.summary(session)))?;
        }
        results.push(applied);
        Ok(())
    })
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

/// Checks all the documents, in as many requests as they need.
pub async fn plan(session: &Session, manifest: &Manifest) -> anyhow::Result<Plan> {
    let (mut items, mut planned, batches) = (Vec::new(), HashSet::new(), manifest.batches());
    for batch in &batches {
        let _progress = (batches.len() > 1).then(|| {
            ui::waiting(&format!("checked {} of {} documents", items.len(), manifest.documents.len()))
        });
        let plan = match session.client.plan(&manifest.request(batch), session.namespace.as_deref()).await {
            Err(pult_client::Error::Problem(problem)) => {
                return Err(manifest.explain(batch, &problem).into());
            }
            plan => plan?,
        };
        for item in plan.items {
            let document = *batch.get(item.document).context("the plan names no document of ours")?;
            items.extend(planned.insert(document).then_some(PlanItem { document, ..item }));
        }
    }
    Ok(Plan { items })
}

/// A plan leaves out the values of secrets and the hashes of keys.
fn restore_hidden(plan: &mut Plan, manifest: &Manifest) {
    for item in &mut plan.items {
        let field = match item.collection.as_str() {
            "secrets" => "value",
            "keys" => "secretHash",
            _ => continue,
        };
        if let Some((command, value)) =
            item.command.as_mut().zip(manifest.documents[item.document].fields.get(field))
        {
            command.body[field] = value.clone();
        }
    }
}

/// Neighbours of one kind cannot depend on each other but as parent and child, so they go together.
pub async fn carry_out_all(
    session: &Session,
    manifest: &Manifest,
    plan: &Plan,
    credentials: &[Option<SecretString>],
    mut report: impl FnMut(&PlanItem, Applied) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut done, mut failure, has_failed) = (0, None, Cell::new(false));
    let is_for_cluster = |item: &PlanItem| FOR_THE_CLUSTER.contains(&item.collection.as_str());
    for group in plan.items.chunk_by(|one, next| {
        is_for_cluster(one) && is_for_cluster(next)
            || one.collection == next.collection && !next.after.contains_key("parent")
    }) {
        let mut note = |item, outcome: anyhow::Result<Applied>| match outcome
            .and_then(|applied| report(item, applied))
        {
            Ok(()) => done += 1,
            Err(error) if failure.is_some() && is_for_cluster(item) => ui::warn(&error.to_string()),
            Err(error) => {
                has_failed.set(true);
                failure.get_or_insert((item, error));
            }
        };
        if group.iter().all(is_for_cluster) && !has_failed.get() {
            for (item, sent) in send_in_order(session, group).await {
                note(item, async { see_through(session, item, sent?).await }.await);
            }
            continue;
        }
        // What was sent is seen to its end, since its answer may hold a secret that is shown only once.
        let sending = group.iter().take_while(|_| !has_failed.get());
        let sending = sending
            .map(async |item| (item, carry_out(session, item, credentials[item.document].as_ref()).await));
        let mut outcomes = stream::iter(sending).buffered(AT_ONCE);
        while let Some((item, outcome)) = outcomes.next().await {
            note(item, outcome);
        }
    }
    let Some((item, error)) = failure else { return Ok(()) };
    let (place, all) = (manifest.documents[item.document].place(""), plan.items.len());
    Err(error.context(format!("{place}: stopped at {}, with {done} of {all} applied", name(item))))
}

/// Up to the first that is refused, and without waiting for their operations.
async fn send_in_order<'a>(
    session: &Session,
    items: &'a [PlanItem],
) -> Vec<(&'a PlanItem, anyhow::Result<Applied>)> {
    let mut sent = Vec::new();
    for item in items {
        let outcome = async {
            let Some(planned) = &item.command else { return Ok(Applied::of(item)) };
            let accepted: Accepted = session.client.command(&command_of(planned)?).await?;
            anyhow::Ok(Applied { operation_link: Some(accepted.operation_link), ..Applied::of(item) })
        };
        sent.push((item, outcome.await));
        if sent.last().is_some_and(|(_, outcome)| outcome.is_err()) {
            break;
        }
    }
    // What is unchanged may be held back by what is being mended.
    sent.sort_by_key(|(item, _)| item.command.is_none());
    sent
}

async fn see_through(session: &Session, item: &PlanItem, applied: Applied) -> anyhow::Result<Applied> {
    match (&applied.operation_link, item.collection.as_str()) {
        _ if !session.waits => {}
        (Some(link), _) => drop(session.wait(link, Detail::TroubleOnly).await?),
        // An earlier command has stored it, which does not say that the cluster has taken it.
        (None, "service-configs") => service::await_settled(session, &item.id).await?,
        (None, "service-patches") => {
            let id = item.after.get("serviceConfigId").and_then(|id| id.as_str()).unwrap_or_default();
            service::await_settled(session, id).await?;
        }
        (None, _) => {}
    }
    Ok(applied)
}

fn command_of(planned: &PlannedCommand) -> anyhow::Result<Command> {
    Command::planned(planned).context("the plan holds a command that cannot be sent")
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
    let mut applied = Applied::of(item);
    if let Some(planned) = &item.command {
        applied.operation_link = Some(match session.client.command(&command_of(planned)?).await? {
            Answer::Accepted(accepted) => settle(session, accepted).await?,
            Answer::Confirmed(confirmed) => {
                if applied.action == Action::Created && !item.after.contains_key("secretHash") {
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
    fn of(item: &PlanItem) -> Self {
        let (collection, id) = (item.collection.clone(), item.id.clone());
        Self { collection, id, action: Action::of(item), operation_link: None, one_time_secret: None }
    }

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
