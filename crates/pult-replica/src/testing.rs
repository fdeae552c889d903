//! A scripted control plane on loopback, and a real replica that follows it.
#![allow(clippy::unwrap_used, reason = "only tests use this")]

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use pult_api::API_ROOT;
use pult_api::problem::Problem;
use pult_api::replica::{EntryChange, SnapshotNumber, SyncRequest, SyncResponse};
use pult_api::secret::Sha256;
use pult_api::snapshot::{AcceptedSecret, Entry, EntryId, KeyEntry, ReplicaRole, Table, TierEntry};
use pult_api::usage::{Counts, UsageBatch, UsageRow};
use pult_client::{Client, Connection};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{Replica, ReplicaSettings, Sharing};

/// Small, so that every test pages.
const PAGE: usize = 3;
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Script {
    /// Answers every call with this status instead.
    pub fault: Option<u16>,
    /// Raising it resets replicas.
    pub epoch: u64,
    pub applied: Option<SnapshotNumber>,
    pub usage: Vec<UsageRow>,
    pub left: bool,
    pub refused_calls: u64,
    sequence: u64,
    entries: BTreeMap<EntryId, (u64, Option<Entry>, Option<String>)>,
    offered: Option<SnapshotNumber>,
    last_batches: HashMap<String, u64>,
}

impl Script {
    pub fn set(&mut self, table: Table, id: &str, entry: Option<Entry>, secret: Option<&str>) {
        self.sequence += 1;
        self.entries.insert(EntryId { table, id: id.into() }, (self.sequence, entry, secret.map(Into::into)));
    }

    pub fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.usage.iter().for_each(|row| total.add(&row.counts));
        total
    }

    const fn head(&self) -> SnapshotNumber {
        SnapshotNumber { epoch: self.epoch, sequence: self.sequence }
    }

    fn page(&mut self, request: &SyncRequest, leased: bool) -> SyncResponse {
        let from = request.cursor.or(request.applied).filter(|from| from.epoch == self.epoch);
        let is_new = |sequence: u64| sequence > from.map_or(0, |from| from.sequence);
        let mut newer: Vec<_> = self.entries.iter().filter(|(_, change)| is_new(change.0)).collect();
        newer.sort_by_key(|(_, change)| change.0);
        let more = newer.len() > PAGE;
        let reached = SnapshotNumber {
            epoch: self.epoch,
            sequence: if more { newer[PAGE - 1].1.0 } else { self.sequence },
        };
        let changes = newer.into_iter().take(PAGE).map(|(id, (_, entry, secret))| EntryChange {
            id: id.clone(),
            entry: entry.clone(),
            secret: secret.as_deref().and_then(|secret| request.recipient.seal(&secret.into())),
        });
        let changes = changes.collect();
        self.offered = Some(reached);
        SyncResponse {
            reset: from.is_none(),
            ancestors: Vec::new(),
            changes,
            reached,
            more,
            leased: leased && !more,
        }
    }
}

type Shared = watch::Sender<Script>;
type Refusal = (StatusCode, Json<Box<Problem>>);

pub struct ControlPlane {
    script: Shared,
    url: String,
}

impl ControlPlane {
    pub async fn start() -> Self {
        let script = Shared::default();
        let calls = Router::new()
            .route("/sync", post(sync))
            .route("/usage", post(usage))
            .route("/leave", post(leave));
        let router = Router::new().nest(&format!("{API_ROOT}/replication"), calls).with_state(script.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { script, url }
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Script)) {
        self.script.send_modify(edit);
    }

    /// Returns once the replica has acknowledged the change.
    pub async fn change(&self, edit: impl FnOnce(&mut Script)) {
        self.edit(edit);
        self.until(|script| (script.applied == Some(script.head())).then_some(())).await;
    }

    pub async fn until<T>(&self, mut found: impl FnMut(&Script) -> Option<T>) -> T {
        let (mut script, mut result) = (self.script.subscribe(), None);
        let waiting = script.wait_for(|script| {
            result = found(script);
            result.is_some()
        });
        tokio::time::timeout(PATIENCE, waiting).await.expect("the condition never held").unwrap();
        result.unwrap()
    }

    /// The sum of all usage, once it covers this many requests.
    pub async fn usage(&self, requests: u64) -> Counts {
        self.until(|script| Some(script.total()).filter(|total| total.requests >= requests)).await
    }

