//! `pult usage`.

use pult_api::usage::{UsageItem, UsageReport};
use serde_json::Value;

use super::session::Session;
use crate::ui::{self, Table};

#[derive(clap::Args, Default)]
pub struct Args {
    /// Any of key, model, owner, agent and day, or none for one total [default: key,model]
    #[arg(long, value_name = "GROUPS")]
    pub by: Option<String>,
    /// A date in UTC or an RFC 3339 time [default: 30 days before the end]
    #[arg(long, value_name = "TIME")]
    pub from: Option<String>,
    /// The end, which is not included [default: now]
    #[arg(long, value_name = "TIME")]
    pub to: Option<String>,
}

/// The API's name of each count, and its title where a table has room for it.
const COUNTS: [(&str, Option<&str>); 8] = [
    ("requests", Some("requests")),
    ("errors", Some("errors")),
    ("estimatedRequests", None),
    ("inputTokens", Some("input tokens")),
    ("cachedInputTokens", None),
    ("outputTokens", Some("output tokens")),
    ("reasoningTokens", None),
    ("cost", Some("cost")),
];

pub async fn run(session: &Session, Args { by, from, to }: Args) -> anyhow::Result<()> {
    let by = by.as_deref().unwrap_or("key,model");
    let groups: Vec<_> = by.split(',').map(str::trim).filter(|group| !["", "none"].contains(group)).collect();
    let link = session
        .link("usage")
        .with("groupBy", groups.join(",").as_str())
        .with("from", from.as_deref())
        .with("to", to.as_deref());
    let report: UsageReport = session.client.get(&link).await?;
    if session.wants_csv {
        return ui::print(csv(&groups, &report.items)?);
    }
    if report.items.is_empty() && session.format.is_none() {
        ui::note(format!("No usage from {} to {}.", report.from, report.to));
        return Ok(());
    }
    let shown = COUNTS.into_iter().filter_map(|(name, title)| Some((name, title?)));
    let (names, titles): (Vec<_>, Vec<_>) = groups.iter().map(|&group| (group, group)).chain(shown).unzip();
    session.print(&report, || {
        let mut table = Table::new(titles);
        for item in &report.items {
            table.push(
                cells(item, &names).map(|cell| if cell.is_empty() { "-".into() } else { ui::line(&cell) }),
            );
        }
        table
    })
}

fn cells(item: &UsageItem, names: &[&str]) -> impl Iterator<Item = String> {
    let fields = serde_json::to_value(item).unwrap_or_default();
    names.iter().map(move |&name| match &fields[name] {
        _ if name == "cost" => item.counts.cost.to_string(),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    })
}

fn csv(groups: &[&str], items: &[UsageItem]) -> anyhow::Result<String> {
    let names: Vec<_> = groups.iter().copied().chain(COUNTS.map(|(name, _)| name)).collect();
    // An id may start with a minus sign, and a spreadsheet would take it for a formula.
    let as_text =
        |cell: String| if cell.starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(&names)?;
    for item in items {
        writer.write_record(cells(item, &names).map(as_text))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?.trim_end().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_cost_keeps_its_digits() {
        let mut item = UsageItem {
            key: Some("-1-1".into()),
            owner: Some("human:Doe, \"J\"".into()),
            ..UsageItem::default()
        };
        item.counts.cost = "0.00000015".parse().unwrap();
        let text = csv(&["key", "owner"], &[item]).unwrap();
        assert_eq!(text.lines().last().unwrap(), r#"'-1-1,"human:Doe, ""J""",0,0,0,0,0,0,0,0.00000015"#);
    }
}
