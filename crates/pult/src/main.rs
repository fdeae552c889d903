//! The `pult` binary: arguments, settings, wiring and output.

mod commands;
mod demo;
mod describe;
mod failure;
mod litellm;
mod manifest;
mod roles;
mod settings;
mod text;
mod ui;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory as _, Parser, Subcommand};

/// Runs a private AI platform: models, the keys and limits in front of them, and agents.
#[derive(Parser)]
#[command(name = "pult", version, max_term_width = 110, after_help = "New here? Run `pult demo`.")]
struct Cli {
    /// The settings file [default: ./pult.toml, else pult.toml in the data folder]
    #[arg(long, env = "PULT_CONFIG", value_name = "FILE", global = true, display_order = 1000)]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

// Only the invoked command's flags are built, since the heap that all would take stays with the process.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start a server, and take it from a provider to a published agent, step by step
    Demo(demo::Args),
    /// Run the control plane, a gateway and a registry in one process
    Serve(roles::ServeArgs),
    /// Run one gateway replica
    Gateway(roles::GatewayArgs),
    /// Run one registry replica
    Registry(roles::RegistryArgs),
    /// Run the daemon that connects a machine to the control plane
    Node(roles::NodeArgs),
    #[command(hide = true)]
    SimulateNodes(roles::SimulateArgs),
    /// Run the Kubernetes operator
    Operator(roles::OperatorArgs),
    #[command(hide = true)]
    Workload(roles::WorkloadArgs),
    #[command(hide = true)]
    LaunchRun(roles::LaunchRunArgs),
    #[command(flatten)]
    Client(commands::Command),
    /// Print the script that completes pult's commands in a shell
    Completions(describe::CompletionsArgs),
    #[command(hide = true, subcommand)]
    Describe(describe::Subject),
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        failure::report(&error);
        ExitCode::FAILURE
    })
}

fn run() -> anyhow::Result<ExitCode> {
    let arguments = settings::complete(Cli::command(), std::env::args_os().collect())?;
    match Cli::parse_from(arguments).command {
        Command::Demo(args) => demo::run(args)?,
        Command::Serve(args) => roles::serve(args)?,
        Command::Gateway(args) => roles::gateway(args)?,
        Command::Registry(args) => roles::registry(args)?,
        Command::Node(args) => roles::node(args)?,
        Command::SimulateNodes(args) => roles::simulate(args)?,
        Command::Operator(args) => roles::operator(args)?,
        Command::Workload(args) => roles::workload(args)?,
        Command::LaunchRun(args) => roles::launch_run(args)?,
        Command::Client(command) => return commands::run(command),
        Command::Completions(args) => describe::completions(Cli::command(), args)?,
        Command::Describe(subject) => describe::run(Cli::command(), subject)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent() {
        Cli::command().debug_assert();
    }
}
