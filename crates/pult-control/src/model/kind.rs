//! What a kind has to say about itself.

use futures_util::future::BoxFuture;
use pult_api::secret::Sha256;
use pult_api::snapshot::{Entry, Table};
use pult_api::time::Time;
use pult_engine::{Program, StepResult};
use pult_store::Record;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Writer;
use super::programs::Attempt;
use crate::auth::{Audience, Caller, Right};
use crate::error::{Findings, Result};
use crate::http::Endpoint;
use crate::plane::Plane;
use crate::vault::Vault;

pub const SINGLETON_ID: &str = "main";

pub type Typed<K> = Record<<K as Kind>::Spec, <K as Kind>::State, <K as Kind>::Private>;

/// Its methods are pure functions of the record, so that the same code serves a command, a plan,
/// a step and an undo.
pub trait Kind: Sized + 'static {
    const ABOUT: About;
    /// Its entry stays in the snapshot while it is not enabled.
    const ENFORCED_WHILE_DISABLED: bool = false;
    /// [`Kind::brief`] also runs for its withdrawal.
    const BRIEFS_WHILE_DISABLED: bool = false;

    /// What clients ask for.
    type Spec: Serialize + DeserializeOwned + JsonSchema + Send + Sync;
    /// What was observed.
    type State: Serialize + DeserializeOwned + JsonSchema + Default + Send + Sync;
    /// What clients never see.
    type Private: Serialize + DeserializeOwned + Default + Send + Sync;
    /// Read-only fields that lie beside the spec's.
    type Derived: Serialize + JsonSchema + Default;

    /// For [`Creation::Singleton`]: the spec that it starts with.
    fn initial_spec() -> Option<Self::Spec> {
        None
    }

    /// Fills in defaults and reports what is wrong. `before` is absent at creation.
    fn validate(_record: &mut Typed<Self>, _before: Option<&Typed<Self>>, _findings: &mut Findings) {}

    /// Refuses a change for what the resource is, whatever the change would be.
    fn guard_change(_record: &Typed<Self>) -> Result<()> {
        Ok(())
    }

    /// Refuses a caller who has the route's right, but may not make, change or delete this record.
    fn authorize(_record: &Typed<Self>, _caller: &Caller) -> Result<()> {
        Ok(())
    }

    /// Who sees it apart from admins.
    fn audience(_record: &Typed<Self>) -> Vec<Audience> {
        Vec::new()
    }

    /// The namespace whose history it is part of, where it lives in the installation.
    fn home(_record: &Typed<Self>) -> Option<String> {
        None
    }

    /// Fills in what a new resource takes from its creator, and keeps it from giving more than they hold.
    fn bound_by(_record: &mut Typed<Self>, _creator: &Caller) -> Result<()> {
        Ok(())
    }

    fn guard_deletion(_record: &Typed<Self>) -> Result<()> {
        Ok(())
    }

    /// Refuses a new child.
    fn guard_adoption(_record: &Typed<Self>) -> Result<()> {
        Ok(())
    }

    /// Why it cannot be given to another parent.
    fn fixed_parent(_record: &Typed<Self>) -> Option<&'static str> {
        None
    }

    /// Removes what it has outside the store, and sees that gone. It is not pure: it runs within the
    /// deletion's last step, after its children and its users have gone. A failure, or half a minute of
    /// `Retry`, makes it `delete_failed`.
    fn release<'a>(_attempt: &'a Attempt, _record: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(std::future::ready(Ok(())))
    }

    fn derived(_record: &Typed<Self>) -> Self::Derived {
        Self::Derived::default()
    }

    /// What must exist when it is first named.
    fn references(_record: &Typed<Self>) -> Vec<Reference> {
        Vec::new()
    }

    /// Whether what it refers to is in use, and so cannot be deleted.
    fn is_user(_record: &Typed<Self>) -> bool {
        true
    }

    fn claims(_record: &Typed<Self>) -> Vec<Claim> {
        Vec::new()
    }

    /// Whether it is meant to work. Once the data planes agree, this is its `verifiedState`.
    fn is_enabled(_record: &Typed<Self>) -> bool {
        true
    }

    /// Whether the data planes see it failing while it is enabled.
    fn is_degraded(_record: &Typed<Self>) -> bool {
        false
    }

    /// Its creation is a withdrawal: it waits for every replica, and is never undone.
    fn is_irrevocable(_record: &Typed<Self>) -> bool {
        false
    }

    /// Where creating it is work of its own, as with a job. The program moves the record's phase on.
    fn creation_program() -> Option<Program<Plane>> {
        None
    }

    /// Changes other records along with this one, which a command has just stored. It is not pure:
    /// it runs within the command's transaction.
    fn accompany<'a>(
        _writer: &'a mut Writer,
        _record: &'a Typed<Self>,
        _is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// Tells the data planes whatever else they must know before a change counts as confirmed. It is
    /// not pure: it runs within a step.
    fn brief<'a>(_attempt: &'a Attempt, _record: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// What the data planes enforce for it while it is enabled.
    fn enforced(_record: &Typed<Self>) -> Option<Enforced> {
        None
    }

    /// Whether a change takes something away while leaving the resource enabled. Such a change is
    /// a withdrawal, as is any that disables it.
    fn narrows(_before: &Typed<Self>, _after: &Typed<Self>) -> bool {
        false
    }

    /// When [`Kind::expire`] is due.
    fn expires_at(_record: &Typed<Self>) -> Option<Time> {
        None
    }

    /// Disables it for good. Afterwards [`Kind::expires_at`] must give `None`.
    fn expire(_record: &mut Typed<Self>) {}

    /// For [`Creation::WithSecret`]: keeps what is needed to recognise the new secret.
    fn accept_secret(_record: &mut Typed<Self>, _secret: &SecretString, _vault: &Vault) -> Result<()> {
        Ok(())
    }

    /// Routes beyond those that [`About`] gives it.
    fn endpoints() -> Vec<Endpoint> {
        Vec::new()
    }

    /// Programs that those routes start, apart from [`Kind::creation_program`].
    fn programs() -> Vec<Program<Plane>> {
        Vec::new()
    }
}

