//! Makes an undefined value an error wherever it would shape the result.
//!
//! minijinja's strict mode stops at its filters: `selectattr` takes a misspelt attribute for a
//! mismatch, and `tojson` writes `null`. So those are wrapped.

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value, filters, functions, tests};

type Guard = fn(&State, &[Value]) -> Result<(), Error>;

const DEEPEST: usize = 200;
const WIDEST_INDENT: usize = 16;

pub fn install(environment: &mut Environment<'static>) {
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_formatter(|output, state, value| {
        // An inline `if` without `else` gives an undefined value that may be printed.
        if !value.is_undefined() {
            wholly_defined(state, value, 0)?;
        }
        minijinja::escape_formatter(output, state, value)
    });
    let guarded_filters: [(&str, Value, Guard); _] = [
        ("selectattr", Value::from_function(filters::selectattr), tested_attribute),
        ("rejectattr", Value::from_function(filters::rejectattr), tested_attribute),
        ("select", Value::from_function(filters::select), tested_items),
        ("reject", Value::from_function(filters::reject), tested_items),
        ("map", Value::from_function(filters::map), mapped_items),
        ("sort", Value::from_function(filters::sort), keyed_items),
        ("unique", Value::from_function(filters::unique), keyed_items),
        ("min", Value::from_function(filters::min), keyed_items),
        ("max", Value::from_function(filters::max), keyed_items),
        ("sum", Value::from_function(filters::sum), attribute_at::<1>),
        ("groupby", Value::from_function(filters::groupby), attribute_at::<1>),
        ("join", Value::from_function(filters::join), attribute_at::<2>),
        ("tojson", Value::from_function(filters::tojson), json),
        ("indent", Value::from_function(filters::indent), indentation),
        ("e", Value::from_function(filters::escape), all_defined),
        ("escape", Value::from_function(filters::escape), all_defined),
        ("list", Value::from_function(filters::list), all_defined),
        ("dictsort", Value::from_function(filters::dictsort), all_defined),
        ("split", Value::from_function(filters::split), all_defined),
        ("lines", Value::from_function(filters::lines), all_defined),
        ("trim", Value::from_function(filters::trim), all_defined),
        ("round", Value::from_function(filters::round), all_defined),
        ("abs", Value::from_function(filters::abs), all_defined),
        ("chain", Value::from_function(filters::chain), all_defined),
        ("zip", Value::from_function(filters::zip), all_defined),
        ("pprint", Value::from_function(filters::pprint), everything),
        ("string", Value::from_function(filters::string), everything),
        ("format", Value::from_function(filters::format), everything),
    ];
    for (name, filter, guard) in guarded_filters {
        environment.add_filter(name, guarded(filter, guard));
    }
    environment.add_function("range", guarded(Value::from_function(functions::range), all_defined));
    let comparisons: [(&[&'static str], Value); _] = [
        (&["odd"], Value::from_function(tests::is_odd)),
        (&["even"], Value::from_function(tests::is_even)),
        (&["eq", "equalto", "=="], Value::from_function(tests::is_eq)),
        (&["ne", "!="], Value::from_function(tests::is_ne)),
        (&["lt", "lessthan", "<"], Value::from_function(tests::is_lt)),
        (&["le", "<="], Value::from_function(tests::is_le)),
        (&["gt", "greaterthan", ">"], Value::from_function(tests::is_gt)),
        (&["ge", ">="], Value::from_function(tests::is_ge)),
        (&["in"], Value::from_function(tests::is_in)),
    ];
    for (names, test) in comparisons {
        for name in names {
            environment.add_test(*name, guarded(test.clone(), all_defined));
        }
    }
}

fn guarded(
    function: Value,
    guard: Guard,
) -> impl Fn(&mut State, Rest<ValueOrKwargs>) -> Result<Value, Error> {
    move |state, arguments| {
        let arguments = arguments.into_values();
        guard(state, &arguments)?;
        function.call(state, &arguments)
    }
}

pub fn defined(value: &Value) -> Result<(), Error> {
    // The engine's own error knows which expression the value came from.
    if value.is_undefined() { value.get_attr("").map(drop) } else { Ok(()) }
}

fn wholly_defined(state: &State, value: &Value, depth: usize) -> Result<(), Error> {
    defined(value)?;
    if !matches!(value.kind(), ValueKind::Map | ValueKind::Seq | ValueKind::Iterable) {
        return state.consume_fuel(value.as_str().map_or(0, str::len) as u64 / 64);
    }
    if depth > DEEPEST {
        return Err(Error::new(ErrorKind::InvalidOperation, "a value is nested too deeply"));
    }
    for item in value.try_iter()? {
        state.consume_fuel(1)?;
        let item = if value.kind() == ValueKind::Map { value.get_item(&item)? } else { item };
        wholly_defined(state, &item, depth + 1)?;
    }
    Ok(())
}

fn all_defined(_: &State, arguments: &[Value]) -> Result<(), Error> {
    arguments.iter().try_for_each(defined)
}

/// The filter as it is exported takes no fuel for the spaces that it adds.
fn indentation(state: &State, arguments: &[Value]) -> Result<(), Error> {
    everything(state, arguments)?;
    let width = keyword(arguments, "width").or_else(|| arguments.get(1).cloned());
    let width = width.and_then(|width| width.as_usize()).unwrap_or(4);
    let lines = arguments.first().map_or(0, |text| text.to_string().lines().count());
    state.consume_fuel(width.saturating_mul(lines + 1) as u64 / 64)
}

fn everything(state: &State, arguments: &[Value]) -> Result<(), Error> {
    arguments.iter().try_for_each(|argument| wholly_defined(state, argument, 0))
}

fn json(state: &State, arguments: &[Value]) -> Result<(), Error> {
    let indent = keyword(arguments, "indent").or_else(|| arguments.get(1).cloned());
    if indent.and_then(|indent| indent.as_usize()).is_some_and(|indent| indent > WIDEST_INDENT) {
        return Err(Error::new(ErrorKind::InvalidOperation, "the indent must be at most 16"));
    }
    everything(state, arguments)
}

fn keyword(arguments: &[Value], name: &str) -> Option<Value> {
    let keywords = arguments.last().filter(|last| last.is_kwargs())?;
    keywords.get_attr(name).ok().filter(|value| !value.is_undefined())
}

/// Whether the argument names a test or filter that is there to deal with undefined values.
fn expects_undefined(name: Option<&Value>) -> bool {
    matches!(name.and_then(Value::as_str), Some("defined" | "undefined" | "default" | "d"))
}

fn tested_attribute(state: &State, arguments: &[Value]) -> Result<(), Error> {
    if expects_undefined(arguments.get(2)) { Ok(()) } else { attribute_at::<1>(state, arguments) }
}

fn tested_items(state: &State, arguments: &[Value]) -> Result<(), Error> {
    if expects_undefined(arguments.get(1)) { Ok(()) } else { each_has(state, arguments, None) }
}

fn mapped_items(state: &State, arguments: &[Value]) -> Result<(), Error> {
    if expects_undefined(arguments.get(1)) { Ok(()) } else { keyed_items(state, arguments) }
}

fn keyed_items(state: &State, arguments: &[Value]) -> Result<(), Error> {
    each_has(state, arguments, keyword(arguments, "attribute"))
}

fn attribute_at<const POSITION: usize>(state: &State, arguments: &[Value]) -> Result<(), Error> {
    let positional = arguments.get(POSITION).filter(|argument| !argument.is_kwargs()).cloned();
    each_has(state, arguments, keyword(arguments, "attribute").or(positional))
}

fn each_has(state: &State, arguments: &[Value], attribute: Option<Value>) -> Result<(), Error> {
    arguments.iter().try_for_each(defined)?;
    let Some(items) = arguments.first().filter(|_| keyword(arguments, "default").is_none()) else {
        return Ok(());
    };
    let paths = attribute.map(|attribute| attribute.to_string()).unwrap_or_default();
    for item in items.try_iter()? {
        state.consume_fuel(1)?;
        defined(&item)?;
        // `sort` takes several, with commas between them.
        let mut paths = paths.split(',').map(str::trim).filter(|path| !path.is_empty());
        if let Some(path) = paths.find(|path| follow(&item, path).is_none()) {
            let id = item.get_attr("id").ok().filter(|id| id.as_str().is_some());
            let whose = id.map_or("an item".into(), |id| id.to_string());
            return Err(Error::new(ErrorKind::UndefinedError, format!("`{path}` is undefined for {whose}")));
        }
    }
    Ok(())
}

fn follow(item: &Value, path: &str) -> Option<Value> {
    path.split('.').try_fold(item.clone(), |value, part| {
        let next = part.parse().map_or_else(|_| value.get_attr(part), |index| value.get_item_by_index(index));
        next.ok().filter(|next| !next.is_undefined())
    })
}
