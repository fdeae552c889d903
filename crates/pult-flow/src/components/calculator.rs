//! Calculator: arithmetic on floating-point numbers.

use serde_json::json;

use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::payload::Payload;
use crate::run::{Input, Run};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "CalculatorComponent",
    aliases: &[],
    title: "Calculator",
    outputs: &["result", TOOL_OUTPUT],
    offers: &[OFFER],
    read,
};

/// An Agent adds this tool with no node to describe it, and the model must read Langflow's words.
pub(super) const OFFER: Offer = Offer {
    name: "evaluate_expression",
    output: "result",
    description: "Perform basic arithmetic operations on a given expression.",
    arguments: &[(
        "expression",
        r#"{"default": "", "type": "string",
            "description": "The arithmetic expression to evaluate (e.g., '4*4*(33/22)+12-20')."}"#,
    )],
};

const MAX_DEPTH: usize = 100;

#[derive(Debug)]
pub(super) struct Calculator {
    pub expression: Input,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    Box::new(Calculator { expression: fields.input("expression") })
}

impl Component for Calculator {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        let expression = run.text(&self.expression);
        let result = match evaluate(&expression) {
            Ok(number) => {
                json!({"result": format!("{number:.6}").trim_end_matches('0').trim_end_matches('.')})
            }
            Err(fault) => json!({"error": fault.to_string(), "input": &*expression}),
        };
        Box::pin(async { Ok(Payload::data(result)) })
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error("Error: Division by zero")]
    DivisionByZero,
    #[error("Invalid expression: only numbers, brackets and + - * / ** are allowed")]
    Syntax,
    #[error("Invalid expression: it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("Invalid expression: the result is too large, or not a real number")]
    OutOfRange,
}

fn evaluate(expression: &str) -> Result<f64, Fault> {
    let mut parser = Parser { rest: expression };
    let number = parser.sum(0)?;
    if !parser.rest.trim().is_empty() {
        return Err(Fault::Syntax);
    }
    if number.is_finite() { Ok(number) } else { Err(Fault::OutOfRange) }
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn take(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn sum(&mut self, depth: usize) -> Result<f64, Fault> {
        let mut sum = self.product(depth)?;
        loop {
            if self.take("+") {
                sum += self.product(depth)?;
            } else if self.take("-") {
                sum -= self.product(depth)?;
            } else {
                return Ok(sum);
            }
        }
    }

    fn product(&mut self, depth: usize) -> Result<f64, Fault> {
        let mut product = self.power(depth)?;
        loop {
            if self.take("*") {
                product *= self.power(depth)?;
            } else if self.take("/") {
                product /= Some(self.power(depth)?).filter(|&by| by != 0.0).ok_or(Fault::DivisionByZero)?;
            } else {
                return Ok(product);
            }
        }
    }

    fn power(&mut self, depth: usize) -> Result<f64, Fault> {
        if depth > MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        if self.take("-") {
            return Ok(-self.power(depth + 1)?);
        }
        let base = if self.take("(") {
            let inner = self.sum(depth + 1)?;
            self.take(")").then_some(inner).ok_or(Fault::Syntax)?
        } else {
            self.number()?
        };
        Ok(if self.take("**") { base.powf(self.power(depth + 1)?) } else { base })
    }

    fn number(&mut self) -> Result<f64, Fault> {
        let text = self.rest.trim_start();
        let belongs = |&(at, character): &(usize, char)| match character {
            '+' | '-' => text[..at].ends_with(['e', 'E']),
            _ => character.is_ascii_digit() || matches!(character, '.' | '_' | 'e' | 'E'),
        };
        let (number, rest) = text.split_at(text.char_indices().take_while(belongs).count());
        self.rest = rest;
        number.replace('_', "").parse().map_err(|_| Fault::Syntax)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn operators_bind_as_in_python() {
        for (expression, expected) in [
            ("4*4*(33/22)+12-20", Ok(16.0)),
            (" 2 ** 3 ** 2 ", Ok(512.0)),
            ("-2**2 - -1_0e-1", Ok(-3.0)),
            ("8/2/2-1-1", Ok(0.0)),
            ("1/(1-1)", Err(Fault::DivisionByZero)),
            ("9**9**9", Err(Fault::OutOfRange)),
            ("sqrt(4)", Err(Fault::Syntax)),
            ("(1", Err(Fault::Syntax)),
            ("", Err(Fault::Syntax)),
            (&"(".repeat(1 << 20), Err(Fault::TooDeep)),
        ] {
            assert_eq!(evaluate(expression), expected, "{expression:.20}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn brackets_around_an_expression_keep_its_value(expression in "[-+*/()0-9.eé ]{0,10}") {
            if let Ok(number) = evaluate(&expression) {
                prop_assert_eq!(evaluate(&format!("({expression})")), Ok(number));
            }
        }
    }
}