pub struct About {
    pub kind: &'static str,
    pub collection: &'static str,
    /// One of them, as in operation types and generated ids: `key`.
    pub noun: &'static str,
    pub scope: Scope,
    pub rights: Rights,
    pub creation: Creation,
    pub changeable: bool,
    pub deletable: bool,
    pub takes_parent: bool,
    /// Spec fields that are set once.
    pub immutable: &'static [&'static str],
    /// Spec fields whose values stay out of the audit log.
    pub confidential: &'static [&'static str],
    /// A spec field that rests encrypted in the private part, under the same name.
    pub write_only: Option<&'static str>,
    /// Where its entries go in the snapshot.
    pub table: Option<Table>,
    /// It has a `verifiedState`.
    pub verified: bool,
    /// Something else brings it about, and goes on trying. A change stands whatever comes of it, and
    /// its operation only waits in [`Kind::brief`].
    pub converges: bool,
    /// Its phase follows what is observed, and no operation makes it ready.
    pub observed: bool,
    /// JSON Pointers into the spec, to the texts by whose words a search finds it.
    pub names: &'static [&'static str],
    /// The fields that hold ids, and the collections of those, for clients that link or offer them.
    pub refers: &'static [(&'static str, &'static [&'static str])],
    /// Titles and JSON Pointers.
    pub columns: &'static [(&'static str, &'static str)],
}

impl About {
    /// A kind that clients create, change and delete, and that no data plane enforces.
    pub const fn new(kind: &'static str, collection: &'static str, noun: &'static str, scope: Scope) -> Self {
        Self {
            kind,
            collection,
            noun,
            scope,
            rights: Rights::of(scope),
            creation: Creation::Plain,
            changeable: true,
            deletable: true,
            takes_parent: true,
            immutable: &[],
            confidential: &[],
            write_only: None,
            table: None,
            verified: false,
            converges: false,
            observed: false,
            names: &[],
            refers: &[],
            columns: &[],
        }
    }

    pub fn is_namespaced(&self) -> bool {
        self.scope == Scope::Namespace
    }

    pub fn is_singleton(&self) -> bool {
        self.creation == Creation::Singleton
    }
}

/// What the routes that every kind gets ask of their caller.
#[derive(Clone, Copy)]
pub struct Rights {
    pub see: Right,
    pub create: Right,
    /// Also to delete.
    pub change: Right,
}

impl Rights {
    /// [`Kind::audience`] and [`Kind::authorize`] decide.
    pub const BY_RECORD: Self =
        Self { see: Right::SignedIn, create: Right::SignedIn, change: Right::SignedIn };

    pub const fn of(scope: Scope) -> Self {
        let (see, change) = match scope {
            Scope::Namespace => (Right::Admin, Right::Admin),
            Scope::Shared => (Right::Admin, Right::ChangeInstallation),
            Scope::Installation => (Right::SeeInstallation, Right::ChangeInstallation),
        };
        Self { see, create: change, change }
    }

    pub const fn seen_by(self, see: Right) -> Self {
        Self { see, ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Namespace,
    /// Belongs to the installation, and every admin may read it.
    Shared,
    /// Belongs to the installation, and only its own admins may read it.
    Installation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Creation {
    Plain,
    /// The command waits for the data planes, and answers once with a secret that has this prefix.
    WithSecret(&'static str),
    /// It always exists, and is replaced with `PUT`.
    Singleton,
    /// By a route of its own, or by pult.
    Special,
}

/// For the parts that a kind does not have.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Nothing {}

pub struct Reference {
    pub field: String,
    pub collection: &'static str,
    /// Another collection that shares its ids, and serves as well.
    pub alternative: Option<&'static str>,
    pub id: String,
}

impl Reference {
    pub fn to<K: Kind>(field: &str, id: &str) -> Self {
        Self { field: field.into(), collection: K::ABOUT.collection, alternative: None, id: id.into() }
    }

    pub fn to_each<K: Kind>(field: &str, ids: &[String]) -> impl Iterator<Item = Self> {
        ids.iter().enumerate().map(move |(index, id)| Self::to::<K>(&format!("{field}[{index}]"), id))
    }
}

/// A value that at most one resource has, and by which it can be found.
pub struct Claim {
    pub field: &'static str,
    pub value: String,
    /// What to do instead when another has it.
    pub advice: Option<&'static str>,
}

impl Claim {
    pub fn new(field: &'static str, space: &str, value: impl std::fmt::Display) -> Self {
        Self { field, value: format!("{space}:{value}"), advice: None }
    }

    pub fn of_secret<K: Kind>(hash: Sha256) -> Self {
        Self::new("secret", K::ABOUT.noun, hash)
    }
}

pub struct Enforced {
    pub entry: Entry,
    /// Encrypted by the vault, with the entry as its owner.
    pub secret: Option<String>,
}

impl From<Entry> for Enforced {
    fn from(entry: Entry) -> Self {
        Self { entry, secret: None }
    }
}
