//! The units that this node holds. Each runs in a task of its own, which no link's end touches.

use std::collections::BTreeMap;
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt as _;
use parking_lot::Mutex;
use pult_api::automation::remote::{ActivityOutcome, ProcessState};
use pult_api::fleet::unit::{MOST_UNIT_BYTES, Order, Outcome};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::blobs::Blobs;
use crate::ledger::{Ending, Ledger, Taken};
use crate::mask::Mask;
use crate::{Work, activity, files, process, run};

pub struct Units {
    pub ledger: Ledger,
    pub data: PathBuf,
    pub root: Option<PathBuf>,
    pub blobs: Arc<Blobs>,
    /// A unit has started or ended.
    pub changed: Notify,
    held: Mutex<BTreeMap<String, Held>>,
    /// Held while an order is noted, so that units start in the order in which they came.
    intake: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
pub struct Held {
    pub is_started: bool,
    /// Its start is told only at the next look, if it still runs then. That spares a quick activity a commit.
    pub is_activity: bool,
    pub ending: Option<Arc<Ending>>,
    pub mask: Arc<Mask>,
    /// It is a supervised process, which has no end of its own.
    pub is_process: bool,
    pub process: Option<ProcessState>,
    stop: CancellationToken,
    /// It is forgotten as soon as it ends.
    is_unwanted: bool,
}

impl Held {
    /// What follows from the order is known before any of the unit's output is read.
    fn of(order: Option<&Order>) -> Self {
        let mask = match order {
            Some(Order::Activity(order)) => Mask::new(order.call.secrets.0.values()),
            Some(Order::Process(order)) => Mask::new(order.secret_environment.0.values()),
            _ => Mask::default(),
        };
        Self {
            mask: Arc::new(mask),
            is_activity: matches!(order, Some(Order::Activity(_))),
            is_process: matches!(order, Some(Order::Process(_))),
            ..Self::default()
        }
    }
}

impl Units {
    /// Takes up whatever an earlier daemon left.
    pub fn open(data: PathBuf, root: Option<PathBuf>) -> io::Result<Arc<Self>> {
        let ledger = Ledger::open(&data)?;
        let left = ledger.recover()?;
        let units = Arc::new(Self {
            ledger,
            data,
            root,
            blobs: Arc::default(),
            changed: Notify::new(),
            held: Mutex::default(),
            intake: Default::default(),
        });
        for (taken, ending) in left {
            let order = serde_json::from_str(taken.order.get()).ok();
            let held = Held { is_started: true, ending: ending.map(Arc::new), ..Held::of(order.as_ref()) };
            units.held.lock().insert(taken.id.clone(), held.clone());
            if held.ending.is_none() {
                tokio::spawn(Arc::clone(&units).carry_out(taken, order, held, true));
            }
        }
        Ok(units)
    }

    pub fn ids(&self) -> Vec<String> {
        self.held.lock().keys().cloned().collect()
    }

    pub fn get(&self, id: &str) -> Option<Held> {
        self.held.lock().get(id).cloned()
    }

    pub fn is_busy(&self) -> bool {
        self.held.lock().values().any(|held| held.ending.is_none())
    }

    pub fn work(&self, id: &str, stop: CancellationToken, is_resumed: bool) -> Work {
        let (data, root, blobs) = (self.data.clone(), self.root.clone(), Arc::clone(&self.blobs));
        Work { id: id.into(), folder: self.ledger.folder(id), data, root, stop, is_resumed, blobs }
    }

    /// Starts the unit, unless it is known or has no order.
    pub fn accept(self: &Arc<Self>, id: &str, order: Option<Box<RawValue>>, stop: bool) {
        let mut all = self.held.lock();
        if let Some(held) = all.get_mut(id) {
            held.is_unwanted = false;
            if stop {
                held.stop.cancel();
            }
        } else if self.ledger.was_done(id) {
            let outcome = Outcome::lost("the node has had it before, and no longer knows how it ended");
            all.insert(id.into(), Held { ending: Some(Arc::new(ending(&outcome, 0))), ..Held::default() });
        } else if let Some(order) = order {
            let (known, taken) = (serde_json::from_str(order.get()).ok(), Taken { id: id.into(), order });
            let held = Held::of(known.as_ref());
            all.insert(id.into(), held.clone());
            tokio::spawn(Arc::clone(self).carry_out(taken, known, held, false));
        }
    }

