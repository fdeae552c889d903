//! `pult offboard`.

use pult_api::resource::Resource;
use pult_client::{Command, Link};
use serde_json::json;

use super::secret::Subject;
use super::session::Session;
use crate::ui::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    /// Such as human:ada
    #[arg(value_name = "TYPE:ID")]
    subject: Subject,
}

pub async fn run(session: &Session, Args { subject }: Args) -> anyhow::Result<()> {
    let offboardings = Link::to("offboardings");
    let Some(operation) = session.execute(&Command::post(offboardings, &json!({"subject": subject}))).await?
    else {
        return Ok(());
    };
    let offboarding: Resource = session.client.get(&Link::given(&operation.resource_link)).await?;
    let items = |field: &str| offboarding.state[field].as_array().cloned().unwrap_or_default();
    let [keys, tokens, agents, made] =
        ["revokedKeys", "revokedTokens", "agentsToTransfer", "tokensToReview"].map(items);
    if session.format.is_some() {
        return session.conclude(&offboarding, "");
    }
    let mut table = Table::new(["what", "namespace", "id", "outcome"]);
    let parts = [
        ("key", &keys, "revoked"),
        ("token", &tokens, "revoked"),
        ("agent", &agents, "needs a new owner"),
        ("token", &made, "made by them for somebody else, and still works"),
    ];
    for (what, items, outcome) in parts {
        items.iter().for_each(|item| {
            table.push([what.into(), ui::cell(&item["namespace"]), ui::cell(&item["id"]), outcome.into()])
        });
    }
    if parts.iter().all(|(_, items, _)| items.is_empty()) {
        ui::warn(&format!("{subject} had no working key or token, and no agent; check the spelling"));
    } else {
        ui::print(table)?;
    }
    ui::done(&format!("{subject} is offboarded: no replica will accept their keys or tokens again"));
    if !agents.is_empty() {
        ui::hint("give each agent to somebody with `pult agent transfer-owner ID OWNER`");
    }
    ui::hint(&format!("to let them back in, run `pult delete offboardings {}`", offboarding.id));
    Ok(())
}
