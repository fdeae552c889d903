//! Reading a provider's answer, or one chunk of it, in a single pass.

use std::ops::Range;

use serde::Deserialize;

use super::errors;
use crate::fault::Fault;
use crate::json::{Invalid, Scanner};
use crate::tab::{Tab, Tokens};
use crate::upstream::Failure;

/// Far beyond any real answer. It only bounds what a broken provider can make the scanner hold.
const MAX_DEPTH: usize = 1024;

#[derive(Debug, Default)]
pub struct Findings {
    pub model_at: Option<Range<usize>>,
    pub usage: Option<Tokens>,
    pub has_usage: bool,
    pub has_error: bool,
    pub choices: u64,
    /// Choices that have a `finish_reason`.
    pub finished: u64,
    /// What the model wrote.
    pub text_bytes: u64,
}

impl Findings {
    pub fn scan(json: &[u8]) -> Result<Self, Invalid> {
        let (mut scanner, mut found) = (Scanner::new(json, MAX_DEPTH), Self::default());
        scanner.object(|scanner, name| {
            if name == br#""choices""# && scanner.peek() == Some(b'[') {
                return scanner.array(|scanner| found.scan_choice(json, scanner));
            }
            let at = scanner.value()?;
            let value = &json[at.clone()];
            match name {
                br#""model""# => found.model_at = Some(at),
                br#""usage""# if !is_nothing(value) => (found.has_usage, found.usage) = (true, tokens(value)),
                br#""error""# => found.has_error |= !is_nothing(value),
                // Older versions of vLLM put an error's fields at the top.
                br#""object""# => found.has_error |= value == br#""error""#,
                _ => {}
            }
            Ok(())
        })?;
        scanner.end().map(|()| found)
    }

    fn scan_choice(&mut self, json: &[u8], scanner: &mut Scanner<'_>) -> Result<(), Invalid> {
        self.choices += 1;
        scanner.object(|scanner, name| {
            let weight_before = scanner.weight();
            let value = &json[scanner.value()?];
            match name {
                br#""delta""# | br#""message""# | br#""text""# => {
                    self.text_bytes += scanner.weight() - weight_before
                }
                br#""finish_reason""# => self.finished += u64::from(!is_nothing(value)),
                _ => {}
            }
            Ok(())
        })
    }
}

fn is_nothing(json: &[u8]) -> bool {
    matches!(json, b"null" | b"\"\"" | b"{}" | b"false")
}

/// `None` where the provider sent a placeholder: no call uses no tokens at all.
fn tokens(usage: &[u8]) -> Option<Tokens> {
    #[derive(Deserialize)]
    struct Usage {
        prompt_tokens: Option<u64>,
        completion_tokens: Option<u64>,
        total_tokens: Option<u64>,
        prompt_tokens_details: Option<Details>,
        completion_tokens_details: Option<Details>,
    }

    #[derive(Deserialize)]
    struct Details {
        cached_tokens: Option<u64>,
        reasoning_tokens: Option<u64>,
    }

    let usage: Usage = serde_json::from_slice(usage).ok()?;
    let output = usage.completion_tokens.unwrap_or(0);
    let tokens = Tokens {
        input: usage.prompt_tokens.or_else(|| usage.total_tokens?.checked_sub(output)).unwrap_or(0),
        cached_input: usage.prompt_tokens_details.and_then(|details| details.cached_tokens).unwrap_or(0),
        output,
        reasoning: usage.completion_tokens_details.and_then(|details| details.reasoning_tokens).unwrap_or(0),
    };
    (tokens != Tokens::default()).then_some(tokens)
}

/// Puts a plain answer on the tab, and gives it the model's name as the caller knows it.
pub fn pass_on(mut answer: Vec<u8>, tab: &mut Tab) -> Result<Vec<u8>, Fault> {
    let found = Findings::scan(&answer).map_err(|_| tab.target().provider.blame(Failure::Malformed))?;
    if found.has_error {
        return Err(errors::reported(&tab.target().provider, &answer));
    }
    tab.add(found.text_bytes, found.usage);
    if let Some(at) = found.model_at {
        answer.splice(at, tab.target().name_json.bytes());
    }
    Ok(answer)
}
