//! The audit log, and its verification.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::time::Time;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuditEntry {
    #[serde(default)]
    pub sequence: i64,
    pub at: Time,
    /// Null for an entry of the installation.
    pub namespace: Option<String>,
    pub actor: String,
    /// The id of the token that the actor used.
    pub token_id: Option<String>,
    /// Such as `key.revoke`.
    pub action: String,
    #[serde(default)]
    pub outcome: Outcome,
    /// Empty where no resource is concerned.
    pub resource_link: String,
    /// Empty where no operation was started.
    pub operation_id: String,
    /// What the command was told, where that is no part of the resource.
    pub input: Value,
    /// The spec, labels and parent. Addresses of providers are left out.
    pub before: Option<Map<String, Value>>,
    pub after: Option<Map<String, Value>>,
    /// What differs between `before` and `after`, where there are both.
    #[serde(default)]
    pub changes: Vec<AuditChange>,
    pub refusal: Option<Refusal>,
    /// Its link in the chain. `SEQUENCE:HASH` is an anchor for a later verification.
    #[serde(default)]
    pub hash: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AuditOutcome")]
pub enum Outcome {
    /// The command was stored. Its operation tells whether it was confirmed.
    #[default]
    Accepted,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditChange {
    /// Such as `tierId` or `labels.team`.
    pub field: String,
    pub from: Value,
    pub to: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AuditRefusal")]
pub struct Refusal {
    /// As it is declared: `POST /keys/{id}:revoke`.
    pub route: String,
    pub status: u16,
    pub code: String,
}

/// A place in the chain. Kept outside the server, it shows later that nothing up to it was replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AuditAnchor")]
pub struct Anchor {
    pub sequence: i64,
    pub hash: String,
}

impl fmt::Display for Anchor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.sequence, self.hash)
    }
}

impl FromStr for Anchor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (sequence, hash) = text.trim().split_once(':')?;
            let is_hash = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
            let sequence = sequence.parse().ok().filter(|sequence| is_hash && *sequence >= 0)?;
            Some(Self { sequence, hash: hash.to_ascii_lowercase() })
        };
        read().ok_or("expected SEQUENCE:HASH, as an earlier verification gave it")
    }
}

/// One stretch of the log, checked. The log is intact if no page has a fault.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "AuditVerification")]
pub struct Verification {
    /// How many entries this page checked.
    pub checked: u64,
    /// At most the first 100 of this page.
    pub faults: Vec<Fault>,
    /// The newest entry, by the head record. On the last page, it is the one to keep as an anchor.
    pub head: Option<Anchor>,
    /// Retention has removed the entries up to this one.
    pub pruned_through: i64,
    pub chain_started_at: Option<Time>,
    /// So many entries were there when the chain started. What happened to them before is unknown.
    pub adopted: u64,
    /// Pass it as `cursor` to go on. Null once the head is reached.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "AuditFault")]
pub struct Fault {
    /// The first entry that it concerns.
    pub sequence: i64,
    pub kind: FaultKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "AuditFaultKind")]
pub enum FaultKind {
    /// An entry is not as pult wrote it, or pult never wrote it.
    Altered,
    Missing,
    /// The head record is, or once was, missing or not pult's.
    Head,
    /// The log does not hold the anchor.
    Anchor,
}
