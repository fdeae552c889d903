//! A provider's own count of tokens.

use serde::Deserialize;

/// The `usage` of every protocol. A stream may spread it over several events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    input: Option<u64>,
    /// Anthropic's cache counts come on top of its input.
    cache_read: Option<u64>,
    cache_written: Option<u64>,
    /// OpenAI's is a part of it.
    cached_part: Option<u64>,
    output: Option<u64>,
    reasoning: Option<u64>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    thinking_tokens: Option<u64>,
}

impl Report {
    /// `None` where the provider sent a placeholder: no call uses no tokens at all.
    pub fn parse(json: &[u8]) -> Option<Self> {
        let usage: Usage = serde_json::from_slice(json).ok()?;
        let output = usage.completion_tokens.or(usage.output_tokens);
        let rest_of_total = || usage.total_tokens?.checked_sub(output.unwrap_or(0));
        // Gateways in front of Anthropic repeat its cache counts beside a total that holds them.
        let on_top = |count: Option<u64>| count.filter(|_| usage.prompt_tokens.is_none());
        let input_details = usage.prompt_tokens_details.or(usage.input_tokens_details);
        let output_details = usage.completion_tokens_details.or(usage.output_tokens_details);
        let report = Self {
            input: usage.prompt_tokens.or(usage.input_tokens).or_else(rest_of_total),
            cache_read: on_top(usage.cache_read_input_tokens),
            cache_written: on_top(usage.cache_creation_input_tokens),
            cached_part: input_details.and_then(|details| details.cached_tokens),
            output,
            reasoning: output_details
                .and_then(|details| details.reasoning_tokens.or(details.thinking_tokens)),
        };
        (report.input().unwrap_or(0) > 0 || report.output() > 0).then_some(report)
    }

    /// A later value replaces an earlier one.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            input: self.input.or(earlier.input),
            cache_read: self.cache_read.or(earlier.cache_read),
            cache_written: self.cache_written.or(earlier.cache_written),
            cached_part: self.cached_part.or(earlier.cached_part),
            output: self.output.or(earlier.output),
            reasoning: self.reasoning.or(earlier.reasoning),
        }
    }

    /// With all that came from a cache or went into one.
    pub fn input(&self) -> Option<u64> {
        [self.input, self.cache_read, self.cache_written].into_iter().flatten().reduce(u64::saturating_add)
    }

    pub fn cached_input(&self) -> u64 {
        self.cached_part.or(self.cache_read).unwrap_or(0)
    }

    /// With the reasoning.
    pub fn output(&self) -> u64 {
        self.output.unwrap_or(0)
    }

    pub fn reasoning(&self) -> u64 {
        self.reasoning.unwrap_or(0)
    }
}
