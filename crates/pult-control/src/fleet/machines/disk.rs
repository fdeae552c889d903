use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::guid::Guid;
use super::{Machine, Settings, parts, validate_settings};
use crate::error::Findings;
use crate::model::{About, Claim, Kind, Nothing, Reference, Scope, Typed};

pub struct Disk;

/// A disk as it is meant to be. What the node sees is in the machine's facts.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskSpec {
    pub machine_id: String,
    /// Left out, it is the id, without `<machineId>.` before it.
    #[serde(default)]
    pub name: String,
    /// Such as `/dev/nvme0n1`.
    pub device: Option<String>,
    #[serde(rename = "type")]
    pub medium: Option<Medium>,
    pub size_bytes: Option<u64>,
    pub mountpoint: Option<String>,
    /// Free values for templates.
    #[serde(default)]
    pub settings: Settings,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Medium {
    Hdd,
    Ssd,
    Nvme,
}

impl Kind for Disk {
    const ABOUT: About = About {
        immutable: &["machineId"],
        names: &["/name"],
        refers: &[("machineId", &["machines"])],
        columns: &[
            ("MACHINE", "/machineId"),
            ("DEVICE", "/device"),
            ("TYPE", "/type"),
            ("MOUNTPOINT", "/mountpoint"),
        ],
        ..About::new("Disk", "disks", "disk", Scope::Installation)
    };

    type Spec = DiskSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Guid;

    fn validate(disk: &mut Typed<Self>, before: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut disk.spec;
        parts::attach(&mut disk.parent, &spec.machine_id, before.is_none(), findings);
        parts::name_after_id(&mut spec.name, &disk.address.id, &spec.machine_id, findings);
        for (field, path) in [("device", &spec.device), ("mountpoint", &spec.mountpoint)] {
            let Some(path) = path else { continue };
            findings.require(path.starts_with('/'), field, "must be an absolute path");
            findings.require_line(path, field);
        }
        validate_settings(&spec.settings, findings);
    }

    fn derived(disk: &Typed<Self>) -> Guid {
        Guid::of(&disk.address)
    }

    fn fixed_parent(_: &Typed<Self>) -> Option<&'static str> {
        Some("a disk has its machine as its parent")
    }

    fn references(disk: &Typed<Self>) -> Vec<Reference> {
        vec![Reference::to::<Machine>("machineId", &disk.spec.machine_id)]
    }

    fn claims(disk: &Typed<Self>) -> Vec<Claim> {
        parts::claims(&disk.address, &disk.spec.machine_id, &disk.spec.name)
    }
}
