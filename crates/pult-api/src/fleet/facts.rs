//! What a node has seen of its machine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Time;

/// Whatever a node cannot find out is left empty. Nothing here changes from one minute to the next,
/// so that a file rendered from facts stays the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Facts {
    pub hostname: String,
    /// Those of `interfaces` that others can reach, without prefix lengths, IPv4 first.
    pub addresses: Vec<String>,
    pub interfaces: Vec<Interface>,
    pub os: Os,
    pub cpu: Cpu,
    pub memory: Memory,
    pub disks: Vec<BlockDevice>,
    pub gpus: Vec<Gpu>,
    pub node_version: String,
    /// A list was longer than the control plane keeps.
    pub truncated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Interface {
    pub name: String,
    pub mac: Option<String>,
    pub mtu: Option<u32>,
    /// With prefix lengths: `10.0.0.5/24`.
    pub addresses: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Os {
    /// `ID` of `os-release`, such as `debian`.
    pub id: String,
    pub version: String,
    pub name: String,
    pub kernel: String,
    pub architecture: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Cpu {
    pub model: String,
    /// Logical processors.
    pub count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Memory {
    pub total_bytes: u64,
    pub swap_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BlockDevice {
    /// As under `/dev`.
    pub name: String,
    pub model: Option<String>,
    pub size_bytes: u64,
    pub rotational: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Gpu {
    /// Such as `0000:3b:00.0`.
    pub pci_address: String,
    /// `nvidia`, `amd`, `intel`, or else the PCI vendor's number.
    pub vendor: String,
    /// The driver's name for it, or else the PCI device's number.
    pub model: String,
    pub memory_bytes: Option<u64>,
    pub driver: Option<String>,
}

/// The answer of `GET /machines/ID/facts`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReportedFacts {
    /// When the node first reported them as they are.
    pub reported_at: Time,
    #[serde(flatten)]
    pub facts: Facts,
}

/// In binary units, as memory and disks are sized: `15.6 GiB`.
pub fn size_text(bytes: u64) -> String {
    let (power, unit) = match bytes.checked_ilog2().unwrap_or(0) {
        40.. => (40, "TiB"),
        30.. => (30, "GiB"),
        20.. => (20, "MiB"),
        _ => (10, "KiB"),
    };
    let tenths = (u128::from(bytes) * 10 + (1 << (power - 1))) >> power;
    format!("{}.{} {unit}", tenths / 10, tenths % 10)
}

impl Facts {
    /// A title and a line for each thing, for people.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let Self { os, cpu, .. } = self;
        let mut lines = vec![
            ("Hostname", self.hostname.clone()),
            ("System", format!("{}, kernel {}, {}", os.name, os.kernel, os.architecture)),
            ("CPU", format!("{} × {}", cpu.count, cpu.model)),
            ("Memory", size_text(self.memory.total_bytes)),
        ];
        lines.extend(self.gpus.iter().map(|gpu| {
            let memory = gpu.memory_bytes.map(|bytes| format!(", {}", size_text(bytes))).unwrap_or_default();
            ("GPU", format!("{}: {} ({}){memory}", gpu.pci_address, gpu.model, gpu.vendor))
        }));
        lines.extend(self.disks.iter().map(|disk| {
            let model = disk.model.as_ref().map(|model| format!(", {model}")).unwrap_or_default();
            ("Disk", format!("{}: {}{model}", disk.name, size_text(disk.size_bytes)))
        }));
        let addressed = self.interfaces.iter().filter(|interface| !interface.addresses.is_empty());
        lines.extend(addressed.map(|it| ("Interface", format!("{}: {}", it.name, it.addresses.join(", ")))));
        lines.push(("Node", self.node_version.clone()));
        lines
    }
}
