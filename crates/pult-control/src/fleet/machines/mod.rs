//! The model of the fleet: machines, what they are made of, and where they stand.

mod column;
mod describe;
mod disk;
mod environment;
mod guid;
mod install;
mod machine;
mod needs;
mod network;
mod nic;
mod observed;
mod parts;
mod routes;
mod selection;
mod tidy;

pub use column::Column;
pub use describe::{Description, describe};
pub use disk::Disk;
pub use environment::Environment;
pub use guid::{by_guid, guid};
pub use machine::{Machine, Status};
pub use needs::{Need, refusal, validate_needs};
pub use network::Network;
pub use nic::Nic;
pub use observed::{Contact, is_connected, note_contact, note_facts};
pub use parts::machine_of;
pub use selection::{MachineSelector, NO_MATCH, choose};

use crate::error::Findings;

/// Free values for templates.
pub type Settings = serde_json::Map<String, serde_json::Value>;

/// Every template is handed every machine's settings.
const LARGEST_SETTINGS: usize = 64 << 10;

fn validate_settings(settings: &Settings, findings: &mut Findings) {
    let fits = serde_json::to_vec(settings).is_ok_and(|json| json.len() <= LARGEST_SETTINGS);
    findings.require(fits, "settings", "must be at most 64 KiB as JSON");
}
