//! One look at one service, which does whatever brings its release closer to what is asked.

use std::sync::Arc;
use std::time::Duration;

use pult_api::resource::wire_name;
use pult_kube::helm::{Helm, History, Release, Revision, Turn};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::catalog::{Catalog, Service};
use super::config::Mode;
use super::inputs::Inputs;
use super::observe::Watched;
use super::state::{Failure, Ledger, Outcome, ServiceState, Status};

use crate::after_restore::{UNCONFIRMED, unconfirmed_since};
use crate::error::Result;

use crate::plane::Plane;

const SOON: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// What saves work between passes. Losing it loses nothing else.
#[derive(Default)]
pub struct Memory {
    ask: String,
    obstacle: Option<Outcome>,
    next: Option<Instant>,
    pub watched: Option<Watched>,
    /// Until then, pods are starting or ending because of what pult did.
    pub settling_until: Option<Instant>,
    /// The last try's failure, and when the next may come.
    setback: Option<(Outcome, Instant)>,
    setbacks: u32,
}

impl Memory {
    pub fn is_due(&mut self, ask: &str, obstacle: Option<Outcome>, is_unjudged: bool) -> bool {
        let is_changed = self.ask != ask || self.obstacle != obstacle;
        if self.ask != ask {
            *self = Self { ask: ask.into(), settling_until: self.settling_until, ..Self::default() };
        }
        self.obstacle = obstacle;
        is_changed || is_unjudged || self.next.is_none_or(|next| next <= Instant::now())
    }
}

pub struct Pass<'a> {
    pub plane: &'a Plane,
    pub service: &'a Service,
    pub inputs: &'a Inputs,
    pub memory: &'a mut Memory,
    pub state: ServiceState,
    pub ledger: Ledger,
    pub obstacle: Option<Outcome>,
    /// Where this process runs its helms.
    place: String,
}

pub async fn run(plane: &Arc<Plane>, id: &str, memory: &mut Memory) -> Result<()> {
    let mut reader = plane.store.read().await?;
    let catalog = Catalog::read(plane, &mut reader).await?;
    // It has changed since the keeper looked, and more changes may be coming.
    let Some(service) = catalog.get(id).filter(|service| service.marks.ask == memory.ask) else {
        return Ok(());
    };
    let inputs = Inputs::open(plane, &mut reader, service).await?;
    // The backup's config may be older than the release, and nobody asked for a downgrade.
    let restored = unconfirmed_since(&mut reader)
        .await?
        .map(|_| Outcome::new(Status::Blocked, "restore_unconfirmed", UNCONFIRMED));
    drop(reader);
    let (state, ledger) = (service.config.state.clone(), service.ledger().clone());
    let obstacle = restored.or_else(|| catalog.obstacle(service));
    let mut pass =
        Pass { plane, service, inputs: &inputs, memory, state, ledger, obstacle, place: String::new() };
    let outcome = match &plane.settings.services.helm {
        Some(helm) => Box::pin(pass.converge(helm)).await.unwrap_or_else(|outcome| outcome),
        None => {
            Outcome::new(Status::NoCluster, "no_cluster", "it is only stored: the settings name no cluster")
        }
    };
    pass.conclude(outcome).await
}

