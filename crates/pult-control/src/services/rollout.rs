//! Installing or upgrading a release, and going back if that fails.

use std::time::Duration;

use pult_kube::helm::{Helm, HelmError, History, Release, Revision, Turn, Verb};
use tokio::time::Instant;

use super::inputs::UNKNOWN_KIND;
use super::pass::{Pass, take_turn};
use super::stale;
use super::state::{Applied, Failure, Outcome, ReleaseState, SecretFields, Status};

impl Pass<'_> {
    /// A failure that has made a revision goes into the ledger. Any other has touched nothing, and may be tried again.
    pub async fn roll_out(
        &mut self,
        helm: &Helm,
        release: &Release<'_>,
        before: &History,
    ) -> Result<(), Outcome> {
        let (service, inputs) = (self.service, self.inputs);
        let (verb, timeout) = (Verb::after(before), service.spec().timeout());
        let chart = inputs.fetch(helm, service).await?;
        let secret_fields = match inputs.render(release, verb, &chart).await {
            Ok((_, secret_fields)) => secret_fields,
            // A dry run leaves out the chart's own `crds` folder, which an installation applies first.
            Err(refusal) if verb == Verb::Install && refusal.reason.as_deref() == Some(UNKNOWN_KIND) => {
                if service.secret_ids().is_empty() {
                    SecretFields::default()
                } else {
                    SecretFields::any()
                }
            }
            Err(refusal) => return Err(refusal),
        };
        let turn = take_turn(release)?;
        self.ledger.secret_fields.add(&secret_fields);
        self.begin(if verb == Verb::Install { Status::Installing } else { Status::Upgrading }).await?;
        let mut last = before.latest().map(|latest| latest.number);
        if verb == Verb::Install {
            release.make_namespace().await?;
            if last.take().is_some() {
                release
                    .uninstall(&turn, timeout)
                    .await
                    .map_err(|error| Outcome::of_helm("uninstall_failed", &error))?;
            }
        }
        let outcome = release.apply(&turn, verb, (&chart, &inputs.values()), timeout).await;
        // What stops pult may have stopped helm too. The next leader starts over.
        if outcome.is_err() && self.plane.draining.is_cancelled() {
            return Err(Status::Pending.into());
        }

        let after = release.history().await?;
        let made = after.latest().filter(|latest| latest.is_ours && Some(latest.number) > last);
        let outcome = match (outcome, made) {
            (Ok(()), Some(made)) => {
                self.ledger.secret_fields = secret_fields;
                self.note_success(before, made)
            }
            (Ok(()), None) => Err(Outcome::new(
                Status::Failed,
                "cluster_refused",
                "the cluster lacks the revision that helm made",
            )),
            (Err(error), None) => Err(Outcome::of_helm("cluster_refused", &error)),
            (Err(error), Some(made)) => {
                Err(self.fall_back(release, &turn, (made, after.deployed()), &error.to_string()).await?)
            }
        };
        self.ledger.is_applying = false;
        outcome
    }

    fn note_success(&mut self, before: &History, made: &Revision) -> Result<(), Outcome> {
        let (service, rendering) = (self.service, made.rendering()?);
        let old = before.deployed().map(Revision::rendering).transpose()?;
        self.state.stale_keys =
            stale::find(&service.patches, old.as_ref(), &rendering, &self.state.stale_keys);
        self.state.release = Some(ReleaseState::of(made, &rendering));
        self.ledger.leftovers.clear();
        let (source, inputs) = (service.marks.source.clone(), service.marks.inputs.clone());
        self.ledger.applied =
            Some(Applied { source, inputs, version: rendering.version, revision: made.number });
        (self.ledger.failure, self.ledger.synced) = (None, service.config.private.syncs);
        self.memory.settling_until = Some(Instant::now() + service.spec().timeout());
        tracing::info!(service = service.id(), "revision {} is deployed", made.number);
        Ok(())
    }

    /// A first installation stays as it is: its volumes may hold data, and its pods show what went wrong.
    async fn fall_back(
        &mut self,
        release: &Release<'_>,
        turn: &Turn,
        (failed, good): (&Revision, Option<&Revision>),
        complaint: &str,
    ) -> Result<Outcome, Outcome> {
        if failed.is_pending() {
            release.give_up(failed).await?;
        }
        let unready = self.survey(release, failed).await.map(|survey| survey.unready).unwrap_or_default();
        let cause = match unready.first() {
            Some(first) if complaint.contains("not ready") => release.explain(first).await,
            _ => complaint.into(),
        };
        let (reason, message) = match good {
            None => ("install_failed", format!("the installation failed: {cause}")),
            Some(good) => match self.roll_back(release, turn, good.number).await? {
                Ok(()) => {
                    // A StatefulSet waits for its broken pod for ever, even after its template is put back.
                    for stuck in &unready {
                        if stuck.id.collection.kind == "StatefulSet" {
                            let _ = release.restart_pods(stuck, Duration::ZERO).await;
                        }
                    }

                    (
                        "upgrade_failed",
                        format!(
                            "the upgrade failed, and was rolled back to revision {}: {cause}",
                            good.number
                        ),
                    )
                }
                Err(error) => {
                    ("rollback_failed", format!("the upgrade failed: {cause}; so did the rollback: {error}"))
                }
            },
        };
        let outcome = self.redacted(Outcome::new(Status::Failed, reason, message));
        let (attempt, awaits_pods) =
            (self.service.marks.attempt.clone(), good.is_none() && !unready.is_empty());
        let uid = release.history().await?.latest().map(|latest| latest.uid().to_owned());
        self.ledger.failure = Some(Failure { attempt, uid, outcome: outcome.clone(), awaits_pods });
        Ok(outcome)
    }

    /// The inner error is helm's own.
    async fn roll_back(
        &mut self,
        release: &Release<'_>,
        turn: &Turn,
        good: u64,
    ) -> Result<Result<(), HelmError>, Outcome> {
        let timeout = self.service.spec().timeout();
        let outcome = release.roll_back(turn, good, timeout).await;
        let history = release.history().await?;
        let Some(latest) = history.latest() else { return Ok(outcome) };
        if latest.is_pending() {
            release.give_up(latest).await?;
        }
        if let Some(applied) =
            self.ledger.applied.as_mut().filter(|it| it.revision == good && outcome.is_ok())
        {
            applied.revision = latest.number;
        }
        if let Some(failure) = &mut self.ledger.failure {
            failure.uid = Some(latest.uid().into());
        }
        self.memory.settling_until = Some(Instant::now() + timeout);
        Ok(outcome)
    }

    /// Until a rollback works, the release is neither the old one nor the new.
    pub async fn roll_back_again(&mut self, release: &Release<'_>, good: u64) -> Result<(), Outcome> {
        let turn = take_turn(release)?;
        self.begin(Status::Upgrading).await?;
        let outcome = self.roll_back(release, &turn, good).await?;
        self.ledger.is_applying = false;
        outcome.map_err(|error| Outcome::of_helm("rollback_failed", &error))?;
        if let Some(failure) = &mut self.ledger.failure {
            let message =
                format!("the upgrade failed, and was rolled back to revision {good} at a later try");
            failure.outcome = Outcome::new(Status::Failed, "upgrade_failed", message);
        }
        Ok(())
    }
}
