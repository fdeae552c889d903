//! The kinds that the server has, so that no command needs code for one.

use pult_api::kind::KindInfo;
use pult_api::resource::{Page, Resource};
use pult_client::Link;

use super::key;
use super::session::Session;
use crate::failure::Failure;

pub async fn all(session: &Session) -> anyhow::Result<Vec<KindInfo>> {
    Ok(session.client.get::<Page<_>>(&Link::to("kinds")).await?.items)
}

pub async fn find(session: &Session, name: &str) -> anyhow::Result<KindInfo> {
    let kinds = all(session).await?;
    if let Some(kind) = kinds.iter().find(|kind| names(name, &kind.collection) || names(name, &kind.kind)) {
        return Ok(kind.clone());
    }
    let known: Vec<_> = kinds.iter().map(|kind| kind.collection.as_str()).collect();
    let failure = Failure::new(format!("there is no collection `{name}`"));
    Err(failure.hint(format!("the server has {}", known.join(", "))).into())
}

/// Whether `typed` is `name`, whatever its case, dashes or number.
pub fn names(typed: &str, name: &str) -> bool {
    let stem = |text: &str| text.to_lowercase().replace(['-', '_'], "").trim_end_matches('s').to_owned();
    stem(typed) == stem(name)
}

pub fn link(session: &Session, kind: &KindInfo) -> Link {
    if kind.namespaced { session.link(&kind.collection) } else { Link::to(&kind.collection) }
}

/// A key, whose id is seldom chosen by a person, is also found by its name.
pub async fn fetch(session: &Session, kind: &KindInfo, id: &str) -> anyhow::Result<Resource> {
    if kind.collection == "keys" {
        return key::resolve(session, id).await;
    }
    let found = session.client.find(&link(session, kind).join(id)).await?;
    found.ok_or_else(|| not_found(&kind.collection, id).into())
}

pub fn not_found(collection: &str, id: &str) -> Failure {
    Failure::new(format!("there is no {collection}/{id}"))
        .hint(format!("list them with `pult get {collection}`"))
}
