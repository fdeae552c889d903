//! Choosing machines by their labels or their ids.

use std::collections::BTreeMap;

use pult_api::resource::{Labels, Phase};
use pult_api::selector::Selector;
use pult_store::{Filter, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Machine, needs};
use crate::error::{Error, Findings, Result};
use crate::model::{Kind as _, Typed, admission, fetch, typed};

pub const NO_MATCH: &str = "no machine has these labels; a role or a column is not a label";

/// The machines that have all of these labels. Without labels, it is every machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MachineSelector {
    #[serde(default)]
    pub labels: Labels,
}

impl MachineSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.labels.iter().all(|(name, value)| labels.get(name) == Some(value))
    }

    pub fn validate(&self, field: &str, findings: &mut Findings) {
        needs::validate_plain_labels(&self.labels, &format!("{field}.labels"), findings);
    }
}

/// Those that match and those that are named, each once, by id. A named one must exist.
pub async fn choose(
    reader: &mut Reader,
    selector: Option<&MachineSelector>,
    ids: &[String],
) -> Result<Vec<Typed<Machine>>> {
    let mut chosen = BTreeMap::new();
    if let Some(selector) = selector {
        let mut findings = Findings::default();
        selector.validate("selector", &mut findings);
        findings.into_result()?;
        let labels =
            selector.labels.iter().fold(Selector::default(), |all, (name, value)| all.and(name, value));
        let filter = Filter { labels, ..Filter::collection(Machine::ABOUT.collection) };
        for record in reader.list(&filter, None, usize::MAX).await? {
            if matches!(record.phase, Phase::Creating | Phase::Ready) {
                chosen.insert(record.address.id.clone(), typed::<Machine>(&record)?);
            }
        }
    }
    for (index, id) in ids.iter().enumerate() {
        let address = Machine::address(id);
        if let Some(reason) = admission::unavailability(reader, &address).await? {
            return Err(Error::invalid(&format!("machineIds[{index}]"), reason));
        }
        chosen.insert(id.clone(), fetch::<Machine>(reader, &address).await?);
    }
    Ok(chosen.into_values().collect())
}
