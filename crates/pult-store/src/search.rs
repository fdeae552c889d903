//! Finding resources by the start of a word.

use pult_api::resource::wire_name;
use sqlx::AssertSqlSafe;

use crate::resources::{audience_term, label_term, records};
use crate::{Address, Filter, Reader, Record, Result, Transaction, signed};

pub struct Found {
    /// The first of its words that matches. Results are in order of this, and then of address.
    pub word: String,
    pub record: Record,
}

/// The words of one collection in one namespace lie together, so a search reads no others.
pub(crate) fn word_term(address: &Address, word: &str) -> String {
    format!("word:{}/{}/{word}", address.collection, address.namespace)
}

impl Reader {
    /// Up to `limit` matches within the filter's namespace that have a word with this start.
    pub async fn search(
        &mut self,
        filter: &Filter,
        start: &str,
        after: Option<&(String, Address)>,
        limit: usize,
    ) -> Result<Vec<Found>> {
        let place = Address::new(&filter.collection, filter.namespace.as_deref().unwrap_or_default(), "");
        let low = word_term(&place, start);
        let after = after.map(|(word, address)| (word_term(&place, word), address.path()));
        let (term, path) = after.unwrap_or_default().max((low.clone(), String::new()));
        let mut values = vec![format!("{low}{}", char::MAX), low, term, path];
        let mut bind = |value: String| {
            values.push(value);
            format!("${}", values.len() + 1)
        };
        let source = match filter.audiences.as_deref() {
            None => "terms t CROSS JOIN resources r WHERE".to_owned(),
            Some([]) => return Ok(Vec::new()),
            // Starting from what is theirs, a person's search costs the same however much else matches.
            Some(audiences) => {
                let any: Vec<_> = audiences.iter().map(|audience| bind(audience_term(audience))).collect();
                let (first, last) = filter.bounds();
                format!(
                    "(SELECT DISTINCT path FROM terms WHERE term IN ({}) AND path > {} AND path < {}) own
                     CROSS JOIN terms t CROSS JOIN resources r WHERE t.path = own.path AND",
                    any.join(", "),
                    bind(first),
                    bind(last)
                )
            }
        };
        let mut sql = format!(
            "SELECT t.term, r.document FROM {source} r.path = t.path AND (t.term, t.path) > ($4, $5) AND t.term < $2
             AND NOT EXISTS (SELECT 1 FROM terms e WHERE e.path = t.path AND e.term >= $3 AND e.term < t.term)"
        );
        for (name, value) in filter.labels.terms() {
            let term = bind(label_term(name, value));
            sql += &format!(" AND EXISTS (SELECT 1 FROM terms l WHERE l.term = {term} AND l.path = t.path)");
        }
        if let Some(phase) = filter.phase {
            sql += &format!(" AND r.phase = {}", bind(wire_name(&phase)));
        }
        if let Some(parent) = &filter.parent {
            sql += &format!(" AND r.parent = {}", bind(parent.path()));
        }
        let query =
            sqlx::query_as(AssertSqlSafe(sql + " ORDER BY t.term, t.path LIMIT $1")).bind(signed(limit));
        let rows: Vec<(String, String)> =
            values.into_iter().fold(query, |query, value| query.bind(value)).fetch_all(self.sql()).await?;
        let stem = word_term(&place, "").len();
        let found = |(mut term, document): (String, String)| {
            Ok(Found { word: term.split_off(stem), record: pult_api::json::read(&document)? })
        };
        rows.into_iter().map(found).collect()
    }

    /// Up to `limit` resources of any kind that follow `after`, by address.
    pub async fn all_after(&mut self, after: Option<&Address>, limit: usize) -> Result<Vec<Record>> {
        let query =
            sqlx::query_scalar("SELECT document FROM resources WHERE path > $1 ORDER BY path LIMIT $2");
        let query = query.bind(after.map(Address::path).unwrap_or_default()).bind(signed(limit));
        records(&query.fetch_all(self.sql()).await?)
    }
}

impl Transaction {
    /// For a resource that was stored without its words. Watchers hear nothing of it.
    pub async fn add_words(&mut self, address: &Address, words: &[String]) -> Result<()> {
        for word in words {
            sqlx::query("INSERT INTO terms (term, path) VALUES ($1, $2) ON CONFLICT DO NOTHING")
                .bind(word_term(address, word))
                .bind(address.path())
                .execute(self.sql())
                .await?;
        }
        Ok(())
    }
}
