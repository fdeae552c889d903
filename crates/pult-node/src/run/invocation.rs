//! From an order to a command line, with its folder and environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;

use pult_api::fleet::run::{RunOrder, Task};

use super::{container, playbook};
use crate::Work;

pub struct Invocation {
    pub arguments: Vec<String>,
    /// Added to what is inherited from the daemon.
    pub environment: BTreeMap<String, String>,
    pub folder: PathBuf,
}

pub fn prepare(order: &RunOrder, work: &Work) -> io::Result<Invocation> {
    let folder = std::path::absolute(work.folder.join("work"))?;
    std::fs::create_dir_all(&folder)?;
    let mut invocation = match &order.task {
        Task::Command(arguments) => {
            Invocation { arguments: arguments.clone(), environment: BTreeMap::new(), folder }
        }
        Task::Playbook(playbook) => playbook::prepare(playbook, folder, work)?,
    };
    invocation.environment.extend(order.environment.clone());
    if let Some(container) = &order.container {
        return container::around(invocation, container, work);
    }
    if let Some(root) = &work.root {
        invocation.environment.insert("PULT_ROOT".into(), std::path::absolute(root)?.display().to_string());
    }
    let has_own_path = invocation.environment.contains_key("PATH");
    if matches!(order.task, Task::Playbook(_)) && !has_own_path && !is_installed(playbook::PROGRAM) {
        return Err(io::Error::other(
            "ansible-playbook is not on the node's PATH; install ansible-core, or name an image that has it",
        ));
    }
    Ok(invocation)
}

/// The daemon's environment, without its own settings: its token is among those.
pub fn inherited() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| {
        !name.as_encoded_bytes().starts_with(b"PULT_")
            && name != "CREDENTIALS_DIRECTORY"
            && name != "NOTIFY_SOCKET"
    })
}

pub fn is_installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).any(|folder| {
        folder
            .join(program)
            .metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    })
}
