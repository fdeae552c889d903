//! `pult activity`.

use std::num::NonZeroUsize;

use pult_api::activity::ActivityItem;
use pult_api::resource::{Page, wire_name};
use pult_client::Link;

use super::session::Session;
use super::usage::{Filters, cell};
use crate::ui::{self, Table};

const DEFAULT_LIMIT: usize = 50;
const LARGEST_PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Only the request with this x-request-id
    request_id: Option<String>,
    #[command(flatten)]
    filters: Filters,
    /// Only calls to models, or to agents
    #[arg(long = "type", value_name = "TYPE", value_parser = ["llm", "agent"])]
    call_type: Option<String>,
    /// Any of served, cancelled, refused and failed, with commas between
    #[arg(long, value_name = "OUTCOMES")]
    outcome: Option<String>,
    /// Only this HTTP status
    #[arg(long, value_name = "STATUS")]
    status: Option<String>,
    /// How many to show [default: 50, and all in CSV]
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
}

pub async fn run(session: &Session, args: Args) -> anyhow::Result<()> {
    let link = (args.filters.narrow(session, session.link("activity")).await?)
        .with("requestId", args.request_id.as_deref())
        .with("type", args.call_type.as_deref())
        .with("outcome", args.outcome.as_deref())
        .with("status", args.status.as_deref());
    let limit = args.limit.map(NonZeroUsize::get);
    if session.wants_csv {
        return export(session, &link, limit.unwrap_or(usize::MAX)).await;
    }
    let page: Page<ActivityItem> = session.client.list_at_most(&link, limit.unwrap_or(DEFAULT_LIMIT)).await?;
    if page.items.is_empty() && session.format.is_none() {
        ui::note("No request matches.");
        return Ok(());
    }
    session.print(&page, || table(&page.items))?;
    if page.next_cursor.is_some() && session.format.is_none() {
        ui::hint("there may be older ones; raise --limit, or export all with -o csv");
    }
    Ok(())
}

/// Prints each page as it comes.
async fn export(session: &Session, link: &Link, mut left: usize) -> anyhow::Result<()> {
    let (mut csv, mut cursor) = (ActivityItem::csv_header(), None::<String>);
    loop {
        let link = link.with("limit", &*left.min(LARGEST_PAGE).to_string()).with("cursor", cursor.as_deref());
        let page: Page<ActivityItem> = session.client.get(&link).await?;
        csv.extend(page.items.iter().flat_map(ActivityItem::csv_row));
        (left, cursor) = (left.saturating_sub(page.items.len()), page.next_cursor);
        let is_read = csv.is_empty() || ui::deliver(str::from_utf8(&csv)?.trim_end())?;
        if !is_read || left == 0 || cursor.is_none() {
            return Ok(());
        }
        csv.clear();
    }
}

fn table(items: &[ActivityItem]) -> Table {
    let mut table = Table::new([
        "time",
        "request id",
        "key",
        "model or agent",
        "status",
        "outcome",
        "ms",
        "tokens",
        "cost",
    ]);
    for item in items {
        let cells = [
            format!("{:.19}Z", item.at.to_string()),
            item.request_id.clone(),
            item.key.clone(),
            item.model.clone().or_else(|| item.agent.clone()).unwrap_or_default(),
            item.status.map(|status| status.to_string()).unwrap_or_default(),
            item.error_code.clone().unwrap_or_else(|| wire_name(&item.outcome)),
            item.duration_ms.to_string(),
            format!(
                "{}{}",
                if item.estimated { "~" } else { "" },
                item.input_tokens.saturating_add(item.output_tokens)
            ),
            item.cost.to_string(),
        ];
        table.push(cells.map(|text| cell(&text)));
    }
    table
}
