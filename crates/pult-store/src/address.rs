use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a resource lives.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct Address {
    pub collection: String,
    /// Empty for a resource that belongs to the installation.
    pub namespace: String,
    pub id: String,
}

impl Address {
    pub fn new(collection: &str, namespace: &str, id: &str) -> Self {
        Self { collection: collection.into(), namespace: namespace.into(), id: id.into() }
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}/{}", self.collection, self.namespace, self.id)
    }
}

impl From<String> for Address {
    fn from(path: String) -> Self {
        let mut parts = path.splitn(3, '/');
        let mut next = || parts.next().unwrap_or_default();
        Self::new(next(), next(), next())
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.path()
    }
}

/// As users write it: `keys/search`.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.collection, self.id)
    }
}
