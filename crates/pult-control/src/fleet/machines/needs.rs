//! What a machine is declared to be able to do, and what work asks of it.

use std::collections::BTreeMap;
use std::fmt;

use pult_api::resource::{Labels, Phase};
use pult_api::selector::{LABEL_NAME_RULE, LABEL_VALUE_RULE, is_label_name, is_label_value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Machine;
use crate::error::Findings;
use crate::model::Typed;

const MOST: usize = 64;
const NAME_RULE: &str = "must be 1 to 253 letters, digits, '.', '_', '-' or '/'";

/// One thing that a machine can do. It is declared, and never discovered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Capability {
    pub name: String,
    #[serde(default)]
    pub labels: Labels,
    /// For people to read. It is never compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// While it is false, the capability meets no need.
    #[serde(default = "yes")]
    pub ready: bool,
}

const fn yes() -> bool {
    true
}

/// Met by one ready capability of this name that has all of these labels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Need {
    pub name: String,
    /// For each label a value, or a list of values of which one must match.
    #[serde(default)]
    pub labels: BTreeMap<String, Wanted>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings; put a number in quotes")]
pub enum Wanted {
    Equal(String),
    OneOf(Vec<String>),
}

impl Wanted {
    fn values(&self) -> &[String] {
        match self {
            Self::Equal(value) => std::slice::from_ref(value),
            Self::OneOf(values) => values,
        }
    }
}

impl Need {
    /// Why this capability, which has the right name, does not meet it.
    fn objection_to(&self, capability: &Capability) -> Option<String> {
        let mismatch = self.labels.iter().find_map(|(name, wanted)| match capability.labels.get(name) {
            Some(value) if wanted.values().contains(value) => None,
            Some(value) => Some(format!("it has {name}={value}")),
            None => Some(format!("it has no label {name}")),
        });
        mismatch.or_else(|| (!capability.ready).then(|| "it is not ready".into()))
    }

    /// The need in words and why it is not met, unless it is.
    fn shortfall(&self, capabilities: &[Capability]) -> Option<String> {
        let namesakes = capabilities.iter().filter(|capability| capability.name == self.name);
        let objections: Vec<_> = namesakes.map(|it| self.objection_to(it)).collect::<Option<_>>()?;
        Some(format!(
            "{self} ({})",
            objections.first().map_or("no such capability is declared", String::as_str)
        ))
    }
}

impl fmt::Display for Need {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)?;
        for (index, (name, wanted)) in self.labels.iter().enumerate() {
            let joint = if index == 0 { "with" } else { "and" };
            write!(formatter, " {joint} {name}={}", wanted.values().join("|"))?;
        }
        Ok(())
    }
}

pub fn unmet<'a>(needs: impl IntoIterator<Item = &'a Need>, capabilities: &[Capability]) -> Vec<String> {
    needs.into_iter().filter_map(|need| need.shortfall(capabilities)).collect()
}

/// Why no work may be sent to this machine, if there is a reason. Whether its node is connected is
/// another matter.
pub fn refusal(machine: &Typed<Machine>, further_needs: &[Need]) -> Option<String> {
    if !matches!(machine.phase, Phase::Creating | Phase::Ready) {
        return Some(format!("{} is being deleted", machine.address));
    }
    let unmet = unmet(machine.spec.needs.iter().chain(further_needs), &machine.spec.capabilities);
    (!unmet.is_empty()).then(|| format!("{} has unmet needs: {}", machine.address, unmet.join("; ")))
}

pub fn validate_needs(needs: &[Need], field: &str, findings: &mut Findings) {
    findings.require(needs.len() <= MOST, field, "may hold at most 64 needs");
    for (index, need) in needs.iter().enumerate().take(MOST) {
        findings.require(is_label_name(&need.name), &format!("{field}[{index}].name"), NAME_RULE);
        let labels = need.labels.iter().map(|(name, wanted)| (name, wanted.values()));
        validate_labels(labels, &format!("{field}[{index}].labels"), findings);
    }
}

pub fn validate_capabilities(capabilities: &[Capability], findings: &mut Findings) {
    findings.require(capabilities.len() <= MOST, "capabilities", "may hold at most 64 capabilities");
    for (index, capability) in capabilities.iter().enumerate().take(MOST) {
        let field = |name: &str| format!("capabilities[{index}].{name}");
        findings.require(is_label_name(&capability.name), &field("name"), NAME_RULE);
        findings.require_line(capability.version.as_deref().unwrap_or_default(), &field("version"));
        validate_plain_labels(&capability.labels, &field("labels"), findings);
    }
}

pub fn validate_plain_labels(labels: &Labels, field: &str, findings: &mut Findings) {
    validate_labels(labels.iter().map(|(name, value)| (name, std::slice::from_ref(value))), field, findings);
}

fn validate_labels<'a>(
    labels: impl ExactSizeIterator<Item = (&'a String, &'a [String])>,
    field: &str,
    findings: &mut Findings,
) {
    findings.require(labels.len() <= MOST, field, "may hold at most 64 labels");
    for (name, values) in labels.take(MOST) {
        let field = format!("{field}.{name:.100}");
        findings.require(is_label_name(name), &field, LABEL_NAME_RULE);
        findings.require((1..=MOST).contains(&values.len()), &field, "must list 1 to 64 values");
        findings.require(values.iter().all(|value| is_label_value(value)), &field, LABEL_VALUE_RULE);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shortfall(need: Value, capabilities: Value) -> Option<String> {
        let capabilities: Vec<Capability> = serde_json::from_value(capabilities).unwrap();
        serde_json::from_value::<Need>(need).unwrap().shortfall(&capabilities)
    }

    #[test]
    fn one_capability_must_meet_all_of_a_need() {
        let need = || json!({"name": "gpu", "labels": {"model": ["a100", "h100"], "mig": "off"}});
        let gpu = |model, mig| json!({"name": "gpu", "version": "0", "labels": {"model": model, "mig": mig}});
        assert_eq!(shortfall(need(), json!([gpu("t4", "off"), gpu("h100", "off")])), None);
        assert_eq!(
            shortfall(need(), json!([gpu("t4", "off"), gpu("h100", "on")])).unwrap(),
            "gpu with mig=off and model=a100|h100 (it has model=t4)"
        );
    }

    #[test]
    fn a_shortfall_says_why() {
        for (capability, why) in [
            (json!({"name": "podman", "labels": {"a": "b"}}), "no such capability is declared"),
            (json!({"name": "docker"}), "it has no label a"),
            (json!({"name": "docker", "labels": {"a": "b"}, "ready": false}), "it is not ready"),
        ] {
            let said = shortfall(json!({"name": "docker", "labels": {"a": "b"}}), json!([capability]));
            assert_eq!(said.unwrap(), format!("docker with a=b ({why})"));
        }
    }
}
