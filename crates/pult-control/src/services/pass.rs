//! One look at one service, which does whatever brings its release closer to what is asked.

use std::sync::Arc;
use std::time::Duration;

use pult_api::resource::{Phase, wire_name};
use pult_kube::helm::{Helm, History, Release, Turn};
use tokio::time::Instant;

use super::catalog::{Catalog, Service};
use super::config::Mode;
use super::inputs::Inputs;
use super::observe::Watched;
use super::state::{Failure, Ledger, Outcome, ServiceState, Status};
use super::{ServiceConfig, ServicePatch, stale};
use crate::error::Result;
use crate::model::{put, untyped};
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
    /// Until then, pods that are not ready are starting because of what pult did.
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
    obstacle: Option<Outcome>,
}

pub async fn run(plane: &Arc<Plane>, id: &str, memory: &mut Memory) -> Result<()> {
    let mut reader = plane.store.read().await?;
    let catalog = Catalog::read(plane, &mut reader).await?;
    // It has changed since the keeper looked, and more changes may be coming.
    let Some(service) = catalog.get(id).filter(|service| service.marks.ask == memory.ask) else {
        return Ok(());
    };
    let inputs = Inputs::open(plane, &mut reader, service).await?;
    drop(reader);
    let (state, ledger) = (service.config.state.clone(), service.ledger().clone());
    let obstacle = catalog.obstacle(service);
    let mut pass = Pass { plane, service, inputs: &inputs, memory, state, ledger, obstacle };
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
        let release = helm.release(service.id(), &service.spec().target_namespace);
        let mut history = match self.recover(&release).await {
            Err(_) if service.is_deleting() && !service.may_be_installed() => return Ok(self.absent()),
            history => history?,
        };
        if history.is_foreign() {
            let absent = self.absent();
            let message =
                "a release of this name exists in the namespace and is not pult's, so it is left alone";
            let foreign = Outcome::new(Status::Failed, "foreign_release", message);
            return Ok(if service.is_leaving() { absent } else { foreign });
        }
        if service.is_leaving() {
            return self.leave(&release, &history).await;
        }
        self.ledger.failure.take_if(|failure| failure.attempt != service.marks.attempt);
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
            if !self.ledger.is_applying && !is_overdue {
                let message = format!("someone else's helm is making revision {}", pending.number);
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
        self.service.config.private.syncs > self.ledger.synced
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
        if history.latest().is_some() {
            if let Some(held) = self.obstacle.clone().or_else(|| self.pause()) {
                return Ok(held);
            }
            let turn = take_turn(release)?;
            self.begin(Status::Uninstalling).await?;
            let outcome = release.uninstall(&turn, self.service.spec().timeout()).await;
            self.ledger.is_applying = false;
            self.note_try(outcome.map_err(|error| Outcome::of_helm("uninstall_failed", &error)))?;
            if release.history().await?.latest().is_some() {
                return Ok(Outcome::new(Status::Waiting, "release_busy", "the release is there again"));
            }
            tracing::info!(service = self.service.id(), "uninstalled");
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
        let may_begin = self.store(status.into()).await?.is_some_and(|obstacle| obstacle.is_none());
        self.ledger.is_applying = may_begin;
        if may_begin { Ok(()) } else { Err(Status::Pending.into()) }
    }

    async fn conclude(mut self, outcome: Outcome) -> Result<()> {
        let (service, status) = (self.service, outcome.status);
        let outcome = self.redacted(outcome);
        if self.is_sync_wanted() && !status.is_underway() {
            self.ledger.synced = service.config.private.syncs;
            // Nothing will try again, so the next look must not hide the failure.
            if service.mode == Mode::Manual && status.is_trouble() && self.ledger.failure.is_none() {
                let attempt = service.marks.attempt.clone();
                self.ledger.failure = Some(Failure { attempt, outcome: outcome.clone(), awaits_pods: false });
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

    /// Writes only what has changed. If the same is still asked, it gives the present obstacle.
    async fn store(&mut self, outcome: Outcome) -> Result<Option<Option<Outcome>>> {
        (self.state.status, self.state.reason, self.state.message) =
            (outcome.status, outcome.reason, outcome.message);
        self.ledger.judged.clone_from(&self.service.marks.ask);
        if self.records(self.service)?.is_empty() && !self.ledger.is_applying && self.is_as_read().await? {
            return Ok(Some(self.obstacle.clone()));
        }
        let mut tx = self.plane.store.write().await?;
        let catalog = Catalog::read(self.plane, &mut tx).await?;
        let is_same = |current: &&Service| current.config.created_at == self.service.config.created_at;
        let Some(current) = catalog.get(self.service.id()).filter(is_same) else { return Ok(None) };
        for record in self.records(current)? {
            put(&mut tx, record).await?;
        }
        tx.commit().await?;
        Ok((current.marks.ask == self.service.marks.ask).then(|| catalog.obstacle(current)))
    }

    /// Whether nothing, not even this pass, has written the config since the pass read it.
    async fn is_as_read(&self) -> Result<bool> {
        let stored = self.plane.store.read().await?.get(&self.service.config.address).await?;
        Ok(stored == Some(untyped::<ServiceConfig>(&self.service.config)?))
    }

    /// The config and the patches, where they must change to say what this pass has found.
    fn records(&self, current: &Service) -> Result<Vec<pult_store::Record>> {
        let mut state = ServiceState { mode: current.config.state.mode, ..self.state.clone() };
        if current.marks.ask != self.service.marks.ask {
            (state.status, state.reason, state.message) = (Status::Pending, None, None);
        }
        stale::keep_those_still_set(&mut state.stale_keys, &current.patches);
        let is_confirmed = !state.status.is_underway() && !state.status.is_trouble();
        let phase = |phase| if phase == Phase::Creating && is_confirmed { Phase::Ready } else { phase };

        let before = untyped::<ServiceConfig>(&current.config)?;
        let mut after = before.clone();
        (after.phase, after.verified_state) = (phase(before.phase), Some(state.status.verified()));
        (after.state, after.private["ledger"]) =
            (serde_json::to_value(&state)?, serde_json::to_value(&self.ledger)?);
        let mut changed = Vec::from_iter((after != before).then_some(after));
        for patch in &current.patches {
            let before = untyped::<ServicePatch>(patch)?;
            let mut after = pult_store::Record { phase: phase(before.phase), ..before.clone() };
            let own = state.stale_keys.iter().filter(|key| key.patch_id == patch.address.id);
            after.state["staleKeys"] = own.map(|key| key.path.as_str()).collect();
            changed.extend((after != before).then_some(after));
        }
        Ok(changed)
    }
}

pub fn take_turn(release: &Release<'_>) -> Result<Turn, Outcome> {
    let busy = || Outcome::new(Status::Waiting, "release_busy", "a helm that was started earlier still runs");
    release.take_turn().map_err(|error| Outcome::of_helm("", &error))?.ok_or_else(busy)
}