    pub fn lead(
        &self,
        replica: &Arc<Replica>,
    ) -> (CancellationToken, JoinHandle<Result<(), pult_client::Error>>) {
        let connection =
            Connection { url: self.url.clone(), token: "cpt_test".into(), ca: None, insecure: false };
        let stop = CancellationToken::new();
        (stop.clone(), tokio::spawn(Arc::clone(replica).follow(Client::new(connection).unwrap(), stop)))
    }
}

fn check(script: &Shared) -> Result<(), Refusal> {
    let Some(status) = script.borrow().fault else { return Ok(()) };
    script.send_modify(|script| script.refused_calls += 1);
    Err((StatusCode::from_u16(status).unwrap(), Json(Problem::new(status, "scripted", "scripted").into())))
}

async fn sync(
    State(script): State<Shared>,
    Json(request): Json<SyncRequest>,
) -> Result<Json<SyncResponse>, Refusal> {
    check(&script)?;
    let leased = request
        .applied
        .zip(script.borrow().offered)
        .is_some_and(|(applied, offered)| applied.includes(offered));
    script.send_modify(|script| script.applied = request.applied);
    let mut watcher = script.subscribe();
    let news = watcher.wait_for(|script| script.fault.is_some() || request.applied != Some(script.head()));
    drop(tokio::time::timeout(Duration::from_millis(request.wait_ms), news).await);
    check(&script)?;
    let mut page = None;
    script.send_modify(|script| page = Some(script.page(&request, leased)));
    Ok(Json(page.unwrap()))
}

async fn usage(State(script): State<Shared>, Json(batch): Json<UsageBatch>) -> Result<(), Refusal> {
    check(&script)?;
    script.send_modify(|script| {
        let last = script.last_batches.entry(batch.queue).or_default();
        if batch.number > *last {
            *last = batch.number;
            script.usage.extend(batch.rows);
        }
    });
    Ok(())
}

async fn leave(State(script): State<Shared>) -> Result<(), Refusal> {
    check(&script).map(|()| script.send_modify(|script| script.left = true))
}

pub fn settings(data: &Path, role: ReplicaRole) -> ReplicaSettings {
    ReplicaSettings {
        data: data.into(),
        name: "test".into(),
        role,
        max_staleness: Some(Duration::from_secs(3600)),
        sharing: None,
        pod: None,
    }
}

/// A replica under a lease.
pub struct Rig {
    pub control: ControlPlane,
    pub replica: Arc<Replica>,
    pub stop: CancellationToken,
    pub following: JoinHandle<Result<(), pult_client::Error>>,
    pub data: tempfile::TempDir,
}

impl Rig {
    pub async fn start(role: ReplicaRole, script: impl FnOnce(&mut Script)) -> Self {
        Self::sharing(role, None, script).await
    }

    pub async fn sharing(
        role: ReplicaRole,
        sharing: Option<Sharing>,
        script: impl FnOnce(&mut Script),
    ) -> Self {
        let (control, data) = (ControlPlane::start().await, tempfile::tempdir().unwrap());
        control.edit(script);
        let replica = Replica::open(ReplicaSettings { sharing, ..settings(data.path(), role) }).unwrap();
        let (stop, following) = control.lead(&replica);
        tokio::time::timeout(PATIENCE, replica.wait_until_serving()).await.expect("no lease came");
        Self { control, replica, stop, following, data }
    }
}

pub const fn tier(
    requests_per_minute: u64,
    tokens_per_minute: u64,
    concurrent: Option<u32>,
) -> Option<Entry> {
    Some(Entry::Tier(TierEntry {
        budget: None,
        requests_per_minute,
        tokens_per_minute,
        max_concurrent_requests: concurrent,
    }))
}

/// A key in the tier `tier`, for the models and the agents with these ids.
pub fn key(secret: &str, ids: &[&str]) -> KeyEntry {
    let ids: Vec<_> = ids.iter().map(|id| (*id).to_owned()).collect();
    let secrets = vec![AcceptedSecret { hash: Sha256::of(secret), until: None }];
    KeyEntry {
        secrets,
        tier_id: "tier".into(),
        model_ids: ids.clone(),
        agent_ids: ids,
        ..KeyEntry::default()
    }
}