impl Pass<'_> {
    async fn converge(&mut self, helm: &Helm) -> Result<Outcome, Outcome> {
        let service = self.service;
        if service.is_deleting() && service.mode == Mode::Manual {
            return Ok(self.absent());
        }
        let release = service.release(helm);
        self.place = helm.place().map_err(|error| Outcome::of_helm("", &error))?;
        let mut history = match self.recover(&release).await {
            Err(_) if service.is_deleting() && !service.may_be_installed() => return Ok(self.absent()),
            history => history?,
        };
        if history.is_foreign() {
            // If pult once made it, as under another instance name, it is not for pult to call it absent.
            if service.is_deleting() || service.is_leaving() && self.ledger.applied.is_none() {
                return Ok(self.absent());
            }
            (self.state.release, self.state.ready, self.state.drift) = (None, false, Vec::new());
            return Ok(foreign(service, &release));
        }
        if service.is_leaving() {
            return self.leave(&release, &history).await;
        }
        let latest = history.latest().map(Revision::uid);
        self.ledger.failure.take_if(|it| {
            it.attempt != service.marks.attempt || it.uid.is_some() && it.uid.as_deref() != latest
        });
        let is_stranded =
            service.mode == Mode::Auto && history.latest().is_some_and(|latest| !latest.is_deployed());
        if is_stranded
            && self.ledger.failure.is_some()
            && self.obstacle.is_none()
            && self.pause().is_none()
            && let Some(good) = history.deployed().map(|good| good.number)
        {
            let outcome = self.roll_back_again(&release, good).await;
            // The ledger's failure goes on speaking for it.
            let _ = self.note_try(outcome);
            history = release.history().await?;
        }
        let mut held = self.ledger.failure.as_ref().map(|failure| failure.outcome.clone());
        if self.wants_rollout(&history) {
            held = self.obstacle.clone().or_else(|| self.pause());
            if held.is_none() {
                let outcome = Box::pin(self.roll_out(helm, &release, &history)).await;
                held = self.note_try(outcome).err();
                history = release.history().await?;
            }
        }
        // What runs is still watched and healed while a change to it is held back.
        let observed = self.observe(&release, &history).await?;
        Ok(held.unwrap_or(observed))
    }

    /// The history, once no helm works on the release and none has left it pending.
    async fn recover(&mut self, release: &Release<'_>) -> Result<History, Outcome> {
        let _turn = self.ledger.is_applying.then(|| take_turn(release)).transpose()?;
        let mut history = release.history().await?;
        if let Some(pending) = history.latest().filter(|latest| latest.is_ours && latest.is_pending()) {
            let is_overdue = pending.is_overdue(self.service.spec().timeout());
            if self.service.mode == Mode::Manual && !self.ledger.is_applying && !self.is_sync_wanted() {
                return Ok(history);
            }
            let has_ended = self.ledger.is_applying && self.ledger.place == self.place;
            if !has_ended && !is_overdue {
                let message = format!("a helm elsewhere is making revision {}", pending.number);
                return Err(Outcome::new(Status::Waiting, "release_busy", message));
            }
            release.give_up(pending).await?;
            tracing::warn!(
                service = self.service.id(),
                "revision {} was left pending, and now counts as failed",
                pending.number
            );
            history = release.history().await?;
        }
        self.ledger.is_applying = false;
        Ok(history)
    }

    fn is_sync_wanted(&self) -> bool {
        let asked = &self.service.config.private;
        asked.syncs > self.ledger.synced && asked.sync_inputs == self.service.marks.inputs
    }

    /// Why the latest revision is not what is asked, if it is not.
    pub fn staleness(&self, history: &History) -> Option<String> {
        let Some(latest) = history.latest().filter(|latest| !latest.is_removed()) else {
            return Some("it is not installed".into());
        };
        match &self.ledger.applied {
            _ if !latest.is_deployed() => Some(format!("revision {} is {}", latest.number, latest.status)),
            Some(applied) if applied.revision == latest.number => {
                (applied.inputs != self.service.marks.inputs).then(|| "it has changes to apply".into())
            }
            _ => Some(format!("revision {} is not the one that pult made", latest.number)),
        }
    }

    fn wants_rollout(&self, history: &History) -> bool {
        let is_auto = self.service.mode == Mode::Auto;
        match &self.ledger.failure {
            // With no revision to fall back on, another try can make nothing worse.
            Some(failure) => {
                let is_worth_it = self.service.spec().critical || failure.awaits_pods && self.state.ready;
                is_auto && history.deployed().is_none() && is_worth_it
            }
            None => self.is_sync_wanted() || is_auto && self.staleness(history).is_some(),
        }
    }

    fn pause(&self) -> Option<Outcome> {
        let (outcome, until) = self.memory.setback.as_ref()?;
        (Instant::now() < *until).then(|| outcome.clone())
    }

    fn note_try(&mut self, outcome: Result<(), Outcome>) -> Result<(), Outcome> {
        let memory = &mut *self.memory;
        match &outcome {
            Ok(()) => (memory.setback, memory.setbacks) = (None, 0),
            Err(failure) if failure.status == Status::Failed => {
                let pause = self.plane.settings.services.interval * 2u32.pow(memory.setbacks.min(12));
                memory.setback = Some((failure.clone(), Instant::now() + pause.min(LONGEST_PAUSE)));
                memory.setbacks += 1;
            }
            Err(_) => {}
        }
        outcome
    }

    async fn leave(&mut self, release: &Release<'_>, history: &History) -> Result<Outcome, Outcome> {
        if let Some(latest) = history.latest() {
            if let Some(held) = self.obstacle.clone().or_else(|| self.pause()) {
                return Ok(held);
            }
            let turn = take_turn(release)?;
            let name = |it: &Value| {
                let metadata =
                    json!({"name": it["metadata"]["name"], "namespace": it["metadata"]["namespace"]});
                json!({"apiVersion": it["apiVersion"], "kind": it["kind"], "metadata": metadata})
            };
            self.ledger.leftovers =
                latest.rendering().map(|it| it.objects.iter().map(name).collect()).unwrap_or_default();
            self.begin(Status::Uninstalling).await?;
            self.memory.settling_until = Some(Instant::now() + self.service.spec().timeout());
            let outcome = release.uninstall(&turn, self.service.spec().timeout()).await;
            self.ledger.is_applying = false;
            // helm can give up its wait long before the timeout. The leftovers are waited for below.
            let outcome = match outcome {
                Err(error)
                    if is_only_terminating(&error.to_string())
                        && release.history().await?.latest().is_none() =>
                {
                    Ok(())
                }
                outcome => outcome,
            };
            self.note_try(outcome.map_err(|error| Outcome::of_helm("uninstall_failed", &error)))?;
            if release.history().await?.latest().is_some() {
                return Ok(Outcome::new(Status::Waiting, "release_busy", "the release is there again"));
            }
            tracing::info!(service = self.service.id(), "uninstalled");
        }
        if let Some(object) = release.find_terminating(&self.ledger.leftovers).await? {
            // helm can return a moment before the last object has gone.
            let (status, reason) = match self.memory.settling_until {
                Some(until) if Instant::now() < until => (Status::Uninstalling, "terminating"),
                _ => (Status::Failed, "uninstall_failed"),
            };
            return Ok(Outcome::new(status, reason, format!("{object} is still terminating")));
        }
        Ok(self.absent())
    }

    /// Forgets the release.
    fn absent(&mut self) -> Outcome {
        self.state = ServiceState::default();
        self.ledger = Ledger { synced: self.ledger.synced, ..Ledger::default() };
        Status::Absent.into()
    }

    /// Stores that helm is about to run, unless what is asked, or another service, has changed meanwhile.
    pub async fn begin(&mut self, status: Status) -> Result<(), Outcome> {
        self.ledger.is_applying = true;
        self.ledger.place.clone_from(&self.place);
        let may_begin = self.store(status.into()).await?.is_some_and(|obstacle| obstacle.is_none());
        self.ledger.is_applying = may_begin;
        if may_begin { Ok(()) } else { Err(Status::Pending.into()) }
    }

    async fn conclude(mut self, outcome: Outcome) -> Result<()> {
        let (service, status) = (self.service, outcome.status);
        let outcome = self.redacted(outcome);
        // A sync stays wanted while something else holds it up.
        if !(status.is_underway() || matches!(status, Status::Blocked | Status::Unreachable)) {
            let was_wanted = self.is_sync_wanted();
            self.ledger.synced = service.config.private.syncs;
            // Nothing will try again, so the next look must not hide the failure.
            if was_wanted
                && service.mode == Mode::Manual
                && status == Status::Failed
                && self.ledger.failure.is_none()
            {
                let attempt = service.marks.attempt.clone();
                self.ledger.failure =
                    Some(Failure { attempt, uid: None, outcome: outcome.clone(), awaits_pods: false });
            }
        }
        if status.is_trouble() && (status, &outcome.reason) != (self.state.status, &self.state.reason) {
            let message = outcome.message.as_deref().unwrap_or_default();
            tracing::warn!(service = service.id(), "{}: {message}", wire_name(&status));
        }
        // The end of an obstacle calls for a pass by itself.
        let is_polled = status.is_underway() && self.obstacle.as_ref() != Some(&outcome);
        let interval = self.plane.settings.services.interval;
        self.memory.next = Some(Instant::now() + if is_polled { SOON } else { interval });
        self.store(outcome).await?;
        if status == Status::Pending {
            tokio::time::sleep(SOON).await;
        }
        Ok(())
    }

    pub fn redacted(&self, outcome: Outcome) -> Outcome {
        Outcome { message: outcome.message.map(|text| self.inputs.redactor.message(&text)), ..outcome }
    }
}

pub fn foreign(service: &Service, release: &Release<'_>) -> Outcome {
    let (namespace, id, labels) = (release.namespace(), service.id(), release.labels().join(" "));
    let cure = format!("kubectl label secrets -n {namespace} -l owner=helm,name={id} --overwrite {labels}");
    let message = format!(
        "a release of this name exists and is not pult's, so it is left alone; to hand it over: {cure}"
    );
    Outcome::new(Status::Failed, "foreign_release", message)
}

pub fn take_turn(release: &Release<'_>) -> Result<Turn, Outcome> {
    let busy = || Outcome::new(Status::Waiting, "release_busy", "a helm that was started earlier still runs");
    release.take_turn().map_err(|error| Outcome::of_helm("", &error))?.ok_or_else(busy)
}

/// Whether `helm uninstall` has no other complaint than an object that is on its way out.
fn is_only_terminating(complaint: &str) -> bool {
    complaint.contains("with 1 error(s): resource ") && complaint.contains("status: Terminating")
}
