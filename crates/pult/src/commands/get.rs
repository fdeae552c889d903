//! `pult get`.

use std::num::NonZeroUsize;

use anyhow::{bail, ensure};
use console::style;
use pult_api::kind::KindInfo;
use pult_api::resource::{Change, Resource, wire_name};
use pult_api::time::Time;
use pult_client::Link;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::session::Session;
use super::{audit, health, kinds, operation, parse_id, usage};
use crate::ui::{self, Table};

/// How much of a log is shown unless more is asked for.
pub const RECENT: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Such as tiers, keys, agents, operations, audit, usage or health; leave it out to list them all
    collection: Option<String>,
    /// Show only this one, with every field
    #[arg(value_parser = parse_id)]
    id: Option<String>,
    /// Only resources with these labels
    #[arg(long, short, value_name = "KEY=VALUE", conflicts_with = "id", requires = "collection")]
    labels: Vec<String>,
    /// Only resources whose id, or a word of whose names, starts with this
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["id", "watch"], requires = "collection")]
    search: Option<String>,
    /// Keep printing changes as they happen
    #[arg(long, short, requires = "collection")]
    watch: bool,
    /// At most this many [default: all resources; 50 of operations and audit]
    #[arg(long, value_name = "N", conflicts_with_all = ["id", "watch"])]
    limit: Option<NonZeroUsize>,
    /// For usage: any of key, model, owner, agent and day [default: key,model]
    #[arg(long, value_name = "GROUPS")]
    by: Option<String>,
}

pub async fn run(session: &Session, args: Args) -> anyhow::Result<()> {
    let Some(name) = &args.collection else { return list_kinds(session).await };
    let limit = args.limit.map(NonZeroUsize::get);
    let report =
        ["operations", "audit", "usage", "health"].into_iter().find(|report| kinds::names(name, report));
    ensure!(args.by.is_none() || report == Some("usage"), "only usage can be grouped with --by");
    ensure!(args.labels.is_empty() || report.is_none(), "only resources have labels");
    ensure!(args.search.is_none() || report.is_none(), "only resources can be searched");
    match (report, &args.id, args.watch) {
        (None, ..) => resources(session, &kinds::find(session, name).await?, &args).await,
        (Some("operations"), Some(id), watch) => operation::show(session, id, watch).await,
        (Some("operations"), None, false) => operation::list(session, limit.unwrap_or(RECENT)).await,
        (Some("audit"), None, false) => {
            audit::list(session, audit::Filters { limit: args.limit, ..Default::default() }).await
        }
        (Some("usage"), None, false) => {
            usage::run(session, usage::Args { by: args.by.clone(), ..usage::Args::default() }).await
        }
        (Some("health"), None, false) => health::show(session).await,
        (Some(report), Some(_), _) => bail!("{report} takes no id"),
        (Some(_), None, _) => bail!("only resources, or one operation, can be watched"),
    }
}

async fn list_kinds(session: &Session) -> anyhow::Result<()> {
    let kinds = kinds::all(session).await?;
    session.print(&kinds, || {
        let mut table = Table::new(["collection", "kind", "scope"]);
        for kind in &kinds {
            let scope = if kind.namespaced { "namespace" } else { "installation" };
            table.push([ui::line(&kind.collection), ui::line(&kind.kind), scope.into()]);
        }
        table
    })?;
    ui::hint("`pult get` also shows operations, audit, usage and health");
    Ok(())
}

async fn resources(session: &Session, kind: &KindInfo, args: &Args) -> anyhow::Result<()> {
    let labels = Some(args.labels.join(",")).filter(|labels| !labels.is_empty());
    let link =
        kinds::link(session, kind).with("labels", labels.as_deref()).with("search", args.search.as_deref());
    let resource = match (&args.id, args.watch) {
        (_, true) if kind.singleton => bail!("{} cannot be watched", kind.collection),
        (_, false) if kind.singleton => session.client.get(&link).await?,
        (id, true) => return watch(session, kind, &link, id.as_deref()).await,
        (Some(id), false) => kinds::fetch(session, kind, id).await?,
        (None, false) => {
            let limit = args.limit.map_or(usize::MAX, NonZeroUsize::get);
            return list(session, &link, limit, titles(kind), |resource| row(kind, resource)).await;
        }
    };
    session.print(&resource, || describe(&resource))
}

/// Prints the pages of any list as one.
pub async fn list<T: DeserializeOwned + serde::Serialize>(
    session: &Session,
    link: &Link,
    limit: usize,
    titles: impl IntoIterator<Item = &str>,
    row: impl Fn(&T) -> Vec<String>,
) -> anyhow::Result<()> {
    let page = session.client.list_at_most::<T>(link, limit).await?;
    if page.items.is_empty() && session.format.is_none() {
        let name = link.last_segment();
        ui::note(format!(
            "No {} found.",
            if name == "audit" { "audit entries".into() } else { ui::line(name) }
        ));
        return Ok(());
    }
    session.print(&page.items, || {
        let mut table = Table::new(titles);
        page.items.iter().for_each(|item| table.push(row(item)));
        table
    })?;
    if page.next_cursor.is_some() {
        ui::hint(&format!("there are more than these {limit}; raise --limit to see them"));
    }
    Ok(())
}

async fn watch(session: &Session, kind: &KindInfo, link: &Link, id: Option<&str>) -> anyhow::Result<()> {
    let is_wanted = |resource: &Resource| id.is_none_or(|id| id == resource.id);
    let event_row = |change, resource: &_| [row(kind, resource), vec![wire_name(&change)]].concat();
    let mut events = session.client.watch(link).await?;
    let mut table = Table::new(titles(kind).chain(["event"]));
    if session.format.is_none() {
        let present = session.client.list::<Resource>(link).await?;
        for resource in present.iter().filter(|resource| is_wanted(resource)) {
            table.make_room(&event_row(Change::Modified, resource));
        }
        ui::print(&table)?;
    }
    loop {
        let event = events.next().await?;
        if !is_wanted(&event.resource) {
            continue;
        }
        let text = match session.format {
            Some(format) => format.render_event(&event)?,
            None => {
                let row = event_row(event.change, &event.resource);
                table.make_room(&row);
                table.line(&row)
            }
        };
        if !ui::deliver(text)? {
            return Ok(());
        }
    }
}

fn titles(kind: &KindInfo) -> impl Iterator<Item = &str> {
    let own = kind.columns.iter().map(|column| column.title.as_str());
    ["id"].into_iter().chain(own).chain(["status", "created"])
}

fn row(kind: &KindInfo, resource: &Resource) -> Vec<String> {
    let whole = serde_json::to_value(resource).unwrap_or_default();
    let own = kind.columns.iter().map(|column| {
        let value = whole.pointer(&column.pointer).unwrap_or(&Value::Null);
        value.as_str().and_then(|text| text.parse::<Time>().ok()).map_or_else(|| ui::cell(value), ui::ago)
    });
    let ending = [ui::status(&resource.status()).to_string(), ui::ago(resource.created_at)];
    [ui::line(&resource.id)].into_iter().chain(own).chain(ending).collect()
}

pub fn describe(resource: &Resource) -> Table {
    let whole = serde_json::to_value(resource).unwrap_or_default();
    let mut table = Table::default();
    for (name, value) in whole.as_object().map(ui::fields).unwrap_or_default() {
        let text = match name.as_str() {
            "phase" | "verifiedState" => ui::status(&ui::cell(value)).to_string(),
            _ => ui::cell(value),
        };
        table.push([style(ui::line(&name)).bold().to_string(), text]);
    }
    table
}
