//! `pult me`.

use console::style;
use serde::Deserialize;
use serde_json::Value;

use super::session::Session;
use crate::ui::{self, Table};

#[derive(Deserialize)]
pub struct Me {
    rights: Vec<String>,
}

impl Me {
    pub fn has(&self, right: &str) -> bool {
        self.rights.iter().any(|own| own == right)
    }
}

pub async fn run(session: &Session) -> anyhow::Result<()> {
    let link = session.link("me");
    let me: Value = session.client.get(&link).await?;
    let models: Vec<Value> =
        session.client.get::<pult_api::resource::Page<_>>(&link.join("models")).await?.items;
    session.print(&me, || {
        let mut table = Table::default();
        let mut push = |name: &str, text: String| table.push([style(name).bold().to_string(), text]);
        for name in ["subject", "groups", "role", "namespace", "expiresAt", "rights", "workingKeys"] {
            push(name, ui::cell(&me[name]));
        }
        for held in me["relationships"].as_array().into_iter().flatten() {
            let [subject, relation, resource] =
                ["subject", "relation", "resource"].map(|name| ui::cell(&held[name]));
            push("relationship", format!("{subject} is {relation} of {resource}"));
        }
        for model in &models {
            push(
                "model on offer",
                format!("{} (called as {})", ui::cell(&model["id"]), ui::cell(&model["gatewayName"])),
            );
        }
        table
    })?;
    if !models.is_empty() && session.format.is_none() {
        ui::hint("get a key for them with `pult key create NAME`");
    }
    Ok(())
}
