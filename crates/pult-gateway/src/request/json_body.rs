//! A request in JSON. It goes on as the caller's own bytes, around a few edits.

use std::ops::Range;

use super::guard::{self, count, flag, set_once};
use super::{Content, Pieces, Request, other_models};
use crate::fault::Fault;
use crate::json::{BYTES_PER_TOKEN, Invalid, Scanner};
use crate::operation::{Operation, Wire};

const GUARDED: [&str; 13] = [
    "model",
    "stream",
    "stream_options",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "n",
    "background",
    "models",
    "fallbacks",
    "svg",
    "tools",
    "priority",
];
const TOOLS: usize = GUARDED.len() - 2;
const PRIORITY: usize = GUARDED.len() - 1;

/// Text to put in place of a part of the body.
type Edit<'a> = (Range<usize>, &'a str);

#[derive(Debug)]
pub struct JsonBody<'a> {
    pub bytes: &'a [u8],
    model_at: Range<usize>,
    usage_edit: Option<Edit<'static>>,
    /// The whole member, with a comma.
    priority_at: Option<Range<usize>>,
    closing_brace: usize,
}

impl<'a> Request<'a> {
    pub fn scan(operation: Operation, body: &'a [u8], max_depth: usize) -> Result<Self, Fault> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut scanner = Scanner::new(body, max_depth);
        let (mut guarded, mut input_weight, mut prompts) = ([const { None }; GUARDED.len()], 0, 1);
        let (mut last_end, mut before_priority) = (None, None);
        scanner.object(|scanner, name| {
            let (first, weight_before) = (scanner.peek(), scanner.weight());
            if let Some(index) = guard::index_of_member(name, &GUARDED)? {
                set_once(&mut guarded[index], scanner.value()?, GUARDED[index])?;
                match index {
                    PRIORITY => before_priority = last_end,
                    TOOLS => input_weight += scanner.weight() - weight_before,
                    _ => {}
                }
            } else {
                if first == Some(b'[') && guard::is_named(name, "prompt") {
                    // Of two, a provider may take either.
                    prompts = count_prompts(scanner)?.max(prompts);
                } else {
                    scanner.value()?;
                }
                // A number on its own is a setting.
                if matches!(first, Some(b'"' | b'[' | b'{')) {
                    input_weight += scanner.weight() - weight_before;
                }
            }
            last_end = Some(scanner.position());
            Ok::<_, Fault>(())
        })?;
        let closing_brace = scanner.position() - 1;
        scanner.end()?;

        let [
            model_at,
            stream,
            stream_options,
            caps @ ..,
            n,
            background,
            models,
            fallbacks,
            svg,
            tools,
            priority,
        ] = guarded;
        let value = |at: Option<Range<usize>>| at.map(|at| &body[at]);
        let model_at = model_at.ok_or_else(|| Fault::bad_field("model", "is missing"))?;
        let model = guard::text(&body[model_at.clone()])
            .ok_or_else(|| Fault::bad_field("model", "must be a string"))?;
        if operation == Operation::Response && flag("background", value(background))? {
            return Err(Fault::bad_field(
                "background",
                "is not supported, since its usage cannot be counted",
            ));
        }
        other_models::refuse_list("models", value(models))?;
        other_models::refuse_list("fallbacks", value(fallbacks))?;
        value(svg).map_or(Ok(()), |svg| other_models::refuse_in(svg, || "svg".into()))?;
        let has_server_tools = matches!(operation, Operation::Message | Operation::Response);
        value(tools).filter(|_| has_server_tools).map_or(Ok(()), other_models::refuse_in_tools)?;
        let stream = flag("stream", value(stream))? && operation.wire().is_some();
        let has_choices = operation.wire() == Some(Wire::Choices);
        let usage_edit = match stream_options {
            _ if !(stream && has_choices) => None,
            None => Some((closing_brace..closing_brace, r#","stream_options":{"include_usage":true}"#)),
            Some(options) => ask_for_usage(body, options)?,
        };
        let choices = value(n).and_then(count).unwrap_or(1).saturating_mul(prompts);
        let priority_at = priority.map(|at| member_with_comma(body, before_priority, at.end));
        Ok(Self {
            operation,
            model,
            stream,
            wants_usage: stream && usage_edit.is_none(),
            input_tokens: input_weight.div_ceil(BYTES_PER_TOKEN).max(1),
            max_output_tokens: caps.into_iter().filter_map(value).filter_map(count).max(),
            choices: if has_choices { choices } else { 1 },
            content: Content::Json(JsonBody {
                bytes: body,
                model_at,
                usage_edit,
                priority_at,
                closing_brace,
            }),
        })
    }
}

impl JsonBody<'_> {
    /// `more_members` is empty, or starts with a comma.
    pub fn for_upstream<'a>(&'a self, model_json: &'a str, more_members: &'a str) -> Pieces<'a> {
        let at_end = || (self.closing_brace..self.closing_brace, "");
        let mut edits = [
            (self.model_at.clone(), model_json),
            self.priority_at.clone().map_or_else(at_end, |at| (at, "")),
            self.usage_edit.clone().unwrap_or_else(at_end),
            (at_end().0, more_members),
        ];
        edits.sort_unstable_by_key(|(at, _)| at.start);
        let (mut pieces, mut done) = (Pieces::new(), 0);
        for (at, text) in edits.into_iter().filter(|(at, text)| !(at.is_empty() && text.is_empty())) {
            pieces.extend_from_slice(&[&self.bytes[done..at.start], text.as_bytes()]);
            done = at.end;
        }
        pieces.push(&self.bytes[done..]);
        pieces
    }
}

/// From the end of the member before. A first member takes the comma after it instead, and there is
/// one, since the body has a `model` too.
fn member_with_comma(body: &[u8], previous_end: Option<usize>, end: usize) -> Range<usize> {
    let past = |byte, from: usize| memchr::memchr(byte, &body[from..]).map_or(from, |at| from + at + 1);
    previous_end.map_or_else(|| past(b'{', 0)..past(b',', end), |start| start..end)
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
        match guard::index_of_member(name, &["include_usage"])? {
            Some(_) => set_once(&mut found, options.start + value.start..options.start + value.end, FIELD),
            None => Ok(()),
        }
    })?;
    let at_end = options.end - 1..options.end - 1;
    Ok(match found {
        Some(at) => (!flag(FIELD, Some(&body[at.clone()]))?).then_some((at, "true")),
        None if empty => Some((at_end, r#""include_usage":true"#)),
        None => Some((at_end, r#","include_usage":true"#)),
    })
}
