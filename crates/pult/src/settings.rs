//! `pult.toml`, the last place that a setting can come from.
//!
//! A setting is any flag that has a variable. The file's lines join the command line wherever neither
//! the flag nor its variable is given, so each setting is declared once and checked in one way.

use std::any::TypeId;
use std::error::Error as _;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use pult_control::storage::Location;
use toml::de::{DeTable, DeValue};

use crate::failure::Failure;
use crate::{roles, text};

const FILE_NAME: &str = "pult.toml";

/// Returns `arguments` with a flag for each line of the settings file that applies.
pub fn complete(root: Command, mut arguments: Vec<OsString>) -> anyhow::Result<Vec<OsString>> {
    // Required flags may still be missing here. The real parse reports whatever else is wrong.
    let mut root = root.ignore_errors(true);
    let Ok(matches) = root.try_get_matches_from_mut(&arguments) else { return Ok(arguments) };
    let (command, given) = invoked(&root, &matches);
    // A workload is no command of the user's, and runs on what its parent passes alone.
    if command.is_hide_set() || command.is_subcommand_required_set() || own_settings(command).count() == 0 {
        return Ok(arguments);
    }
    let Some(path) = locate(given) else { return Ok(arguments) };
    let file = File { text: text::read(&path)?, path };
    let is_open = |setting: &Arg| {
        matches!(given.value_source(setting.get_id().as_str()), None | Some(ValueSource::DefaultValue))
    };
    let open: Vec<_> = own_settings(command).filter(|setting| is_open(setting)).cloned().collect();
    // So far only the invoked command has its flags, and the file may have lines for any.
    root.build();
    let end = arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    arguments.splice(end..end, file.flags(&root, &open)?);
    Ok(arguments)
}

/// The innermost subcommand, and what it was given.
fn invoked<'a>(mut command: &'a Command, mut matches: &'a ArgMatches) -> (&'a Command, &'a ArgMatches) {
    while let Some((name, inner_matches)) = matches.subcommand()
        && let Some(inner) = command.find_subcommand(name)
    {
        (command, matches) = (inner, inner_matches);
    }
    (command, matches)
}

fn own_settings(command: &Command) -> impl Iterator<Item = &Arg> {
    let is_setting =
        |arg: &&Arg| arg.get_env().is_some() && arg.get_long().is_some_and(|name| name != "config");
    command.get_arguments().filter(is_setting)
}

fn setting_names(command: &Command) -> Vec<&str> {
    let visible = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    let mut names: Vec<_> = visible
        .flat_map(|inner| own_settings(inner).filter_map(Arg::get_long).chain(setting_names(inner)))
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn locate(given: &ArgMatches) -> Option<PathBuf> {
    let path = |id| given.try_get_one::<PathBuf>(id).ok().flatten().cloned();
    path("config").or_else(|| {
        let data = path("data").or_else(|| roles::default_data_folder().ok());
        let folders = [Some(PathBuf::new()), data].into_iter().flatten();
        folders.map(|folder| folder.join(FILE_NAME)).find(|file| file.exists())
    })
}

struct File {
    path: PathBuf,
    text: String,
}

impl File {
    /// The flags for those of its lines that set one of `open`. Other commands' lines are passed over.
    fn flags(&self, root: &Command, open: &[Arg]) -> Result<Vec<OsString>, Failure> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let failure = self.failure(error.span().unwrap_or_default(), error.message());
            let form = r#"the file is TOML, with text in quotes, as in listen = "127.0.0.1:7400""#;
            failure.hint(text::no_break_space_hint(&self.text).unwrap_or_else(|| form.into()))
        })?;
        let known = setting_names(root);
        let (mut flags, mut seen) = (Vec::new(), Vec::new());
        for (key, value) in table.get_ref() {
            let name = key.get_ref().replace('_', "-");
            let failure = |message: &str| self.failure(key.span(), message);
            if !known.contains(&name.as_str()) {
                return Err(
                    failure(&format!("`{key}` is not a setting")).hint(hint_for_unknown(&name, &known))
                );
            }
            if seen.contains(&name) {
                return Err(failure(&format!("`{name}` is set twice")));
            }
            if let Some(setting) = open.iter().find(|setting| setting.get_long() == Some(&name)) {
                let set = self.flags_for(&name, setting, value.get_ref());
                flags.extend(set.map_err(|cause| failure(&format!("invalid value for `{key}`: {cause}")))?);
            }
            seen.push(name);
        }
        Ok(flags)
    }

    fn flags_for(&self, name: &str, setting: &Arg, value: &DeValue<'_>) -> Result<Vec<OsString>, String> {
        let text = match (value, setting.get_action()) {
            (DeValue::Boolean(on), action) if !action.takes_values() => {
                return Ok(on.then(|| format!("--{name}").into()).into_iter().collect());
            }
            (_, action) if !action.takes_values() => return Err("expected true or false".into()),
            (DeValue::Array(items), clap::ArgAction::Append) => {
                let flags = items.iter().map(|item| self.flags_for(name, setting, item.get_ref()));
                return Ok(flags.collect::<Result<Vec<_>, _>>()?.concat());
            }
            (DeValue::String(text), _) => text.to_string(),
            (DeValue::Integer(number), _) => number.to_string(),
            (DeValue::Float(number), _) => number.to_string(),
            (DeValue::Boolean(on), _) => on.to_string(),
            (other, _) => return Err(format!("expected a single value, not this {}", other.type_str())),
        };
        let mut flag = OsString::from(format!("--{name}="));
        let holds = setting.get_value_parser().type_id();
        let is_path =
            holds == TypeId::of::<PathBuf>() || holds == TypeId::of::<Location>() && !text.contains("://");
        if is_path && !text.is_empty() {
            flag.push(self.resolve(Path::new(&text)));
        } else {
            flag.push(text);
        }
        let alone = Arg::new("value").long(name.to_owned()).value_parser(setting.get_value_parser().clone());
        match parse([alone], flag.clone()) {
            Ok(_) => Ok(vec![flag]),
            Err(error) => {
                Err(match (error.source(), error.get(ContextKind::ValidValue).map(ToString::to_string)) {
                    (Some(cause), _) => cause.to_string(),
                    (None, Some(choices)) if !choices.is_empty() => format!("expected one of {choices}"),
                    (None, _) => "it must not be empty".into(),
                })
            }
        }
    }

    /// A path in the file means the same from whichever folder pult is run.
    fn resolve(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), dirs::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.path.parent().unwrap_or(Path::new("")).join(path),
        }
    }

    /// Names the line, and does not quote it, because it may hold a secret.
    fn failure(&self, span: Range<usize>, message: &str) -> Failure {
        let line = 1 + self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count();
        Failure::new(format!("{}:{line}: {message}", self.path.display()))
    }
}

fn parse(args: impl IntoIterator<Item = Arg>, flag: OsString) -> Result<ArgMatches, clap::Error> {
    Command::new("pult").no_binary_name(true).disable_help_flag(true).args(args).try_get_matches_from([flag])
}

fn hint_for_unknown(name: &str, known: &[&str]) -> String {
    let args = known.iter().map(|name| Arg::new(name.to_string()).long(name.to_string()));
    let refusal = parse(args, format!("--{name}").into()).err();
    match refusal.as_ref().and_then(|error| error.get(ContextKind::SuggestedArg)) {
        Some(similar) => format!("did you mean `{}`?", similar.to_string().trim_start_matches('-')),
        None => format!("the file has no sections, and its settings are {}", known.join(", ")),
    }
}
