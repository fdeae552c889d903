//! A resource with its owners and its subtree, as far as the caller may see them.

use std::collections::{HashMap, HashSet};

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::automation::tree::{Tree, TreeNode};
use pult_api::resource::own_status;
use pult_store::{Reader, Record};

use super::RUN_LABEL;
use super::parents::ancestors;
use crate::auth::Caller;
use crate::error::Result;
use crate::http::{Endpoint, Request};
use crate::model::{About, admission, view};

const MOST_NODES: usize = 1_000;
const MOST_USERS: usize = 10;

pub fn endpoint(About { collection, noun, rights, .. }: &About) -> Endpoint {
    Endpoint::query(&format!("GET /{collection}/{{id}}/tree"), rights.see, |request| Box::pin(draw(request)))
        .summary(format!("List what one {noun} owns, and what owns it"))
        .answers::<Tree>(200)
}

async fn draw(request: Request) -> Result<Response> {
    let (address, caller) = (request.address()?, &request.caller);
    let mut reader = request.plane.store.read().await?;
    let root = caller.reveal(&address, reader.get(&address).await?)?;
    let mut tree = Tree::default();
    for owner in ancestors(&mut reader, &root).await?.iter().rev() {
        if caller.sees(owner)? {
            tree.ancestors.push(node(&mut reader, caller, owner, 0).await?);
        }
    }

    // Level by level, so that a limit cuts off leaves.
    let (mut members, mut children, mut visited) = (vec![root], HashMap::new(), 0);
    while let Some(member) = members.get(visited).filter(|_| members.len() <= MOST_NODES) {
        let found = reader.first_children(&member.address, MOST_NODES + 1 - members.len()).await?;
        children.insert(visited, members.len()..MOST_NODES.min(members.len() + found.len()));
        members.extend(found);
        visited += 1;
    }
    tree.more = members.len() > MOST_NODES;

    let mut pending = vec![(0, 0)];
    while let Some((place, depth)) = pending.pop() {
        let is_seen = caller.sees(&members[place])?;
        if is_seen {
            tree.nodes.push(node(&mut reader, caller, &members[place], depth).await?);
        }
        tree.hidden |= !is_seen;
        let below = children.remove(&place).unwrap_or_default().rev();
        pending.extend(below.map(|child| (child, depth + usize::from(is_seen))));
    }
    Ok(Json(tree).into_response())
}

async fn node(reader: &mut Reader, caller: &Caller, record: &Record, depth: usize) -> Result<TreeNode> {
    let (address, mut used_by) = (&record.address, Vec::new());
    if record.deletion.error.is_some() {
        for user in admission::users(reader, address, &HashSet::new(), MOST_USERS).await? {
            if caller.sees(&user)? {
                used_by.push(view::link(&user.address));
            }
        }
    }
    Ok(TreeNode {
        name: address.to_string(),
        resource_link: view::link(address),
        namespace: Some(address.namespace.clone()).filter(|namespace| !namespace.is_empty()),
        depth,
        phase: record.shown_phase(),
        verified_state: record.verified_state,
        own_status: own_status(&record.state).map(String::from),
        run: record.labels.get(RUN_LABEL).cloned(),
        delete_at: record.deletion.at,
        delete_error: record.deletion.error.clone(),
        used_by,
    })
}
