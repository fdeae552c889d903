//! The command line as JSON, from which a check can tell that a release has broken it.

use clap::{Arg, ArgAction, Command};
use serde_json::{Value, json};

pub fn command(it: &Command) -> Value {
    json!({
        "name": it.get_name(),
        "aliases": it.get_all_aliases().collect::<Vec<_>>(),
        "hidden": it.is_hide_set(),
        "args": it.get_arguments().map(argument).collect::<Vec<_>>(),
        "commands": it.get_subcommands().map(command).collect::<Vec<_>>(),
    })
}

fn argument(it: &Arg) -> Value {
    let takes_value = it.get_action().takes_values();
    let (choices, default) =
        if takes_value { (it.get_possible_values(), it.get_default_values()) } else { (Vec::new(), &[][..]) };
    let default: Vec<_> = default.iter().map(|value| value.to_string_lossy()).collect();
    json!({
        "id": it.get_id().as_str(),
        "long": it.get_long(),
        "short": it.get_short(),
        "aliases": it.get_all_aliases().unwrap_or_default(),
        "env": it.get_env().map(|name| name.to_string_lossy()),
        "index": it.get_index(),
        "hidden": it.is_hide_set(),
        "required": it.is_required_set(),
        "takesValue": takes_value,
        "multiple": is_multiple(it),
        "possibleValues": choices.iter().flat_map(|choice| choice.get_name_and_aliases()).collect::<Vec<_>>(),
        "default": (!default.is_empty()).then(|| default.join(",")),
    })
}

pub fn is_multiple(it: &Arg) -> bool {
    matches!(it.get_action(), ArgAction::Append | ArgAction::Count)
        || it.get_num_args().is_some_and(|count| count.max_values() > 1)
}
