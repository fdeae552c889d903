//! What `GET /usage` answers.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Counts, Latency};
use crate::budget::Period;
use crate::selector::is_label_name;
use crate::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UsageReport {
    /// As asked, or widened to whole hours where the minutes are no longer kept.
    pub from: Time,
    pub to: Time,
    pub items: Vec<UsageItem>,
}

/// One group. It has a field for each name in `groupBy`, empty where that does not apply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UsageItem {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Such as `service:search`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The keys' value of each `label:NAME`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The start of the hour, as an RFC 3339 time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hour: Option<String>,
    /// A date in UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    /// In UTC, such as `2030-01`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub month: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    /// Null where no request was served.
    #[serde(default)]
    pub latency: Option<Latency>,
}

/// One name in `groupBy`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Group {
    Namespace,
    Key,
    Model,
    Owner,
    Agent,
    Label(String),
    Hour,
    Day,
    Month,
}

const NAMED: [(&str, Group); 8] = [
    ("namespace", Group::Namespace),
    ("key", Group::Key),
    ("model", Group::Model),
    ("owner", Group::Owner),
    ("agent", Group::Agent),
    ("hour", Group::Hour),
    ("day", Group::Day),
    ("month", Group::Month),
];
const MOST_GROUPS: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error(
    "expected up to {MOST_GROUPS} of key, model, owner, agent, label:NAME, namespace, hour, day and month"
)]
pub struct InvalidGroups;

impl Group {
    /// From names with commas between. One that is repeated counts once.
    pub fn list(text: &str) -> Result<Vec<Self>, InvalidGroups> {
        let mut groups = Vec::new();
        for name in text.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let group = name.parse()?;
            if !groups.contains(&group) {
                groups.push(group);
            }
            if groups.len() > MOST_GROUPS {
                return Err(InvalidGroups);
            }
        }
        Ok(groups)
    }

    /// The name of the hour, day or month that a time lies in.
    pub fn name_of(&self, time: Time) -> String {
        match self {
            Self::Month => format!("{:.7}", time.to_string()),
            Self::Day => format!("{:.10}", time.to_string()),
            _ => Period::Minutes(60).window(time).start.to_string(),
        }
    }
}

impl FromStr for Group {
    type Err = InvalidGroups;

    fn from_str(text: &str) -> Result<Self, InvalidGroups> {
        let label = text.strip_prefix("label:").filter(|name| is_label_name(name));
        let named = NAMED.into_iter().find(|(name, _)| *name == text).map(|(_, group)| group);
        named.or(label.map(|name| Self::Label(name.into()))).ok_or(InvalidGroups)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(name) => write!(formatter, "label:{name}"),
            _ => formatter
                .write_str(NAMED.iter().find(|(_, group)| group == self).map_or("", |(name, _)| name)),
        }
    }
}

impl UsageItem {
    pub fn set(&mut self, group: &Group, value: String) {
        match group {
            Group::Namespace => self.namespace = Some(value),
            Group::Key => self.key = Some(value),
            Group::Model => self.model = Some(value),
            Group::Owner => self.owner = Some(value),
            Group::Agent => self.agent = Some(value),
            Group::Label(name) => _ = self.labels.insert(name.clone(), value),
            Group::Hour => self.hour = Some(value),
            Group::Day => self.day = Some(value),
            Group::Month => self.month = Some(value),
        }
    }

    pub fn get(&self, group: &Group) -> &str {
        let value = match group {
            Group::Namespace => self.namespace.as_ref(),
            Group::Key => self.key.as_ref(),
            Group::Model => self.model.as_ref(),
            Group::Owner => self.owner.as_ref(),
            Group::Agent => self.agent.as_ref(),
            Group::Label(name) => self.labels.get(name),
            Group::Hour => self.hour.as_ref(),
            Group::Day => self.day.as_ref(),
            Group::Month => self.month.as_ref(),
        };
        value.map_or("", String::as_str)
    }

    fn latency_cell(&self, figure: fn(Latency) -> u64) -> String {
        self.latency.map(|latency| figure(latency).to_string()).unwrap_or_default()
    }
}

type Column = (&'static str, fn(&UsageItem) -> String);

const SUMS: [Column; 11] = [
    ("requests", |it| it.counts.requests.to_string()),
    ("errors", |it| it.counts.errors.to_string()),
    ("estimatedRequests", |it| it.counts.estimated_requests.to_string()),
    ("inputTokens", |it| it.counts.input_tokens.to_string()),
    ("cachedInputTokens", |it| it.counts.cached_input_tokens.to_string()),
    ("outputTokens", |it| it.counts.output_tokens.to_string()),
    ("reasoningTokens", |it| it.counts.reasoning_tokens.to_string()),
    ("cost", |it| it.counts.cost.to_string()),
    ("meanMs", |it| it.latency_cell(|latency| latency.mean_ms)),
    ("p50Ms", |it| it.latency_cell(|latency| latency.p50_ms)),
    ("p95Ms", |it| it.latency_cell(|latency| latency.p95_ms)),
];

impl UsageReport {
    pub fn to_csv(&self, groups: &[Group]) -> Vec<u8> {
        let mut csv =
            crate::csv::row(groups.iter().map(Group::to_string).chain(SUMS.map(|(name, _)| name.into())));
        for item in &self.items {
            let names = groups.iter().map(|group| item.get(group).to_owned());
            csv.extend(crate::csv::row(names.chain(SUMS.map(|(_, cell)| cell(item)))));
        }
        csv
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_cost_keeps_its_digits() {
        let (groups, mut item) = (Group::list("key, owner,key,label:team").unwrap(), UsageItem::default());
        for (group, value) in groups.iter().zip(["-1-1", "human:Doe, \"J\"", "=x"]) {
            item.set(group, value.into());
        }
        item.counts.cost = "0.00000015".parse().unwrap();
        let csv = UsageReport { from: Time::default(), to: Time::NEVER, items: vec![item] }.to_csv(&groups);
        let csv = String::from_utf8(csv).unwrap();
        assert!(csv.starts_with("key,owner,label:team,requests,"), "{csv}");
        assert_eq!(
            csv.lines().last().unwrap(),
            r#"'-1-1,"human:Doe, ""J""",'=x,0,0,0,0,0,0,0,0.00000015,,,"#
        );
    }
}
