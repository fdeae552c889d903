//! pult's own kinds. Each has methods for its usual fields, and `set` for any other field of the API.

/// A builder around a [`Spec`](crate::Spec), with the methods that all kinds share.
macro_rules! kind {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[must_use = "it is created by `run.declare(..)`"]
        pub struct $name(crate::Spec);

        impl $name {
            /// Replaces the id `<run id>-<name>`.
            pub fn id(self, id: &str) -> Self {
                self.set("id", id)
            }

            pub fn label(self, name: &str, value: &str) -> Self {
                Self(self.0.insert("labels", name, value))
            }

            pub fn set(self, field: &str, value: impl Into<crate::Value>) -> Self {
                Self(self.0.set(field, value))
            }
        }
    };
    ($(#[$doc:meta])* $name:ident, $collection:literal, $outputs:ty) => {
        kind!($(#[$doc])* $name);

        impl crate::Resource for $name {
            const COLLECTION: &str = $collection;
            type Outputs = $outputs;

            fn into_spec(self, _: &crate::Run) -> crate::Spec {
                self.0
            }
        }
    };
}

mod access;
mod content;
mod fleet;
mod kubernetes;

pub use access::{Key, KeyOutputs, Model, ModelOutputs, Provider, Route, Tier};
pub use content::{Artifact, ArtifactOutputs, Secret};
pub use fleet::{Job, JobOutputs, Machine, Process, ProcessOutputs, Restart};
pub use kubernetes::KubernetesObjects;

/// The outputs of a kind that has none but its id.
#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct NoOutputs {}
