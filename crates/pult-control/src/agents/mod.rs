//! Agents: flows, their versions, and publishing them.

mod agent;
mod check;
mod commands;
mod deployment;
mod folder;
mod gates;
pub mod home;
pub mod kubernetes;
mod logs;
mod observe;
pub mod ownership;
mod policy;
mod processes;
mod publish;
mod recovery;
mod renewal;
mod revalidate;
mod runtime;
mod secret;
mod source;
mod unpublish;
mod version;
mod watch;
mod workload;

pub use agent::Agent;
pub use commands::unpublish_unless_replacing;
pub use kubernetes::{AgentContainer, AgentPods};
pub use policy::Policy;
pub use recovery::{Preview, endpoints as recovery_endpoints};
pub use renewal::tend_users_of;
pub use runtime::Supervisor;
pub use secret::Secret;
pub use source::Source;
pub use version::Version;
pub use watch::{restore, watch_over};
