//! Looking at what runs, and repairing it where the mode allows.

use pult_api::time::Time;
use pult_kube::helm::{History, Release, Revision, Survey, Surveyor};
use tokio::time::Instant;

use super::config::Mode;
use super::pass::Pass;
use super::state::{Drift, Outcome, ReleaseState, Repair, Status};

/// One revision, which is unpacked once.
pub struct Watched {
    uid: String,
    release: ReleaseState,
    surveyor: Surveyor,
}

impl Pass<'_> {
    pub async fn survey(&mut self, release: &Release<'_>, revision: &Revision) -> Result<Survey, Outcome> {
        let watched = match self.memory.watched.take().filter(|watched| watched.uid == revision.uid()) {
            Some(watched) => watched,
            None => {
                let it = revision.rendering()?;
                Watched {
                    uid: revision.uid().into(),
                    release: ReleaseState::of(revision, &it),
                    surveyor: Surveyor::new(it.objects, self.service.spec().ignore_drift.clone()),
                }
            }
        };
        let watched = self.memory.watched.insert(watched);
        self.state.release =
            Some(ReleaseState { status: revision.status.clone(), ..watched.release.clone() });
        Ok(watched.surveyor.survey(release).await?)
    }

    pub async fn observe(&mut self, release: &Release<'_>, history: &History) -> Result<Outcome, Outcome> {
        let staleness = self.staleness(history);
        let Some(latest) = history.latest().filter(|latest| latest.is_ours && !latest.is_removed()) else {
            (self.state.release, self.state.ready, self.state.drift) = (None, false, Vec::new());
            return Ok(self.out_of_sync("not_applied", staleness.unwrap_or_default()));
        };
        let (mut survey, mut refusal) = (self.survey(release, latest).await?, None);
        if self.service.mode == Mode::Auto && latest.is_deployed() {
            let repairs;
            (repairs, refusal) = self.repair(release, &survey).await?;
            if !repairs.is_empty() {
                let detail = self.inputs.redactor.message(&repairs.join("; "));
                tracing::info!(service = self.service.id(), "{detail}");
                self.state.last_repair = Some(Repair { at: Time::now(), detail });
                survey = self.survey(release, latest).await?;
            }
        }
        self.state.ready = survey.unready.is_empty();
        self.state.drift = survey.deviations.iter().take(Drift::MOST).map(Drift::of).collect();

        let is_manual = self.service.mode == Mode::Manual;
        if let Some(staleness) = staleness {
            return Ok(self.out_of_sync("not_applied", staleness));
        }
        if let Some(deviation) = survey.deviations.first() {
            let message = refusal.unwrap_or_else(|| {
                let cure = if is_manual {
                    ""
                } else {
                    " again at once; ignoreDrift can leave a field to whoever changes it"
                };
                format!("{} differs from the release{cure}", deviation.id)
            });
            return Ok(Outcome::new(
                if is_manual { Status::OutOfSync } else { Status::Degraded },
                "drift",
                message,
            ));
        }
        let Some(unready) = survey.unready.first() else {
            self.memory.settling_until = None;
            return Ok(Status::Ready.into());
        };
        let is_settling = self.memory.settling_until.is_some_and(|until| Instant::now() < until);
        let status = if is_settling { Status::Starting } else { Status::Degraded };
        Ok(Outcome::new(status, "pods_not_ready", release.explain(unready).await))
    }

    /// Under `auto` it comes to this only if someone changed the release during the pass.
    fn out_of_sync(&self, reason: &str, message: String) -> Outcome {
        Outcome::new(
            if self.service.mode == Mode::Manual { Status::OutOfSync } else { Status::Waiting },
            reason,
            message,
        )
    }

    /// What was done, and why something could not be.
    async fn repair(
        &mut self,
        release: &Release<'_>,
        survey: &Survey,
    ) -> Result<(Vec<String>, Option<String>), Outcome> {
        let (spec, mut repairs, mut refusal) = (self.service.spec(), Vec::new(), None);
        for deviation in &survey.deviations {
            let id = &deviation.id;
            match release.heal(deviation).await {
                Ok(true) if deviation.paths.is_empty() => repairs.push(format!("made {id} again")),
                Ok(true) => repairs.push(format!("put back {} of {id}", deviation.paths.join(", "))),
                Ok(false) => refusal = Some(format!("{id} now belongs to another release")),
                Err(error) if matches!(error, pult_kube::Error::Unreachable(_)) => return Err(error.into()),
                Err(error) => refusal = Some(format!("cannot put back {id}: {error}")),
            }
        }
        // Not renewed, or a fight over one field would hide for ever that the pods are unwell.
        if !repairs.is_empty() {
            self.memory.settling_until.get_or_insert(Instant::now() + spec.timeout());
        }
        for unready in if spec.critical { survey.unready.as_slice() } else { &[] } {
            let restarted = release.restart_pods(unready, spec.timeout()).await?;
            repairs.extend(restarted.iter().map(|pod| format!("restarted {pod}")));
        }
        Ok((repairs, refusal))
    }
}
