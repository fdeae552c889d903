//! A kind without its types, which is how the generic code holds it.

use std::marker::PhantomData;

use futures_util::future::BoxFuture;
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_engine::{Program, StepResult};
use pult_store::{Address, Record};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema as _, SchemaGenerator};
use secrecy::SecretString;
use serde_json::{Map, Value};

use super::document::{field_names, parse};
use super::programs::Attempt;
use super::{About, Claim, Enforced, Kind, Reference, SINGLETON_ID, Typed, Writer, blank, typed, untyped};
use crate::auth::{Audience, Caller};
use crate::error::{Error, Findings, Result};
use crate::http::Endpoint;
use crate::kinds;
use crate::plane::Plane;
use crate::vault::Vault;

pub trait AnyKind: Sync {
    fn about(&self) -> &'static About;
    fn initial_record(&self) -> Result<Option<Record>>;
    /// Turns the fields that a client sent into a spec, with its defaults.
    fn read_spec(&self, fields: Map<String, Value>, findings: Findings) -> Result<Value>;
    /// Gives a new record its empty parts, and validates it or a change.
    fn validate(&self, record: Record, before: Option<&Record>, findings: &mut Findings) -> Result<Record>;
    fn guard_change(&self, record: &Record) -> Result<()>;
    fn bound_by(&self, record: Record, creator: &Caller) -> Result<Record>;
    fn authorize(&self, record: &Record, caller: &Caller) -> Result<()>;
    fn accompany<'a>(
        &self,
        writer: &'a mut Writer,
        record: &'a Record,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>>;
    fn guard_deletion(&self, record: &Record) -> Result<()>;
    fn guard_adoption(&self, record: &Record) -> Result<()>;
    fn fixed_parent(&self, record: &Record) -> Result<Option<&'static str>>;
    fn release<'a>(&self, attempt: &'a Attempt, record: &'a Record) -> BoxFuture<'a, StepResult>;
    fn facts(&self, record: &Record) -> Result<Facts>;
    fn derived(&self, record: &Record) -> Result<Value>;
    fn is_withdrawal(&self, before: &Record, after: &Record) -> Result<bool>;
    fn expire(&self, record: Record) -> Result<Record>;
    fn accept_secret(&self, record: Record, secret: &SecretString, vault: &Vault) -> Result<Record>;
    fn schemas(&self, generator: &mut SchemaGenerator) -> Schemas;
    fn brief<'a>(&self, attempt: &'a Attempt, record: &'a Record) -> BoxFuture<'a, StepResult>;
    fn derived_fields(&self) -> Vec<String>;
    fn endpoints(&self) -> Vec<Endpoint>;
    fn programs(&self) -> Vec<Program<Plane>>;
    fn creation_program(&self) -> Option<Program<Plane>>;
}

/// What follows from a record.
pub struct Facts {
    pub references: Vec<Reference>,
    pub is_user: bool,
    pub claims: Vec<Claim>,
    pub audience: Vec<Audience>,
    pub home: Option<String>,
    pub is_irrevocable: bool,
    pub is_enabled: bool,
    pub is_degraded: bool,
    pub enforced: Option<Enforced>,
    pub expires_at: Option<Time>,
}

pub struct Schemas {
    pub spec: Value,
    pub derived: Value,
    pub state: Value,
}

struct Erased<K>(PhantomData<fn() -> K>);

pub const fn erase<K: Kind>() -> &'static dyn AnyKind {
    &Erased::<K>(PhantomData)
}

pub fn kind_of(address: &Address) -> Result<&'static dyn AnyKind> {
    kinds::by_collection(&address.collection)
        .ok_or_else(|| Error::internal(format!("{address} is of no known kind")))
}

/// Whatever is being deleted, or failed to come about, is off.
fn is_enabled<K: Kind>(record: &Typed<K>) -> bool {
    matches!(record.phase, Phase::Creating | Phase::Ready) && K::is_enabled(record)
}

fn edit<K: Kind>(record: &Record, change: impl FnOnce(&mut Typed<K>)) -> Result<Record> {
    let mut record = typed::<K>(record)?;
    change(&mut record);
    untyped::<K>(&record)
}

