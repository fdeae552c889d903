//! The manual's references of commands and of settings, as Markdown.

use clap::{Arg, ArgAction, Command};

use super::json::is_multiple;

const NOTICE: &str = "<!-- Generated from the code by `cargo run -- describe reference docs/reference`. -->";
/// The heading of the flags that every command shares which calls a server.
const COMMON: &str = "Common options";

const COMMANDS_INTRO: &str = "# Commands

Every command, with its arguments. [The command line](../cli.md) explains documents, output and exit statuses.
A flag that is also a variable and a line of `pult.toml` is only named here, and explained under [settings](settings.md).";

const SETTINGS_INTRO: &str = r#"# Settings

A setting is a flag, else its variable, else a line of `pult.toml`.

```toml
listen = "0.0.0.0:7400"
tls-cert = "tls/cert.pem"    # relative to this file
tls_key = "tls/key.pem"      # _ may stand for -
```

The file is the one that `--config` or `PULT_CONFIG` names, else `./pult.toml`, else `pult.toml` in the data
folder. Each command takes the lines that apply to it. A line that no command knows is an error.

In the file, a flag without a value is `true` or `false`, and one marked with … takes a list. `D` is a time such as `30s`, `10m` or `90d`.
`pult gateway`, `pult registry` and `pult node` take their token from `PULT_TOKEN` alone."#;

pub fn commands(root: &Command) -> String {
    let mut index = String::from("| Command | What it does |\n|---|---|\n");
    for it in root.get_subcommands().filter(|it| !it.is_hide_set()) {
        index += &format!("| [`{0}`](#pult-{0}) | {1} |\n", it.get_name(), prose(&about(it)));
    }
    let sections: String = visible(root).into_iter().map(section).collect();
    format!("{NOTICE}\n\n{COMMANDS_INTRO}\n\n{index}{sections}")
}

fn section(it: &Command) -> String {
    let level = if path(it).contains(' ') { "###" } else { "##" };
    let mut text = format!("\n{level} pult {}\n\n{}.\n", path(it), prose(&about(it)));
    if !runs_alone(it) {
        return text;
    }
    let usage = it.clone().help_template("{usage}").render_help().to_string();
    text += &format!("\n```\n{}\n```\n", usage.lines().map(str::trim).collect::<Vec<_>>().join("\n"));

    // The usage tells all that there is to tell of a plain `ID`.
    let explained = arguments(it).filter(|arg| !arg.is_positional() || arg.get_help().is_some());
    let (settings, own): (Vec<_>, Vec<_>) = explained.partition(|arg| arg.get_env().is_some());
    if !own.is_empty() {
        text += "\n| Argument | Default | Meaning |\n|---|---|---|\n";
    }
    for arg in own {
        let Explanation { meaning, default } = explain(arg);
        text += &format!("| {} | {default} | {meaning} |\n", form(arg));
    }
    let (common, others): (Vec<_>, Vec<_>) = settings.into_iter().partition(|arg| heading(arg) == COMMON);
    let mut names: Vec<_> =
        others.iter().filter_map(|arg| arg.get_long()).map(|it| format!("`--{it}`")).collect();
    names.extend(common.first().map(|_| "the [common options](settings.md#common-options)".into()));
    if !names.is_empty() {
        text += &format!("\nSettings: {}.\n", names.join(", "));
    }
    match it.get_after_help().map(ToString::to_string) {
        Some(lines) if lines.contains('\n') => format!("{text}\n```\n{lines}\n```\n"),
        Some(line) => format!("{text}\n{}\n", prose(&line)),
        None => text,
    }
}

