//! Reading a provider's answer, or one event of it, in a single pass.
//!
//! The protocols' names do not collide, so one reader serves them all.

use std::ops::Range;

use super::Report;
use crate::json::{Invalid, Scanner};

/// Far beyond any real answer. It only bounds what a broken provider can make the scanner hold.
const MAX_DEPTH: usize = 1024;

#[derive(Debug, Default)]
pub struct Findings<'a> {
    /// Its `type`, without the quotes.
    pub kind: &'a [u8],
    /// Of an event of Responses, as written.
    pub sequence_number: &'a [u8],
    pub model_at: Option<Range<usize>>,
    pub report: Option<Report>,
    pub has_usage: bool,
    pub has_error: bool,
    pub choices: u64,
    /// Choices that have a `finish_reason`, or 1 for a `stop_reason`.
    pub finished: u64,
    /// What the model wrote.
    pub text_bytes: u64,
}

impl<'a> Findings<'a> {
    pub fn scan(json: &'a [u8]) -> Result<Self, Invalid> {
        let (mut scanner, mut found) = (Scanner::new(json, MAX_DEPTH), Self::default());
        scanner.object(|scanner, name| match (name, scanner.peek()) {
            (br#""choices""#, Some(b'[')) => scanner.array(|scanner| found.scan_choice(json, scanner)),
            (br#""delta""#, Some(b'{')) => found.scan_delta(json, scanner),
            // Events of Messages and of Responses hold the answer as it stands.
            (br#""message""# | br#""response""#, Some(b'{')) => scanner.object(|scanner, name| {
                found.note(name, json, scanner.value()?);
                Ok(())
            }),
            _ => {
                let weight_before = scanner.weight();
                let at = scanner.value()?;
                match name {
                    br#""sequence_number""# => found.sequence_number = &json[at],
                    br#""type""# => found.kind = unquoted(&json[at]),
                    br#""delta""# | br#""content""# | br#""output""# => {
                        found.text_bytes += scanner.weight() - weight_before;
                    }
                    _ => found.note(name, json, at),
                }
                Ok(())
            }
        })?;
        found.has_error |= found.kind == b"error";
        scanner.end().map(|()| found)
    }

    #[inline]
    fn note(&mut self, name: &[u8], json: &[u8], at: Range<usize>) {
        let value = &json[at.clone()];
        match name {
            br#""model""# => self.model_at = Some(at),
            br#""usage""# | br#""svg_usage""# if !is_nothing(value) => {
                self.has_usage = true;
                self.report = Report::parse(value).into_iter().chain(self.report).reduce(Report::plus);
            }
            br#""error""# => self.has_error |= !is_nothing(value),
            // Older versions of vLLM put an error's fields at the top.
            br#""object""# => self.has_error |= value == br#""error""#,
            _ => {}
        }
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

    fn scan_delta(&mut self, json: &[u8], scanner: &mut Scanner<'_>) -> Result<(), Invalid> {
        scanner.object(|scanner, name| {
            let weight_before = scanner.weight();
            let value = &json[scanner.value()?];
            match name {
                br#""text""# | br#""thinking""# | br#""partial_json""# => {
                    self.text_bytes += scanner.weight() - weight_before
                }
                br#""stop_reason""# => self.finished += u64::from(!is_nothing(value)),
                _ => {}
            }
            Ok(())
        })
    }
}

fn is_nothing(json: &[u8]) -> bool {
    matches!(json, b"null" | b"\"\"" | b"{}" | b"false")
}

fn unquoted(json: &[u8]) -> &[u8] {
    if let [b'"', text @ .., b'"'] = json { text } else { &[] }
}
