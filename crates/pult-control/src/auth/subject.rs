use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Findings;

/// A person, service, group or agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    #[serde(rename = "type")]
    pub category: SubjectType,
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SubjectType {
    Human,
    Service,
    Group,
    Agent,
}

impl Subject {
    pub fn validate(&self, field: &str, findings: &mut Findings) {
        findings.require(!self.id.trim().is_empty(), &format!("{field}.id"), "must not be empty");
        findings.require_line(&self.id, &format!("{field}.id"));
    }

    /// For what one party must answer for: an agent, a token.
    pub fn validate_individual(&self, field: &str, findings: &mut Findings) {
        self.validate(field, findings);
        let is_individual = matches!(self.category, SubjectType::Human | SubjectType::Service);
        findings.require(is_individual, &format!("{field}.type"), "must be human or service");
    }
}

impl std::str::FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const RULE: &str = "must be TYPE:ID, where TYPE is human, service, group or agent";
        let (category, id) = text.split_once(':').ok_or(RULE)?;
        Ok(Self { category: serde_json::from_value(category.into()).map_err(|_| RULE)?, id: id.into() })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", pult_api::resource::wire_name(&self.category), self.id)
    }
}