pub fn settings(root: &Command) -> String {
    // A flag has a row for each meaning that commands give it.
    let mut rows: Vec<(&Arg, String, Vec<&str>)> = Vec::new();
    for command in visible(root).into_iter().filter(|it| runs_alone(it)) {
        for arg in arguments(command) {
            let (Some(key), Some(variable)) = (arg.get_long(), arg.get_env()) else { continue };
            let Explanation { meaning, default } = explain(arg);
            let row =
                format!("| {} | `{}` | `{key}` | {default} | {meaning} |", form(arg), variable.display());
            match rows.iter_mut().find(|(first, known, _)| *known == row && heading(first) == heading(arg)) {
                Some((.., takers)) => takers.push(path(command)),
                None => rows.push((arg, row, vec![path(command)])),
            }
        }
    }
    rows.sort_by_key(|(arg, ..)| (heading(arg) != COMMON, arg.get_help_heading(), arg.get_long()));

    let mut text = format!("{NOTICE}\n\n{SETTINGS_INTRO}\n");
    for group in rows.chunk_by(|one, next| heading(one.0) == heading(next.0)) {
        let title = heading(group[0].0);
        text += &format!("\n## {title}\n\n| Flag | Variable | Key | Default | Meaning | Commands |\n");
        text += "|---|---|---|---|---|---|\n";
        for (_, row, takers) in group {
            let takers = if title == COMMON { "all that call a server".into() } else { code_list(takers) };
            text += &format!("{row} {takers} |\n");
        }
    }
    text
}

/// Every command below this one, each before its own.
fn visible(parent: &Command) -> Vec<&Command> {
    let children = parent.get_subcommands().filter(|it| !it.is_hide_set());
    children.flat_map(|child| std::iter::once(child).chain(visible(child))).collect()
}

fn runs_alone(it: &Command) -> bool {
    !it.is_subcommand_required_set()
}

/// Such as `key create`.
fn path(it: &Command) -> &str {
    it.get_bin_name().unwrap_or_default().trim_start_matches("pult ")
}

fn about(it: &Command) -> String {
    it.get_long_about().or(it.get_about()).map(ToString::to_string).unwrap_or_default()
}

/// Without the two that every command takes.
fn arguments(it: &Command) -> impl Iterator<Item = &Arg> {
    let is_universal = |arg: &Arg| matches!(arg.get_action(), ArgAction::Help) || arg.get_id() == "config";
    it.get_arguments().filter(move |arg| !arg.is_hide_set() && !is_universal(arg))
}

fn heading(arg: &Arg) -> &str {
    arg.get_help_heading().unwrap_or("General")
}

/// Such as `-f, --file FILE…`.
fn form(arg: &Arg) -> String {
    let flags = [arg.get_short().map(|it| format!("-{it}")), arg.get_long().map(|it| format!("--{it}"))];
    let mut words = vec![flags.into_iter().flatten().collect::<Vec<_>>().join(", ")];
    if arg.get_action().takes_values() {
        words.extend(arg.get_value_names().unwrap_or_default().iter().map(ToString::to_string));
    }
    format!("`{}{}`", words.join(" ").trim().replace('|', "\\|"), if is_multiple(arg) { "…" } else { "" })
}

struct Explanation {
    meaning: String,
    default: String,
}

fn explain(arg: &Arg) -> Explanation {
    let help = arg.get_long_help().or(arg.get_help()).map(ToString::to_string).unwrap_or_default();
    // A default that is worked out at run time is told at the end of the help.
    let (meaning, told) = help.split_once("[default: ").unwrap_or((&help, ""));
    let mut sentences = vec![prose(meaning)];
    let mut default = prose(told.strip_suffix(']').unwrap_or(told));
    if arg.get_action().takes_values() {
        let choices = arg.get_possible_values();
        let choices: Vec<_> = choices.iter().filter(|it| !it.is_hide_set()).map(|it| it.get_name()).collect();
        if !choices.is_empty() {
            sentences.push(format!("One of {}", code_list(&choices)));
        }
        let fixed = arg.get_default_values().iter().filter_map(|value| value.to_str());
        default += &code_list(&fixed.collect::<Vec<_>>());
    }
    if arg.is_required_set() {
        default = "required".into();
    }
    sentences.retain(|sentence| !sentence.is_empty());
    Explanation { meaning: sentences.join(". "), default }
}

fn code_list(words: &[&str]) -> String {
    words.iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

/// Help text as one line that a table's cell can hold. What stands between backticks is code already.
fn prose(help: &str) -> String {
    let line = help.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|");
    let pieces = line.trim_end_matches('.').split('`').enumerate().map(|(index, piece)| match index % 2 {
        0 => piece.replace('<', "\\<").replace('*', "\\*"),
        _ => piece.into(),
    });
    pieces.collect::<Vec<_>>().join("`")
}
