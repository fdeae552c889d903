//! `pult get audit`.

use pult_api::API_ROOT;
use serde_json::Value;

use super::get;
use super::session::Session;
use crate::ui;

pub async fn audit(session: &Session, limit: usize) -> anyhow::Result<()> {
    let titles = ["time", "actor", "action", "resource", "operation"];
    get::list(session, &session.link("audit"), limit, titles, |entry: &Value| {
        let mut row =
            ["at", "actor", "action", "resourceLink", "operationId"].map(|name| ui::cell(&entry[name]));
        row[3] = resource_name(&row[3]);
        row.into()
    })
    .await
}

/// `keys/search`, for the link to it.
pub fn resource_name(link: &str) -> String {
    let path = link.split('?').next().unwrap_or(link);
    ui::line(path.trim_start_matches(API_ROOT).trim_start_matches('/'))
}
