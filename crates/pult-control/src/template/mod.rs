//! Jinja templates that can read only what they are given, within limits of work and size.

mod expression;
mod methods;
mod strict;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt;

pub use expression::{Expressions, Unevaluated};
pub use minijinja::Value;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, ErrorKind};
use serde::Serialize;
use tokio::sync::oneshot;

use crate::error::{Error, Result};

const NAME: &str = "template";
/// A template can nest values as deeply as its fuel allows, and they are dropped recursively. Only
/// the part of the stack that is used takes memory.
const STACK: usize = 512 << 20;

#[derive(Clone, Copy)]
pub struct Limits {
    /// About one for each instruction, and for each 64 bytes that are made.
    pub fuel: u64,
    pub output_bytes: usize,
}

pub struct Template {
    environment: Environment<'static>,
    variables: HashSet<String>,
    output_bytes: usize,
}

#[derive(Debug)]
pub struct TemplateError {
    pub line: Option<usize>,
    pub message: String,
}

impl Template {
    /// Line ends become LF, as in Jinja2, and the final newline stays.
    pub fn compile(source: &str, limits: Limits) -> Result<Self, TemplateError> {
        let mut environment = sandbox(limits)?;
        environment.add_template_owned(NAME, source.trim_start_matches('\u{feff}').replace("\r\n", "\n"))?;
        let variables = environment.get_template(NAME)?.undeclared_variables(false);
        Ok(Self { environment, variables, output_bytes: limits.output_bytes })
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.variables.contains(variable)
    }

    /// Call it within [`apart`].
    pub fn render(&self, variables: &[(&str, &Value)]) -> Result<String, TemplateError> {
        let context = Value::from_pairs(variables.iter().map(|&(name, value)| (name, value.clone())));
        let text = self.environment.get_template(NAME)?.render(context)?;
        if text.len() > self.output_bytes {
            let message = format!("the result is larger than {} KiB", self.output_bytes >> 10);
            return Err(TemplateError { line: None, message });
        }
        Ok(text)
    }
}

fn sandbox(limits: Limits) -> Result<Environment<'static>, TemplateError> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(limits.fuel));
    // Only then does an error name the expression that was undefined.
    environment.set_debug(true);
    environment.remove_global("debug");
    strict::install(&mut environment);
    methods::install(&mut environment);
    Ok(environment)
}

/// Its clones share their data, so make it once for many renders.
pub fn value(data: &impl Serialize) -> Value {
    Value::from(minijinja::value::Serde(data))
}

/// Does the rendering on a thread that is fit for it.
pub async fn apart<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    let thread = std::thread::Builder::new().name("render".into()).stack_size(STACK);
    thread.spawn(move || drop(sender.send(work()))).map_err(Error::internal)?;
    receiver.await.map_err(Error::internal)
}

impl From<minijinja::Error> for TemplateError {
    fn from(error: minijinja::Error) -> Self {
        let message = match (error.kind(), error.detail()) {
            (ErrorKind::OutOfFuel, _) => "the template does more work than one render may".into(),
            (ErrorKind::UndefinedError, Some(detail)) => detail.into(),
            (kind, Some(detail)) => format!("{kind}: {detail}"),
            (kind, None) => kind.to_string(),
        };
        Self { line: error.line(), message: message.chars().take(300).collect() }
    }
}

impl fmt::Display for TemplateError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(formatter, "line {line}: {}", self.message),
            None => formatter.write_str(&self.message),
        }
    }
}
