//! Declaring resources, waiting for them, and giving them away.

use std::marker::PhantomData;
use std::time::Duration;

use anyhow::Result;
use pult_api::automation::run::{StepKind, Work};
use serde_json::{Value, json};

use crate::steps::{Ask, SharedStep, succeeded};
use crate::target::{Target, id_for};
use crate::{Ready, Resource, Run};

/// A resource that this run declared. Its outputs are reachable only through [`Self::ready`]:
///
/// ```no_run
/// # use pult_sdk::{kinds::*, *};
/// # async fn pipeline(run: Run) -> Result<()> {
/// let provider = run.declare("provider", Provider::echo());
/// run.declare("model", Model::new("chat", &provider.ready().await?));
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0277
/// # use pult_sdk::{kinds::*, *};
/// # async fn pipeline(run: Run) -> Result<()> {
/// let provider = run.declare("provider", Provider::echo());
/// run.declare("model", Model::new("chat", &provider));
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0609
/// # use pult_sdk::kinds::Key;
/// fn secret(key: pult_sdk::Handle<Key>) -> pult_sdk::SecretRef { key.secret.clone() }
/// ```
pub struct Handle<K> {
    target: Target,
    name: String,
    /// Among the run's declarations.
    place: usize,
    creation: SharedStep,
    kind: PhantomData<fn() -> K>,
}

/// Someone else's resource. It can be read, and be neither a parent nor a child:
///
/// ```no_run
/// # use pult_sdk::{kinds::*, *};
/// async fn give(ours: Handle<Key>, parent: Handle<Tier>) -> Result<()> { ours.transfer(&parent, None).await }
/// ```
///
/// ```compile_fail,E0277
/// # use pult_sdk::{kinds::*, *};
/// async fn give(ours: Handle<Key>, parent: Attached<Tier>) -> Result<()> { ours.transfer(&parent, None).await }
/// ```
///
/// ```compile_fail,E0599
/// # use pult_sdk::{kinds::*, *};
/// async fn give(ours: Attached<Key>, parent: Handle<Tier>) -> Result<()> { ours.transfer(&parent, None).await }
/// ```
pub struct Attached<K> {
    target: Target,
    kind: PhantomData<fn() -> K>,
}

/// The pipeline's lasting owner. What is given to it outlives the run.
pub struct Stand(Run);

/// What can own a resource: a [`Handle`], the [`Stand`] or the [`Run`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a parent",
    note = "a parent is a handle from `declare`, the stand or the run; an attached resource is someone else's"
)]
pub trait Parent: sealed::Owner {}

mod sealed {
    pub trait Owner {
        fn address(&self) -> String;

        fn creation(&self) -> Option<crate::steps::SharedStep> {
            None
        }
    }
}

impl Run {
    /// Begins to create a resource, and returns at once. Its id is `<run id>-<name>` unless the spec has one.
    pub fn declare<K: Resource>(&self, name: &str, resource: K) -> Handle<K> {
        self.declare_under(None, name, resource)
    }

    /// Refers to a resource that the run did not make.
    pub fn attach<K: Resource>(&self, id: &str) -> Attached<K> {
        let target = Target { run: self.clone(), collection: K::COLLECTION, id: id.into() };
        Attached { target, kind: PhantomData }
    }

    pub fn stand(&self) -> Stand {
        Stand(self.clone())
    }

    fn declare_under<K: Resource>(&self, parent: Option<&dyn Parent>, name: &str, resource: K) -> Handle<K> {
        let spec = resource.into_spec(self);
        let id = spec
            .fields
            .get("id")
            .and_then(Value::as_str)
            .map_or_else(|| id_for(self.id(), name), String::from);
        let target = Target { run: self.clone(), collection: K::COLLECTION, id };
        let creation = target.create(parent, name, spec);
        let mut book = self.0.book.lock();
        let place = book.unchecked.len();
        book.unchecked.push(Some(creation.clone()));
        Handle { target, name: name.into(), place, creation, kind: PhantomData }
    }

