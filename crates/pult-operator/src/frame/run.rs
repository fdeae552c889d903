//! Watching the cluster, and running passes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, FuturesUnordered};
use futures_util::{FutureExt as _, StreamExt as _};
use parking_lot::Mutex;
use pult_api::secret::Sha256;
use pult_kube::{Change, Cluster, Collection, Error, Id};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::pass::MANAGED_BY;
use super::queue::{Next, Queue};
use super::verdict::Outlook;
use super::{API_VERSION, Controller, NotReady, Pass, Settings, Verdict, event, status};

const FINALIZER: &str = "pult.dev/clean-up";
const PASSES_AT_ONCE: usize = 8;
const LONGEST_PASS: Duration = Duration::from_secs(120);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const REWATCH: Duration = Duration::from_secs(2);

pub(super) struct Shared {
    pub cluster: Cluster,
    pub settings: Settings,
    /// For each object, the resources whose passes have read it since it last changed.
    pub readers: Mutex<HashMap<Id, HashSet<Id>>>,
    /// What became of objects that the API server or a webhook stores otherwise than they were applied,
    /// such as `0.5` as `500m`. Applying those again would change nothing.
    pub rewritten: Mutex<HashMap<Id, Sha256>>,
}

pub struct Operator {
    shared: Arc<Shared>,
    controllers: HashMap<&'static str, Box<dyn Controller>>,
    /// The watches that have not listed yet, and why.
    unlisted: Mutex<BTreeMap<Collection, String>>,
}

/// What the watches have told.
struct Seen {
    queue: Queue<Id>,
    /// Of what people write. So the operator's own writes of a status wake nothing.
    intents: HashMap<Id, Sha256>,
}

impl Operator {
    pub fn new(cluster: Cluster, settings: Settings, controllers: Vec<Box<dyn Controller>>) -> Self {
        let controllers: HashMap<_, _> =
            controllers.into_iter().map(|it| (it.definition().kind, it)).collect();
        let own = controllers.keys().map(|kind| Collection::new(API_VERSION, kind));
        let mut watched: BTreeSet<_> = own.chain(controllers.values().flat_map(|it| it.owns())).collect();
        if !settings.namespaces.is_empty() {
            let within = |kind: Collection| settings.namespaces.iter().map(move |it| kind.clone().within(it));
            watched = watched.into_iter().flat_map(within).collect();
        }
        let unlisted = watched.into_iter().map(|collection| (collection, "not listed yet".into())).collect();
        let shared =
            Arc::new(Shared { cluster, settings, readers: Mutex::default(), rewritten: Mutex::default() });
        Self { shared, controllers, unlisted: Mutex::new(unlisted) }
    }

    /// What keeps it from seeing all that it should, such as a missing right or definition.
    pub fn blind_spot(&self) -> Option<String> {
        let unlisted = self.unlisted.lock();
        unlisted
            .first_key_value()
            .map(|(collection, cause)| format!("cannot watch {}: {cause}", collection.kind))
    }

    /// It never ends, and may be dropped at any time.
    pub async fn run(&self) {
        let watched: Vec<_> = self.unlisted.lock().keys().cloned().collect();
        let mut changes = stream::select_all(watched.into_iter().map(|collection| self.watch(collection)));
        let mut seen = Seen { queue: Queue::new(), intents: HashMap::new() };
        let mut passes = FuturesUnordered::new();
        loop {
            while passes.len() < PASSES_AT_ONCE
                && let Some(id) = seen.queue.take(Instant::now())
            {
                passes.push(async move { (self.visit(&id).await, id) }.boxed());
            }
            let due = seen.queue.next_due().filter(|_| passes.len() < PASSES_AT_ONCE);
            tokio::select! {
                Some((collection, change)) = changes.next() => self.note(&mut seen, &collection, change),
                Some((next, id)) = passes.next() => seen.queue.finish(&id, next, Instant::now()),
                () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                else => return,
            }
        }
    }

