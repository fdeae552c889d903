//! What a rule makes of an event. It is a pure function of the two.

use pult_api::automation::event::Event;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::filling;
use super::rule::RuleSpec;
use crate::error::{Error, Findings, Result};
use crate::http::Action;
use crate::template::{self, Expressions, Limits, Unevaluated};

const LIMITS: Limits = Limits { fuel: 100_000, output_bytes: filling::LARGEST_BODY };
const LONGEST_EXPRESSION: usize = 1000;
const MOST_ITEMS: usize = 256;
const MOST_BYTES: usize = 256 << 10;
const LONGEST_SHOWN: usize = 80;

/// An action with the event's values in it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Command(Action),
    Webhook(Value),
}

impl Work {
    pub fn summary(&self) -> String {
        match self {
            Self::Command(action) => action.to_string(),
            Self::Webhook(_) => "webhook".into(),
        }
    }
}

pub struct Evaluation {
    /// The values that the condition read.
    pub because: String,
    /// One for each item. None if the event does not match.
    pub matches: Vec<Result<Match>>,
}

pub struct Match {
    /// For the throttle.
    pub group: String,
    pub work: Work,
}

impl Match {
    fn size(&self) -> usize {
        self.group.len() + json!(self.work).to_string().len()
    }
}

pub struct Evaluator(Expressions);

impl Evaluator {
    pub fn new() -> Result<Self> {
        Expressions::new(LIMITS).map(Self).map_err(Error::internal)
    }

    /// Call it within [`template::apart`].
    pub fn evaluate(&self, id: &str, rule: &RuleSpec, event: &Event) -> Evaluation {
        let (body, meta) = (template::value(&event.body), template::value(&event.meta));
        let variables = |item: template::Value| {
            template::Value::from_pairs([("event", body.clone()), ("meta", meta.clone()), ("item", item)])
        };
        let outer = variables(template::Value::UNDEFINED);
        let condition = rule.condition.as_deref().unwrap_or("true");
        let because = self.explain(condition, &outer);
        let items = match self.0.evaluate(condition, &outer) {
            Ok(verdict) if verdict.is_true() => self.items(rule, &outer),
            // Events of many shapes share a source, so a missing field is no error.
            Ok(_) | Err(Unevaluated::Undefined(_)) => return Evaluation { because, matches: Vec::new() },
            Err(Unevaluated::Failed(why)) => Err(Error::invalid("condition", why)),
        };
        match items {
            Ok(items) if items.is_empty() => {
                Evaluation { because: "forEach gave no items".into(), matches: Vec::new() }
            }
            Ok(items) => {
                let (mut matches, mut size) = (Vec::new(), 0);
                for item in &items {
                    let made = self.make(id, rule, event, &variables(template::value(item)));
                    size += made.as_ref().map_or(0, Match::size);
                    if size > MOST_BYTES {
                        let why =
                            "its actions for one event may be at most 256 KiB in all; give a smaller body";
                        return Evaluation { because, matches: vec![Err(Error::new(413, "too_large", why))] };
                    }
                    matches.push(made);
                }
                Evaluation { because, matches }
            }
            Err(error) => Evaluation { because, matches: vec![Err(error)] },
        }
    }

    fn json(&self, expression: &str, variables: &template::Value) -> Result<Value, String> {
        // `tojson` counts its work, and refuses an undefined value at any depth.
        let text =
            self.0.evaluate(&format!("({expression})|tojson"), variables).map_err(Unevaluated::message)?;
        serde_json::from_str(text.as_str().unwrap_or_default()).map_err(|_| "is nested too deeply".into())
    }

    fn items(&self, rule: &RuleSpec, variables: &template::Value) -> Result<Vec<Value>> {
        let Some(expression) = &rule.for_each else { return Ok(vec![Value::Null]) };
        match self.json(expression, variables).map_err(|why| Error::invalid("forEach", why))? {
            Value::Array(items) if items.len() <= MOST_ITEMS => Ok(items),
            _ => Err(Error::invalid("forEach", format!("must give a list of at most {MOST_ITEMS} items"))),
        }
    }

