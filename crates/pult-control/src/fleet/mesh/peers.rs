//! Dialling the hops that cannot dial the control plane.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use pult_api::fleet::mesh::PeerAddress;
use pult_node::mesh::keep_offering;
use pult_store::Wake;
use tokio_util::task::AbortOnDropHandle;

use super::{Hop, linking};
use crate::error::Result;
use crate::model::Kind as _;
use crate::plane::Plane;

/// Keeps an offer open to each of `given`, and to each hop whose record has an address.
pub async fn keep_dialling(plane: &Arc<Plane>, given: &[PeerAddress]) {
    let (mut wakes, mut offers) = (plane.store.subscribe(), HashMap::new());
    loop {
        if let Ok(mut wanted) = recorded(plane).await {
            wanted.extend(given.iter().cloned());
            offers.retain(|address, _| wanted.contains(address));
            for address in wanted {
                offers.entry(address).or_insert_with_key(|address| offer(Arc::clone(plane), address.clone()));
            }
        }
        wakes.wait(|wake| matches!(wake, Wake::Collection(name) if name == Hop::ABOUT.collection)).await;
    }
}

async fn recorded(plane: &Plane) -> Result<HashSet<PeerAddress>> {
    let hops = Hop::all(&mut plane.store.read().await?).await?;
    Ok(hops.into_iter().filter_map(|hop| hop.spec.address?.parse().ok()).collect())
}

fn offer(plane: Arc<Plane>, address: PeerAddress) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        keep_offering(&address, move |stream| linking::take(&plane, stream)).await;
    }))
}