    /// A creation that failed fails the run, also if nothing waited for it.
    pub(crate) async fn check_creations(&self) -> Result<()> {
        let unchecked = std::mem::take(&mut self.0.book.lock().unchecked);
        for creation in unchecked.into_iter().flatten() {
            succeeded(creation.await)?;
        }
        Ok(())
    }
}

impl<K: Resource> Handle<K> {
    /// Waits until the resource has been seen ready, and fails if it never will be.
    pub async fn ready(&self) -> Result<Ready<K>> {
        let creation = self.checked_creation().await;
        let (needed, made) = (vec![creation.key.clone()], succeeded(creation)?);
        let key = format!("{}:ready", self.name);
        let mut resource = self.target.ready(&key, needed).await?;
        if let (Some(fields), Some(secret)) = (resource.as_object_mut(), made.get("secretId")) {
            fields.insert("secretId".into(), secret.clone());
        }
        self.target.typed(&key, &resource)
    }

    /// Declares a child, which is deleted before this resource and goes wherever it is transferred.
    pub fn declare<C: Resource>(&self, name: &str, child: C) -> Handle<C> {
        self.target.run.declare_under(Some(self), name, child)
    }

    /// Gives it, once it is ready, to the pipeline's stand, where it stays until someone deletes it.
    pub async fn keep(&self) -> Result<()> {
        self.transfer(&self.target.run.stand(), None).await
    }

    /// Like [`Self::keep`], and the server deletes it after this time.
    pub async fn keep_for(&self, ttl: Duration) -> Result<()> {
        self.transfer(&self.target.run.stand(), Some(ttl)).await
    }

    /// Gives it and its subtree, once it is ready, to another parent. After `ttl` the server deletes them.
    pub async fn transfer(&self, parent: &impl Parent, ttl: Option<Duration>) -> Result<()> {
        self.ready().await?;
        if let Some(creation) = parent.creation() {
            succeeded(creation.await)?;
        }
        let Target { run, collection, id } = self.target.clone();
        let (parent, ttl_seconds) = (parent.address(), ttl.map(|ttl| ttl.as_secs_f64().ceil() as u64));
        let stay = ttl.map(|ttl| format!(" for {}", humantime::format_duration(ttl))).unwrap_or_default();
        let what = format!("{} to {parent}{stay}", self.target.address());
        let ask = Ask::new(
            run.next_key(&format!("{}:transfer", self.name)),
            StepKind::Transfer,
            &what,
            json!(what),
        );
        let work = Work::Transfer { collection: collection.into(), id, parent, ttl_seconds };
        succeeded(run.step(ask, |_| async { Ok(work) }).await).map(drop)
    }

    /// Deletes it and its subtree before the run's end, and waits until they are gone.
    pub async fn delete(self) -> Result<()> {
        succeeded(self.checked_creation().await)?;
        self.target.delete(&self.name).await
    }

    fn checked_creation(&self) -> SharedStep {
        self.target.run.0.book.lock().unchecked.get_mut(self.place).map(Option::take);
        self.creation.clone()
    }
}

impl<K: Resource> Attached<K> {
    /// Waits until the resource has been seen ready, and fails if it never will be.
    pub async fn ready(&self) -> Result<Ready<K>> {
        let key = format!("{}:attach", self.target.address());
        self.target.typed(&key, &self.target.ready(&key, Vec::new()).await?)
    }
}

impl Stand {
    /// Deletes something that this run or an earlier one kept, and waits until it is gone.
    pub async fn delete<K: Resource>(&self, id: &str) -> Result<()> {
        let target = self.0.attach::<K>(id).target;
        target.delete(&target.address()).await
    }
}

impl<K> Parent for Handle<K> {}
impl Parent for Stand {}
impl Parent for Run {}

impl<K> sealed::Owner for Handle<K> {
    fn address(&self) -> String {
        self.target.address()
    }

    fn creation(&self) -> Option<SharedStep> {
        Some(self.creation.clone())
    }
}

impl sealed::Owner for Stand {
    fn address(&self) -> String {
        format!("stands/{}", self.0.pipeline())
    }
}

impl sealed::Owner for Run {
    fn address(&self) -> String {
        format!("runs/{}", self.id())
    }
}