    fn watch(&self, collection: Collection) -> BoxStream<'_, (Collection, Result<Change, Error>)> {
        let is_custom = collection.api_version == API_VERSION;
        let selector = if is_custom { String::new() } else { format!("{}={}", MANAGED_BY.0, MANAGED_BY.1) };
        let attempts = stream::repeat((collection.clone(), selector)).enumerate();
        let attempts = attempts.then(move |(count, (collection, selector))| async move {
            if count > 0 {
                tokio::time::sleep(REWATCH).await;
            }
            let started = self.shared.cluster.watch(&collection, &selector).await;
            started.unwrap_or_else(|error| stream::iter([Err(error)]).boxed())
        });
        attempts.flatten().map(move |change| (collection.clone(), change)).boxed()
    }

    fn note(&self, seen: &mut Seen, collection: &Collection, change: Result<Change, Error>) {
        let now = Instant::now();
        let (objects, is_deleted) = match change {
            Ok(Change::Applied(object)) => (vec![object], false),
            Ok(Change::Deleted(object)) => (vec![object], true),
            Ok(Change::Listed(objects)) => {
                self.unlisted.lock().remove(collection);
                // Deletions may have been missed.
                let mut readers = self.shared.readers.lock();
                let concerned = readers.extract_if(|id, _| id.collection.kind == collection.kind);
                concerned.flat_map(|(_, ids)| ids).for_each(|id| seen.queue.wake(id, now));
                (objects, false)
            }
            Err(error) => {
                metrics::counter!("pult_operator_watch_errors_total", "kind" => collection.kind.clone())
                    .increment(1);
                tracing::warn!("cannot watch {}: {error}", collection.kind);
                if let Some(cause) = self.unlisted.lock().get_mut(collection) {
                    *cause = error.to_string();
                }
                return;
            }
        };
        for object in objects {
            let Ok(id) = Id::of(&object) else { continue };
            let readers = self.shared.readers.lock().remove(&id).unwrap_or_default();
            readers
                .into_iter()
                .filter(|reader| *reader != id)
                .for_each(|reader| seen.queue.wake(reader, now));
            if is_deleted {
                self.shared.rewritten.lock().remove(&id);
            }
            if collection.api_version != API_VERSION {
                continue;
            }
            let fields = ["uid", "generation", "deletionTimestamp", "annotations"];
            let intent = Sha256::of(json!(fields.map(|field| &object["metadata"][field])).to_string());
            let before =
                if is_deleted { seen.intents.remove(&id) } else { seen.intents.insert(id.clone(), intent) };
            if is_deleted || before != Some(intent) {
                seen.queue.wake(id, now);
            }
        }
    }

    async fn visit(&self, id: &Id) -> Next {
        let (next, outcome) = self.attempt(id).await.unwrap_or_else(|trouble| {
            tracing::warn!("{id}: {}", trouble.message);
            (Next::BackOff(self.shared.settings.resync), "error")
        });
        let kind = id.collection.kind.clone();
        metrics::counter!("pult_operator_passes_total", "kind" => kind, "outcome" => outcome).increment(1);
        if matches!(next, Next::Forget) {
            self.shared.readers.lock().retain(|_, readers| {
                readers.remove(id);
                !readers.is_empty()
            });
        }
        next
    }

    async fn attempt(&self, id: &Id) -> Result<(Next, &'static str), NotReady> {
        let gone = Ok((Next::Forget, "gone"));
        let Some(controller) = self.controllers.get(id.collection.kind.as_str()) else { return gone };
        let Some(object) = self.shared.cluster.get(id).await? else { return gone };
        let metadata = &object["metadata"];
        let is_deleted = !metadata["deletionTimestamp"].is_null();
        let is_held =
            metadata["finalizers"].as_array().is_some_and(|all| all.iter().any(|it| it == FINALIZER));
        if is_deleted && !is_held {
            return gone;
        }
        let status = object.get("status").cloned().unwrap_or_else(|| json!({}));
        let mut pass = Pass { shared: Arc::clone(&self.shared), id: id.clone(), object, status };
        let verdict = if is_deleted {
            match in_time(controller.clean_up(&mut pass)).await {
                Ok(()) => return hold(&pass, false).await.and(gone),
                Err(trouble) => Err(trouble),
            }
        } else {
            if controller.has_finalizer() && !is_held {
                hold(&pass, true).await?;
            }
            in_time(controller.reconcile(&mut pass)).await
        };
        report(&mut pass, &verdict).await?;
        let resync = self.shared.settings.resync;
        Ok(match verdict {
            Ok(ready) => (Next::After(ready.recheck.map_or(resync, |soon| soon.min(resync))), "ready"),
            Err(trouble) => match trouble.outlook {
                Outlook::Waiting => (Next::BackOff(LONGEST_WAIT.min(resync)), "waiting"),
                Outlook::Failed => (Next::BackOff(resync), "failed"),
                Outlook::Stalled => (Next::After(resync), "stalled"),
            },
        })
    }
}

async fn in_time<T>(pass: impl Future<Output = Result<T, NotReady>>) -> Result<T, NotReady> {
    let late = |_| NotReady::failed("TimedOut", format!("no result in {} s", LONGEST_PASS.as_secs()));
    tokio::time::timeout(LONGEST_PASS, pass).await.map_err(late)?
}

/// Adds or removes the finalizer. The version guards those of others.
async fn hold(pass: &Pass, is_held: bool) -> Result<(), NotReady> {
    let metadata = &pass.object["metadata"];
    let others = metadata["finalizers"].as_array().into_iter().flatten().filter(|it| *it != FINALIZER);
    let finalizers: Vec<Value> = others.cloned().chain(is_held.then(|| FINALIZER.into())).collect();
    let patch =
        json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": finalizers}});
    pass.cluster().merge(&pass.id, &patch).await?;
    Ok(())
}

async fn report(pass: &mut Pass, verdict: &Verdict) -> Result<(), NotReady> {
    let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    status::conclude(&mut pass.status, &pass.object["metadata"]["generation"], verdict, &now);
    if pass.status["conditions"] != pass.object["status"]["conditions"] {
        match verdict {
            Ok(ready) => tracing::info!("{} is ready: {}", pass.id, ready.message),
            Err(it) if it.outlook == Outlook::Waiting => tracing::info!("{}: {}", pass.id, it.message),
            Err(it) => tracing::warn!("{}: {}", pass.id, it.message),
        }
    }
    let news = event::of(pass, verdict, &now);
    pass.save_status().await?;
    if let Some(news) = news {
        event::publish(pass, &news).await;
    }
    Ok(())
}
