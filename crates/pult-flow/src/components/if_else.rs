//! If-Else: one of two branches, chosen by comparing texts.

use std::sync::Arc;

use regex_lite::{Regex, RegexBuilder};

use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::finding::FindingKind::Structure;
use crate::payload::Payload;
use crate::run::{Input, Run, Source, StepError};

pub(super) const KIND: Kind = Kind {
    name: "ConditionalRouter",
    aliases: &[],
    title: "If-Else",
    outputs: &["true_result", "false_result"],
    offers: &[],
    read,
};

/// A match takes time in proportion to the compiled pattern times the text.
const MAX_REGEX_BYTES: usize = 32 << 10;
const BAD_REGEX: &str = "is not a regular expression that pult runs; keep it short, with no lookaround and no \
                         backreference";

#[derive(Clone, Copy, Debug)]
enum Operator {
    Text(fn(&str, &str) -> bool),
    Number(fn(&f64, &f64) -> bool),
    Regex,
}

impl Operator {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "equals" => Self::Text(|text, other| text == other),
            "not equals" => Self::Text(|text, other| text != other),
            "contains" => Self::Text(|text, other| text.contains(other)),
            "starts with" => Self::Text(|text, other| text.starts_with(other)),
            "ends with" => Self::Text(|text, other| text.ends_with(other)),
            "less than" => Self::Number(f64::lt),
            "less than or equal" => Self::Number(f64::le),
            "greater than" => Self::Number(f64::gt),
            "greater than or equal" => Self::Number(f64::ge),
            "regex" => Self::Regex,
            _ => return None,
        })
    }
}

#[derive(Debug)]
struct IfElse {
    text: Input,
    operator: Operator,
    other: Input,
    is_case_sensitive: bool,
    if_true: Input,
    if_false: Input,
    takes_files: bool,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    let operator =
        fields.parsed("operator", "an operator of If-Else", |name| Operator::named(name.as_str()?));
    let other = fields.input("match_text");
    if let (Some(Operator::Regex), Source::Stored(pattern)) = (operator, &other.source)
        && regex(&pattern.to_text()).is_none()
    {
        fields.report(Structure, "match_text", BAD_REGEX);
    }
    Box::new(IfElse {
        text: fields.input("input_text"),
        operator: operator.unwrap_or(Operator::Text(|text, other| text == other)),
        other,
        is_case_sensitive: fields.flag_or("case_sensitive", true),
        if_true: fields.input("true_case_message"),
        if_false: fields.input("false_case_message"),
        takes_files: fields.gets_files("true_case_message") || fields.gets_files("false_case_message"),
    })
}

fn regex(pattern: &str) -> Option<Regex> {
    RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build().ok()
}

impl IfElse {
    async fn holds(&self, text: Arc<str>, other: &str) -> Result<bool, StepError> {
        let number = |text: &str| text.trim().parse::<f64>().ok();
        Ok(match self.operator {
            Operator::Text(test) if self.is_case_sensitive => test(&text, other),
            Operator::Text(test) => test(&text.to_lowercase(), &other.to_lowercase()),
            Operator::Number(test) => number(&text).zip(number(other)).is_some_and(|(a, b)| test(&a, &b)),
            Operator::Regex => {
                let regex =
                    regex(other).ok_or_else(|| StepError::Failed(format!("its match_text {BAD_REGEX}")))?;
                // As Python's `re.match`, only at the start.
                let test = move || regex.find(&text).is_some_and(|found| found.start() == 0);
                tokio::task::spawn_blocking(test).await.map_err(StepError::failed)?
            }
        })
    }
}

impl Component for IfElse {
    fn run<'a>(&'a self, run: Run<'a>, output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let text = run.text(&self.text);
            let holds = self.holds(Arc::clone(&text), &run.text(&self.other)).await?;
            if holds != (output == "true_result") {
                return Ok(Payload::LeftOut);
            }
            let message = run.message(if holds { &self.if_true } else { &self.if_false });
            let is_blank = message.text.is_empty() && message.files.is_empty();
            Ok(if is_blank { Payload::text(text) } else { Payload::Message(message) })
        })
    }

    fn takes_files(&self) -> bool {
        self.takes_files
    }
}
