//! A firing as it is stored: a line of a rule's history, and until it ends, an entry of the outbox.

use pult_api::automation::event::{Firing, FiringOutcome};
use pult_api::time::Time;
use pult_store::events::{Numbered, Stage};
use pult_store::{Address, Reader, Transaction};
use serde::{Deserialize, Serialize};

use super::evaluation::Work;
use super::{Rule, identity};
use crate::auth::Author;
use crate::error::Result;
use crate::model::{Typed, find, untyped};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredFiring {
    pub shown: Firing,
    pub rule: Address,
    pub rule_identity: String,
    /// The event's, and then this rule's mark.
    pub trail: Vec<String>,
    /// Tells it from the event's other firings, and stays the same after a restore.
    pub key: String,
    /// Whoever had written the rule when it fired. A later editor never saw this action.
    pub editor: Option<Author>,
    pub work: Option<Work>,
    /// When the resource was created that its command made.
    pub made_at: Option<Time>,
}

impl StoredFiring {
    pub fn read((_, document): &Numbered) -> Result<Self> {
        Ok(pult_api::json::read(document)?)
    }

    pub fn set_outcome(&mut self, outcome: FiringOutcome, reason: Option<String>) {
        (self.shown.outcome, self.shown.reason) = (outcome, reason.map(|reason| format!("{reason:.500}")));
        if outcome != FiringOutcome::Waiting {
            (self.work, self.editor) = (None, None);
        }
    }

    pub const fn stage(&self) -> Stage {
        match (self.shown.outcome, &self.work) {
            (FiringOutcome::Unmatched, _) => Stage::Unmatched,
            (FiringOutcome::Waiting, Some(Work::Command(_))) => Stage::CommandWaits,
            (FiringOutcome::Waiting, Some(Work::Webhook(_))) => Stage::WebhookWaits,
            (FiringOutcome::Running, _) => Stage::OperationRuns,
            _ => Stage::Ended,
        }
    }

    pub async fn find_rule(&self, reader: &mut Reader) -> Result<Option<Typed<Rule>>> {
        Ok(find::<Rule>(reader, &self.rule).await?.filter(|rule| identity(rule) == self.rule_identity))
    }

    /// Stores it in place of what was `seen`. None if another process has moved it on.
    pub async fn replace(
        &self,
        tx: &mut Transaction,
        seen: &Numbered,
        due_at: Time,
    ) -> Result<Option<Numbered>> {
        let document = serde_json::to_string(self)?;
        if !tx.move_firing(seen, self.stage(), due_at, &document).await? {
            return Ok(None);
        }
        if let Some(mut rule) = self.find_rule(tx).await?
            && is_latest(&self.shown, rule.state.last_fired_at, rule.private.last_fired_for.as_deref())
        {
            self.show_on(&mut rule);
            tx.touch(&untyped::<Rule>(&rule)?).await?;
        }
        Ok(Some((seen.0, document)))
    }

    pub fn show_on(&self, rule: &mut Typed<Rule>) {
        let (state, Firing { at, outcome, reason, .. }) = (&mut rule.state, &self.shown);
        (state.last_fired_at, state.last_outcome, state.last_reason) =
            (Some(*at), Some(*outcome), reason.clone());
        rule.private.last_fired_for = Some(self.shown.event_id.clone());
    }
}

/// The time alone cannot tell, since several events are judged within one millisecond.
fn is_latest(firing: &Firing, last_fired_at: Option<Time>, last_fired_for: Option<&str>) -> bool {
    last_fired_at <= Some(firing.at) && last_fired_for.is_none_or(|event_id| event_id == firing.event_id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_firing_of_the_same_millisecond_is_not_the_latest() {
        let at = Time::from_millis(5);
        let firing = Firing {
            at,
            event_id: "first".into(),
            outcome: FiringOutcome::Succeeded,
            because: String::new(),
            action: None,
            reason: None,
            operation_id: None,
            attempts: 0,
        };
        assert!(is_latest(&firing, Some(at), Some("first")));
        assert!(!is_latest(&firing, Some(at), Some("second")));
        // A rule that was stored without the event has only the time.
        assert!(is_latest(&firing, Some(at), None));
        assert!(!is_latest(&firing, Some(Time::from_millis(6)), None));
    }
}
