//! What one call has used so far. However the call ends, its tab is settled exactly once.

use std::sync::Arc;
use std::task::{Context, Poll};

use pult_api::activity;
use pult_api::usage::Counts;
use pult_replica::{Ending, Permit, Standing};
use pult_telemetry::{Arrival, Call, Outcome};
use pult_upstream::{Attempt, Offer};

use crate::answer::{Findings, Report};
use crate::fault::Fault;
use crate::headers::RequestId;
use crate::json::BYTES_PER_TOKEN;
use crate::operation::Operation;
use crate::request::Request;

pub struct Tab {
    permit: Permit,
    offer: Arc<Offer>,
    attempt: Attempt,
    record: Call,
    /// Counting tokens uses none.
    is_free: bool,
    has_begun: bool,
    /// The status of an answer whose head has gone to the caller.
    sent: Option<u16>,
    estimated_input: u64,
    /// Since the last report.
    unreported_output: u64,
    report: Option<Report>,
    /// The last report is the provider's word on the whole answer so far.
    report_is_current: bool,
    settled: bool,
}

impl Tab {
    pub fn open(
        permit: Permit,
        offer: Arc<Offer>,
        attempt: Attempt,
        arrival: Arrival,
        request: &Request<'_>,
        id: &RequestId,
    ) -> Self {
        Self {
            permit,
            offer,
            record: Call::begin(arrival, request.operation.name_in_traces(), id.as_str(), &attempt.meter),
            attempt,
            is_free: request.operation == Operation::TokenCount,
            has_begun: false,
            sent: None,
            estimated_input: request.input_tokens,
            unreported_output: 0,
            report: None,
            report_is_current: false,
            settled: false,
        }
    }

    pub const fn attempt(&self) -> &Attempt {
        &self.attempt
    }

    pub const fn attempt_and_permit(&mut self) -> (&Attempt, &mut Permit) {
        (&self.attempt, &mut self.permit)
    }

    /// The model as the caller named it, as a JSON string.
    pub fn name_json(&self) -> &str {
        &self.offer.name_json
    }

    pub const fn standing(&self) -> Standing {
        *self.permit.standing()
    }

    pub fn poll_withdrawn(&mut self, cx: &mut Context<'_>) -> Poll<Fault> {
        self.permit.poll_withdrawn(cx).map(Fault::from)
    }

    pub const fn has_report(&self) -> bool {
        self.report.is_some()
    }

    pub const fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// At a stream's first good event, or a file's first bytes.
    pub fn begin(&mut self) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.record.stream_began();
            self.permit.note_first_byte();
        }
    }

    /// Notes an answer or an event of one.
    pub fn add(&mut self, found: &Findings<'_>) {
        if found.text_bytes > 0 {
            self.unreported_output += (found.text_bytes / BYTES_PER_TOKEN).max(1);
            self.report_is_current = false;
        }
        if let Some(report) = found.report {
            self.report = Some(self.report.map_or(report, |earlier| report.or(earlier)));
            if found.kind != b"message_start" {
                (self.unreported_output, self.report_is_current) = (0, true);
            }
        }
    }

    /// Holds the fault against the target, if it is the provider's.
    pub fn blame(&self, fault: &Fault) {
        if let Some(failure) = fault.failure() {
            self.attempt.failed(failure);
        }
    }

    pub fn retry(&mut self, next: Attempt) {
        self.record.retry(&next.meter);
        (self.attempt, self.unreported_output) = (next, 0);
    }

    pub const fn note_head_sent(&mut self) {
        self.sent = Some(200);
    }

    pub fn settle_as_served(&mut self) -> Standing {
        self.settle(Outcome::Served, Ending::new(activity::Outcome::Served, Some(200)))
    }

    pub fn settle_with(&mut self, fault: &Fault) -> Standing {
        self.settle(fault.outcome(), fault.ending(self.sent))
    }

    fn settle(&mut self, outcome: Outcome, ending: Ending) -> Standing {
        if !std::mem::replace(&mut self.settled, true) {
            let outcome = match outcome {
                Outcome::Failed if self.has_begun => Outcome::BrokeOff,
                other => other,
            };
            if self.has_begun && matches!(outcome, Outcome::Served | Outcome::Cancelled) {
                self.attempt.succeeded();
            }
            let counts = self.counts(outcome);
            if self.offer.is_route() && !self.is_free {
                self.permit.record_as(Arc::clone(&self.attempt.model_id));
            }
            self.record.finish(outcome, &counts);
            self.permit.settle(counts, ending);
        }
        self.standing()
    }

    fn counts(&self, outcome: Outcome) -> Counts {
        let is_error = !matches!(outcome, Outcome::Served | Outcome::Cancelled);
        let mut counts = Counts { requests: 1, errors: is_error.into(), ..Counts::default() };
        let failed_before_any_answer =
            is_error && outcome != Outcome::Withdrawn && !self.has_begun && self.report.is_none();
        if self.is_free || failed_before_any_answer {
            return counts;
        }
        let report = self.report.unwrap_or_default();
        let reported_input = report.input().filter(|input| *input > 0 || self.report_is_current);
        counts.estimated_requests = (!self.report_is_current || reported_input.is_none()).into();
        counts.input_tokens = reported_input.unwrap_or(self.estimated_input);
        counts.cached_input_tokens = report.cached_input().min(counts.input_tokens);
        counts.output_tokens = report.output().saturating_add(self.unreported_output);
        counts.reasoning_tokens = report.reasoning().min(counts.output_tokens);
        if let Some(price) = self.attempt.price {
            counts.cost = price.cost(
                counts.input_tokens,
                counts.cached_input_tokens,
                report.written_input(),
                counts.output_tokens,
            );
        }
        counts
    }
}

impl Drop for Tab {
    /// The caller hung up. The provider has been at work all the same.
    fn drop(&mut self) {
        self.settle(Outcome::Cancelled, Ending::new(activity::Outcome::Cancelled, self.sent));
    }
}
