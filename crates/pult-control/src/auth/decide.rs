//! The one place that decides. Each decision is a pure function of the caller, and says why.

use pult_api::resource::{DEFAULT_NAMESPACE, wire_name};
use pult_store::{Address, Record};

use super::relationship::Held;
use super::{Audience, Caller, Object, Relation, Role};
use crate::agents::Agent;
use crate::error::{Error, Result};
use crate::model::{About, Kind as _, Scope, kind_of};

/// What a route asks of its caller. A route cannot be declared without one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Any person or service. What they then see and change is decided record by record.
    SignedIn,
    /// Belongs to the namespace, as everyone does to the default one.
    Member,
    Publish,
    /// These three are about the agent that the route names.
    CallAgent,
    OwnAgent,
    PublishAgent,
    ReadUsage,
    ReadActivity,
    ReadAudit,
    Admin,
    /// An admin of the whole installation.
    ChangeInstallation,
    /// The same, but other admins are not told that there is anything to see.
    SeeInstallation,
    Replicate,
}

/// Where a right is asked for.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Installation,
    Namespace(&'a str),
    /// In at least one namespace.
    Anywhere,
}

impl<'a> Place<'a> {
    /// The empty namespace is the installation's.
    pub const fn of(namespace: &'a str) -> Self {
        if namespace.is_empty() { Self::Installation } else { Self::Namespace(namespace) }
    }
}

