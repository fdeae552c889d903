//! The few fields of a request that the gateway acts on, and the two edits that it makes.

use std::borrow::Cow;
use std::ops::Range;

use super::Operation;
use crate::fault::Fault;
use crate::json::{BYTES_PER_TOKEN, Invalid, Scanner};

/// Fields that decide what is granted, reserved or counted. Parsers disagree on which of two such
/// members wins, and Go's ignores letter case, so each may appear once, in its proper spelling.
const GUARDED: [&str; 6] = ["model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "n"];

/// Text to put in place of a part of the body.
type Edit<'a> = (Range<usize>, &'a str);

#[derive(Debug)]
pub struct Request<'a> {
    pub operation: Operation,
    pub body: &'a [u8],
    pub model: Cow<'a, str>,
    pub stream: bool,
    /// The caller itself asked for a stream's usage chunk.
    pub wants_usage: bool,
    /// An estimate.
    pub input_tokens: u64,
    /// For each choice.
    pub max_output_tokens: Option<u64>,
    /// How many choices the answer will have.
    pub choices: u64,
    model_at: Range<usize>,
    usage_edit: Edit<'static>,
}

impl<'a> Request<'a> {
    pub fn scan(operation: Operation, body: &'a [u8], max_depth: usize) -> Result<Self, Fault> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut scanner = Scanner::new(body, max_depth);
        let (mut guarded, mut input_weight, mut prompts) = ([const { None }; GUARDED.len()], 0, 1);
        scanner.object(|scanner, name| {
            if let Some(index) = guarded_index(name, &GUARDED)? {
                return match guarded[index].replace(scanner.value()?) {
                    None => Ok(()),
                    Some(_) => Err(Fault::bad_field(GUARDED[index], "appears more than once")),
                };
            }
            let (first, weight_before) = (scanner.peek(), scanner.weight());
            if name == br#""prompt""# && first == Some(b'[') {
                prompts = count_prompts(scanner)?;
            } else {
                scanner.value()?;
            }
            // A number on its own is a setting.
            if matches!(first, Some(b'"' | b'[' | b'{')) {
                input_weight += scanner.weight() - weight_before;
            }
            Ok(())
        })?;
        let closing_brace = scanner.position() - 1;
        scanner.end()?;

        let [model_at, stream, stream_options, max_tokens, max_completion_tokens, n] = guarded;
        let model_at = model_at.ok_or_else(|| Fault::bad_field("model", "is missing"))?;
        let model =
            text(&body[model_at.clone()]).ok_or_else(|| Fault::bad_field("model", "must be a string"))?;
        let stream = flag("stream", stream.map(|at| &body[at]))? && operation != Operation::Embedding;
        let at_end = closing_brace..closing_brace;
        let usage_edit = match stream_options {
            _ if !stream => None,
            None => Some((at_end.clone(), r#","stream_options":{"include_usage":true}"#)),
            Some(options) => ask_for_usage(body, options)?,
        };
        let count = |at: Option<Range<usize>>| count(&body[at?]);
        Ok(Self {
            operation,
            body,
            model,
            stream,
            wants_usage: stream && usage_edit.is_none(),
            input_tokens: input_weight.div_ceil(BYTES_PER_TOKEN).max(1),
            max_output_tokens: count(max_tokens).max(count(max_completion_tokens)),
            choices: count(n).unwrap_or(1).saturating_mul(prompts),
            model_at,
            usage_edit: usage_edit.unwrap_or((at_end, "")),
        })
    }

    /// Without a cap on its output, a call reserves its input alone and pays for the rest at its end.
    pub fn tokens_to_reserve(&self) -> u64 {
        self.input_tokens.saturating_add(self.max_output_tokens.unwrap_or(0).saturating_mul(self.choices))
    }

    /// The body to send on, in pieces: the caller's own bytes around the two edits.
    pub fn for_upstream(&'a self, model_json: &'a str) -> [&'a [u8]; 5] {
        let mut edits = [(self.model_at.clone(), model_json), self.usage_edit.clone()];
        edits.sort_unstable_by_key(|(at, _)| at.start);
        let [(first, first_text), (second, second_text)] = edits;
        [
            &self.body[..first.start],
            first_text.as_bytes(),
            &self.body[first.end..second.start],
            second_text.as_bytes(),
            &self.body[second.end..],
        ]
    }
}

/// Which of `names` a member's quoted name means. A near miss that some parser would accept is refused.
fn guarded_index(quoted: &[u8], names: &[&str]) -> Result<Option<usize>, Fault> {
    let index_of = |name: &[u8]| names.iter().position(|guarded| guarded.as_bytes() == name);
    let raw = &quoted[1..quoted.len() - 1];
    if raw.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        return Ok(index_of(raw));
    }
    let name =
        text(quoted).ok_or_else(|| Fault::bad_field(&String::from_utf8_lossy(raw), "is not a valid name"))?;
    // Through upper case, so that the long s folds as it does in Go. C parsers stop at a NUL.
    let folded = name.split('\0').next().unwrap_or_default().to_uppercase().to_lowercase();
    match index_of(folded.as_bytes()) {
        Some(_) if folded != name => Err(Fault::bad_field(&folded, "must be spelled exactly so")),
        index => Ok(index),
    }
}

