//! Every kind and every program. A new kind takes one line here.

#[cfg(test)]
mod notice;
#[cfg(test)]
mod tests;

use pult_engine::Program;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::error::Result;
use crate::model::{AnyKind, Writer, erase};
use crate::plane::Plane;
use crate::{access, agents, auth, automation, fleet, model, people, replicas};

/// A kind comes after those that it can refer to.
pub const ALL: &[&dyn AnyKind] = &[
    erase::<access::Tier>(),
    erase::<access::Provider>(),
    erase::<access::Model>(),
    erase::<access::Route>(),
    erase::<access::Namespace>(),
    erase::<agents::Policy>(),
    erase::<people::IssuancePolicy>(),
    erase::<agents::Secret>(),
    erase::<automation::hub::Artifact>(),
    erase::<crate::services::ServiceConfig>(),
    erase::<crate::services::ServicePatch>(),
    erase::<crate::services::ClusterProfile>(),
    erase::<fleet::machines::Environment>(),
    erase::<fleet::machines::Column>(),
    erase::<fleet::machines::Network>(),
    erase::<fleet::machines::Machine>(),
    erase::<fleet::machines::Nic>(),
    erase::<fleet::machines::Disk>(),
    erase::<fleet::mesh::Hop>(),
    erase::<fleet::config::ConfigRule>(),
    erase::<fleet::jobs::Job>(),
    erase::<automation::runs::Pipeline>(),
    erase::<automation::runs::Stand>(),
    erase::<automation::runs::Run>(),
    erase::<automation::remote::Process>(),
    erase::<automation::events::EventSource>(),
    erase::<automation::events::Rule>(),
    erase::<agents::Source>(),
    erase::<agents::Agent>(),
    erase::<auth::Relationship>(),
    erase::<agents::Version>(),
    erase::<access::Key>(),
    erase::<access::Token>(),
    erase::<people::Offboarding>(),
    erase::<crate::schedules::Schedule>(),
    erase::<replicas::Replica>(),
    erase::<crate::backup::Backup>(),
    erase::<agents::Preview>(),
    erase::<crate::bulk::Preview>(),
    #[cfg(test)]
    erase::<notice::Notice>(),
];

pub fn by_collection(collection: &str) -> Option<&'static dyn AnyKind> {
    ALL.iter().copied().find(|kind| kind.about().collection == collection)
}

pub fn programs() -> Vec<Program<Plane>> {
    let mut programs = model::programs::all();
    programs.extend(ALL.iter().flat_map(|kind| kind.programs()));
    programs
}

/// Makes the singletons that are missing.
pub async fn seed(writer: &mut Writer) -> Result<()> {
    for kind in ALL {
        if let Some(record) = kind.initial_record()?
            && writer.tx.get(&record.address).await?.is_none()
        {
            writer.create_ready(record).await?;
        }
    }
    Ok(())
}

/// The JSON Schema of a kind's spec, without references. It lists the fields that are set once under `immutable`.
pub fn spec_schema(kind: &str) -> Option<Value> {
    let kind = ALL.iter().find(|it| it.about().kind == kind)?;
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let mut schema = kind.schemas(&mut settings.into_generator()).spec;
    schema["immutable"] = kind.about().immutable.into();
    Some(schema)
}
