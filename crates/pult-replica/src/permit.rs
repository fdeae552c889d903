//! Admitting a call, and accounting for it however it ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pult_api::activity::Outcome;
use pult_api::budget::{Payer, Period, Scope};
use pult_api::secret::Sha256;
use pult_api::snapshot::TierEntry;
use pult_api::time::Time;
use pult_api::usage::Counts;
use tokio::sync::oneshot;

use crate::lease::Moment;
use crate::limits::{Limit, Refusal, Standing, UNLIMITED};
use crate::shared::Holds;
use crate::snapshot::{Account, Credential};
use crate::usage::Ended;
use crate::{Ending, Replica, Ticket, View, Withdrawal};

/// What a call is recorded under.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Model(Arc<str>),
    Agent(Arc<str>),
    /// With the agent's namespace, since a token has none that its usage could be filed under.
    AgentForToken(Arc<(String, String)>),
}

#[expect(clippy::large_enum_variant, reason = "a box would cost each call an allocation")]
pub enum Admitted {
    Now(Permit),
    /// With shared limits. It seldom waits, and never for long. Drop the view first, and afterwards
    /// check again the caller and what it calls.
    Later(Pin<Box<dyn Future<Output = Result<Permit, Refusal>> + Send>>),
}

impl View<'_> {
    /// Admits a call that may use `tokens`. With a `subject` it is recorded as usage, even if refused.
    pub fn admit(
        &self,
        caller: &Credential,
        tier: &TierEntry,
        tokens: u64,
        subject: Option<Subject>,
        ticket: Ticket,
    ) -> Result<Admitted, Refusal> {
        let (replica, account, now) = (self.replica, caller.account(), self.now.wall);
        // The registry's calls cost nothing themselves: an agent's own key pays for its model.
        let budget = tier.budget.filter(|_| matches!(subject, Some(Subject::Model(_))));
        let meter = budget.map(|budget| (payer(account, budget.scope), budget));
        let mut call = OpenCall {
            replica: Arc::clone(replica),
            account: Arc::clone(account),
            secret: caller.secret,
            tier: *tier,
            reservation: 0,
            holds: None,
            subject,
            route: None,
            ticket,
            first_byte: None,
            meter: meter.map(|(payer, budget)| (payer, budget.period)),
        };
        if let Some(shared) = replica.shared.as_ref().filter(|_| *tier != UNLIMITED).cloned() {
            return Ok(Admitted::Later(Box::pin(async move {
                let opened = shared.open(&call.account, &call.tier, tokens, meter, now).await;
                let verdict = opened.map(|(holds, standing)| {
                    call.holds = Some(Box::new(holds));
                    standing
                });
                call.conclude(verdict, now)
            })));
        }
        let uptime = replica.uptime_ms(self.now);
        let opened = match meter.and_then(|(payer, budget)| replica.meters.wait(payer, &budget, now)) {
            Some(wait) => Err(account.spending.lock().over_budget(tier, wait, uptime)),
            None => account.spending.lock().open(tier, tokens, uptime),
        };
        let verdict = opened.map(|(reservation, standing)| {
            call.reservation = reservation;
            standing
        });
        call.conclude(verdict, now).map(Admitted::Now)
    }

    /// For a known caller's request that never came to [`Self::admit`]. It is activity, and no usage.
    pub fn note_refusal(&self, caller: &Credential, subject: Subject, ticket: Ticket, ending: Ending) {
        let (account, at, counts) = (Arc::clone(caller.account()), self.now.wall, Counts::default());
        let (route, first_byte) = (None, None);
        self.replica.ledger.record(Ended { account, subject, route, ticket, first_byte, at, counts, ending });
    }
}

