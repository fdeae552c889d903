//! Which hops may relay, and noticing when one no longer may.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use pult_node::link::PublicKey;
use pult_store::{Address, Reader, Wake};
use tokio_util::sync::CancellationToken;

use super::Hop;
use crate::access::Token;
use crate::error::Result;
use crate::model::Kind as _;
use crate::plane::Plane;

/// Between two looks at one hop, however many tokens are being made.
const REST: Duration = Duration::from_millis(20);

/// The machine and the token of the hop with this key, if the token works and the hop is admitted.
pub async fn admitted(reader: &mut Reader, key: PublicKey) -> Result<Option<(String, Address)>> {
    let Some(token) = Token::by_node_key(reader, key).await? else { return Ok(None) };
    Ok(Hop::admits(reader, &token.machine).await?.then_some((token.machine, token.address)))
}

/// Asked again in the transaction that stores a link, so that a withdrawal either sees the link or prevents it.
pub async fn are_admitted(reader: &mut Reader, hop_tokens: &[Address]) -> Result<bool> {
    for token in hop_tokens {
        match Token::of_node(reader, token).await? {
            Some(machine) if Hop::admits(reader, &machine).await? => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// One pass for each hop that this process's links go through. So the store is asked for each hop, not each link.
#[derive(Default)]
pub struct Passes(Mutex<HashMap<PublicKey, Weak<Pass>>>);

#[derive(Default)]
struct Pass {
    withdrawn: CancellationToken,
}

/// Returns once any of these hops may relay no more.
pub async fn until_dismissed(plane: &Arc<Plane>, hops: &[PublicKey]) {
    let passes: Vec<_> = hops.iter().map(|&key| pass_of(plane, key)).collect();
    if passes.is_empty() {
        return std::future::pending().await;
    }
    futures_util::future::select_all(passes.iter().map(|pass| Box::pin(pass.withdrawn.cancelled()))).await;
}

fn pass_of(plane: &Arc<Plane>, key: PublicKey) -> Arc<Pass> {
    let mut passes = plane.mesh.passes.0.lock();
    if let Some(pass) = passes.get(&key).and_then(Weak::upgrade).filter(|pass| !pass.withdrawn.is_cancelled())
    {
        return pass;
    }
    let pass = Arc::default();
    passes.retain(|_, pass| pass.strong_count() > 0);
    passes.insert(key, Arc::downgrade(&pass));
    tokio::spawn(watch(Arc::clone(plane), key, Arc::downgrade(&pass)));
    pass
}

async fn watch(plane: Arc<Plane>, key: PublicKey, pass: Weak<Pass>) {
    let mut wakes = plane.store.subscribe();
    let collections = [Token::ABOUT.collection, Hop::ABOUT.collection];
    while let Some(withdrawn) = pass.upgrade().map(|pass| pass.withdrawn.clone()) {
        // A store that does not answer severs nothing: it gives out no work either.
        if matches!(async { admitted(&mut plane.store.read().await?, key).await }.await, Ok(None)) {
            return withdrawn.cancel();
        }
        tokio::time::sleep(REST).await;
        wakes
            .wait(|wake| matches!(wake, Wake::Collection(name) if collections.contains(&name.as_str())))
            .await;
    }
}
