//! The routes that hops hold now. They are only shown: no circuit depends on them.

use std::collections::BTreeMap;
use std::time::Duration;

use pult_api::fleet::mesh::MeshRoute;
use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_store::Reader;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::error::Result;
use crate::plane::Plane;

const SETTING: &str = "mesh_routes";
const RENEWAL: Duration = Duration::from_secs(5);
/// The routes of a process that was killed are shown for at most this long.
const VALIDITY: Duration = Duration::from_secs(15);
const REST: Duration = Duration::from_millis(200);

/// A hop's machine, and one of its routes.
type Held = (String, MeshRoute);

/// Those that end in this process.
pub struct Board {
    process: String,
    routes: watch::Sender<Vec<Held>>,
}

#[derive(Serialize, Deserialize)]
struct Shared {
    until: Time,
    routes: Vec<Held>,
}

/// Takes its route off the board when it is dropped.
pub struct Notice<'a>(&'a Board, Held);

impl Default for Board {
    fn default() -> Self {
        Self { process: random_id("process"), routes: watch::Sender::default() }
    }
}

impl Board {
    pub fn post(&self, machine: String, route: MeshRoute) -> Notice<'_> {
        let held = (machine, route);
        self.routes.send_modify(|routes| routes.push(held.clone()));
        Notice(self, held)
    }

    /// Of all processes, by machine, shortest first.
    pub async fn read(&self, reader: &mut Reader) -> Result<BTreeMap<String, Vec<MeshRoute>>> {
        let mut all = self.routes.borrow().clone();
        all.extend(self.of_others(reader).await?.into_values().flat_map(|shared| shared.routes));
        all.sort_by_cached_key(|(machine, route)| (route.via.len(), machine.clone(), route.clone()));
        all.dedup();
        let mut by_machine = BTreeMap::<_, Vec<_>>::new();
        for (machine, route) in all {
            by_machine.entry(machine).or_default().push(route);
        }
        Ok(by_machine)
    }

    async fn of_others(&self, reader: &mut Reader) -> Result<BTreeMap<String, Shared>> {
        let stored = reader.setting(SETTING).await?.unwrap_or_default();
        let mut all: BTreeMap<String, Shared> = serde_json::from_slice(&stored).unwrap_or_default();
        all.retain(|process, shared| *process != self.process && shared.until > Time::now());
        Ok(all)
    }
}

impl Drop for Notice<'_> {
    fn drop(&mut self) {
        self.0.routes.send_modify(|routes| {
            if let Some(index) = routes.iter().position(|held| *held == self.1) {
                routes.swap_remove(index);
            }
        });
    }
}

/// Lets the other processes on the store see this one's routes.
pub async fn keep_shared(plane: &Plane) {
    let mut changes = plane.mesh.board.routes.subscribe();
    let mut is_stored_empty = true;
    while plane.store.is_shared() {
        let routes = changes.borrow_and_update().clone();
        let is_empty = routes.is_empty();
        if !(is_empty && is_stored_empty) && share(plane, routes).await.is_ok() {
            is_stored_empty = is_empty;
        }
        tokio::time::sleep(REST).await;
        let _ = tokio::time::timeout(RENEWAL, changes.changed()).await;
    }
}

async fn share(plane: &Plane, routes: Vec<Held>) -> Result<()> {
    let (board, mut tx) = (&plane.mesh.board, plane.store.write().await?);
    let mut all = board.of_others(&mut tx).await?;
    all.insert(board.process.clone(), Shared { until: Time::now() + VALIDITY, routes });
    tx.put_setting(SETTING, &serde_json::to_vec(&all)?).await?;
    Ok(tx.commit().await?)
}