    /// One that still runs is left to end first, and a supervised process is stopped.
    pub fn forget(self: &Arc<Self>, id: &str) {
        let mut all = self.held.lock();
        let Some(held) = all.get_mut(id) else { return };
        held.is_unwanted = true;
        if held.ending.is_none() && held.is_process {
            tracing::warn!("the control plane no longer knows the process {id}, which is stopped");
            held.stop.cancel();
        } else if held.ending.is_none() {
            tracing::warn!("the control plane no longer knows the unit {id}, which runs on to its end");
        } else {
            match self.ledger.forget(id) {
                Ok(()) => {
                    all.remove(id);
                    let (units, id) = (Arc::clone(self), id.to_owned());
                    tokio::task::spawn_blocking(move || units.ledger.clear(&id));
                }
                Err(error) => tracing::warn!("cannot clear the unit {id} away: {error}"),
            }
        }
    }

    async fn carry_out(self: Arc<Self>, taken: Taken, order: Option<Order>, held: Held, is_resumed: bool) {
        let work = self.work(&taken.id, held.stop, is_resumed);
        let noted = if is_resumed {
            Ok(())
        } else {
            let _turn = self.intake.lock().await;
            self.on_disk(move |ledger| ledger.take(&taken)).await
        };
        let outcome = match (noted, order) {
            (Err(error), _) => {
                Outcome::lost(format!("the node cannot write to its data folder, so nothing ran: {error}"))
            }
            (_, None) => Outcome::lost("this node does not know such work; upgrade it"),
            _ if work.stop.is_cancelled() && !is_resumed => Outcome::Withdrawn,
            (Ok(()), Some(order)) => {
                tracing::info!(
                    "the unit {} {}",
                    work.id,
                    if is_resumed { "is taken up again" } else { "starts" }
                );
                self.change(&work.id, |held| held.is_started = true);
                let performing = AssertUnwindSafe(self.perform(&order, &work, &held.mask)).catch_unwind();
                performing
                    .await
                    .unwrap_or_else(|_| Outcome::lost("the node met a fault of its own; see its log"))
            }
        };
        let ending = Arc::new(ending(&outcome, work.output_file().metadata().map_or(0, |file| file.len())));
        let (id, stored) = (work.id.clone(), Arc::clone(&ending));
        // An activity's binary has synced its result, and a later daemon would find that.
        let is_safe = matches!(outcome, Outcome::Activity(ActivityOutcome::Completed { .. }));
        let note = move |ledger: &Ledger| {
            let note = ledger.end(&id, &stored)?;
            if is_safe { Ok(()) } else { note.sync_data() }
        };
        if let Err(error) = self.on_disk(note).await {
            tracing::warn!("cannot note the end of the unit {}: {error}", work.id);
        }
        tracing::info!("the unit {} has ended", work.id);
        self.change(&work.id, |held| held.ending = Some(ending));
        if self.get(&work.id).is_some_and(|held| held.is_unwanted) {
            self.forget(&work.id);
        }
    }

    async fn perform(&self, order: &Order, work: &Work, mask: &Mask) -> Outcome {
        let publish = |state: &ProcessState| self.change(&work.id, |held| held.process = Some(state.clone()));
        match order {
            Order::Files(order) => Box::pin(files::perform(order, work)).await,
            Order::Run(order) => Box::pin(run::perform(order, work)).await,
            Order::Activity(order) => Box::pin(activity::perform(order, work, mask)).await,
            Order::Process(order) => Box::pin(process::perform(order, work, mask, &publish)).await,
        }
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut Held)) {
        let is_urgent = self.held.lock().get_mut(id).is_none_or(|held| {
            change(held);
            !held.is_activity || held.ending.is_some()
        });
        if is_urgent {
            self.changed.notify_one();
        }
    }

    async fn on_disk(
        self: &Arc<Self>,
        write: impl FnOnce(&Ledger) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let units = Arc::clone(self);
        tokio::task::spawn_blocking(move || write(&units.ledger)).await?
    }
}

fn ending(outcome: &Outcome, output_bytes: u64) -> Ending {
    match to_raw_value(outcome) {
        Ok(outcome) if outcome.get().len() <= MOST_UNIT_BYTES => Ending { outcome, output_bytes },
        _ => ending(&Outcome::lost("its outcome is too large to send"), output_bytes),
    }
}