    fn make(&self, id: &str, rule: &RuleSpec, event: &Event, variables: &template::Value) -> Result<Match> {
        let evaluate = |expression: &str| self.json(expression, variables);
        let group_by = rule.throttle.as_ref().and_then(|throttle| throttle.group_by.as_deref());
        let group =
            group_by.map(evaluate).transpose().map_err(|why| Error::invalid("throttle.groupBy", why))?;
        let work = match (&rule.action, rule.webhook.as_ref().and_then(|webhook| webhook.body.as_ref())) {
            (Some(template), _) => {
                let action = filling::fill(template, &evaluate)?;
                filling::check_route(template, &action)?;
                Work::Command(action)
            }
            (None, Some(body)) => Work::Webhook(filling::fill_body(body, "webhook.body", &evaluate)?),
            (None, None) if rule.for_each.is_some() => {
                let body = json!({"rule": id, "eventId": "{{ meta.id }}", "item": "{{ item }}"});
                Work::Webhook(filling::fill_body(&body, "webhook.body", &evaluate)?)
            }
            (None, None) => Work::Webhook(json!({"rule": id, "eventId": event.meta.id, "event": event.body})),
        };
        Ok(Match { group: group.unwrap_or_default().to_string(), work })
    }

    /// Such as `event.type is "leak", event.level is missing`.
    fn explain(&self, condition: &str, variables: &template::Value) -> String {
        let describe = |path: &String| {
            // The last name of `event.ref.startswith` is a method.
            let owner = path.rsplit_once('.').filter(|_| condition.contains(&format!("{path}(")));
            let path = owner.map_or(path.as_str(), |(owner, _)| owner);
            let Ok(value) = self.0.evaluate(path, variables) else { return format!("{path} is missing") };
            let text = serde_json::to_string(&value).unwrap_or_default();
            let cut = if text.chars().nth(LONGEST_SHOWN).is_some() { "…" } else { "" };
            format!("{path} is {text:.LONGEST_SHOWN$}{cut}")
        };
        let mut facts: Vec<_> =
            self.0.reads(condition).unwrap_or_default().iter().take(12).map(describe).collect();
        facts.dedup();
        if facts.is_empty() { "the rule asks nothing of the event".into() } else { facts.join(", ") }
    }

    fn check(&self, expression: &str, has_item: bool) -> Result<(), String> {
        if expression.len() > LONGEST_EXPRESSION {
            return Err(format!("an expression may be at most {LONGEST_EXPRESSION} bytes"));
        }
        if expression.trim_start().starts_with("{{") {
            return Err("is an expression already, so leave out {{ and }}".into());
        }
        let advice = if expression.contains(" = ") { "; to compare, write `==`" } else { "" };
        for path in self.0.reads(expression).map_err(|error| error.message + advice)? {
            match path.split('.').next().unwrap_or_default() {
                "event" | "meta" => {}
                "item" if has_item => {}
                "item" => {
                    return Err(
                        "`item` is there only in the action and the throttle of a rule with forEach".into()
                    );
                }
                name => {
                    return Err(format!(
                        "`{name}` is unknown; a field of the event is written `event.{name}`"
                    ));
                }
            }
        }
        Ok(())
    }
}

/// Reports what is wrong with a rule's expressions and templates, whatever the event.
pub fn validate(rule: &RuleSpec, findings: &mut Findings) {
    let Ok(evaluator) = Evaluator::new() else { return findings.add("condition", "cannot be checked") };
    let has_item = rule.for_each.is_some();
    let group_by = rule.throttle.as_ref().and_then(|throttle| throttle.group_by.as_ref());
    for (field, expression, has_item) in [
        ("condition", rule.condition.as_ref(), false),
        ("forEach", rule.for_each.as_ref(), false),
        ("throttle.groupBy", group_by, has_item),
    ] {
        if let Some(Err(why)) = expression.map(|expression| evaluator.check(expression, has_item)) {
            findings.add(field, why);
        }
    }
    let stand_in = |expression: &str| evaluator.check(expression, has_item).map(|()| Value::from("0"));
    let action = rule.action.as_ref().map(|action| {
        filling::fill(action, &stand_in)?;
        filling::sample(action).validate_as_confidential()?;
        filling::check_code(action)
    });
    let body = rule.webhook.as_ref().and_then(|webhook| webhook.body.as_ref());
    let body = body.map(|body| filling::fill_body(body, "webhook.body", &stand_in).map(drop));
    for error in [action, body].into_iter().flatten().filter_map(Result::err) {
        error.0.errors.iter().for_each(|error| findings.add(&error.field, &error.message));
    }
}
