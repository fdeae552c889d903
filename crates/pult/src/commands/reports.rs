//! `pult get audit` and `pult get usage`.

use pult_api::API_ROOT;
use pult_api::usage::UsageReport;
use serde_json::Value;

use super::get;
use super::session::Session;
use crate::ui::{self, Table};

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

pub async fn usage(session: &Session, groups: &str) -> anyhow::Result<()> {
    let report: UsageReport = session.client.get(&session.link("usage").with("groupBy", groups)).await?;
    if report.items.is_empty() && session.format.is_none() {
        ui::note(format!("No usage since {}.", report.from));
        return Ok(());
    }
    let groups = || groups.split(',').map(str::trim).filter(|group| !group.is_empty());
    session.print(&report, || {
        let counts = ["requests", "errors", "input tokens", "output tokens", "cost"];
        let mut table = Table::new(groups().chain(counts));
        for item in &report.items {
            let (whole, counts) = (serde_json::to_value(item).unwrap_or_default(), item.counts);
            let numbers = [counts.requests, counts.errors, counts.input_tokens, counts.output_tokens];
            let numbers = numbers.iter().map(u64::to_string).chain([counts.cost.to_string()]);
            table.push(groups().map(|group| ui::cell(&whole[group])).chain(numbers));
        }
        table
    })
}
