//! Naming objects, and sets of them.

use std::fmt;

use serde_json::Value;

use crate::Error;

/// The objects of one kind. Without a namespace, a list or watch covers the whole cluster, and
/// any other call means the cluster's default namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Collection {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
}

impl Collection {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: None }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    pub fn named(self, name: &str) -> Id {
        Id { collection: self, name: name.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id {
    pub collection: Collection,
    pub name: String,
}

impl Id {
    pub fn of(object: &Value) -> Result<Self, Error> {
        let text = |pointer: &str| object.pointer(pointer)?.as_str().filter(|text| !text.is_empty());
        let required = |pointer: &str| {
            let field = pointer[1..].replace('/', ".");
            text(pointer).ok_or_else(|| Error::Malformed(format!("an object has no {field}")))
        };
        let collection = Collection {
            namespace: text("/metadata/namespace").map(Into::into),
            ..Collection::new(required("/apiVersion")?, required("/kind")?)
        };
        Ok(collection.named(required("/metadata/name")?))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.collection.namespace {
            Some(namespace) => write!(formatter, "{} {namespace}/{}", self.collection.kind, self.name),
            None => write!(formatter, "{} {}", self.collection.kind, self.name),
        }
    }
}

/// Whether it fits in an object's name and in a label.
pub fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && !(text.starts_with('-') || text.ends_with('-'))
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

/// A kind as RBAC names it.
#[derive(Clone, Debug)]
pub struct Resource {
    pub group: String,
    pub plural: String,
    pub is_namespaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Real,
    /// Validated and admitted, but not stored.
    DryRun,
}

#[derive(Clone, Debug)]
pub enum Change {
    /// All that there is: at the start, and after changes were missed.
    Listed(Vec<Value>),
    Applied(Value),
    Deleted(Value),
}

/// The object's condition of that type, or null.
pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    condition_in(&object["status"], name)
}

pub fn condition_in<'a>(status: &'a Value, name: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}
