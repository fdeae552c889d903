//! Adding up usage, from the fewest rows that can answer.

use std::collections::BTreeMap;
use std::ops::Range;

use pult_api::budget::Scope;
use pult_api::money::Amount;
use pult_api::selector::Selector;
use pult_api::time::Time;
use pult_api::usage::{Counts, Durations, Group, UsageItem, UsageReport};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};

use super::{MILLION, SUMS, Span};
use crate::{Error, Reader, Result};

/// Of one part of a report's range, as the database returns them.
const MOST_ROWS: usize = 100_000;
/// The terms of the key of a row `u`.
const KEY_TERMS: &str = "FROM terms WHERE path = 'keys/' || u.namespace || '/' || u.key_id";

#[derive(Clone, Default)]
pub struct UsageQuery {
    /// `None` spans all of them.
    pub namespace: Option<String>,
    /// Every minute that overlaps it counts.
    pub range: Range<Time>,
    pub groups: Vec<Group>,
    pub key: Option<String>,
    pub owner: Option<String>,
    pub model: Option<String>,
    pub agent: Option<String>,
    /// What the keys have now.
    pub labels: Selector,
}

impl UsageQuery {
    fn needs_labels(&self) -> bool {
        !self.labels.terms().is_empty() || self.groups.iter().any(|group| matches!(group, Group::Label(_)))
    }

    /// Its placeholders are the level, the start, the end, and then the texts that come with it.
    fn sql(&self) -> (String, Vec<String>) {
        let mut texts = Vec::new();
        let mut bind = |text: String| {
            texts.push(text);
            format!("${}", texts.len() + 3)
        };
        let level = if self.key.is_some() || self.owner.is_some() { "level + 0" } else { "level" };
        let mut rows = format!("usage_sums WHERE {level} = $1 AND start >= $2 AND start < $3");
        let filters = [
            ("namespace", &self.namespace),
            ("key_id", &self.key),
            ("owner", &self.owner),
            ("model_id", &self.model),
            ("agent_id", &self.agent),
        ];
        for (column, value) in
            filters.into_iter().filter_map(|(column, value)| Some((column, value.clone()?)))
        {
            // The indexes leave out empty names, and serve only a query that does so too.
            rows += &format!(" AND {column} = {} AND {column} <> ''", bind(value));
        }
        // The id of an owner's key may be somebody else's by now.
        let key_terms = match self.owner.as_ref().filter(|_| self.needs_labels()) {
            Some(owner) => format!(
                "{KEY_TERMS} AND EXISTS (SELECT 1 {KEY_TERMS} AND term = {})",
                bind(format!("for:of:{owner}"))
            ),
            None => KEY_TERMS.into(),
        };
        let (mut stored, mut groups) = (Vec::new(), Vec::new());
        for group in &self.groups {
            let column = match group {
                Group::Namespace => "namespace",
                Group::Key => "key_id",
                Group::Model => "model_id",
                Group::Owner => "owner",
                Group::Agent => "agent_id",
                Group::Hour | Group::Day | Group::Month => "start",
                Group::Label(name) => {
                    // '>' is the character after '='.
                    let (low, high) = (bind(format!("label:{name}=")), bind(format!("label:{name}>")));
                    let value = format!(
                        "SELECT substr(term, length({low}) + 1) {key_terms} AND term >= {low} AND term < {high}"
                    );
                    groups.push(format!("COALESCE(({value}), '')"));
                    continue;
                }
            };
            stored.push(column);
            groups.push(column.to_owned());
        }
        if self.needs_labels() {
            // Summed by key first, so that a key's labels are not looked up for each of its rows.
            stored.extend(["namespace", "key_id"]);
            stored.sort_unstable();
            stored.dedup();
            let (stored, sums) =
                (stored.join(", "), SUMS.map(|sum| format!("SUM({sum}) AS {sum}")).join(", "));
            rows = format!("(SELECT {stored}, {sums} FROM {rows} GROUP BY {stored}) u WHERE 1 = 1");
            for (name, value) in self.labels.terms() {
                rows += &format!(
                    " AND EXISTS (SELECT 1 {key_terms} AND term = {})",
                    bind(format!("label:{name}={value}"))
                );
            }
        }
        let sums = SUMS.map(|sum| format!("CAST(COALESCE(SUM({sum}), 0) AS BIGINT)")).join(", ");
        if groups.is_empty() {
            return (format!("SELECT {sums} FROM {rows}"), texts);
        }
        let positions: Vec<_> = (1..=groups.len()).map(|group| (SUMS.len() + group).to_string()).collect();
        (
            format!(
                "SELECT {sums}, {} FROM {rows} GROUP BY {} LIMIT {}",
                groups.join(", "),
                positions.join(", "),
                MOST_ROWS + 1
            ),
            texts,
        )
    }
}

