//! pult's records as relationships of `schema.zed`. The client adds the prefix to the definitions' names.

use std::fmt::Write as _;

use pult_api::resource::{Phase, wire_name};
use pult_api::secret::Sha256;
use pult_store::{Address, Record};
use serde::{Deserialize, Serialize};

use crate::access::Namespace;
use crate::agents::Agent;
use crate::auth::{Object, Relation, Relationship, RelationshipSpec};
use crate::error::Result;
use crate::model::{Kind as _, typed};

/// The records that have a relationship in SpiceDB.
pub const COLLECTIONS: [&str; 3] =
    [Relationship::ABOUT.collection, Namespace::ABOUT.collection, Agent::ABOUT.collection];
pub const OPERATION: &str = "operation";
const LONGEST_ID: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    pub definition: String,
    /// As SpiceDB has it.
    pub id: String,
}

/// With a permission in place of the relation, it is a question.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tuple {
    pub resource: Node,
    pub relation: String,
    pub subject: Node,
}

/// The outbox stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub tuple: Tuple,
    pub is_present: bool,
}

/// Any text as an id that SpiceDB takes. No two texts share one.
fn encode(text: &str) -> String {
    let mut id = String::new();
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"_-/".contains(&byte) {
            id.push(byte.into());
        } else {
            let _ = write!(id, "={byte:02X}");
        }
    }
    // No other id has a plus sign.
    if (1..=LONGEST_ID).contains(&id.len()) { id } else { format!("+{}", hex::encode(Sha256::of(text).0)) }
}

impl Node {
    pub fn new(definition: &str, id: &str) -> Self {
        Self { definition: definition.into(), id: encode(id) }
    }

    fn control_plane() -> Self {
        Self::new("control_plane", "main")
    }

    /// SpiceDB refuses a whole batch for one subject that the schema does not allow, so none is ever queued.
    fn subject(subject: &str, may_be_group: bool) -> Option<Self> {
        let (definition, id) = subject.split_once(':')?;
        (matches!(definition, "human" | "service") || may_be_group && definition == "group")
            .then(|| Self::new(definition, id))
    }
}

impl Tuple {
    pub fn new(resource: Node, relation: &str, subject: Node) -> Self {
        Self { resource, relation: relation.into(), subject }
    }

    pub const fn touch(self) -> Update {
        Update { tuple: self, is_present: true }
    }

    pub const fn delete(self) -> Update {
        Update { tuple: self, is_present: false }
    }

    pub fn of_spec(namespace: &str, spec: &RelationshipSpec) -> Option<Self> {
        let object = Object::parse(&spec.resource).filter(|it| it.relations().contains(&spec.relation))?;
        let resource = match object {
            Object::ControlPlane => Node::control_plane(),
            Object::Namespace(id) => Node::new("namespace", &id),
            Object::Agent(id) => Node::new("agent", &id),
            Object::Secret(id) => Node::new("secret", &format!("{namespace}/{id}")),
        };
        let may_be_group = !matches!(spec.relation, Relation::Owner | Relation::User);
        Some(Self::new(resource, &wire_name(&spec.relation), Node::subject(&spec.subject, may_be_group)?))
    }

    /// Asks whether the subject has the permission that the relationship is meant to give.
    pub fn question(namespace: &str, spec: &RelationshipSpec) -> Option<Self> {
        let permission = match spec.relation {
            Relation::Admin => "administer",
            Relation::Publisher => "publish",
            Relation::UsageReader => "read_usage",
            Relation::ActivityReader => "read_activity",
            Relation::Auditor => "read_audit",
            Relation::Member => "issue_keys",
            Relation::Owner => "manage",
            Relation::Invoker => "call",
            Relation::User => "give_to_agents",
        };
        Some(Self { relation: permission.into(), ..Self::of_spec(namespace, spec)? })
    }

    /// There is none for what pult does by itself.
    pub fn of_operation(id: &str, requester: &str) -> Option<Self> {
        Some(Self::new(Node::new(OPERATION, id), "requester", Node::subject(requester, false)?))
    }

    pub fn of_record(record: &Record) -> Result<Option<Self>> {
        let Address { collection, namespace, id } = &record.address;
        Ok(if !matches!(record.phase, Phase::Creating | Phase::Ready) {
            None
        } else if collection == Relationship::ABOUT.collection {
            Self::of_spec(namespace, &typed::<Relationship>(record)?.spec)
        } else if collection == Namespace::ABOUT.collection {
            Some(Self::new(Node::new("namespace", id), "control_plane", Node::control_plane()))
        } else if collection == Agent::ABOUT.collection {
            Some(Self::new(Node::new("agent", id), "namespace", Node::new("namespace", namespace)))
        } else {
            None
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decode(id: &str) -> String {
        percent_encoding::percent_decode_str(&id.replace('=', "%")).decode_utf8().unwrap().into_owned()
    }

    #[test]
    fn ids_stay_readable() {
        assert_eq!(encode("ada.l@example.com"), "ada=2El=40example=2Ecom");
        assert_eq!(encode("*"), "=2A", "it must not become the wildcard");
        assert_ne!(encode("=2E"), encode("."));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn every_text_has_an_id_of_its_own(text in "[a=+*.2E/%]{0,6}|(?s:.{0,256})") {
            let id = encode(&text);
            prop_assert!((1..=LONGEST_ID).contains(&id.len()));
            prop_assert!(id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_|-=+".contains(&byte)));
            match id.strip_prefix('+') {
                Some(hash) => prop_assert_eq!(hash, hex::encode(Sha256::of(&text).0)),
                None => prop_assert_eq!(decode(&id), text),
            }
        }
    }
}
