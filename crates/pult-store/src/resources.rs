//! Resources of every kind, and the ways to find them.

use std::collections::BTreeSet;

use pult_api::resource::{Labels, Phase, VerifiedState, wire_name};
use pult_api::selector::Selector;
use pult_api::time::Time;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::AssertSqlSafe;

use crate::deletions::hold_term;
use crate::search::word_term;
use crate::{Address, Deletion, Reader, Result, Transaction, Wake, signed};

/// A stored resource. The store sees the kind's three parts as JSON; the kind sees its own types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record<Spec = Value, State = Value, Private = Value> {
    pub address: Address,
    pub revision: i64,
    pub labels: Labels,
    pub parent: Option<Address>,
    pub phase: Phase,
    pub verified_state: Option<VerifiedState>,
    /// What was asked.
    pub spec: Spec,
    /// What was observed.
    pub state: State,
    /// What no client sees: hashes, encrypted secrets, bookkeeping.
    pub private: Private,
    /// What the latest change replaced, kept until that is confirmed so that it can be undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Value>,
    #[serde(default, skip_serializing_if = "Deletion::is_empty")]
    pub deletion: Deletion,
    pub created_at: Time,
    pub updated_at: Time,
}

/// What a resource's kind wants it to be found by.
#[derive(Clone, Debug, Default)]
pub struct Index {
    pub references: Vec<Address>,
    /// Values that name this resource alone. The caller checks that they are free.
    pub claims: Vec<String>,
    /// Who may see it, in terms that the store does not read.
    pub audiences: Vec<String>,
    /// A search finds it by the start of any of these.
    pub words: Vec<String>,
    /// When the resource next needs attention, as at its expiry.
    pub due_at: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub collection: String,
    /// `None` looks in every namespace.
    pub namespace: Option<String>,
    pub labels: Selector,
    pub phase: Option<Phase>,
    pub parent: Option<Address>,
    /// Only resources that were stored for at least one of these.
    pub audiences: Option<Vec<String>>,
}

impl Filter {
    pub fn collection(collection: &str) -> Self {
        Self { collection: collection.into(), ..Self::default() }
    }

    /// Audiences are no part of a record, so they are left to the caller.
    pub fn matches(&self, record: &Record) -> bool {
        record.address.collection == self.collection
            && self.namespace.as_ref().is_none_or(|namespace| *namespace == record.address.namespace)
            && self.labels.matches(&record.labels)
            && self.phase.is_none_or(|phase| phase == record.shown_phase())
            && (self.parent.is_none() || self.parent == record.parent)
    }

    /// The paths of all candidates lie strictly between these two.
    pub(crate) fn bounds(&self) -> (String, String) {
        let stem = match &self.namespace {
            Some(namespace) => format!("{}/{namespace}", self.collection),
            None => self.collection.clone(),
        };
        // '0' is the character after '/'.
        (format!("{stem}/"), format!("{stem}0"))
    }
}

pub(crate) fn label_term(name: &str, value: &str) -> String {
    format!("label:{name}={value}")
}

fn reference_term(target: &Address) -> String {
    format!("uses:{}", target.path())
}

pub(crate) fn audience_term(audience: &str) -> String {
    format!("for:{audience}")
}

fn claim_term(claim: &str) -> String {
    format!("claim:{claim}")
}

pub(crate) fn records(documents: &[String]) -> Result<Vec<Record>> {
    documents.iter().map(|document| Ok(pult_api::json::read(document)?)).collect()
}

impl Reader {
    pub async fn get(&mut self, address: &Address) -> Result<Option<Record>> {
        let path = address.path();
        if self.last_record.0 != path {
            let query = sqlx::query_scalar("SELECT document FROM resources WHERE path = $1").bind(&path);
            self.last_record = (path.clone(), query.fetch_optional(self.sql()).await?);
        }
        Ok(self.last_record.1.as_deref().map(pult_api::json::read).transpose()?)
    }

    /// The records of this collection and id, in whichever namespace.
    pub async fn namesakes(&mut self, address: &Address) -> Result<Vec<Record>> {
        let (low, high) = Filter::collection(&address.collection).bounds();
        let query = "SELECT document FROM resources WHERE path > $1 AND path < $2 AND substr(path, length(path) - length($3) + 1) = $3";
        let query = sqlx::query_scalar(query).bind(low).bind(high).bind(format!("/{}", address.id));
        records(&query.fetch_all(self.sql()).await?)
    }

    /// Up to `limit` matches that follow `after`, by address.
    pub async fn list(
        &mut self,
        filter: &Filter,
        after: Option<&Address>,
        limit: usize,
    ) -> Result<Vec<Record>> {
        self.list_unchanged_since(filter, after, limit, i64::MAX).await
    }

