//! What templates that were written for Ansible use most: Python's methods, and `quote`.

use minijinja::value::{ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::strict::defined;

pub fn install(environment: &mut Environment<'static>) {
    environment.set_unknown_method_callback(call);
    environment.add_filter("quote", quote);
}

fn quote(state: &mut State, value: Value) -> Result<String, Error> {
    let text = state.apply_filter("string", &[value])?.to_string();
    let quoted = shlex::try_quote(&text).map(String::from);
    quoted.map_err(|_| Error::new(ErrorKind::InvalidOperation, "a NUL cannot be quoted for a shell"))
}

fn call(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    arguments.iter().try_for_each(defined)?;
    let all = [std::slice::from_ref(value), arguments].concat();
    match (value.kind(), method) {
        (ValueKind::Map, "items") | (ValueKind::String, "lower" | "upper" | "split" | "replace") => {
            state.apply_filter(method, &all)
        }
        (ValueKind::Map, "keys") => state.apply_filter("list", &all),
        (ValueKind::Map, "values") => value.try_iter()?.map(|key| value.get_item(&key)).collect(),
        (ValueKind::Map, "get") => {
            let (key, fallback): (&Value, Option<Value>) = from_args(arguments)?;
            let found = Some(value.get_item(key)?).filter(|found| !found.is_undefined());
            Ok(found.or(fallback).unwrap_or(Value::from(())))
        }
        (ValueKind::String, "strip") => state.apply_filter("trim", &all),
        (ValueKind::String, "startswith") => state.perform_test("startingwith", &all).map(Value::from),
        (ValueKind::String, "endswith") => state.perform_test("endingwith", &all).map(Value::from),
        (ValueKind::String, "join") => {
            let (items,): (Value,) = from_args(arguments)?;
            state.apply_filter("join", &[items, value.clone()])
        }
        _ => Err(Error::from(ErrorKind::UnknownMethod)),
    }
}