impl Reader {
    pub async fn usage(&mut self, query: &UsageQuery) -> Result<UsageReport> {
        let (Range { start, end }, minutes_since) = (query.range.clone(), self.usage_minutes_since().await?);
        let from = if start < minutes_since { Span::Hour.floor(start) } else { start };
        let to = if end < minutes_since { Span::Hour.ceil(end) } else { end };
        let by_key = query.key.is_some()
            || query.owner.is_some()
            || query.needs_labels()
            || query.groups.iter().any(|group| matches!(group, Group::Key | Group::Owner));
        let longest = if query.groups.contains(&Group::Hour) { Span::Hour } else { Span::Day };

        let (sql, texts) = query.sql();
        let mut sums = BTreeMap::<Vec<String>, (Counts, Durations)>::new();
        if query.groups.is_empty() {
            sums.entry(Vec::new()).or_default();
        }
        for (span, range) in longest.cover(from..to) {
            let part = sqlx::query(AssertSqlSafe(sql.clone())).bind(span.level(by_key));
            let part = part.bind(range.start.millis()).bind(range.end.millis());
            let rows = texts.iter().fold(part, |part, text| part.bind(text)).fetch_all(self.sql()).await?;
            if rows.len() > MOST_ROWS {
                return Err(Error::TooManyGroups(MOST_ROWS));
            }
            for row in rows {
                let (counts, durations) = sums.entry(names_of(&row, &query.groups)?).or_default();
                let more = sums_of(&row)?;
                counts.add(&more.0);
                durations.add(&more.1);
            }
        }
        let items = sums.into_iter().map(|(names, (counts, durations))| {
            let mut item = UsageItem { counts, latency: durations.latency(), ..UsageItem::default() };
            query.groups.iter().zip(names).for_each(|(group, name)| item.set(group, name));
            item
        });
        Ok(UsageReport { from, to, items: items.collect() })
    }

    /// What the key or the owner of this name has cost within whole minutes.
    pub async fn cost(
        &mut self,
        namespace: &str,
        scope: Scope,
        name: &str,
        window: Range<Time>,
    ) -> Result<Amount> {
        let named_if = |wanted| (scope == wanted).then(|| name.to_owned());
        let (namespace, key, owner) = (Some(namespace.into()), named_if(Scope::Key), named_if(Scope::Owner));
        let report =
            self.usage(&UsageQuery { namespace, range: window, key, owner, ..UsageQuery::default() }).await?;
        Ok(report.items.first().map(|item| item.counts.cost).unwrap_or_default())
    }

    /// Everybody under whom this key or token has usage, the latest first.
    pub async fn past_owners(&mut self, namespace: &str, key: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT owner FROM usage_sums WHERE key_id = $1 AND key_id <> '' AND level + 0 = $2 AND namespace = $3
             GROUP BY owner HAVING owner <> '' ORDER BY MAX(start) DESC",
        );
        Ok(query.bind(key).bind(Span::Day.level(true)).bind(namespace).fetch_all(self.sql()).await?)
    }
}

fn names_of(row: &AnyRow, groups: &[Group]) -> Result<Vec<String>> {
    let name = |(column, group): (usize, &Group)| match group {
        Group::Hour | Group::Day | Group::Month => Ok(group.name_of(Time::from_millis(row.try_get(column)?))),
        _ => Ok(row.try_get(column)?),
    };
    (SUMS.len()..).zip(groups).map(name).collect()
}

fn sums_of(row: &AnyRow) -> Result<(Counts, Durations)> {
    let sums = (0..SUMS.len()).map(|column| Ok(row.try_get::<i64, _>(column)?.unsigned_abs()));
    let sums = sums.collect::<Result<Vec<_>>>()?;
    let counts = Counts {
        requests: sums[0],
        errors: sums[1],
        estimated_requests: sums[2],
        input_tokens: sums[3],
        cached_input_tokens: sums[4],
        output_tokens: sums[5],
        reasoning_tokens: sums[6],
        cost: Amount::from_trillionths(u128::from(sums[7]) * MILLION + u128::from(sums[8])),
    };
    Ok((counts, sums[9..].to_vec().into()))
}