impl<K: Kind> AnyKind for Erased<K> {
    fn about(&self) -> &'static About {
        &K::ABOUT
    }

    fn initial_record(&self) -> Result<Option<Record>> {
        let address = Address::new(K::ABOUT.collection, "", SINGLETON_ID);
        K::initial_spec().map(|spec| untyped::<K>(&blank(address, spec))).transpose()
    }

    fn read_spec(&self, fields: Map<String, Value>, findings: Findings) -> Result<Value> {
        Ok(serde_json::to_value(parse::<K::Spec>(fields, findings)?)?)
    }

    fn validate(&self, record: Record, before: Option<&Record>, findings: &mut Findings) -> Result<Record> {
        let before = before.map(typed::<K>).transpose()?;
        edit::<K>(&record, |record| K::validate(record, before.as_ref(), findings))
    }

    fn guard_change(&self, record: &Record) -> Result<()> {
        K::guard_change(&typed::<K>(record)?)
    }

    fn bound_by(&self, record: Record, creator: &Caller) -> Result<Record> {
        let mut record = typed::<K>(&record)?;
        K::bound_by(&mut record, creator)?;
        untyped::<K>(&record)
    }

    fn authorize(&self, record: &Record, caller: &Caller) -> Result<()> {
        K::authorize(&typed::<K>(record)?, caller)
    }

    fn accompany<'a>(
        &self,
        writer: &'a mut Writer,
        record: &'a Record,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { K::accompany(writer, &typed::<K>(record)?, is_new).await })
    }

    fn guard_deletion(&self, record: &Record) -> Result<()> {
        K::guard_deletion(&typed::<K>(record)?)
    }

    fn guard_adoption(&self, record: &Record) -> Result<()> {
        K::guard_adoption(&typed::<K>(record)?)
    }

    fn fixed_parent(&self, record: &Record) -> Result<Option<&'static str>> {
        Ok(K::fixed_parent(&typed::<K>(record)?))
    }

    fn release<'a>(&self, attempt: &'a Attempt, record: &'a Record) -> BoxFuture<'a, StepResult> {
        Box::pin(async move { K::release(attempt, &typed::<K>(record)?).await })
    }

    fn facts(&self, record: &Record) -> Result<Facts> {
        let record = &typed::<K>(record)?;
        let is_enabled = is_enabled::<K>(record);
        Ok(Facts {
            references: K::references(record),
            is_user: record.phase != Phase::Deleting && K::is_user(record),
            claims: K::claims(record),
            audience: K::audience(record),
            home: K::home(record),
            is_irrevocable: K::is_irrevocable(record),
            is_enabled,
            is_degraded: K::is_degraded(record),
            enforced: K::enforced(record).filter(|_| is_enabled || K::ENFORCED_WHILE_DISABLED),
            expires_at: K::expires_at(record),
        })
    }

    fn derived(&self, record: &Record) -> Result<Value> {
        Ok(serde_json::to_value(K::derived(&typed::<K>(record)?))?)
    }

    fn is_withdrawal(&self, before: &Record, after: &Record) -> Result<bool> {
        let (before, after) = (typed::<K>(before)?, typed::<K>(after)?);
        Ok(is_enabled::<K>(&before) && (!is_enabled::<K>(&after) || K::narrows(&before, &after)))
    }

    fn expire(&self, record: Record) -> Result<Record> {
        edit::<K>(&record, K::expire)
    }

    fn accept_secret(&self, record: Record, secret: &SecretString, vault: &Vault) -> Result<Record> {
        let mut record = typed::<K>(&record)?;
        K::accept_secret(&mut record, secret, vault)?;
        untyped::<K>(&record)
    }

    fn schemas(&self, generator: &mut SchemaGenerator) -> Schemas {
        Schemas {
            spec: K::Spec::json_schema(generator).into(),
            derived: K::Derived::json_schema(generator).into(),
            state: K::State::json_schema(generator).into(),
        }
    }

    fn brief<'a>(&self, attempt: &'a Attempt, record: &'a Record) -> BoxFuture<'a, StepResult> {
        Box::pin(async move {
            let record = typed::<K>(record)?;
            if is_enabled::<K>(&record) || K::BRIEFS_WHILE_DISABLED {
                K::brief(attempt, &record).await
            } else {
                Ok(())
            }
        })
    }

    fn derived_fields(&self) -> Vec<String> {
        field_names(K::Derived::json_schema(&mut SchemaSettings::draft2020_12().into_generator()).as_value())
    }

    fn endpoints(&self) -> Vec<Endpoint> {
        K::endpoints()
    }

    fn programs(&self) -> Vec<Program<Plane>> {
        K::programs().into_iter().chain(K::creation_program()).collect()
    }

    fn creation_program(&self) -> Option<Program<Plane>> {
        K::creation_program()
    }
}
