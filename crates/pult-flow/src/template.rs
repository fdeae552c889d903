//! Prompt templates, in Langflow's two styles.

use std::collections::HashMap;
use std::mem;

const MAX_VARIABLES: usize = 256;
/// A variable is a field of its node, and cannot take the name of one that is already there.
const RESERVED: [&str; 3] = ["code", "template", "use_double_brackets"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Brackets {
    /// `{name}`, with `{{` and `}}` for the braces themselves.
    Single,
    /// `{{name}}`; single braces are text.
    Double,
    /// As `Single`, where the names are those of a record's values, and so may be any words.
    Columns,
}

#[derive(Debug, Default)]
pub(crate) struct Template {
    variables: Vec<String>,
    /// Each is text, and then the variable with that index.
    pieces: Vec<(String, usize)>,
    tail: String,
}

/// It gives a position and never the text, which may be a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("at line {line}, column {column}, {fault}")]
pub(crate) struct TemplateError {
    line: usize,
    column: usize,
    fault: Fault,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("a brace is not part of a {{variable}}; write {{{{ or }}}} for a plain brace")]
    StrayBrace,
    #[error("double braces hold something other than a name; write {{{{variable}}}}, with no spaces")]
    NotAName,
    #[error("a variable has a name that Langflow reserves; rename it")]
    Reserved,
    #[error("the template passes the limit of {MAX_VARIABLES} variables; split it")]
    TooManyVariables,
}

enum Token<'a> {
    Text(&'a str),
    Variable(&'a str),
}

impl Template {
    pub fn parse(source: &str, brackets: Brackets) -> Result<Self, TemplateError> {
        let mut template = Self::default();
        let mut indexes = HashMap::new();
        let mut rest = source;
        while !rest.is_empty() {
            let located = |fault| TemplateError::after(&source[..source.len() - rest.len()], fault);
            let (token, after) = match brackets {
                Brackets::Single => {
                    single_token(rest, |character| character.is_alphanumeric() || character == '-')
                }
                Brackets::Columns => single_token(rest, |character| !"{:![.".contains(character)),
                Brackets::Double => double_token(rest),
            }
            .map_err(located)?;
            match token {
                Token::Text(text) => template.tail.push_str(text),
                Token::Variable(name) if brackets != Brackets::Columns && RESERVED.contains(&name) => {
                    return Err(located(Fault::Reserved));
                }
                Token::Variable(name) => {
                    let index = *indexes.entry(name).or_insert_with(|| {
                        template.variables.push(name.to_owned());
                        template.variables.len() - 1
                    });
                    if index == MAX_VARIABLES {
                        return Err(located(Fault::TooManyVariables));
                    }
                    template.pieces.push((mem::take(&mut template.tail), index));
                }
            }
            rest = after;
        }
        Ok(template)
    }

    /// Each name once, in the order of first use.
    pub fn variables(&self) -> &[String] {
        &self.variables
    }

    /// Puts in one value for each of [`Self::variables`]. A value is never read as a template.
    /// A result over `limit` bytes is `None`, and is not built.
    pub fn fill(&self, values: &[&str], limit: usize) -> Option<String> {
        let pieces = self.pieces.iter().flat_map(|(text, variable)| [text.as_str(), values[*variable]]);
        let pieces = pieces.chain([self.tail.as_str()]);
        let length = pieces.clone().map(str::len).fold(0, usize::saturating_add);
        (length <= limit).then(|| pieces.collect())
    }
}

impl TemplateError {
    fn after(before: &str, fault: Fault) -> Self {
        let line = before.rsplit('\n').next().unwrap_or_default();
        Self { line: before.matches('\n').count() + 1, column: line.chars().count() + 1, fault }
    }
}

fn single_token(text: &str, allowed: fn(char) -> bool) -> Result<(Token<'_>, &str), Fault> {
    if text.starts_with("{{") || text.starts_with("}}") {
        return Ok((Token::Text(&text[..1]), &text[2..]));
    }
    let (plain, rest) = text.split_at(text.find(['{', '}']).unwrap_or(text.len()));
    if !plain.is_empty() {
        return Ok((Token::Text(plain), rest));
    }
    let variable = text.strip_prefix('{').and_then(|inner| inner.split_once('}'));
    let (name, rest) = variable.filter(|(name, _)| is_name(name, allowed)).ok_or(Fault::StrayBrace)?;
    Ok((Token::Variable(name), rest))
}

fn double_token(text: &str) -> Result<(Token<'_>, &str), Fault> {
    let (plain, rest) = text.split_at(text.find("{{").unwrap_or(text.len()));
    if !plain.is_empty() {
        return Ok((Token::Text(plain), rest));
    }
    match text[2..].split_once("}}") {
        None => Ok((Token::Text(text), "")),
        Some((name, rest)) if is_name(name, |character| character.is_ascii_alphanumeric()) => {
            Ok((Token::Variable(name), rest))
        }
        Some(_) => Err(Fault::NotAName),
    }
}

fn is_name(name: &str, allowed: fn(char) -> bool) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character == '_' || allowed(character))
}

#[cfg(test)]
mod tests;
