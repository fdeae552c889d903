//! One change to many resources: a preview says what would happen, and an execution does exactly that.

mod confirm;
mod execute;
mod order;
mod preview;

use std::sync::Arc;
use std::time::Duration;

use pult_api::bulk::{BulkItem, BulkReport};
use pult_api::time::Time;
use pult_engine::Program;
use pult_store::{Address, Filter, Record};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::order::{BulkRequest, Order};
use crate::auth::Right;
use crate::error::Result;
use crate::http::Endpoint;
use crate::model::{About, Creation, Kind, Nothing, Scope};
use crate::plane::Plane;

/// An execution is one write transaction, which every other command waits for.
const MOST_ITEMS: usize = 500;
const LIFETIME: Duration = Duration::from_secs(3600);
/// Longer than it can be executed, so that a late caller is told that it is stale.
const KEPT: Duration = Duration::from_secs(24 * 3600);

pub struct Preview;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "BulkPreviewOutcome")]
pub struct PreviewState {
    items: Vec<BulkItem>,
    executed_at: Option<Time>,
}

/// The items, and the tier that they move to, as the preview saw them.
#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    stamps: Vec<Stamp>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stamp {
    address: Address,
    revision: i64,
    /// Tells a resource from a later one with the same id and revision.
    created_at: Time,
}

impl Stamp {
    fn of(record: &Record) -> Self {
        Self { address: record.address.clone(), revision: record.revision, created_at: record.created_at }
    }
}

impl Kind for Preview {
    const ABOUT: About = About {
        creation: Creation::Special,
        changeable: false,
        takes_parent: false,
        columns: &[("ACTION", "/action"), ("EXECUTED", "/state/executedAt")],
        ..About::new("BulkPreview", "bulk-previews", "bulk", Scope::Namespace)
    };

    type Spec = Order;
    type State = PreviewState;
    type Private = Seen;
    type Derived = Nothing;

    fn endpoints() -> Vec<Endpoint> {
        vec![
            Endpoint::preview("POST /bulk/previews", Right::Admin, |request| {
                Box::pin(preview::make(request))
            })
            .summary("Say what an action would do to many keys or models, and change none")
            .takes::<BulkRequest>()
            .answers::<BulkReport>(201),
            Endpoint::command("POST /bulk/previews/{id}:execute", Right::Admin, |command| {
                Box::pin(execute::run(command))
            })
            .summary("Do exactly what a preview says, or nothing"),
        ]
    }

    fn programs() -> Vec<Program<Plane>> {
        vec![confirm::program()]
    }
}

pub async fn keep_tidy(plane: &Arc<Plane>) {
    crate::schedules::BULK_PREVIEWS.repeat(plane, || remove_old(plane)).await;
}

async fn remove_old(plane: &Plane) -> Result<()> {
    let (all, mut after) = (Filter::collection(Preview::ABOUT.collection), None);
    loop {
        let page = plane.store.read().await?.list(&all, after.as_ref(), 32).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = Some(last.address.clone());
        for old in page.iter().filter(|preview| Time::now().since(preview.created_at) > KEPT) {
            let mut tx = plane.store.write().await?;
            if tx.open_operations(&old.address).await?.is_empty()
                && tx.children(&old.address).await?.is_empty()
            {
                tx.remove(&old.address).await?;
                tx.commit().await?;
            }
        }
    }
}
