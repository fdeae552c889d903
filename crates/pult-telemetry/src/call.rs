//! The record of one call to a model.

use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use pult_api::usage::Counts;

use crate::meter::Meter;
use crate::span::{Draft, Parent};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Served,
    /// The caller hung up.
    Cancelled,
    /// The request was at fault.
    Rejected,
    /// The provider failed before any answer.
    Failed,
    TimedOut,
    /// The provider failed within its answer.
    BrokeOff,
    /// The key was withdrawn during a stream.
    Withdrawn,
}

impl Outcome {
    pub(crate) const ALL: [Self; 7] = [
        Self::Served,
        Self::Cancelled,
        Self::Rejected,
        Self::Failed,
        Self::TimedOut,
        Self::BrokeOff,
        Self::Withdrawn,
    ];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Served => "served",
            Self::Cancelled => "cancelled",
            Self::Rejected => "rejected",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::BrokeOff => "broke_off",
            Self::Withdrawn => "withdrawn",
        }
    }
}

/// What must be noted of a request before its model is known.
#[derive(Clone, Copy)]
pub struct Arrival {
    at: Instant,
    parent: Option<Parent>,
}

impl Arrival {
    pub fn now(headers: &HeaderMap) -> Self {
        Self { at: Instant::now(), parent: Parent::of(headers) }
    }
}

/// Recorded exactly once: at [`Call::finish`], or else as cancelled when it is dropped.
pub struct Call {
    meter: Arc<Meter>,
    arrived: Instant,
    stage: Stage,
    span: Option<Box<Draft>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Waiting,
    Streaming,
    Finished,
}

impl Call {
    /// `operation` is a `gen_ai.operation.name`, such as `chat`.
    pub fn begin(arrival: Arrival, operation: &'static str, request_id: &str, meter: &Arc<Meter>) -> Self {
        Self {
            meter: Arc::clone(meter),
            arrived: arrival.at,
            stage: Stage::Waiting,
            span: Draft::begin(arrival.parent, operation, request_id),
        }
    }

    /// The attempt so far has failed, and `next` is tried. There is no retry once a stream has begun.
    pub fn retry(&mut self, next: &Arc<Meter>) {
        if self.stage == Stage::Waiting {
            let failed = std::mem::replace(&mut self.meter, Arc::clone(next));
            failed.series().retries.increment(1);
            if let Some(span) = &mut self.span {
                span.retry(&failed);
            }
        }
    }

    pub fn stream_began(&mut self) {
        if self.stage == Stage::Waiting {
            self.stage = Stage::Streaming;
            let (series, waited) = (self.meter.series(), self.arrived.elapsed());
            series.open_streams.increment(1);
            series.first_byte.record(waited);
            if let Some(span) = &mut self.span {
                span.stream_began(waited);
            }
        }
    }

    pub fn finish(&mut self, outcome: Outcome, counts: &Counts) {
        let series = self.meter.series();
        match std::mem::replace(&mut self.stage, Stage::Finished) {
            Stage::Finished => return,
            Stage::Streaming => series.open_streams.decrement(1),
            Stage::Waiting => {}
        }
        let took = self.arrived.elapsed();
        series.count(outcome, counts, took.as_secs_f64());
        if let Some(span) = self.span.take() {
            span.end(&self.meter, outcome, counts, took);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.finish(Outcome::Cancelled, &Counts::default());
    }
}
