//! The commands that talk to a running server.

mod activity;
pub mod agent;
pub mod apply;
mod artifact;
mod audit;
mod auth;
mod backup;
mod bulk;
mod check;
mod configure;
mod delete;
mod diff;
mod doctor;
mod export;
mod get;
mod health;
mod import;
mod job;
mod key;
mod key_names;
mod kinds;
mod login;
mod logs;
mod machine;
mod master_key;
mod me;
mod mesh;
mod migrate;
mod model_api;
mod offboard;
mod operation;
mod options;
mod pipeline;
mod process;
mod provider;
mod recover;
mod recover_token;
mod replica;
mod restore;
mod rule;
mod run;
pub mod secret;
mod service;
pub mod session;
mod target;
mod token;
mod transfer;
mod tree;
mod usage;

use std::process::ExitCode;

use clap::{Args, Subcommand};

pub use self::options::parse_url;
use self::session::{Options, Session};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Make the server match YAML or JSON documents
    Apply(Connected<apply::Args>),
    /// Show what `apply` would change
    Diff(Connected<diff::Args>),
    /// Print what is declared on the server, as documents for `apply`
    Export(Connected<export::Args>),
    /// List, show or watch resources, operations, the audit log, usage or health
    Get(Connected<get::Args>),
    /// Delete a resource
    Delete(Connected<delete::Args>),
    /// Sign in to a server, and save the sign-in for later commands
    Login(Connected<login::Args>),
    /// Forget a saved sign-in
    Logout(Connected<login::LogoutArgs>),
    /// Change the master key, on the server's own machine
    MasterKey(master_key::Args),
    /// Create, rotate, revoke and trace keys for models and agents
    Key(Group<key::Command>),
    /// Create and revoke tokens for the control plane
    Token(Group<token::Command>),
    /// Say who you are, what you may do, and which models you can issue a key for
    Me(Options),
    /// Grant and revoke rights, and explain a decision
    Auth(Group<auth::Command>),
    /// Revoke every key and token of a person or service, and keep them from signing in
    Offboard(Connected<offboard::Args>),
    /// Publish, inspect and call agents
    Agent(Group<agent::Command>),
    /// Compare the routes, keys and workloads of agents with their records, and repair what you confirm
    Recover(Connected<recover::Args>),
    /// After a restore, see which replicas have reported, and confirm their list
    Replica(Group<replica::Command>),
    /// Ask a provider which models it offers
    Provider(Group<provider::Command>),
    /// Preview the values and changes of a Helm service, or sync it
    Service(Group<service::Command>),
    /// Add machines, and see what their nodes report
    Machine(Group<machine::Command>),
    /// Draw the paths by which nodes reach the control plane
    Mesh(Connected<mesh::Args>),
    /// Render the config rules of machines, and put the files in place
    Configure(Connected<configure::Args>),
    /// Run a command or a playbook on machines, and follow it
    Job(Group<job::Command>),
    /// Rotate the certificates of the Model API
    ModelApi(Group<model_api::Command>),
    /// Publish a pipeline's binary, or list what it would do
    Pipeline(Group<pipeline::Command>),
    /// Start a pipeline's run, follow it, draw its steps, or cancel it
    Run(Group<run::Command>),
    /// Read the log of a process that a node supervises, or restart it
    Process(Group<process::Command>),
    /// Push files to the content hub, and pull them from it
    Artifact(Group<artifact::Command>),
    /// Try an event rule on a sample, and see what it has fired on
    Rule(Group<rule::Command>),
    /// Draw what a resource owns
    Tree(Connected<tree::Args>),
    /// Give a resource, with all that it owns, to another parent
    Transfer(Connected<transfer::Args>),
    /// Sum requests, tokens and cost
    Usage(Connected<usage::Args>),
    /// List what was done and what was refused, or verify that log
    Audit(Connected<audit::Args>),
    /// Change many keys or models at once, after a preview
    Bulk(Group<bulk::Command>),
    /// Move in from another gateway
    Import(Group<import::Command>),
    /// List single requests to models and agents, newest first
    Activity(Connected<activity::Args>),
    /// Bring the database's schema up to date
    Migrate(migrate::Args),
    /// Take a backup of a running installation, and verify it
    Backup(Connected<backup::Args>),
    /// Verify a backup, and make a new installation from it
    Restore(restore::Args),
    /// Try each part that a server's settings name, and say what to fix
    Doctor(Box<doctor::Args>),
    /// Cancel an operation, or terminate a task
    Operation(Group<operation::Command>),
}

