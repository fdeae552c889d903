//! What a pipeline function is given.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use pult_api::automation::run::{StepKind, Work};
use pult_api::time::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::kinds::Machine;
use crate::leader::Leader;
use crate::log::say;
use crate::steps::{Ask, Book, Role, check_name, encode, succeeded};
use crate::{Attached, Facts, Id, Ready, Resource};

/// One execution of a pipeline. It owns what it declares, and its end deletes all that it has not kept.
///
/// Each step has a name that no other step of the run has. The name alone ties it to its entry in the
/// history, so steps may run side by side in any order.
#[derive(Clone)]
pub struct Run(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    id: String,
    pipeline: String,
    pub role: Role,
    pub book: Mutex<Book>,
}

impl Run {
    pub(crate) fn new(pipeline: &str, id: &str, role: Role) -> Self {
        Self(Arc::new(Inner { id: id.into(), pipeline: pipeline.into(), role, book: Mutex::default() }))
    }

    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn pipeline(&self) -> &str {
        &self.0.pipeline
    }

    /// Whether this is a recording pass, where nothing is done and every result is its type's default.
    pub fn is_recording(&self) -> bool {
        matches!(self.0.role, Role::Recording(_))
    }

    /// The base URL for models, ending in `/v1`. It follows from `--public-url`: the server's in a managed
    /// run, and else the first leader's, which is by default the address by which it reached pult.
    pub async fn gateway_url(&self) -> Result<String> {
        let key = "gateway:url";
        let ask = Ask::new(key, StepKind::Note, "the gateway's address", Value::Null);
        let work = |leader: Arc<Leader>| async move {
            Ok(Work::Note { value: format!("{}/v1", leader.public_url.trim_end_matches('/')).into() })
        };
        self.result(key, &succeeded(self.shared_step(ask, work).await)?)
    }

    /// Writes to the run's log and to the terminal. A replay does not repeat the lines before its last step.
    pub fn log(&self, text: impl Display) {
        if let Role::Leading(leader) = &self.0.role
            && leader.history.is_replayed()
        {
            let text = text.to_string();
            if !leader.is_managed {
                say(&text);
            }
            leader.log.write(&text);
        }
    }

    /// Does something in the leader's own process, and keeps the result for replays: the time, a
    /// random number, a file's text. A crash before the result is stored repeats it.
    pub async fn once<T>(&self, name: &str, effect: impl Future<Output = Result<T>>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Default,
    {
        check_name(name)?;
        self.note(Ask::new(name, StepKind::Note, "once", json!("once")), |_| effect).await
    }

    /// Waits. A resumed run waits only for what is left.
    pub async fn sleep(&self, name: &str, duration: Duration) -> Result<()> {
        check_name(name)?;
        let what = format!("sleep {}", humantime::format_duration(duration));
        let ask = Ask::new(name, StepKind::Note, &what, json!(what));
        let end: Time = self.note(ask, |_| async { Ok(Time::now() + duration) }).await?;
        let left = end.since(Time::now());
        if !left.is_zero() {
            tokio::time::sleep(left).await;
        }
        Ok(())
    }

    /// The connected machines that have all of these labels and that the run may use, by id. It fails if
    /// there is none. A recording pass gets one.
    pub async fn machines<'a>(
        &self,
        name: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Vec<Ready<Machine>>> {
        check_name(name)?;
        let mut pairs: Vec<_> = labels.into_iter().map(|(label, value)| format!("{label}={value}")).collect();
        anyhow::ensure!(!pairs.iter().any(|pair| pair.contains(',')), "step `{name}`: a label holds a comma");
        pairs.sort();
        let labels = Some(pairs.join(",")).filter(|labels| !labels.is_empty());
        let what = labels.as_ref().map_or_else(|| "machines".into(), |it| format!("machines with {it}"));
        let ask = Ask::new(name, StepKind::Machines, what, json!(labels));
        let found = self.step(ask, |_| async { Ok(Work::Machines { labels, needs: Vec::new() }) }).await;
        let mut ids: Vec<String> = self.result(name, &succeeded(found)?)?;
        if self.is_recording() {
            ids.push(format!("<{name}>"));
        }
        Ok(ids.into_iter().map(|id| Ready { id, outputs: Default::default() }).collect())
    }

    /// What a machine's node had reported when the run first asked: addresses, GPUs, memory. A recording
    /// pass gets one empty address.
    pub async fn facts(&self, machine: &(impl Id<Machine> + ?Sized)) -> Result<Facts> {
        let id = machine.id().to_owned();
        let key = format!("machines/{id}:facts");
        let ask = Ask::new(&key, StepKind::Note, format!("facts of machines/{id}"), json!("facts"));
        let read = |leader: Arc<Leader>| async move {
            let link = leader.server.link("machines").join(&id).join("facts");
            Ok(Work::Note { value: leader.server.call(|| leader.server.client.get(&link)).await? })
        };
        let mut facts: Facts = self.result(&key, &succeeded(self.shared_step(ask, read).await)?)?;
        if self.is_recording() {
            facts.addresses.push(String::new());
        }
        Ok(facts)
    }

    /// Like [`Self::attach`], for a resource that may not exist, such as one that an earlier run kept.
    /// A recording pass finds none.
    pub async fn find<K: Resource>(&self, name: &str, id: &str) -> Result<Option<Attached<K>>> {
        check_name(name)?;
        let address = format!("{}/{id}", K::COLLECTION);
        let ask = Ask::new(name, StepKind::Note, &address, json!(["find", address]));
        let exists = |leader: Arc<Leader>| async move {
            let link = leader.server.link(K::COLLECTION).join(id);
            Ok(leader.server.call(|| leader.server.client.find::<Value>(&link)).await?.is_some())
        };
        Ok(self.note(ask, exists).await?.then(|| self.attach(id)))
    }

    async fn note<T, F>(&self, ask: Ask, observe: impl FnOnce(Arc<Leader>) -> F) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Default,
        F: Future<Output = Result<T>>,
    {
        let key = ask.key.clone();
        let work =
            |leader| async { Ok(Work::Note { value: encode(&observe(leader).await?, "its result")? }) };
        self.result(&key, &succeeded(self.step(ask, work).await)?)
    }
}
