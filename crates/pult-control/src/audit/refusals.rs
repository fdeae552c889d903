//! Entries for what was refused.
//!
//! They hold nothing that the caller wrote, since a path, a body or an error's detail may hold a
//! secret: only the route as it is declared, and the name of a resource that exists.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pult_api::API_ROOT;
use pult_api::audit::{AuditEntry, Outcome, Refusal};
use pult_api::time::Time;
use pult_store::{Address, Reader};
use serde_json::json;

use super::append;
use super::throttle::{Allowance, Counts, Throttle, Who};
use crate::access::Namespace;
use crate::auth::Caller;
use crate::error::Result;
use crate::model::{About, SINGLETON_ID, view};
use crate::plane::Plane;

const ANONYMOUS: &str = "anonymous";
const FOR_EACH_SUBJECT: Allowance = Allowance { burst: 300, interval: Duration::from_secs(10) };
const FOR_ALL_STRANGERS: Allowance = Allowance { burst: 10, interval: Duration::from_secs(60) };

#[derive(Default)]
pub struct Refusals {
    throttle: Mutex<Throttle>,
    /// With it, no command has more than one refusal ahead of it in the writers' queue.
    turn: tokio::sync::Mutex<()>,
}

/// A request, as far as it had got.
pub struct Attempt {
    /// None if it was not authenticated.
    pub caller: Option<Caller>,
    pub method: String,
    /// As it is declared.
    pub path: String,
    pub kind: Option<&'static About>,
    /// The first of the path's values, which may be anything.
    pub id: Option<String>,
    /// The namespace that it was about, which may be anything too.
    pub namespace: Option<String>,
    /// Whether the caller may enter that namespace.
    pub has_entered: bool,
}

impl Attempt {
    /// What the action would have been called, had it been accepted.
    fn action(&self) -> String {
        let (path, verb) = self.path.split_once(':').unzip();
        let mut words = path.unwrap_or(&self.path).split('/').filter(|word| !["", "me"].contains(word));
        let first = words.next().unwrap_or("me").trim_end_matches('s');
        let noun = match words.nth(1) {
            // As in `POST /agents/{id}/versions`.
            Some(inner) if self.method == "POST" && !inner.starts_with('{') => {
                format!("{first}-{}", inner.trim_end_matches('s'))
            }
            _ => self.kind.map_or(first, |about| about.noun).into(),
        };
        let verb = verb.unwrap_or(match self.method.as_str() {
            "GET" => "read",
            "POST" => "create",
            "DELETE" => "delete",
            _ => "update",
        });
        format!("{noun}.{verb}")
    }

    /// The namespace whose auditors see it, and the link to what it was aimed at.
    async fn place(&self, reader: &mut Reader) -> Result<(Option<String>, String)> {
        let mut namespace = self.namespace.clone();
        if let Some(name) = &namespace
            && reader.get(&Namespace::address(name)).await?.is_none()
        {
            namespace = None;
        }
        let mut link = format!(
            "{API_ROOT}{}",
            self.path.split(['{', ':']).next().unwrap_or_default().trim_end_matches('/')
        );
        match (self.kind, self.id.as_deref()) {
            (Some(about), id) if namespace.is_some() || !about.is_namespaced() => {
                let home = namespace.as_deref().filter(|_| about.is_namespaced()).unwrap_or_default();
                let id = id.or(about.is_singleton().then_some(SINGLETON_ID)).unwrap_or_default();
                let address = Address::new(about.collection, home, id);
                link = match reader.get(&address).await? {
                    Some(_) => view::link(&address),
                    None => link + &view::namespace_query(home),
                };
            }
            (None, Some(id))
                if self.path.starts_with("/operations/") && reader.operation(id).await?.is_some() =>
            {
                link = view::operation_link(id);
            }
            _ => {}
        }
        Ok((namespace.filter(|_| self.has_entered), link))
    }
}

