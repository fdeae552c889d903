//! The steps on one resource, whatever its type.

use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt as _;
use pult_api::automation::run::{StepKind, Work};
use pult_api::secret::Sha256;
use secrecy::ExposeSecret as _;
use serde_json::{Value, json};

use crate::leader::Leader;
use crate::steps::{Ask, SharedStep, Turn, check_name, failed, succeeded};
use crate::{Parent, Ready, Resource, Run, Spec};

const MOST_ID_BYTES: usize = 63;

#[derive(Clone)]
pub struct Target {
    pub run: Run,
    pub collection: &'static str,
    pub id: String,
}

/// A name that is too long for an id, or has other characters, is cut and told apart by a hash.
pub fn id_for(run: &str, name: &str) -> String {
    let whole = format!("{run}-{name}");
    let plain =
        whole.to_ascii_lowercase().replace(|it| !matches!(it, 'a'..='z' | '0'..='9' | '.' | '_' | '-'), "-");
    if plain == whole && whole.len() <= MOST_ID_BYTES {
        return whole;
    }
    format!("{plain:.50}-{:.12}", Sha256::of(&whole))
}

impl Target {
    pub fn address(&self) -> String {
        format!("{}/{}", self.collection, self.id)
    }

    pub fn create(&self, parent: Option<&dyn Parent>, name: &str, spec: Spec) -> SharedStep {
        if let Err(error) = check_name(name) {
            return std::future::ready(failed("declare", error.to_string())).boxed().shared();
        }
        let Spec { fields: mut body, credential, confidential, content } = spec.set("id", &*self.id);
        body.extend(parent.map(|parent| ("parent".into(), parent.address().into())));
        let collection = self.collection.to_owned();
        let terms = json!([collection, body, content.as_ref().map(|(_, content)| content.mark())]);
        let ask = Ask::new(name, StepKind::Create, self.address(), terms);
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
    pub async fn ready(&self, key: &str, needed: Vec<String>) -> Result<Value> {
        let ask = Ask { needed, ..Ask::new(key, StepKind::Ready, self.address(), json!(self.address())) };
        let work = Work::Ready { collection: self.collection.into(), id: self.id.clone() };
        succeeded(self.run.shared_step(ask, |_| async { Ok(work) }).await)
    }

    pub fn typed<K: Resource>(&self, key: &str, resource: &Value) -> Result<Ready<K>> {
        Ok(Ready { id: self.id.clone(), outputs: self.run.result(key, resource)? })
    }

    pub async fn delete(&self, stem: &str) -> Result<()> {
        let key = self.run.next_key(&format!("{stem}:delete"));
        let ask = Ask::new(key, StepKind::Delete, self.address(), json!(self.address()));
        let work = Work::Delete { collection: self.collection.into(), id: self.id.clone() };
        succeeded(self.run.step(ask, |_| async { Ok(work) }).await).map(drop)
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
