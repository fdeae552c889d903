//! `pult get health`.

use pult_control::Health;

use super::session::Session;
use crate::ui::{self, Table};

pub async fn show(session: &Session) -> anyhow::Result<()> {
    let health: Health = session.client.get(&session.link("health")).await?;
    if health.concerns.is_empty() && session.format.is_none() {
        ui::done("nothing is degraded, and nothing has failed lately");
        return Ok(());
    }
    session.print(&health, || {
        let mut table = Table::new(["resource", "namespace", "state", "since", "reason"]);
        for concern in &health.concerns {
            table.push([
                ui::line(&format!("{}/{}", concern.collection, concern.name)),
                ui::line(concern.namespace.as_deref().unwrap_or("-")),
                ui::status(&concern.state).to_string(),
                ui::ago(concern.at),
                ui::line(&concern.reason),
            ]);
        }
        table
    })
}