    /// The same, without resources that have changed since the change numbered `change`.
    pub async fn list_unchanged_since(
        &mut self,
        filter: &Filter,
        after: Option<&Address>,
        limit: usize,
        change: i64,
    ) -> Result<Vec<Record>> {
        let (low, high) = filter.bounds();
        let mut values = vec![after.map(Address::path).unwrap_or_default().max(low), high];
        let mut bind = |value: String| {
            values.push(value);
            format!("${}", values.len() + 2)
        };
        let labels = filter.labels.terms().iter().map(|(name, value)| label_term(name, value));
        let (only_audience, audiences) = match filter.audiences.as_deref() {
            Some([]) => return Ok(Vec::new()),
            Some([only]) => (Some(audience_term(only)), None),
            several => (None, several),
        };
        let mut terms = only_audience.into_iter().chain(labels);
        // Walking the first term makes a page cost the same however rare the term is.
        let (mut sql, path) = match terms.next() {
            Some(term) => (
                format!(
                    "terms t CROSS JOIN resources r WHERE r.path = t.path AND t.term = {} AND",
                    bind(term)
                ),
                "t.path",
            ),
            None => ("resources r WHERE".to_owned(), "r.path"),
        };
        sql += &format!(" r.change <= $1 AND {path} > $3 AND {path} < $4");
        if let Some(audiences) = audiences {
            let any: Vec<_> = audiences.iter().map(|audience| bind(audience_term(audience))).collect();
            sql += &format!(
                " AND r.path IN (SELECT path FROM terms WHERE term IN ({}) AND path > $3 AND path < $4)",
                any.join(", ")
            );
        }
        for term in terms {
            sql += &format!(
                " AND EXISTS (SELECT 1 FROM terms WHERE term = {} AND terms.path = r.path)",
                bind(term)
            );
        }
        if let Some(phase) = filter.phase {
            sql += &format!(" AND r.phase = {}", bind(wire_name(&phase)));
        }
        if let Some(parent) = &filter.parent {
            sql += &format!(" AND r.parent = {}", bind(parent.path()));
        }
        let sql = AssertSqlSafe(format!("SELECT r.document FROM {sql} ORDER BY {path} LIMIT $2"));
        let query = sqlx::query_scalar(sql).bind(change).bind(signed(limit));
        records(
            &values.into_iter().fold(query, |query, value| query.bind(value)).fetch_all(self.sql()).await?,
        )
    }

    pub async fn children(&mut self, parent: &Address) -> Result<Vec<Record>> {
        self.first_children(parent, usize::MAX).await
    }

