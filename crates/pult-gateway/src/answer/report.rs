//! A provider's own count of tokens.

use serde::Deserialize;

/// The `usage` of every protocol. A stream may spread it over several events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    input: Option<u64>,
    /// Anthropic's cache counts come on top of its input.
    cache_read: Option<u64>,
    cache_written: Option<u64>,
    /// OpenAI's are parts of it.
    cached_part: Option<u64>,
    written_part: Option<u64>,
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
    iterations: Option<Vec<Iteration>>,
}

/// Anthropic leaves those of type `compaction` out of its totals.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Iteration {
    r#type: String,
    input_tokens: u64,
    output_tokens: u64,
    cache_read_input_tokens: u64,
    cache_creation_input_tokens: u64,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    thinking_tokens: Option<u64>,
}

impl Report {
    /// `None` where the provider sent a placeholder: no call uses no tokens at all.
    pub fn parse(json: &[u8]) -> Option<Self> {
        let usage: Usage = serde_json::from_slice(json).ok()?;
        // Gemini and xAI have their reasoning only in the total.
        let beyond_prompt =
            usage.total_tokens.zip(usage.prompt_tokens).and_then(|(total, prompt)| total.checked_sub(prompt));
        let output =
            usage.completion_tokens.map(|told| told.max(beyond_prompt.unwrap_or(0))).or(usage.output_tokens);
        let rest_of_total = || usage.total_tokens?.checked_sub(output.unwrap_or(0));
        // Gateways in front of Anthropic repeat its cache counts beside a total that holds them.
        let on_top = |count: Option<u64>| count.filter(|_| usage.prompt_tokens.is_none());
        let input_details = usage.prompt_tokens_details.or(usage.input_tokens_details);
        let output_details = usage.completion_tokens_details.or(usage.output_tokens_details);
        let mut report = Self {
            input: usage.prompt_tokens.or(usage.input_tokens).or_else(rest_of_total),
            cache_read: on_top(usage.cache_read_input_tokens),
            cache_written: on_top(usage.cache_creation_input_tokens),
            cached_part: input_details.as_ref().and_then(|details| details.cached_tokens),
            written_part: input_details.and_then(|details| details.cache_write_tokens),
            output,
            reasoning: output_details
                .and_then(|details| details.reasoning_tokens.or(details.thinking_tokens)),
        };
        for extra in usage.iterations.iter().flatten().filter(|it| it.r#type == "compaction") {
            report = report.plus(Self {
                input: Some(extra.input_tokens),
                cache_read: Some(extra.cache_read_input_tokens),
                cache_written: Some(extra.cache_creation_input_tokens),
                output: Some(extra.output_tokens),
                ..Self::default()
            });
        }
        (report.input().unwrap_or(0) > 0 || report.output() > 0).then_some(report)
    }

    /// A later value replaces an earlier one.
    pub fn or(self, earlier: Self) -> Self {
        self.combine(earlier, Option::or)
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, |one, other| one.into_iter().chain(other).reduce(u64::saturating_add))
    }

    fn combine(self, other: Self, by: fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            input: by(self.input, other.input),
            cache_read: by(self.cache_read, other.cache_read),
            cache_written: by(self.cache_written, other.cache_written),
            cached_part: by(self.cached_part, other.cached_part),
            written_part: by(self.written_part, other.written_part),
            output: by(self.output, other.output),
            reasoning: by(self.reasoning, other.reasoning),
        }
    }

    /// With all that came from a cache or went into one.
    pub fn input(&self) -> Option<u64> {
        [self.input, self.cache_read, self.cache_written].into_iter().flatten().reduce(u64::saturating_add)
    }

    pub fn cached_input(&self) -> u64 {
        self.cached_part.or(self.cache_read).unwrap_or(0)
    }

    pub fn written_input(&self) -> u64 {
        self.written_part.or(self.cache_written).unwrap_or(0)
    }

    /// With the reasoning.
    pub fn output(&self) -> u64 {
        self.output.unwrap_or(0)
    }

    pub fn reasoning(&self) -> u64 {
        self.reasoning.unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::answer::Findings;

    #[test]
    fn every_billed_token_is_counted_once() {
        let tokens = json!({"input_tokens": 10, "output_tokens": 5});
        let compaction = json!({"type": "compaction", "input_tokens": 900, "cache_read_input_tokens": 7, "output_tokens": 80});
        let iterations = json!([compaction, {"type": "message", "input_tokens": 10, "output_tokens": 5}]);
        for (answer, expected) in [
            (
                json!({"usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 215}}),
                (10, 0, 0, 205),
            ),
            (
                json!({"usage": {"prompt_tokens": 10, "cache_read_input_tokens": 8, "cache_creation_input_tokens": 1}}),
                (10, 0, 0, 0),
            ),
            (
                json!({"usage": {"input_tokens": 1, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 4}}),
                (7, 2, 4, 0),
            ),
            (
                json!({"usage": {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 2, "cache_write_tokens": 4}}}),
                (9, 2, 4, 0),
            ),
            (
                json!({"usage": {"input_tokens": 10, "output_tokens": 5, "iterations": iterations}}),
                (917, 7, 0, 85),
            ),
            (json!({"svg_usage": tokens, "usage": tokens}), (20, 0, 0, 10)),
        ] {
            let report = Findings::scan(answer.to_string().as_bytes()).unwrap().report.unwrap();
            let counts =
                (report.input().unwrap(), report.cached_input(), report.written_input(), report.output());
            assert_eq!(counts, expected, "{answer}");
        }
    }
}
