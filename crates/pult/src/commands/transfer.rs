//! `pult transfer`.

use std::process::ExitCode;
use std::time::Duration;

use pult_api::automation::tree::Transfer;
use pult_client::Command;
use serde_json::json;

use super::kinds;
use super::secret::parse_duration;
use super::session::Session;
use super::target::{Target, parse_name};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// The new parent, such as stands/nightly
    #[arg(long, value_name = "COLLECTION/ID", required_unless_present = "no_parent", value_parser = parse_name)]
    to: Option<(String, String)>,
    /// Leave it without a parent
    #[arg(long, conflicts_with = "to")]
    no_parent: bool,
    /// After this long, such as 12h or 30d, the server deletes it with all that it owns. Without it, an earlier TTL is lifted
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
    ttl: Option<Duration>,
}

fn parse_ttl(text: &str) -> Result<Duration, &'static str> {
    let seconds = parse_duration(text)?.as_secs();
    (seconds > 0).then(|| Duration::from_secs(seconds)).ok_or("must be at least 1s")
}

pub async fn run(session: &Session, Args { target, to, ttl, .. }: Args) -> anyhow::Result<ExitCode> {
    let (collection, id) = target.parts()?;
    let kind = kinds::find(session, &collection).await?;
    anyhow::ensure!(!kind.singleton, "the {} takes no parent", kind.collection);
    let resource = kinds::fetch(session, &kind, &id).await?;
    let (mut parent, mut outcome) = (None, "has no parent".to_owned());
    if let Some((collection, id)) = to {
        let owner = kinds::find(session, &collection).await?;
        // A resource of the installation has no namespace in which to look for its parent.
        let namespace = session.namespace.as_ref().filter(|_| owner.namespaced && !kind.namespaced);
        let query = namespace.map(|name| format!("?namespace={name}")).unwrap_or_default();
        outcome = format!("belongs to {}/{id}", owner.collection);
        parent = Some(format!("{}/{id}{query}", owner.collection));
    }
    if let Some(ttl) = ttl {
        outcome += &format!(", and is deleted in {}", humantime::format_duration(ttl));
    }
    let link = kinds::link(session, &kind).join(&resource.id).verb("transfer");
    let body = json!(Transfer { parent, ttl_seconds: ttl.map(|ttl| ttl.as_secs()) });
    if let Some(operation) = session.execute(&Command::post(link, &body)).await? {
        session.conclude(&operation, &format!("{}/{} {outcome}", kind.collection, resource.id))?;
    }
    Ok(ExitCode::SUCCESS)
}