#[derive(Args)]
pub struct Connected<T: Args> {
    #[command(flatten)]
    args: T,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
pub struct Group<T: Subcommand> {
    #[command(subcommand)]
    command: T,
    #[command(flatten)]
    options: Options,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    // The worker watches for Ctrl-C, also while this thread is blocked on standard input.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    runtime.block_on(async {
        match command {
            Command::Apply(it) => apply::run(&Session::open(it.options)?, it.args).await?,
            Command::Diff(it) => return diff::run(&Session::open(it.options)?, it.args).await,
            Command::Export(it) => export::run(&Session::open(it.options)?, it.args).await?,
            Command::Get(it) => get::run(&Session::open(it.options)?, it.args).await?,
            Command::Delete(it) => delete::run(&Session::open(it.options)?, it.args).await?,
            Command::Key(it) => key::run(&Session::open(it.options)?, it.command).await?,
            Command::Login(it) => login::login(it.options, it.args).await?,
            Command::Logout(it) => login::logout(it.options, it.args).await?,
            Command::MasterKey(args) => master_key::run(args).await?,
            Command::Token(Group { command: token::Command::Recover(args), options }) => {
                recover_token::run(&options, args).await?;
            }
            Command::Token(it) => token::run(&Session::open(it.options)?, it.command).await?,
            Command::Me(options) => me::run(&Session::open(options)?).await?,
            Command::Auth(it) => return auth::run(&Session::open(it.options)?, it.command).await,
            Command::Offboard(it) => offboard::run(&Session::open(it.options)?, it.args).await?,
            Command::Agent(Group { command: agent::Command::Check(args), options }) => {
                return check::run(&args, options.format()?);
            }
            Command::Agent(it) => agent::run(&Session::open(it.options)?, it.command).await?,
            Command::Recover(it) => return recover::run(&Session::open(it.options)?, it.args).await,
            Command::Replica(it) => replica::run(&Session::open(it.options)?, it.command).await?,
            Command::Provider(it) => provider::run(&Session::open(it.options)?, it.command).await?,
            Command::Service(it) => return service::run(&Session::open(it.options)?, it.command).await,
            Command::Machine(it) => machine::run(&Session::open(it.options)?, it.command).await?,
            Command::Mesh(it) => mesh::run(&Session::open(it.options)?, it.args).await?,
            Command::Configure(it) => return configure::run(&Session::open(it.options)?, it.args).await,
            Command::Job(it) => return job::run(&Session::open(it.options)?, it.command).await,
            Command::ModelApi(it) => model_api::run(&Session::open(it.options)?, it.command).await?,
            Command::Pipeline(Group { command: pipeline::Command::Plan(args), options }) => {
                pipeline::plan(args, options.format()?).await?;
            }
            Command::Pipeline(it) => return pipeline::run(&Session::open(it.options)?, it.command).await,
            Command::Run(it) => return run::run(&Session::open(it.options)?, it.command).await,
            Command::Process(it) => return process::run(&Session::open(it.options)?, it.command).await,
            Command::Artifact(it) => return artifact::run(&Session::open(it.options)?, it.command).await,
            Command::Rule(it) => return rule::run(&Session::open(it.options)?, it.command).await,
            Command::Tree(it) => return tree::run(&Session::open(it.options)?, it.args).await,
            Command::Transfer(it) => return transfer::run(&Session::open(it.options)?, it.args).await,
            Command::Activity(it) => activity::run(&Session::open_for_usage(it.options)?, it.args).await?,
            Command::Usage(it) => usage::run(&Session::open_for_usage(it.options)?, it.args).await?,
            Command::Audit(it) => audit::run(&Session::open_for_usage(it.options)?, it.args).await?,
            Command::Bulk(it) => bulk::run(&Session::open(it.options)?, it.command).await?,
            Command::Import(it) => import::run(it.options, it.command).await?,
            Command::Backup(it) => backup::run(it.options, it.args).await?,
            Command::Restore(args) => restore::run(args).await?,
            Command::Migrate(args) => migrate::run(args).await?,
            Command::Doctor(args) => return doctor::run(*args).await,
            Command::Operation(it) => operation::run(&Session::open(it.options)?, it.command).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Refuses what a URL's path cannot hold as a segment, such as an unset shell variable.
fn parse_id(text: &str) -> Result<String, &'static str> {
    if matches!(text, "" | "." | "..") { Err("expected an id") } else { Ok(text.into()) }
}
