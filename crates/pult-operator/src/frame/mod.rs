//! What all controllers share: watches, the queue, owned objects, finalizers and conditions.
//!
//! A controller is a function from a resource to a verdict. It is called again when the resource or anything
//! that it read changes, and in any case after [`Settings::resync`]. It keeps nothing in memory.

mod crd;
mod event;
mod pass;
mod queue;
mod run;
mod status;
mod verdict;

use std::time::Duration;

pub use crd::{Column, Definition, schema_of};
use futures_util::future::BoxFuture;
pub use pass::Pass;
use pult_kube::Collection;
pub use pult_kube::condition;
pub use run::Operator;
pub use verdict::{NotReady, Ready, Verdict};

pub const GROUP: &str = "pult.dev";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "pult.dev/v1alpha1";
/// Of every Service of a Platform's.
pub const PORT: u16 = 7400;

pub struct Settings {
    /// With none, the whole cluster.
    pub namespaces: Vec<String>,
    /// How often a resource is looked at although nothing has changed.
    pub resync: Duration,
    pub image: Option<String>,
    pub postgres_image: String,
    pub valkey_image: String,
}

pub trait Controller: Send + Sync {
    fn definition(&self) -> Definition;

    /// The kinds that it gives to [`Pass::own`]. They are watched.
    fn owns(&self) -> Vec<Collection> {
        Vec::new()
    }

    /// It may be dropped at any `.await`. The verdict becomes the condition `Ready`.
    fn reconcile<'a>(&'a self, pass: &'a mut Pass) -> BoxFuture<'a, Verdict>;

    /// Whether a deleted resource stays until [`Self::clean_up`] succeeds.
    fn has_finalizer(&self) -> bool {
        false
    }

    /// It must work although `reconcile` never ran.
    fn clean_up<'a>(&'a self, _: &'a mut Pass) -> BoxFuture<'a, Result<(), NotReady>> {
        Box::pin(async { Ok(()) })
    }
}
