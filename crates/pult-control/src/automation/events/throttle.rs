//! Firing on only some of the events that match.

use std::time::Duration;

use pult_api::secret::Sha256;
use pult_api::time::Time;
use pult_store::Transaction;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Findings, Result};

/// A group's first event opens a window. In it, `limit` events fire, starting with the one numbered `threshold`.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Throttle {
    window_seconds: u32,
    #[serde(default = "one")]
    limit: u32,
    #[serde(default = "one")]
    threshold: u32,
    /// An expression. Each of its values has its own window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_by: Option<String>,
}

const fn one() -> u32 {
    1
}

/// Its end, and how many events have matched in it.
type Window = (Time, u64);

impl Throttle {
    pub fn validate(&self, findings: &mut Findings) {
        let fits = (1..=31 * 86_400).contains(&self.window_seconds);
        findings.require(fits, "throttle.windowSeconds", "must be from 1 second to 31 days");
        findings.require(self.limit > 0, "throttle.limit", "must be at least 1");
        findings.require(self.threshold > 0, "throttle.threshold", "must be at least 1");
    }

    /// Counts an event, and says why it is held back, if it is. It goes by the time of arrival, so a
    /// backlog is throttled as it would have been live.
    pub async fn count(
        &self,
        tx: &mut Transaction,
        rule: &str,
        group: &str,
        at: Time,
    ) -> Result<Option<String>> {
        let name = Sha256::of(format!("{rule} {} {group}", self.window_seconds)).to_string();
        let window = self.advance(tx.throttle(&name).await?, at);
        tx.put_throttle(&name, window.0, window.1).await?;
        Ok(self.objection(window))
    }

    fn advance(&self, window: Option<Window>, at: Time) -> Window {
        match window {
            Some((end, matched)) if at < end => (end, matched + 1),
            _ => (at + Duration::from_secs(self.window_seconds.into()), 1),
        }
    }

    fn objection(&self, (end, matched): Window) -> Option<String> {
        match matched.checked_sub(self.threshold.into()) {
            None => {
                Some(format!("this is match {matched} of the {} that are needed by {end}", self.threshold))
            }
            Some(fired) if fired >= self.limit.into() => {
                Some(format!("the limit of {} is used up until {end}", self.limit))
            }
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_fires_from_its_threshold_up_to_its_limit_and_then_starts_again() {
        let throttle = Throttle { window_seconds: 10, limit: 2, threshold: 2, group_by: None };
        let mut window = None;
        let fired = [0, 1, 2, 3, 9, 10, 25, 26].map(|second| {
            let next = throttle.advance(window, Time::from_millis(second * 1000));
            window = Some(next);
            throttle.objection(next).is_none()
        });
        assert_eq!(fired, [false, true, true, false, false, false, false, true]);
    }
}