/// A list of strings or of token lists is a batch. A list of numbers is one prompt.
fn count_prompts(scanner: &mut Scanner<'_>) -> Result<u64, Invalid> {
    let mut prompts = 0;
    scanner.array(|scanner| {
        prompts += u64::from(matches!(scanner.peek(), Some(b'"' | b'[')));
        scanner.value().map(drop)
    })?;
    Ok(prompts.max(1))
}

/// The edit that sets `include_usage` within these options, unless it is set already.
fn ask_for_usage(body: &[u8], options: Range<usize>) -> Result<Option<Edit<'static>>, Fault> {
    const FIELD: &str = "stream_options.include_usage";
    match body[options.start] {
        b'n' => return Ok(Some((options, r#"{"include_usage":true}"#))),
        b'{' => {}
        _ => return Err(Fault::bad_field("stream_options", "must be an object")),
    }
    let (mut found, mut empty) = (None, true);
    Scanner::new(&body[options.clone()], usize::MAX).object(|scanner, name| {
        let value = scanner.value()?;
        empty = false;
        if guarded_index(name, &["include_usage"])?.is_some()
            && found.replace(options.start + value.start..options.start + value.end).is_some()
        {
            return Err(Fault::bad_field(FIELD, "appears more than once"));
        }
        Ok(())
    })?;
    let at_end = options.end - 1..options.end - 1;
    Ok(match found {
        Some(at) => (!flag(FIELD, Some(&body[at.clone()]))?).then_some((at, "true")),
        None if empty => Some((at_end, r#""include_usage":true"#)),
        None => Some((at_end, r#","include_usage":true"#)),
    })
}

fn text(json: &[u8]) -> Option<Cow<'_, str>> {
    let unescaped = serde_json::from_slice(json).map(Cow::Borrowed);
    unescaped.or_else(|_| serde_json::from_slice(json).map(Cow::Owned)).ok()
}

/// Strict, because some servers would take `"true"` or `1` as true and then stream uncounted.
fn flag(field: &str, json: Option<&[u8]>) -> Result<bool, Fault> {
    match json {
        Some(b"true") => Ok(true),
        None | Some(b"false" | b"null") => Ok(false),
        Some(_) => Err(Fault::bad_field(field, "must be true or false")),
    }
}

/// Lenient, because those servers take `60.0` and `"60"` too. Below 1 is "no limit" to some, and
/// nonsense is the provider's to refuse.
fn count(json: &[u8]) -> Option<u64> {
    let number: f64 = str::from_utf8(json).ok()?.trim_matches('"').parse().ok()?;
    (number >= 1.0).then_some(number as u64)
}

#[cfg(test)]
mod tests;
