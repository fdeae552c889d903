//! What one client does: the life of a resource of its own, or a change to one that all share.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::clients::{Clients, Manner};
use super::history::{Answer, Verb};

pub const SHARED: &str = "tiers/shared";

pub struct Story {
    clients: Arc<Clients>,
    rng: Rng,
    /// Chosen anew for each command if none is set.
    pub manner: Option<Manner>,
    /// Its calls to gateways. A frozen one does not hold the story up.
    calls: JoinSet<()>,
}

impl Story {
    pub fn new(clients: &Arc<Clients>, rng: Rng) -> Self {
        Self { clients: Arc::clone(clients), rng, manner: None, calls: JoinSet::new() }
    }

    /// It gives up its turn once all that is left is to withdraw something.
    pub async fn tell_any(mut self, number: u64, turn: OwnedSemaphorePermit) {
        match self.rng.u8(..10) {
            0..6 => self.life_of_key(&format!("keys/k{number}"), turn).await,
            6 => self.life_of(&format!("tiers/t{number}"), turn).await,
            7 => self.life_of(&format!("models/m{number}"), turn).await,
            _ => self.race().await,
        }
        self.finish().await;
    }

    pub async fn revoke(mut self, key: &str) {
        self.send(Verb::Revoke, key, None).await;
        self.finish().await;
    }

    /// Tries one id after another until a key stands, and gives its address.
    pub async fn issue_key(&mut self, name: &str) -> String {
        let mut tries = 0;
        loop {
            tries += 1;
            let key = format!("keys/{name}.{tries}");
            if self.send(Verb::Create, &key, None).await.is_confirmation() {
                self.finish().await;
                return key;
            }
        }
    }

    /// Waits for its calls.
    pub async fn finish(&mut self) {
        while self.calls.join_next().await.is_some() {}
    }

    async fn life_of_key(&mut self, key: &str, turn: OwnedSemaphorePermit) {
        if !self.send(Verb::Create, key, None).await.is_confirmation() {
            return;
        }
        for _ in 0..self.rng.u8(..3) {
            self.pause().await;
            if self.rng.bool() {
                self.send(Verb::Rotate, key, None).await;
            } else {
                self.change(key).await;
            }
        }
        self.pause().await;
        drop(turn);
        // Some keys stay, and must work at the end.
        let ending = self.rng.u8(..10);
        if ending < 7 {
            self.send(Verb::Revoke, key, None).await;
        }
        if (5..9).contains(&ending) {
            self.delete(key).await;
        }
    }

    async fn life_of(&mut self, resource: &str, turn: OwnedSemaphorePermit) {
        self.send(Verb::Create, resource, None).await;
        for _ in 0..self.rng.u8(..3) {
            self.pause().await;
            self.change(resource).await;
        }
        drop(turn);
        if self.rng.bool() {
            self.delete(resource).await;
        }
    }

    /// Two changes under one ETag, of which one at most may be accepted.
    async fn race(&mut self) {
        let Some(revision) = self.revision(SHARED).await else { return };
        let mut rivals = [self.rng.fork(), self.rng.fork()];
        let what = (Verb::Change, SHARED);
        join_all(rivals.iter_mut().map(|rng| self.clients.command(rng, Manner::Once, what, Some(revision))))
            .await;
    }

    /// Half the time it does not wait, so that the next command meets an open operation.
    async fn change(&mut self, resource: &str) {
        let Some(revision) = self.revision(resource).await else { return };
        let answer = self.send(Verb::Change, resource, Some(revision)).await;
        if let Some(operation) = answer.operation.filter(|_| self.rng.bool()) {
            self.clients.wait_for(&operation).await;
        }
    }

    async fn delete(&mut self, resource: &str) {
        let Some(revision) = self.revision(resource).await else { return };
        if let Some(operation) = self.send(Verb::Delete, resource, Some(revision)).await.operation {
            self.clients.wait_for(&operation).await;
            self.try_secrets(resource);
        }
    }

    async fn revision(&self, resource: &str) -> Option<i64> {
        self.clients.read(resource).await?["revision"].as_i64()
    }

    pub async fn send(&mut self, verb: Verb, resource: &str, if_match: Option<i64>) -> Answer {
        let manner = self.manner.unwrap_or(match self.rng.u8(..8) {
            0 => Manner::ToBothAtOnce,
            1 => Manner::AgainAfterItsAnswer,
            _ => Manner::Once,
        });
        let answer = self.clients.command(&mut self.rng, manner, (verb, resource), if_match).await;
        if answer.is_confirmation() {
            self.try_secrets(resource);
        }
        answer
    }

    /// Every secret that the key has had, at every gateway, the moment that a command is confirmed.
    fn try_secrets(&mut self, key: &str) {
        for secret in self.clients.secrets.lock().iter().filter(|secret| secret.resource == key) {
            for gateway in 0..self.clients.gateways.len() {
                let (clients, secret) = (Arc::clone(&self.clients), secret.clone());
                self.calls.spawn(async move { drop(clients.call(gateway, &secret).await) });
            }
        }
    }

    async fn pause(&mut self) {
        sleep(Duration::from_millis(self.rng.u64(..400))).await;
    }
}