    pub async fn first_children(&mut self, parent: &Address, limit: usize) -> Result<Vec<Record>> {
        let query =
            sqlx::query_scalar("SELECT document FROM resources WHERE parent = $1 ORDER BY path LIMIT $2");
        records(&query.bind(parent.path()).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    /// Up to `limit` resources that refer to `target` and follow `after`, by address.
    pub async fn referrers(
        &mut self,
        target: &Address,
        after: Option<&Address>,
        limit: usize,
    ) -> Result<Vec<Record>> {
        self.by_term(reference_term(target), after, limit).await
    }

    /// How many of a collection were stored for an audience, in all namespaces. It stops at `most`.
    pub async fn count_for(&mut self, audience: &str, collection: &str, most: usize) -> Result<usize> {
        let (low, high) = Filter::collection(collection).bounds();
        let query = sqlx::query_scalar::<_, i64>(
            "SELECT COUNT(*) FROM (SELECT 1 FROM terms WHERE term = $1 AND path > $2 AND path < $3 LIMIT $4) t",
        );
        let count = query
            .bind(audience_term(audience))
            .bind(low)
            .bind(high)
            .bind(signed(most))
            .fetch_one(self.sql())
            .await?;
        Ok(count.try_into().unwrap_or_default())
    }

    pub async fn claimant(&mut self, claim: &str) -> Result<Option<Record>> {
        Ok(self.by_term(claim_term(claim), None, 1).await?.pop())
    }

    async fn by_term(&mut self, term: String, after: Option<&Address>, limit: usize) -> Result<Vec<Record>> {
        let query = sqlx::query_scalar(
            "SELECT r.document FROM terms t JOIN resources r ON r.path = t.path
             WHERE t.term = $1 AND t.path > $2 ORDER BY t.path LIMIT $3",
        );
        let query = query.bind(term).bind(after.map(Address::path).unwrap_or_default()).bind(signed(limit));
        records(&query.fetch_all(self.sql()).await?)
    }

    pub async fn due(&mut self, now: Time, limit: usize) -> Result<Vec<Record>> {
        let query =
            sqlx::query_scalar("SELECT document FROM resources WHERE due_at <= $1 ORDER BY due_at LIMIT $2");
        records(&query.bind(now.millis()).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    /// The bytes that belong to a resource and are too large for its record.
    pub async fn content(&mut self, address: &Address) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar("SELECT content FROM contents WHERE path = $1").bind(address.path());
        Ok(query.fetch_optional(self.sql()).await?)
    }
}

impl Transaction {
    /// Stores the record, and tells watchers.
    pub async fn put(&mut self, record: &Record, index: &Index) -> Result<()> {
        let before = self.get(&record.address).await?;
        let (is_new, document) = (before.is_none(), serde_json::to_string(record)?);
        let change = self.log_change(before, Some(record), &record.address).await?;
        sqlx::query(
            "INSERT INTO resources (path, phase, parent, due_at, change, document, delete_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (path) DO UPDATE
             SET phase = $2, parent = $3, due_at = $4, change = $5, document = $6, delete_at = $7",
        )
        .bind(record.address.path())
        .bind(wire_name(&record.shown_phase()))
        .bind(record.parent.as_ref().map(Address::path))
        .bind(index.due_at.map(Time::millis))
        .bind(change)
        .bind(&document)
        .bind(record.next_deletion().map(Time::millis))
        .execute(self.sql())
        .await?;
        self.last_record = (record.address.path(), Some(document));
        let labels = record.labels.iter().map(|(name, value)| label_term(name, value));
        let references = index.references.iter().map(reference_term);
        let claims = index.claims.iter().map(|claim| claim_term(claim));
        let audiences = index.audiences.iter().map(|audience| audience_term(audience));
        let words = index.words.iter().map(|word| word_term(&record.address, word));
        let holds = record.deletion.holds.iter().map(hold_term);
        let terms = labels.chain(references).chain(holds).chain(claims).chain(audiences).chain(words);
        self.set_terms(&record.address, is_new, terms.collect()).await
    }

    /// Stores a change that nothing is found by and that watchers are spared, such as a heartbeat.
    pub async fn touch(&mut self, record: &Record) -> Result<()> {
        self.last_record = Default::default();
        sqlx::query("UPDATE resources SET document = $2 WHERE path = $1")
            .bind(record.address.path())
            .bind(serde_json::to_string(record)?)
            .execute(self.sql())
            .await?;
        self.wake(Wake::Collection(record.address.collection.clone()));
        Ok(())
    }

    pub async fn put_content(&mut self, address: &Address, content: &[u8]) -> Result<()> {
        sqlx::query("INSERT INTO contents (path, content) VALUES ($1, $2) ON CONFLICT (path) DO UPDATE SET content = $2")
            .bind(address.path())
            .bind(content)
            .execute(self.sql())
            .await?;
        Ok(())
    }

    pub async fn remove(&mut self, address: &Address) -> Result<()> {
        let Some(before) = self.get(address).await? else { return Ok(()) };
        self.log_change(Some(before), None, address).await?;
        self.last_record = Default::default();
        for statement in [
            "DELETE FROM resources WHERE path = $1",
            "DELETE FROM terms WHERE path = $1",
            "DELETE FROM contents WHERE path = $1",
        ] {
            sqlx::query(statement).bind(address.path()).execute(self.sql()).await?;
        }
        Ok(())
    }

    async fn set_terms(&mut self, address: &Address, is_new: bool, wanted: BTreeSet<String>) -> Result<()> {
        const AT_ONCE: usize = 16;
        let (path, mut stored) = (address.path(), BTreeSet::new());
        if !is_new {
            let query = sqlx::query_scalar::<_, String>("SELECT term FROM terms WHERE path = $1").bind(&path);
            stored.extend(query.fetch_all(self.sql()).await?);
        }
        for term in stored.difference(&wanted) {
            let query = sqlx::query("DELETE FROM terms WHERE term = $1 AND path = $2");
            query.bind(term).bind(&path).execute(self.sql()).await?;
        }
        for added in Vec::from_iter(wanted.difference(&stored)).chunks(AT_ONCE) {
            let rows: Vec<_> = (2..2 + added.len()).map(|place| format!("($1, ${place})")).collect();
            let query = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO terms (path, term) VALUES {}",
                rows.join(", ")
            )));
            added.iter().fold(query.bind(&path), |query, term| query.bind(*term)).execute(self.sql()).await?;
        }
        Ok(())
    }
}