impl Caller {
    /// Why the caller has the right, or else the refusal. `id` is of the resource that the route names.
    pub fn decide(&self, right: Right, place: Place<'_>, id: Option<&str>) -> Result<String> {
        if let Some(run) = self.run() {
            return run.decide(right, place);
        }
        match (right, self.role) {
            (_, Role::Node) => {
                Err(Error::forbidden("a node's token only links its machine, with `pult node`"))
            }
            (Right::Replicate, Role::Replica) => Ok("the token has the role replica".into()),
            (Right::Replicate, _) => Err(Error::forbidden(
                "this needs a token with the role replica; make one with `pult token create`",
            )),
            (_, Role::Replica) => Err(Error::forbidden("a replica's token only follows snapshots")),
            (Right::SignedIn, _) => Ok("anyone who is signed in may".into()),
            (Right::Member, _) => match place {
                Place::Namespace(name) if name == self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE) => {
                    Ok(format!("{name} is the caller's own namespace"))
                }
                _ => self.by_relation(Relation::Member, place),
            },
            (Right::Publish, _) => self.by_relation(Relation::Publisher, place),
            (Right::CallAgent, _) => self.by_agent(Relation::Invoker, place, id),
            (Right::OwnAgent, _) => self.by_agent(Relation::Owner, place, id),
            (Right::PublishAgent, _) => self.by_relation(Relation::Admin, place).or_else(|_| {
                let owns = self.by_agent(Relation::Owner, place, id)?;
                Ok(format!("{owns}, and {}", self.by_relation(Relation::Publisher, place)?))
            }),
            (Right::ReadUsage, _) => self.by_relation(Relation::UsageReader, place),
            (Right::ReadActivity, _) => self.by_relation(Relation::ActivityReader, place),
            (Right::ReadAudit, _) => self.by_relation(Relation::Auditor, place),
            (Right::Admin, _) => self.by_relation(Relation::Admin, place),
            (Right::ChangeInstallation, _) => self.by_relation(Relation::Admin, Place::Installation),
            (Right::SeeInstallation, _) => match self.by_relation(Relation::Admin, Place::Installation) {
                Err(_) if self.has(Right::Admin, Place::Anywhere) => {
                    Err(Error::concealed("nothing is here for this token"))
                }
                decision => decision,
            },
        }
    }

    pub fn has(&self, right: Right, place: Place<'_>) -> bool {
        self.decide(right, place, None).is_ok()
    }

    /// The empty namespace is the whole installation.
    pub fn authorize(&self, right: Right, namespace: &str) -> Result<()> {
        self.decide(right, Place::of(namespace), None).map(drop)
    }

    /// An admin has every relation, and any relation to a namespace makes a member.
    fn by_relation(&self, relation: Relation, place: Place<'_>) -> Result<String> {
        let name = wire_name(&relation);
        match (place, &self.namespace) {
            (Place::Installation, Some(_)) => {
                return Err(Error::forbidden(format!(
                    "this needs {name} rights that are bound to no namespace"
                )));
            }
            (Place::Namespace(asked), Some(own)) if asked != own => {
                return Err(Error::forbidden(format!("the token is bound to the namespace {own}")));
            }
            _ if self.role == Role::Admin => return Ok("the token has the role admin".into()),
            _ => {}
        }
        let grants = |held: &&Held| {
            let suffices = held.relation == relation || held.relation == Relation::Admin;
            match (&held.object, place) {
                (Object::ControlPlane, _) | (Object::Namespace(_), Place::Anywhere) => suffices,
                (Object::Namespace(own), Place::Namespace(asked)) => {
                    own == asked && (suffices || relation == Relation::Member)
                }
                _ => false,
            }
        };
        self.held.iter().find(grants).map(ToString::to_string).ok_or_else(|| {
            let objects = match (place, relation) {
                (Place::Namespace(namespace), Relation::Member) => format!("namespace:{namespace}"),
                (Place::Namespace(namespace), _) => format!("control_plane:main or namespace:{namespace}"),
                _ => "control_plane:main".into(),
            };
            Error::forbidden(format!(
                "this needs the relation {name} to {objects}, which {} does not have",
                self.subject
            ))
        })
    }

    fn by_agent(&self, relation: Relation, place: Place<'_>, id: Option<&str>) -> Result<String> {
        let as_admin = self.by_relation(Relation::Admin, place);
        let (Err(_), Place::Namespace(namespace), Some(id)) = (&as_admin, place, id) else { return as_admin };
        let mut held = self
            .held
            .iter()
            .filter(|held| {
                held.address.namespace == namespace && matches!(&held.object, Object::Agent(own) if own == id)
            })
            .peekable();
        if held.peek().is_none() {
            return Err(Error::hidden(&Address::new(Agent::ABOUT.collection, namespace, id)));
        }
        let found = held.find(|held| held.relation == relation || held.relation == Relation::Owner);
        found
            .map(ToString::to_string)
            .ok_or_else(|| Error::forbidden(format!("this needs the owner of agents/{id}, or an admin")))
    }

    /// The audiences whose records of a kind the caller sees, or `None` for all the records.
    pub fn audiences(&self, about: &About, namespace: &str) -> Option<Vec<Audience>> {
        // A run may list only kinds of which it sees all.
        if about.scope == Scope::Shared || self.run.is_some() || self.has(Right::Admin, Place::of(namespace))
        {
            return None;
        }
        let mut audiences: Vec<_> = match &self.namespace {
            Some(bound) if namespace.is_empty() => {
                vec![Audience::OfWithin(self.subject.clone(), bound.clone())]
            }
            _ => self.names().map(Audience::Of).collect(),
        };
        if namespace.is_empty() {
            let administered =
                self.namespaces().into_iter().filter(|name| self.has(Right::Admin, Place::of(name)));
            audiences.extend(administered.map(Audience::AdminsOf));
        }
        for held in self.held.iter().filter(|held| held.address.namespace == namespace) {
            if let Object::Agent(id) = &held.object {
                audiences.push(Audience::CallersOf(id.clone()));
                audiences.extend((held.relation == Relation::Owner).then(|| Audience::OwnerOf(id.clone())));
            }
        }
        Some(audiences)
    }

    /// Those that the caller is bound or related to, and the one that they are in by default.
    pub fn namespaces(&self) -> Vec<String> {
        let own = self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let related = self.held.iter().map(|held| held.address.namespace.as_str());
        let names: std::collections::BTreeSet<_> =
            related.chain([own]).filter(|name| self.can_see(name)).collect();
        names.into_iter().map(String::from).collect()
    }

    pub fn sees(&self, record: &Record) -> Result<bool> {
        if let Some(run) = self.run() {
            return Ok(run.sees(record));
        }
        let (kind, namespace) = (kind_of(&record.address)?, &record.address.namespace);
        let is_within_reach = namespace.is_empty() || self.can_see(namespace);
        let place = if namespace.is_empty() { Place::Anywhere } else { Place::Namespace(namespace) };
        if !is_within_reach || !self.has(kind.about().rights.see, place) {
            return Ok(false);
        }
        let Some(own) = self.audiences(kind.about(), namespace) else { return Ok(true) };
        Ok(kind.facts(record)?.audience.iter().any(|audience| own.contains(audience)))
    }

    /// The record, if there is one and the caller may see it.
    pub fn reveal(&self, address: &Address, record: Option<Record>) -> Result<Record> {
        let record = record.ok_or_else(|| Error::not_found(address))?;
        if self.sees(&record)? { Ok(record) } else { Err(Error::hidden(address)) }
    }

    /// For a change that comes by another way than the record's own route.
    pub fn authorize_change(&self, record: &Record) -> Result<()> {
        let (kind, address) = (kind_of(&record.address)?, &record.address);
        match self.run() {
            Some(run) if [&run.address, &run.stand].contains(&address) => return Ok(()),
            Some(run) => run.check_ownable(&address.collection)?,
            None => {
                self.decide(kind.about().rights.change, Place::of(&address.namespace), Some(&address.id))?;
            }
        }
        if !self.sees(record)? {
            return Err(Error::hidden(address));
        }
        kind.authorize(record, self)
    }
}
