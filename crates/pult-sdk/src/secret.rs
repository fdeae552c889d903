//! Secrets travel by name.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

const MARK: &str = "$secret";

/// The name of a secret, without its value. Put it anywhere in an activity's argument, and that
/// activity can read the value with [`Activity::secret`](crate::Activity::secret).
///
/// In a run's input it is written as the secret's id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Written")]
pub struct SecretRef {
    #[serde(rename = "$secret")]
    id: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected the id of a secret")]
enum Written {
    Id(String),
    Object {
        #[serde(alias = "$secret")]
        id: String,
    },
}

impl From<Written> for SecretRef {
    fn from((Written::Id(id) | Written::Object { id }): Written) -> Self {
        Self { id }
    }
}

impl SecretRef {
    /// A secret of the run's namespace, to which the pipeline must have the relation `user`.
    pub fn named(id: impl Into<String>) -> Self {
        Self { id: id.into() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }
}

pub fn collect_names(value: &Value, names: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => match fields.get(MARK) {
            Some(Value::String(id)) => drop(names.insert(id.clone())),
            _ => fields.values().for_each(|field| collect_names(field, names)),
        },
        Value::Array(items) => items.iter().for_each(|item| collect_names(item, names)),
        _ => {}
    }
}
