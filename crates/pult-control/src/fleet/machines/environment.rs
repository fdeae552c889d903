use std::time::Duration;

use pult_store::{Address, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::guid::{Guid, guid_claim};
use super::{Settings, validate_settings};
use crate::access::tidy_name;
use crate::error::{Findings, Result};
use crate::model::{About, Claim, Creation, Kind, Nothing, SINGLETON_ID, Scope, Typed, fetch};

const MOST_DAYS: u32 = 36_500;

pub struct Environment;

/// What holds for the whole fleet.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EnvironmentSpec {
    /// Left out, it is the id.
    #[serde(default)]
    pub name: String,
    /// Free values for templates.
    #[serde(default)]
    pub settings: Settings,
    /// For how many days finished tasks are kept.
    #[serde(default = "usual_days")]
    pub retention_config: u32,
}

const fn usual_days() -> u32 {
    30
}

impl Environment {
    pub fn address() -> Address {
        Address::new(Self::ABOUT.collection, "", SINGLETON_ID)
    }

    /// How long finished tasks are kept.
    pub async fn retention(reader: &mut Reader) -> Result<Duration> {
        let days = fetch::<Self>(reader, &Self::address()).await?.spec.retention_config;
        Ok(Duration::from_secs(24 * 3600) * days)
    }
}

impl Kind for Environment {
    const ABOUT: About = About {
        creation: Creation::Singleton,
        deletable: false,
        takes_parent: false,
        columns: &[("NAME", "/name"), ("DAYS OF TASKS", "/retention_config")],
        ..About::new("Environment", "environment", "environment", Scope::Installation)
    };

    type Spec = EnvironmentSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Guid;

    fn initial_spec() -> Option<Self::Spec> {
        Some(EnvironmentSpec {
            name: SINGLETON_ID.into(),
            settings: Settings::new(),
            retention_config: usual_days(),
        })
    }

    fn validate(environment: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut environment.spec;
        tidy_name(&mut spec.name, &environment.address.id, "name", findings);
        validate_settings(&spec.settings, findings);
        findings.require(spec.retention_config <= MOST_DAYS, "retention_config", "must be 0 to 36500 days");
    }

    fn derived(environment: &Typed<Self>) -> Guid {
        Guid::of(&environment.address)
    }

    fn claims(environment: &Typed<Self>) -> Vec<Claim> {
        vec![guid_claim(&environment.address)]
    }
}
