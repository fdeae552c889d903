//! `pult launch-run`: fetches a managed run's binary into the current folder, and becomes it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt as _;
use std::os::unix::process::CommandExt as _;

use anyhow::Context as _;
use pult_client::Client;
use rustix::process::{
    Gid, Pid, Resource, Rlimit, Signal, Uid, getppid, getrlimit, set_parent_process_death_signal, setrlimit,
};
use rustix::thread::{set_no_new_privs, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::runtime;

#[derive(clap::Args)]
pub struct LaunchRunArgs {
    /// The binary's digest
    binary: String,
    /// Become this user and group first
    #[arg(long)]
    user: Option<u32>,
    /// End when this process does
    #[arg(long)]
    parent: Option<i32>,
}

/// The server, the token and the namespace are in the variables that the binary reads too.
pub fn launch_run(LaunchRunArgs { binary, user, parent }: LaunchRunArgs) -> anyhow::Result<()> {
    // These calls change one thread, and there is no other yet.
    if let Some(id) = user {
        become_user(id).with_context(|| format!("cannot become the user {id}"))?;
        anyhow::ensure!(is_alone()?, "the user {id} has another process, which could read the run's token");
    }
    set_no_new_privs(true)?;
    if let Some(parent) = parent {
        // After the change of user, which would clear it.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        anyhow::ensure!(getppid() == Pid::from_raw(parent), "the server has gone");
    }
    let variable = |name: &str| std::env::var(name).with_context(|| format!("{name} is not set"));
    let client = Client::anonymous(&variable("PULT_URL")?, None, variable("PULT_INSECURE").is_ok())?;
    let (client, namespace) = (client.with_token(&variable("PULT_TOKEN")?)?, variable("PULT_NAMESPACE")?);
    let file = std::path::absolute("pipeline")?;
    runtime(Some(1))?.block_on(client.download_blob(Some(&namespace), &binary, &file))?;
    fs::set_permissions(&file, Permissions::from_mode(0o500))?;
    let cause = std::process::Command::new(&file).exec();
    eprintln!(
        "the pipeline's binary cannot be run here ({cause}); it may be for another system or C library"
    );
    std::process::exit(pult_control::WORKLOAD_REFUSED.into())
}

/// A look at `/proc` misses a process that keeps forking and exiting, but the kernel's count of a user's
/// threads does not. Until the `exec`, no process of the user can look into this one.
fn is_alone() -> rustix::io::Result<bool> {
    let usual = getrlimit(Resource::Nproc);
    setrlimit(Resource::Nproc, Rlimit { current: Some(2), ..usual })?;
    let has_room = std::thread::Builder::new().spawn(|| ()).is_ok_and(|second| second.join().is_ok());
    setrlimit(Resource::Nproc, usual).map(|()| has_room)
}

fn become_user(id: u32) -> rustix::io::Result<()> {
    let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
    set_thread_groups(&[])?;
    set_thread_res_gid(group, group, group)?;
    set_thread_res_uid(user, user, user)
}
