//! What a resource library implements.

use std::ops::Deref;
use std::path::PathBuf;

use pult_api::secret::Sha256;
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::Run;

/// A type of resource that a pipeline can declare or attach. A library builds its own on one of the
/// server's collections, so they are owned, labelled and deleted like any other.
///
/// ```
/// use pult_sdk::kinds::{Machine, Process};
/// use pult_sdk::{Ready, Resource, Run, Spec};
///
/// struct Redis(Ready<Machine>);
///
/// impl Resource for Redis {
///     const COLLECTION: &str = Process::COLLECTION;
///     type Outputs = <Process as Resource>::Outputs;
///
///     fn into_spec(self, run: &Run) -> Spec {
///         Process::new(&self.0, ["redis-server"]).tcp_probe(6379).into_spec(run)
///     }
/// }
/// ```
pub trait Resource: 'static {
    const COLLECTION: &str;

    /// Read from the resource's JSON once it is ready. A recording pass gets the default.
    type Outputs: DeserializeOwned + Default;

    fn into_spec(self, run: &Run) -> Spec;
}

/// The body that creates a resource.
#[derive(Clone, Default)]
pub struct Spec {
    pub(crate) fields: Map<String, Value>,
    /// The secret that becomes a provider's credential.
    pub(crate) credential: Option<String>,
    /// Not even its hash reaches the history, so a replay does not compare it.
    pub(crate) confidential: Option<(String, SecretString)>,
    pub(crate) content: Option<(String, Content)>,
}

#[derive(Clone)]
pub(crate) enum Content {
    Bytes(Vec<u8>),
    File(PathBuf),
}

impl Content {
    /// What a replay compares. A file may be gone by then.
    pub fn mark(&self) -> String {
        match self {
            Self::Bytes(bytes) => Sha256::of(bytes).to_string(),
            Self::File(path) => path.display().to_string(),
        }
    }
}

impl Spec {
    /// Starts from the fields of a JSON object.
    pub fn new(fields: Value) -> Self {
        let fields = if let Value::Object(fields) = fields { fields } else { Map::new() };
        Self { fields, ..Self::default() }
    }

    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(field.into(), value.into());
        self
    }

    /// Sets one entry of a field that is an object.
    pub fn insert(mut self, field: &str, name: &str, value: impl Into<Value>) -> Self {
        match self.fields.get_mut(field) {
            Some(Value::Object(entries)) => drop(entries.insert(name.into(), value.into())),
            _ => return self.set(field, Map::from_iter([(name.into(), value.into())])),
        }
        self
    }

    /// Adds to a field that is a list.
    pub fn push(mut self, field: &str, item: impl Into<Value>) -> Self {
        match self.fields.get_mut(field) {
            Some(Value::Array(items)) => items.push(item.into()),
            _ => return self.set(field, vec![item.into()]),
        }
        self
    }
}

/// A resource that was seen ready. It dereferences to its outputs.
pub struct Ready<K: Resource> {
    pub(crate) id: String,
    pub(crate) outputs: K::Outputs,
}

impl<K: Resource> Ready<K> {
    pub fn id(&self) -> &str {
        &self.id
    }
}

impl<K: Resource> Deref for Ready<K> {
    type Target = K::Outputs;

    fn deref(&self) -> &K::Outputs {
        &self.outputs
    }
}

impl<K: Resource<Outputs: Clone>> Clone for Ready<K> {
    fn clone(&self) -> Self {
        Self { id: self.id.clone(), outputs: self.outputs.clone() }
    }
}

/// Names a resource that another uses: one that is [`Ready`], or the id of one that exists apart from the run.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a ready `{K}`",
    note = "a handle gives one with `.ready().await?`"
)]
pub trait Id<K> {
    fn id(&self) -> &str;
}

impl<K: Resource> Id<K> for Ready<K> {
    fn id(&self) -> &str {
        &self.id
    }
}

impl<K> Id<K> for str {
    fn id(&self) -> &str {
        self
    }
}

impl<K> Id<K> for String {
    fn id(&self) -> &str {
        self
    }
}

impl<K, T: Id<K> + ?Sized> Id<K> for &T {
    fn id(&self) -> &str {
        T::id(self)
    }
}
