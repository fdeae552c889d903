use pult_store::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::guid::{Guid, guid_claim};
use super::{Settings, validate_settings};
use crate::access::tidy_name;
use crate::error::{Error, Findings, Result};
use crate::model::{About, Claim, Kind, Nothing, Scope, Typed, Writer, admission, blank, untyped};

pub struct Column;

/// A group of machines, with settings that they share.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ColumnSpec {
    /// Left out, it is the id.
    #[serde(default)]
    pub name: String,
    /// Free values for templates.
    #[serde(default)]
    pub settings: Settings,
}

impl Column {
    pub fn address(id: &str) -> Address {
        Address::new(Self::ABOUT.collection, "", id)
    }

    /// Creates it, empty, for the first machine that names it.
    pub(super) async fn ensure(writer: &mut Writer, id: &str) -> Result<()> {
        let address = Self::address(id);
        if writer.tx.get(&address).await?.is_some() {
            let unavailability = admission::unavailability(&mut writer.tx, &address).await?;
            return unavailability.map_or(Ok(()), |reason| Err(Error::invalid("column", reason)));
        }
        let spec = ColumnSpec { name: id.into(), settings: Settings::new() };
        writer.create_ready(untyped::<Self>(&blank(address, spec))?).await.map(drop)
    }
}

impl Kind for Column {
    const ABOUT: About = About {
        names: &["/name"],
        columns: &[("NAME", "/name")],
        ..About::new("Column", "columns", "column", Scope::Installation)
    };

    type Spec = ColumnSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Guid;

    fn validate(column: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        tidy_name(&mut column.spec.name, &column.address.id, "name", findings);
        validate_settings(&column.spec.settings, findings);
    }

    fn derived(column: &Typed<Self>) -> Guid {
        Guid::of(&column.address)
    }

    fn claims(column: &Typed<Self>) -> Vec<Claim> {
        vec![guid_claim(&column.address)]
    }
}
