//! Reading one record, or a page of them.

use std::collections::HashMap;

use pult_api::selector::is_id;
use pult_store::{Filter, Reader, Record};
use serde_json::Value;

use super::ModelApi;
use super::entity::{Entity, Parents, resolve};
use super::route::{Target, Within};
use crate::error::{Error, Result};
use crate::fleet::tasks;

const LARGEST_LIMIT: usize = 10_000;

/// The part of a list that a query asks for.
#[derive(Default)]
pub struct Window {
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

impl Window {
    pub fn parse(query: &str) -> Result<Self> {
        let mut window = Self::default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                "limit" | "cursor" if value.is_empty() => {}
                "limit" => {
                    let limit = value.parse().ok().filter(|limit| (1..=LARGEST_LIMIT).contains(limit));
                    let wrong =
                        || Error::invalid("limit", format!("must be a number from 1 to {LARGEST_LIMIT}"));
                    window.limit = Some(limit.ok_or_else(wrong)?);
                }
                "cursor" if is_id(&value) => window.cursor = Some(value.into()),
                "cursor" => return Err(Self::bad_cursor()),
                _ => {
                    let message = "unknown parameter; a list takes limit and cursor";
                    return Err(Error::invalid(&format!("{name:.100}"), message));
                }
            }
        }
        Ok(window)
    }

    pub fn bad_cursor() -> Error {
        Error::invalid("cursor", "must be the one in the Link header of the page before")
    }
}

pub struct Page {
    pub items: Vec<Value>,
    /// The query for the page after.
    pub next: Option<String>,
}

impl Page {
    /// More than `limit` rows say that another page follows.
    pub fn of<Row>(
        rows: &[Row],
        limit: usize,
        cursor: impl Fn(&Row) -> String,
        item: impl Fn(&Row) -> Result<Value>,
    ) -> Result<Self> {
        let next = (rows.len() > limit).then(|| format!("limit={limit}&cursor={}", cursor(&rows[limit - 1])));
        Ok(Self { items: rows.iter().take(limit).map(item).collect::<Result<_>>()?, next })
    }
}

pub async fn list(api: &ModelApi, within: Within<'_>, entity: Entity, window: Window) -> Result<Page> {
    let store = &api.plane.store;
    let mut reader =
        if window.limit.is_some() { store.read().await? } else { store.read_at_length().await? };
    let parents = Parents::of(&mut reader, within).await?;
    let (limit, after) = (window.limit.unwrap_or(usize::MAX), window.cursor.map(|id| entity.address(&id)));
    let filter = Filter { parent: parents.machine.as_ref().map(|it| it.address.clone()), ..entity.filter() };
    let to_fetch = if parents.are_none() { limit.saturating_add(1) } else { usize::MAX };
    let mut records = reader.list(&filter, after.as_ref(), to_fetch).await?;
    records.retain(|record| parents.hold(record));
    let holders = holders(&mut reader, entity, &records).await?;
    drop(reader);
    Page::of(&records, limit, |record| record.address.id.clone(), |record| entity.document(record, &holders))
}

pub async fn get(api: &ModelApi, target: &Target<'_>) -> Result<Value> {
    let mut reader = api.plane.store.read().await?;
    let record = resolve(&mut reader, target).await?;
    show(&mut reader, target.entity, &record).await
}

pub async fn show(reader: &mut Reader, entity: Entity, record: &Record) -> Result<Value> {
    entity.document(record, &holders(reader, entity, std::slice::from_ref(record)).await?)
}

async fn holders(reader: &mut Reader, entity: Entity, records: &[Record]) -> Result<HashMap<String, String>> {
    let machines = records.iter().filter(|_| entity == Entity::Machine);
    let ids: Vec<_> = machines.map(|machine| machine.address.id.as_str()).collect();
    tasks::holders(reader, &ids).await
}