/// Returns once the refusal is in the log, or is counted because its caller has had too many.
pub async fn refused(plane: &Arc<Plane>, attempt: Attempt, status: u16, code: &str) {
    let refusal =
        Refusal { route: format!("{} {}", attempt.method, attempt.path), status, code: code.into() };
    let (who, allowance) = match &attempt.caller {
        Some(caller) => ((caller.subject.clone(), caller.namespace.clone()), FOR_EACH_SUBJECT),
        None => ((ANONYMOUS.into(), None), FOR_ALL_STRANGERS),
    };
    if !plane.refusals.throttle.lock().admits(&who, allowance, Instant::now()) {
        return plane.refusals.throttle.lock().fold(who, refusal, 1);
    }
    let plane = Arc::clone(plane);
    // In a task of its own, so that a caller who hangs up is recorded all the same.
    let recording = tokio::spawn(async move {
        if record(&plane, &who, &attempt, refusal.clone()).await.is_err() {
            plane.refusals.throttle.lock().fold(who, refusal, 1);
        }
    });
    let _ = recording.await;
}

async fn record(plane: &Plane, (actor, _): &Who, attempt: &Attempt, refusal: Refusal) -> Result<()> {
    let _turn = plane.refusals.turn.lock().await;
    let mut tx = plane.store.write().await?;
    let (namespace, resource_link) = attempt.place(&mut tx).await?;
    let entry = AuditEntry {
        at: Time::now(),
        namespace,
        actor: actor.clone(),
        token_id: attempt.caller.as_ref().and_then(Caller::token_id).map(String::from),
        action: attempt.action(),
        outcome: Outcome::Refused,
        resource_link,
        refusal: Some(refusal),
        ..AuditEntry::default()
    };
    append(&mut tx, &plane.vault, &entry).await?;
    Ok(tx.commit().await?)
}

/// Gives each caller one entry for the refusals that were only counted.
pub async fn record_folded(plane: &Plane) {
    // Taken first, so that counts are out of the throttle only while they are being written.
    let _turn = plane.refusals.turn.lock().await;
    let folded = plane.refusals.throttle.lock().take_folded(Instant::now());
    for (who, counts) in folded {
        if record_counts(plane, &who, &counts).await.is_err() {
            let mut throttle = plane.refusals.throttle.lock();
            counts.into_iter().for_each(|(refusal, count)| throttle.fold(who.clone(), refusal, count));
        }
    }
}

async fn record_counts(plane: &Plane, (actor, namespace): &Who, counts: &Counts) -> Result<()> {
    let describe = |(Refusal { route, status, code }, count): (&Refusal, &u64)| json!({"route": route, "status": status, "code": code, "count": count});
    let refusals: Vec<_> = counts.iter().map(describe).collect();
    let entry = AuditEntry {
        at: Time::now(),
        namespace: namespace.clone(),
        actor: actor.clone(),
        action: "refusals.fold".into(),
        outcome: Outcome::Refused,
        input: json!({"count": counts.values().sum::<u64>(), "refusals": refusals}),
        ..AuditEntry::default()
    };
    let mut tx = plane.store.write().await?;
    append(&mut tx, &plane.vault, &entry).await?;
    Ok(tx.commit().await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_action_is_named_as_the_accepted_one() {
        for (method, path, action) in [
            ("POST", "/me/keys/{id}:rotate", "key.rotate"),
            ("POST", "/agents/{id}/versions", "agent-version.create"),
            ("POST", "/recovery/previews/{id}:execute", "recovery.execute"),
            ("POST", "/operations/{id}:cancel", "operation.cancel"),
            ("GET", "/me", "me.read"),
        ] {
            let (method, path) = (method.into(), path.into());
            let attempt = Attempt {
                caller: None,
                method,
                path,
                kind: None,
                id: None,
                namespace: None,
                has_entered: false,
            };
            assert_eq!(attempt.action(), action);
        }
    }
}
