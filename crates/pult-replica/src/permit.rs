//! Admitting a call, and accounting for it however it ends.

use std::sync::Arc;

use pult_api::snapshot::TierEntry;
use pult_api::usage::Counts;

use crate::lease::Moment;
use crate::limits::{Refusal, Standing};
use crate::snapshot::{Account, Credential};
use crate::{Replica, View};

/// What a call is recorded under.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Model(Arc<str>),
    Agent(Arc<str>),
}

impl View<'_> {
    /// Admits a call that may use `tokens`. With a `subject` it is recorded as usage, even if refused.
    pub fn admit(
        &self,
        caller: &Credential,
        tier: &TierEntry,
        tokens: u64,
        subject: Option<Subject>,
    ) -> Result<Permit, Refusal> {
        let account = Arc::clone(caller.account());
        let opened = account.spending.lock().open(tier, tokens, self.replica.uptime_ms(self.now));
        match opened {
            Ok((reservation, standing)) => {
                let call = OpenCall {
                    replica: Arc::clone(self.replica),
                    account,
                    tier: *tier,
                    reservation,
                    subject,
                };
                Ok(Permit { call: Some(call), standing })
            }
            Err(refusal) => {
                if let Some(subject) = subject {
                    let counts = Counts { requests: 1, errors: 1, ..Counts::default() };
                    self.replica.ledger.record(account, subject, self.now.wall, &counts);
                }
                Err(refusal)
            }
        }
    }
}

impl Replica {
    fn uptime_ms(&self, now: Moment) -> u64 {
        now.monotonic.duration_since(self.opened.monotonic).as_millis() as u64
    }
}

/// A call's slot and reserved tokens. Dropped unsettled, it counts as one request without tokens.
pub struct Permit {
    call: Option<OpenCall>,
    standing: Standing,
}

struct OpenCall {
    replica: Arc<Replica>,
    account: Arc<Account>,
    tier: TierEntry,
    reservation: u64,
    subject: Option<Subject>,
}

impl Permit {
    /// The caller's allowances as of admission or, once settled, as of the end.
    pub const fn standing(&self) -> &Standing {
        &self.standing
    }

    /// Frees the slot, replaces the reservation by what was used, and records one request with these
    /// counts. Only the first settlement has any effect.
    pub fn settle(&mut self, counts: Counts) {
        let Some(OpenCall { replica, account, tier, reservation, subject }) = self.call.take() else {
            return;
        };
        let (now, used) = (Moment::now(), counts.input_tokens.saturating_add(counts.output_tokens));
        self.standing = account.spending.lock().close(&tier, reservation, used, replica.uptime_ms(now));
        if let Some(subject) = subject {
            replica.ledger.record(account, subject, now.wall, &Counts { requests: 1, ..counts });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.settle(Counts::default());
    }
}
