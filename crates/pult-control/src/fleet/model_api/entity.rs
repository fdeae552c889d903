//! The kinds that the Model API reaches, and how it spells their records.

use std::collections::HashMap;

use pult_api::resource::DEFAULT_NAMESPACE;
use pult_store::{Address, Filter, Reader, Record};
use serde_json::Value;

use super::route::{Target, Within};
use crate::error::{Error, Result};
use crate::fleet::config::ConfigRule;
use crate::fleet::machines::{self, Column, Disk, Environment, Machine, Network, Nic};
use crate::model::document::Fields;
use crate::model::{About, Kind as _, typed, view};
use crate::schedules::Schedule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entity {
    Machine,
    Nic,
    Disk,
    Column,
    Network,
    ConfigRule,
    Environment,
    Schedule,
}

const ALL: [Entity; 8] = {
    use Entity::*;
    [Machine, Nic, Disk, Column, Network, ConfigRule, Environment, Schedule]
};

impl Entity {
    const fn spelling(self) -> (&'static str, &'static About) {
        match self {
            Self::Machine => ("machine", &Machine::ABOUT),
            Self::Nic => ("nic", &Nic::ABOUT),
            Self::Disk => ("disk", &Disk::ABOUT),
            Self::Column => ("column", &Column::ABOUT),
            Self::Network => ("network", &Network::ABOUT),
            Self::ConfigRule => ("configrule", &ConfigRule::ABOUT),
            Self::Environment => ("environment", &Environment::ABOUT),
            Self::Schedule => ("taskschedule", &Schedule::ABOUT),
        }
    }

    pub const fn name(self) -> &'static str {
        self.spelling().0
    }

    pub const fn about(self) -> &'static About {
        self.spelling().1
    }

    pub fn named(name: &str) -> Option<Self> {
        ALL.into_iter().find(|entity| entity.name() == name)
    }

    /// With that of tasks, which are no records.
    pub fn names() -> Vec<&'static str> {
        ALL.map(Self::name).into_iter().chain(["task"]).collect()
    }

    /// Other namespaces belong to their tenants.
    pub fn address(self, id: &str) -> Address {
        let namespace = if self.about().is_namespaced() { DEFAULT_NAMESPACE } else { "" };
        Address::new(self.about().collection, namespace, id)
    }

    pub fn filter(self) -> Filter {
        Filter { namespace: Some(self.address("").namespace), ..Filter::collection(self.about().collection) }
    }

    /// By its guid, or else by its id.
    pub async fn find(self, reader: &mut Reader, guid: &str) -> Result<Option<Record>> {
        let found = if matches!(self, Self::ConfigRule | Self::Schedule) {
            // These are few, and not indexed by guid.
            let all = reader.list(&self.filter(), None, usize::MAX).await?;
            all.into_iter().find(|record| machines::guid(record).eq_ignore_ascii_case(guid))
        } else {
            let found = machines::by_guid(reader, guid).await?;
            found.filter(|record| record.address.collection == self.about().collection)
        };
        match found {
            None if pult_api::selector::is_id(guid) => Ok(reader.get(&self.address(guid)).await?),
            found => Ok(found),
        }
    }

    async fn fetch(self, reader: &mut Reader, guid: &str) -> Result<Record> {
        let missing = || Error::new(404, "not_found", format!("no {} has the guid {guid:.100}", self.name()));
        self.find(reader, guid).await?.ok_or_else(missing)
    }

    /// `holders` has the task that holds each machine.
    pub fn document(self, record: &Record, holders: &HashMap<String, String>) -> Result<Value> {
        let mut document = Fields::new();
        document.insert("guid".into(), machines::guid(record).into());
        document.insert("name".into(), record.address.id.clone().into());
        if let Value::Object(fields) = serde_json::to_value(view::resource(record)?)? {
            document.extend(fields);
        }
        if self == Self::Machine {
            document.shift_remove("ssh");
            document.insert("status".into(), record.state["status"].clone());
            document.insert("lockedBy".into(), holders.get(&record.address.id).cloned().into());
        }
        if self == Self::Schedule && !runs_on_the_fleet(record)? {
            document.shift_remove("action");
        }
        Ok(document.into())
    }
}

/// Whether a schedule starts tasks, and so is the Model API's to change.
pub fn runs_on_the_fleet(schedule: &Record) -> Result<bool> {
    let path = typed::<Schedule>(schedule)?.spec.action.and_then(|action| action.declared_path());
    Ok(path.is_some_and(|path| path == "/jobs" || path.ends_with(":configure")))
}

/// The records that a path has passed through.
pub struct Parents {
    column: Option<Record>,
    pub machine: Option<Record>,
}

impl Parents {
    pub async fn of(reader: &mut Reader, within: Within<'_>) -> Result<Self> {
        let mut parents = Self { column: None, machine: None };
        if let Some(guid) = within.column {
            parents.column = Some(Entity::Column.fetch(reader, guid).await?);
        }
        if let Some(guid) = within.machine {
            parents.machine = Some(parents.fetch(reader, Entity::Machine, guid).await?);
        }
        Ok(parents)
    }

    /// The parent that the record should belong to, and does not.
    fn stranger_to(&self, record: &Record) -> Option<&Record> {
        match (&self.machine, &self.column) {
            (Some(machine), _) => {
                (machines::machine_of(record) != Some(&machine.address.id)).then_some(machine)
            }
            (None, Some(column)) => (record.spec["column"] != column.address.id).then_some(column),
            (None, None) => None,
        }
    }

    pub fn hold(&self, record: &Record) -> bool {
        self.stranger_to(record).is_none()
    }

    pub const fn are_none(&self) -> bool {
        self.column.is_none() && self.machine.is_none()
    }

    async fn fetch(&self, reader: &mut Reader, entity: Entity, guid: &str) -> Result<Record> {
        let record = entity.fetch(reader, guid).await?;
        match self.stranger_to(&record) {
            None => Ok(record),
            Some(parent) => {
                let detail = format!("{} does not belong to {}", record.address, parent.address);
                Err(Error::new(404, "not_found", detail))
            }
        }
    }
}

pub async fn resolve(reader: &mut Reader, target: &Target<'_>) -> Result<Record> {
    Parents::of(reader, target.within).await?.fetch(reader, target.entity, target.guid).await
}
