//! What one call has used so far. However the call ends, its tab is settled exactly once.

use std::sync::Arc;

use pult_api::usage::Counts;
use pult_replica::{Permit, Standing};

use crate::json::BYTES_PER_TOKEN;
use crate::targets::Target;

/// Token counts in no protocol's terms. Each detail is a part of its total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub cached_input: u64,
    pub output: u64,
    pub reasoning: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// To its end, or until the caller hung up.
    Served,
    /// It failed after the model had begun.
    BrokeOff,
    /// It failed before any answer, and costs no tokens.
    Refused,
}

pub struct Tab {
    permit: Permit,
    target: Arc<Target>,
    estimated: Tokens,
    reported: Option<Tokens>,
    settled: bool,
}

impl Tab {
    pub fn new(permit: Permit, target: Arc<Target>, estimated_input: u64) -> Self {
        let estimated = Tokens { input: estimated_input, ..Tokens::default() };
        Self { permit, target, estimated, reported: None, settled: false }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub const fn standing(&self) -> Standing {
        *self.permit.standing()
    }

    /// Notes an answer or a chunk of one. A later report replaces an earlier one.
    pub fn add(&mut self, text_bytes: u64, reported: Option<Tokens>) {
        if text_bytes > 0 {
            self.estimated.output += (text_bytes / BYTES_PER_TOKEN).max(1);
        }
        self.reported = reported.or(self.reported);
    }

    pub fn settle(&mut self, ending: Ending) -> Standing {
        if !std::mem::replace(&mut self.settled, true) {
            let reported = if ending == Ending::Refused { Some(Tokens::default()) } else { self.reported };
            let Tokens { input, cached_input, output, reasoning } = reported.unwrap_or(self.estimated);
            self.permit.settle(Counts {
                requests: 1,
                errors: (ending != Ending::Served).into(),
                estimated_requests: reported.is_none().into(),
                input_tokens: input,
                cached_input_tokens: cached_input.min(input),
                output_tokens: output,
                reasoning_tokens: reasoning.min(output),
                cost: self
                    .target
                    .price
                    .map(|price| price.cost(input, cached_input, output))
                    .unwrap_or_default(),
            });
        }
        self.standing()
    }
}

impl Drop for Tab {
    /// The caller hung up. The provider has been at work all the same.
    fn drop(&mut self) {
        self.settle(Ending::Served);
    }
}
