//! Declaring resources, waiting for them, and giving them away.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt as _;
use pult_api::automation::run::{StepKind, Work};
use pult_api::secret::Sha256;
use secrecy::ExposeSecret as _;
use serde_json::{Value, json};

use crate::leader::Leader;
use crate::steps::{Ask, SharedStep, Turn, check_name, failed, succeeded};
use crate::{Ready, Resource, Run, Spec};

const MOST_ID_BYTES: usize = 63;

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

#[derive(Clone)]
struct Target {
    run: Run,
    collection: &'static str,
    id: String,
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

/// A name that is too long for an id, or has other characters, is cut and told apart by a hash.
fn id_for(run: &str, name: &str) -> String {
    let whole = format!("{run}-{name}");
    let plain =
        whole.to_ascii_lowercase().replace(|it| !matches!(it, 'a'..='z' | '0'..='9' | '.' | '_' | '-'), "-");
    if plain == whole && whole.len() <= MOST_ID_BYTES {
        return whole;
    }
    format!("{plain:.50}-{:.12}", Sha256::of(&whole))
}

impl Target {
    fn address(&self) -> String {
        format!("{}/{}", self.collection, self.id)
    }

    fn create(&self, parent: Option<&dyn Parent>, name: &str, spec: Spec) -> SharedStep {
        if let Err(error) = check_name(name) {
            return std::future::ready(failed("declare", error.to_string())).boxed().shared();
        }
        let Spec { fields: mut body, credential, confidential, content } = spec.set("id", &*self.id);
        body.extend(parent.map(|parent| ("parent".into(), parent.address().into())));
        let collection = self.collection.to_owned();
        let ask = Ask::new(name, StepKind::Create, self.address(), json!([collection, body]));
        let creation = self.begin(ask, parent.and_then(|parent| parent.creation()), |leader| async move {
            body.extend(confidential.map(|(field, value)| (field, value.expose_secret().into())));
            if let Some((field, content)) = content {
                body.insert(field, leader.upload(&content).await?.into());
            }
            Ok(Work::Create { collection, body })
        });
        let Some(secret_id) = credential else { return creation };
        let ask =
            Ask::new(format!("{name}:credential"), StepKind::Credential, self.address(), json!(secret_id));
        let work = Work::Credential { provider_id: self.id.clone(), secret_id };
        self.begin(Ask { needed: vec![name.into()], ..ask }, Some(creation), |_| async { Ok(work) })
    }

    /// A step that goes on whether or not the code waits for it, in its turn among those of its sort.
    fn begin<W, F>(&self, ask: Ask, needed: Option<SharedStep>, work: W) -> SharedStep
    where
        W: FnOnce(Arc<Leader>) -> F + Send + 'static,
        F: Future<Output = Result<Work>> + Send + 'static,
    {
        let (run, turn) = (self.run.clone(), self.run.ask(ask));
        let is_new = matches!(turn, Turn::Open(..));
        let mut book = self.run.0.book.lock();
        let previous = book.last_creation.clone();
        let in_turn = |leader| async move {
            if let Some(previous) = previous {
                previous.await;
            }
            if let Some(needed) = needed {
                succeeded(needed.await)?;
            }
            work(leader).await
        };
        let step = async move { turn.take(&run, in_turn).await }.boxed().shared();
        if is_new {
            book.last_creation = Some(step.clone());
            tokio::spawn(step.clone());
        }
        step
    }

    /// The resource's JSON when it was first seen ready.
    async fn ready(&self, key: &str, needed: Vec<String>) -> Result<Value> {
        let ask = Ask { needed, ..Ask::new(key, StepKind::Ready, self.address(), json!(self.address())) };
        let Self { run, collection, id } = self.clone();
        let work = move |_| async move { Ok(Work::Ready { collection: collection.into(), id }) };
        let wait = async move { run.ask(ask).take(&run, work).await };
        let wait =
            self.run.0.book.lock().waits.entry(key.into()).or_insert_with(|| wait.boxed().shared()).clone();
        let step = wait.await;
        self.run.deliver(key);
        succeeded(step)
    }

    fn typed<K: Resource>(&self, key: &str, resource: &Value) -> Result<Ready<K>> {
        Ok(Ready { id: self.id.clone(), outputs: self.run.result(key, resource)? })
    }

    async fn delete(&self, stem: &str) -> Result<()> {
        let key = self.run.free_key(&format!("{stem}:delete"));
        let ask = Ask::new(key, StepKind::Delete, self.address(), json!(self.address()));
        let work = Work::Delete { collection: self.collection.into(), id: self.id.clone() };
        succeeded(self.run.step(ask, |_| async { Ok(work) }).await).map(drop)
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
            run.free_key(&format!("{}:transfer", self.name)),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_makes_an_id_of_its_own() {
        assert_eq!(id_for("nightly-7", "report"), "nightly-7-report");
        let long = "x".repeat(100);
        let ids = ["Отчёт", "отчёт", "a b", "a-b", "A-b", &long, &long[1..]].map(|name| id_for("run", name));
        for (place, id) in ids.iter().enumerate() {
            let is_plain = id.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
            assert!(id.len() <= MOST_ID_BYTES && is_plain && !ids[..place].contains(id), "{id}");
        }
    }
}
