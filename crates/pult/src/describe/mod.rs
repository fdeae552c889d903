//! What pult tells of its own command line: to shells, to `man`, to the manual and to programs.

mod json;
mod reference;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use clap::{Args, Command, Subcommand};
use clap_complete::Shell;

use crate::ui;

#[derive(Args)]
#[command(after_help = "Examples:
  pult completions bash > ~/.local/share/bash-completion/completions/pult
  pult completions zsh > ~/.zfunc/_pult
  pult completions fish > ~/.config/fish/completions/pult.fish")]
pub struct CompletionsArgs {
    /// The shell to write it for
    shell: Shell,
}

#[derive(Subcommand)]
pub enum Subject {
    /// Print every command and argument as JSON
    Cli,
    /// Write a man page for each command into a folder
    Man { dir: PathBuf },
    /// Write the manual's cli.md and settings.md into a folder
    Reference { dir: PathBuf },
}

pub fn completions(root: Command, CompletionsArgs { shell }: CompletionsArgs) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut without_hidden(&built(root)).version(VERSION), "pult", &mut script);
    ui::print(String::from_utf8(script)?.trim_end())
}

pub fn run(root: Command, subject: Subject) -> anyhow::Result<()> {
    match subject {
        Subject::Cli => ui::print(format_args!("{:#}", json::command(&built(root)))),
        Subject::Man { dir } => write_into(&dir, || clap_mangen::generate_to(root, &dir)),
        Subject::Reference { dir } => write_into(&dir, || {
            let root = built(root);
            fs::write(dir.join("cli.md"), reference::commands(&root))?;
            fs::write(dir.join("settings.md"), reference::settings(&root))
        }),
    }
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// With its defaults filled in, and each global flag handed down to the commands that take it.
fn built(root: Command) -> Command {
    let mut root = root.disable_help_subcommand(true);
    root.build();
    root
}

/// clap_complete would offer hidden commands like any other.
fn without_hidden(command: &Command) -> Command {
    let visible = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    Command::new(command.get_name().to_owned())
        .about(command.get_about().cloned().unwrap_or_default())
        .visible_aliases(command.get_visible_aliases().map(str::to_owned))
        .disable_help_subcommand(true)
        .disable_help_flag(true)
        .disable_version_flag(true)
        .args(command.get_arguments().cloned())
        .groups(command.get_groups().cloned())
        .subcommands(visible.map(without_hidden))
}

fn write_into(folder: &Path, write: impl FnOnce() -> std::io::Result<()>) -> anyhow::Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| write())
        .with_context(|| format!("cannot write to {}", folder.display()))
}
