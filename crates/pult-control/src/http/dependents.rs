//! What a deletion would meet, without trying it.

use std::collections::HashSet;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::resource::{Dependents, Related};
use pult_store::Record;

use super::{Endpoint, Request};
use crate::auth::Caller;
use crate::error::Result;
use crate::model::{About, admission, kind_of, view};

const MOST: usize = 100;

pub fn endpoint(About { collection, noun, rights, .. }: &About) -> Endpoint {
    let route = format!("GET /{collection}/{{id}}/dependents");
    Endpoint::query(&route, rights.change, |request| Box::pin(find(request)))
        .summary(format!("List what would be deleted with one {noun}, and what uses it"))
        .answers::<Dependents>(200)
}

async fn find(request: Request) -> Result<Response> {
    let (address, mut reader) = (request.address()?, request.plane.store.read().await?);
    let mut tree = vec![request.caller.reveal(&address, reader.get(&address).await?)?];
    let (mut visited, mut refusal) = (0, None);
    // The root, the most that are shown, and one that tells of more.
    let full = MOST + 2;
    while let Some(record) = tree.get(visited).filter(|_| tree.len() < full) {
        if let Err(error) = kind_of(&record.address)?.guard_deletion(record) {
            let is_seen = request.caller.sees(record)?;
            refusal.get_or_insert(if is_seen { error.0.detail } else { "a child cannot be deleted".into() });
        }
        tree.extend(reader.first_children(&record.address, full - tree.len()).await?);
        visited += 1;
    }
    let mut users: Vec<Record> = Vec::new();
    let mut known: HashSet<_> = tree.iter().map(|record| record.address.clone()).collect();
    // Of a subtree that is cut short only the root is asked about, and what has a parent may be a part of the rest.
    let is_whole = tree.len() < full;
    for record in tree.iter().take(if is_whole { full } else { 1 }) {
        let mut found =
            admission::users(&mut reader, &record.address, &known, MOST + 1 - users.len()).await?;
        found.retain(|user| is_whole || user.parent.is_none());
        known.extend(found.iter().map(|user| user.address.clone()));
        users.extend(found);
    }
    let (subtree, users) = (related(&request.caller, &tree[1..])?, related(&request.caller, &users)?);
    Ok(Json(Dependents { subtree, users, refusal }).into_response())
}

fn related(caller: &Caller, records: &[Record]) -> Result<Related> {
    let mut related = Related { more: records.len() > MOST, ..Related::default() };
    for record in records.iter().take(MOST) {
        if caller.sees(record)? {
            related.links.push(view::link(&record.address));
        } else {
            related.hidden = true;
        }
    }
    Ok(related)
}
