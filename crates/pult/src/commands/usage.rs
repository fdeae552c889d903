//! `pult usage`.

use std::iter::once;

use pult_api::usage::{Group, UsageItem, UsageReport};
use pult_client::Link;

use super::key::id_in_reports;
use super::key_names::KeyNames;
use super::session::Session;
use crate::ui::{self, Table};

#[derive(clap::Args, Default)]
pub struct Args {
    /// Any of key, model, owner, agent, label:NAME, namespace, hour, day and month, or none for one total [default: key,model]
    #[arg(long, value_name = "GROUPS")]
    pub by: Option<String>,
    #[command(flatten)]
    pub filters: Filters,
    /// Only keys that have these labels, such as team=search
    #[arg(long, short, value_name = "SELECTOR")]
    pub labels: Option<String>,
    /// Span every namespace
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    /// Only your own keys and tokens, which needs no right
    #[arg(long, conflicts_with = "owner")]
    pub mine: bool,
}

#[derive(clap::Args, Default)]
pub struct Filters {
    /// A date in UTC or an RFC 3339 time [default for usage: 30 days before the end]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// The end, which is not included [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// Only the key with this id or name, or token:ID
    #[arg(long, value_name = "ID")]
    key: Option<String>,
    /// Only this owner, such as human:ada
    #[arg(long, value_name = "TYPE:ID", value_parser = parse_owner)]
    owner: Option<String>,
    /// Only this model
    #[arg(long, value_name = "ID")]
    model: Option<String>,
    /// Only calls to this agent, and its own calls to models
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
}

impl Filters {
    pub async fn narrow(&self, session: &Session, link: Link) -> anyhow::Result<Link> {
        let Self { from, to, key, owner, model, agent } = self;
        let key = &match key {
            Some(key) => Some(id_in_reports(session, key).await?),
            None => None,
        };
        let filters =
            [("from", from), ("to", to), ("key", key), ("owner", owner), ("model", model), ("agent", agent)];
        Ok(filters.into_iter().fold(link, |link, (name, value)| link.with(name, value.as_deref())))
    }
}

/// Without its type it would match nothing, and the report would look empty.
fn parse_owner(text: &str) -> Result<String, &'static str> {
    if text.contains(':') {
        Ok(text.into())
    } else {
        Err("expected TYPE:ID, such as group:search or human:ada")
    }
}

const TITLES: [&str; 6] = ["requests", "errors", "input tokens", "output tokens", "cost", "mean ms"];

pub async fn run(session: &Session, args: Args) -> anyhow::Result<()> {
    let by = args.by.as_deref().unwrap_or("key,model");
    let by = &*by.split(',').filter(|group| group.trim() != "none").collect::<Vec<_>>().join(",");
    let link = if args.mine { Link::to("me").join("usage") } else { Link::to("usage") };
    let link = match args.all_namespaces {
        true => link.with("allNamespaces", "true"),
        false => link.with("namespace", session.namespace.as_deref()),
    };
    let link = args.filters.narrow(session, link).await?;
    let link = link.with("groupBy", by).with("labels", args.labels.as_deref());
    let report: UsageReport = session.client.get(&link).await?;
    let groups = Group::list(by)?;
    if session.wants_csv {
        return ui::print(String::from_utf8(report.to_csv(&groups))?.trim_end());
    }
    if report.items.is_empty() && session.format.is_none() {
        ui::note(format!("No usage from {} to {}.", report.from, report.to));
        return Ok(());
    }
    let names = match session.format.is_none() && groups.contains(&Group::Key) {
        true => KeyNames::of(session, &report, args.all_namespaces).await,
        false => KeyNames::default(),
    };
    session.print(&report, || {
        let titles = groups.iter().flat_map(|group| {
            once(group.to_string()).chain((*group == Group::Key).then(|| "name".to_owned()))
        });
        let mut table = Table::new(titles.chain(TITLES.map(String::from)));
        for item in &report.items {
            let cells = groups.iter().flat_map(|group| {
                once(cell(item.get(group))).chain((*group == Group::Key).then(|| cell(&names.of_item(item))))
            });
            table.push(cells.chain(sums(item)));
        }
        table
    })
}

pub fn cell(text: &str) -> String {
    if text.is_empty() { "-".into() } else { ui::line(text) }
}

fn sums(UsageItem { counts, latency, .. }: &UsageItem) -> impl Iterator<Item = String> {
    let whole = [counts.requests, counts.errors, counts.input_tokens, counts.output_tokens];
    let mean = latency.map_or("-".into(), |latency| latency.mean_ms.to_string());
    whole.map(|count| count.to_string()).into_iter().chain([counts.cost.to_string(), mean])
}
