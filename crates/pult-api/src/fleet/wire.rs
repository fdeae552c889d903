//! What a node and the control plane say to each other over their link.
//!
//! Orders and outcomes travel as raw JSON, so that a side which does not know one can still answer for it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::facts::Facts;
use super::files::DriftReport;
use crate::automation::remote::ProcessState;

/// The most output in one message.
pub const OUTPUT_CHUNK_BYTES: usize = 64 << 10;
/// A link on which more blobs are asked for at once is ended.
pub const MOST_TRANSFERS: usize = 32;

/// A node's first message.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub version: String,
    /// Names the node's data folder. Only the ledger that an order went to knows whether it arrived.
    pub ledger: String,
    /// The units that it has not been told to forget.
    pub held: Vec<String>,
    pub facts: Facts,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FromNode {
    Hello(Box<Hello>),
    Facts(Box<Facts>),
    Drift(DriftReport),
    Unit {
        id: String,
        news: News,
    },
    Fetch(Fetch),
    /// No more parts of this transfer are wanted.
    Enough {
        transfer: u32,
    },
}

/// Asks for a blob that an open unit's order names. Its parts come as raw frames, and then [`ToNode::Fetched`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fetch {
    pub transfer: u32,
    pub unit: String,
    pub digest: String,
    /// How much the node has from a link that broke.
    pub offset: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum News {
    /// The order is on the node's disk.
    Started,
    Output {
        offset: u64,
        #[serde(with = "in_base64")]
        bytes: Vec<u8>,
    },
    /// A supervised process's output. It has no limit, and may skip what would not be kept anyway.
    Log {
        offset: u64,
        #[serde(with = "in_base64")]
        bytes: Vec<u8>,
    },
    Process(ProcessState),
    /// It comes after all of the output.
    Ended(Box<RawValue>),
    /// The ledger has never held this unit.
    Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ToNode {
    Welcome {
        machine: String,
    },
    /// The last message of a link that the control plane ends or refuses.
    Goodbye {
        reason: String,
    },
    Unit(Instruction),
    /// The outcome is stored, or nobody wants it.
    Forget {
        id: String,
    },
    Fetched {
        transfer: u32,
        error: Option<String>,
    },
}

/// Asks for news of a unit. It may be repeated at will.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instruction {
    pub id: String,
    /// Left out where the unit must not start any more.
    pub order: Option<Box<RawValue>>,
    pub stop: bool,
    /// How much output the control plane has.
    pub output_from: u64,
}

mod in_base64 {
    use base64::Engine as _;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize as _, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