impl OpenCall {
    fn conclude(self, verdict: Result<Standing, Refusal>, at: Time) -> Result<Permit, Refusal> {
        let refusal = match verdict {
            Ok(standing) => return Ok(Permit { call: Some(self), standing, withdrawal: None }),
            Err(refusal) => refusal,
        };
        if let Self { replica, account, subject: Some(subject), route, ticket, first_byte, .. } = self {
            let counts = Counts { requests: 1, errors: 1, ..Counts::default() };
            let code =
                if matches!(subject, Subject::Model(_)) { refusal.model_code() } else { Refusal::AGENT_CODE };
            let ending = Ending::new(Outcome::Refused, Some(429)).with_code(code);
            replica.ledger.record(Ended { account, subject, route, ticket, first_byte, at, counts, ending });
        }
        Err(refusal)
    }
}

/// The error codes that callers are told.
impl Refusal {
    pub const AGENT_CODE: &str = "rate_limited";

    pub const fn model_code(&self) -> &'static str {
        if matches!(self.limit, Limit::Budget) { "budget_exceeded" } else { "rate_limit_exceeded" }
    }
}

fn payer(account: &Account, scope: Scope) -> Payer {
    match scope {
        Scope::Key => Payer::key(&account.id),
        Scope::Owner => account.owner,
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
    /// Set up by the first poll, so that a plain call does not pay for it.
    withdrawal: Option<oneshot::Receiver<Withdrawal>>,
}

struct OpenCall {
    replica: Arc<Replica>,
    account: Arc<Account>,
    secret: Sha256,
    tier: TierEntry,
    reservation: u64,
    /// With shared limits, in place of the reservation.
    holds: Option<Box<Holds>>,
    subject: Option<Subject>,
    route: Option<Arc<str>>,
    ticket: Ticket,
    first_byte: Option<Time>,
    meter: Option<(Payer, Period)>,
}

impl Permit {
    /// The caller's allowances as of admission or, once settled, as of the end.
    pub const fn standing(&self) -> &Standing {
        &self.standing
    }

    /// For a call whose model is known only once a route has chosen it.
    pub fn record_as(&mut self, model: Arc<str>) {
        if let Some(OpenCall { subject: Some(Subject::Model(asked)), route, .. }) = &mut self.call {
            *route = Some(std::mem::replace(asked, model));
        }
    }

    /// Only the first call has an effect.
    pub fn note_first_byte(&mut self) {
        if let Some(call) = &mut self.call {
            call.first_byte.get_or_insert_with(Time::now);
        }
    }

    /// Ready once a stream must end, and from then on.
    pub fn poll_withdrawn(&mut self, cx: &mut Context<'_>) -> Poll<Withdrawal> {
        let Some(OpenCall { replica, secret, .. }) = &self.call else { return Poll::Pending };
        let watch = || replica.streams.watch(*secret, || replica.served.load_full());
        let withdrawal = self.withdrawal.get_or_insert_with(watch);
        if withdrawal.is_terminated() {
            return Poll::Ready(Withdrawal::Secret);
        }
        Pin::new(withdrawal).poll(cx).map(|reason| reason.unwrap_or(Withdrawal::Shutdown))
    }

    /// Frees the slot, replaces the reservation by what was used, and records one request with these
    /// counts. Only the first settlement has any effect.
    pub fn settle(&mut self, counts: Counts, ending: Ending) {
        let Some(OpenCall {
            replica,
            account,
            tier,
            reservation,
            holds,
            subject,
            route,
            ticket,
            first_byte,
            meter,
            ..
        }) = self.call.take()
        else {
            return;
        };
        let (now, used) = (Moment::now(), counts.input_tokens.saturating_add(counts.output_tokens));
        self.standing = match holds {
            Some(holds) => holds.close(used, counts.cost),
            None => account.spending.lock().close(&tier, reservation, used, replica.uptime_ms(now)),
        };
        if let Some((payer, period)) = meter {
            replica.meters.charge(payer, period, counts.cost, now.wall);
        }
        if let Some(subject) = subject {
            let (at, counts) = (now.wall, Counts { requests: 1, ..counts });
            replica.ledger.record(Ended { account, subject, route, ticket, first_byte, at, counts, ending });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.settle(Counts::default(), Ending::new(Outcome::Cancelled, None));
    }
}
