//! Who is calling, and which workload that takes them to.

use std::sync::Arc;

use axum::http::HeaderMap;
use pult_api::snapshot::{AgentEntry, InvokerEntry, PROBE_HEADER, TierEntry};
use pult_replica::{Admitted, Credential, Grant, Permit, Replica, Ticket, UNLIMITED, View, WithSecret};

use crate::activity;
use crate::rejection::Rejection;

pub enum Caller<'a> {
    /// A key or a token.
    Holder(&'a Credential),
    /// The control plane, checking one agent's route.
    Probe,
}

impl<'a> Caller<'a> {
    pub fn identify(
        view: &'a View<'_>,
        headers: &HeaderMap,
        agent: Option<&AgentEntry>,
    ) -> Result<Self, Rejection> {
        let secret = pult_replica::presented_secret(headers).ok_or_else(Rejection::unauthenticated)?;
        if agent.is_some_and(|agent| agent.probe == secret) {
            return Ok(Self::Probe);
        }
        view.credential(&secret).map(Self::Holder).ok_or_else(Rejection::unauthenticated)
    }

    pub fn may_call(&self, view: &View<'_>, id: &str, agent: &AgentEntry) -> bool {
        let Self::Holder(credential) = self else { return true };
        let reaches = |bound: &Option<String>| bound.as_ref().is_none_or(|bound| *bound == agent.namespace);
        match credential.grant() {
            Grant::Key(key) => key.has_agent(id) && self.tier(view).is_some(),
            Grant::Token { namespace } => reaches(namespace),
            Grant::User { subject, groups, namespace } => {
                let agents = [
                    id.into(),
                    InvokerEntry::every_agent(Some(&agent.namespace)),
                    InvokerEntry::every_agent(None),
                ];
                let invokes = |subject: String| {
                    let entry =
                        |agent: &String| InvokerEntry { agent: agent.clone(), subject: subject.clone() };
                    agents.iter().any(|agent| view.catalog().invokers.contains_key(&entry(agent)))
                };
                let is_related = agent.owner.as_ref() == Some(subject)
                    || invokes(subject.clone())
                    || groups.iter().any(|group| invokes(format!("group:{group}")));
                reaches(namespace) && is_related
            }
        }
    }

    fn tier<'v>(&self, view: &'v View<'_>) -> Option<&'v TierEntry> {
        let Self::Holder(credential) = self else { return None };
        let id = match credential.grant() {
            Grant::Key(key) => key.tier_id(),
            Grant::Token { .. } | Grant::User { .. } => view.catalog().token_tier_id.as_deref()?,
        };
        view.catalog().tiers.get(id)
    }

    fn name(&self) -> String {
        match self {
            Self::Probe => "probe".into(),
            Self::Holder(credential) => credential.holder().to_string(),
        }
    }
}

pub struct Destination {
    pub id: Arc<str>,
    pub agent: Arc<WithSecret<AgentEntry>>,
    pub url: String,
    /// As the workload is told it.
    pub caller: String,
}

impl Destination {
    /// Free of limits.
    pub fn find(replica: &Arc<Replica>, headers: &HeaderMap, id: &str) -> Result<Self, Rejection> {
        let view = replica.view().ok_or_else(Rejection::no_lease)?;
        Self::resolve(&view, headers, id).map(|(destination, _)| destination)
    }

    /// Counts as a call. A probe gets no permit.
    pub async fn admit(
        replica: &Arc<Replica>,
        headers: &HeaderMap,
        id: &str,
        ticket: Ticket,
    ) -> Result<(Self, Option<Permit>), Rejection> {
        let waiting = match Self::ask(replica, headers, id, ticket)? {
            (destination, None) => return Ok((destination, None)),
            (destination, Some(Admitted::Now(permit))) => return Ok((destination, Some(permit))),
            (_, Some(Admitted::Later(waiting))) => waiting,
        };
        let permit = waiting.await?;
        Ok((Self::find(replica, headers, id)?, Some(permit)))
    }

    fn ask(
        replica: &Arc<Replica>,
        headers: &HeaderMap,
        id: &str,
        ticket: Ticket,
    ) -> Result<(Self, Option<Admitted>), Rejection> {
        let view = replica.view().ok_or_else(Rejection::no_lease)?;
        let (destination, caller) = Self::resolve(&view, headers, id)?;
        let Caller::Holder(credential) = &caller else { return Ok((destination, None)) };
        let subject = activity::subject(credential, &destination.id, &destination.agent.entry.namespace);
        // A token has no limits while the publication policy names no tier.
        let tier = caller.tier(&view).unwrap_or(&UNLIMITED);
        // An agent's tokens are counted at the gateway, under the agent's own key.
        let admitted = view.admit(credential, tier, 0, Some(subject), ticket)?;
        Ok((destination, Some(admitted)))
    }

    fn resolve<'a>(
        view: &'a View<'_>,
        headers: &HeaderMap,
        id: &str,
    ) -> Result<(Self, Caller<'a>), Rejection> {
        let found = view.catalog().agents.get_key_value(id);
        let caller = Caller::identify(view, headers, found.map(|(_, agent)| &agent.entry))?;
        let granted = found.filter(|(id, agent)| caller.may_call(view, id, &agent.entry));
        let (id, agent) = granted.ok_or_else(Rejection::no_agent)?;
        let AgentEntry { selected, withheld, .. } = &agent.entry;
        let route = match (&caller, headers.get(PROBE_HEADER)) {
            (Caller::Probe, Some(name)) => selected.iter().chain(withheld).find(|route| *name == route.name),
            _ => selected.as_ref(),
        };
        let url = route.ok_or_else(Rejection::no_agent)?.url.trim_end_matches('/').to_owned();
        Ok((Self { id: Arc::clone(id), agent: Arc::clone(agent), url, caller: caller.name() }, caller))
    }
}
