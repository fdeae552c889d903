//! One Jinja expression, whose result is a value and not text.

use minijinja::{Environment, ErrorKind};

use super::{Limits, TemplateError, Value, sandbox, strict};

pub struct Expressions(Environment<'static>);

pub enum Unevaluated {
    /// It read something that is not there.
    Undefined(String),
    Failed(String),
}

impl Expressions {
    pub fn new(limits: Limits) -> Result<Self, TemplateError> {
        sandbox(limits).map(Self)
    }

    /// The variables that it reads, with their attributes: `event.type`. It fails on bad syntax.
    pub fn reads(&self, source: &str) -> Result<Vec<String>, TemplateError> {
        let expression = self.0.compile_expression_owned(source.to_owned())?;
        let is_global = |path: &String| self.0.globals().any(|(name, _)| name == path);
        let mut paths = Vec::from_iter(expression.undeclared_variables(true));
        paths.retain(|path| !is_global(path));
        paths.sort();
        Ok(paths)
    }

    /// Call it within [`super::apart`].
    pub fn evaluate(&self, source: &str, variables: &Value) -> Result<Value, Unevaluated> {
        let value =
            self.0.compile_expression_owned(source.to_owned()).and_then(|it| it.eval(variables.clone()));
        value.and_then(|value| strict::defined(&value).map(|()| value)).map_err(|error| {
            let is_undefined = error.kind() == ErrorKind::UndefinedError;
            let message = TemplateError::from(error).message;
            if is_undefined { Unevaluated::Undefined(message) } else { Unevaluated::Failed(message) }
        })
    }
}

impl Unevaluated {
    pub fn message(self) -> String {
        let (Self::Undefined(message) | Self::Failed(message)) = self;
        message
    }
}
