//! The audit log. It grows at one end, and retention cuts the other.

use pult_api::audit::Outcome;
use pult_api::resource::wire_name;
use pult_api::time::Time;
use sqlx::AssertSqlSafe;

use crate::{Reader, Result, Transaction, signed};

const COLUMNS: &str = "sequence, at, namespace, actor, action, resource, outcome, document, hash";
type Columns = (i64, i64, String, String, String, String, String, String, String);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditRow {
    pub sequence: i64,
    pub at: Time,
    /// Empty for the installation.
    pub namespace: String,
    pub actor: String,
    pub action: String,
    /// Such as `keys/search`.
    pub resource: String,
    pub outcome: String,
    pub document: String,
    pub hash: String,
}

#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    /// `None` looks in every namespace and the installation.
    pub namespace: Option<String>,
    pub actor: Option<String>,
    pub action: Option<String>,
    pub resource: Option<String>,
    pub outcome: Option<Outcome>,
    pub from: Option<Time>,
    /// Not included.
    pub to: Option<Time>,
}

impl AuditFilter {
    /// The statement, and its values from `$5` on.
    pub(crate) fn statement(&self) -> (String, Vec<String>) {
        let outcome = |wanted| (self.outcome == Some(wanted)).then(|| wire_name(&wanted));
        let narrowest_first = [
            ("resource", self.resource.clone()),
            ("actor", self.actor.clone()),
            ("action", self.action.clone()),
            ("outcome", outcome(Outcome::Refused)),
            ("namespace", self.namespace.clone()),
            ("outcome", outcome(Outcome::Accepted)),
        ];
        let (mut conditions, mut values) = (String::new(), Vec::new());
        for (column, value) in narrowest_first {
            let Some(value) = value else { continue };
            // An expression has no index, which leaves the planner only that of the first column.
            let unindexed = if values.is_empty() { "" } else { " || ''" };
            values.push(value);
            conditions += &format!(" AND {column}{unindexed} = ${}", values.len() + 4);
        }
        let statement = format!(
            "SELECT {COLUMNS} FROM audit WHERE at >= $1 AND at <= $2 AND (at < $2 OR sequence < $3){conditions}
             ORDER BY at DESC, sequence DESC LIMIT $4"
        );
        (statement, values)
    }
}

fn rows(rows: Vec<Columns>) -> Vec<AuditRow> {
    let row = |(sequence, at, namespace, actor, action, resource, outcome, document, hash): Columns| {
        let at = Time::from_millis(at);
        AuditRow { sequence, at, namespace, actor, action, resource, outcome, document, hash }
    };
    rows.into_iter().map(row).collect()
}

impl Reader {
    /// Matches, newest first, that are older than the entry with this time and sequence.
    pub async fn audit(
        &mut self,
        filter: &AuditFilter,
        before: Option<(Time, i64)>,
        limit: usize,
    ) -> Result<Vec<AuditRow>> {
        let end = (filter.to.unwrap_or(Time::NEVER), i64::MIN);
        let (at, sequence) = before.map_or(end, |before| before.min(end));
        let (statement, values) = filter.statement();
        let query = sqlx::query_as(AssertSqlSafe(statement))
            .bind(filter.from.map_or(i64::MIN, Time::millis))
            .bind(at.millis())
            .bind(sequence)
            .bind(signed(limit));
        Ok(rows(
            values.into_iter().fold(query, |query, value| query.bind(value)).fetch_all(self.sql()).await?,
        ))
    }

    /// The entries from this sequence on, in the order of the chain.
    pub async fn audit_from(&mut self, sequence: i64, limit: usize) -> Result<Vec<AuditRow>> {
        let statement =
            format!("SELECT {COLUMNS} FROM audit WHERE sequence >= $1 ORDER BY sequence LIMIT $2");
        let query = sqlx::query_as(AssertSqlSafe(statement)).bind(sequence).bind(signed(limit));
        Ok(rows(query.fetch_all(self.sql()).await?))
    }

    /// The sequence and hash of the last entry.
    pub async fn last_audit(&mut self) -> Result<Option<(i64, String)>> {
        let query = sqlx::query_as("SELECT sequence, hash FROM audit ORDER BY sequence DESC LIMIT 1");
        Ok(query.fetch_optional(self.sql()).await?)
    }
}

impl Transaction {
    pub async fn append_audit(&mut self, row: &AuditRow) -> Result<()> {
        let statement = format!("INSERT INTO audit ({COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)");
        let query = sqlx::query(AssertSqlSafe(statement)).bind(row.sequence).bind(row.at.millis());
        [&row.namespace, &row.actor, &row.action, &row.resource, &row.outcome, &row.document, &row.hash]
            .into_iter()
            .fold(query, |query, text| query.bind(text))
            .execute(self.sql())
            .await?;
        Ok(())
    }

    pub async fn set_audit_hash(&mut self, sequence: i64, hash: &str) -> Result<()> {
        let query = sqlx::query("UPDATE audit SET hash = $2 WHERE sequence = $1").bind(sequence).bind(hash);
        query.execute(self.sql()).await?;
        Ok(())
    }

    /// Removes the entries after the first sequence, up to and with the second.
    pub async fn prune_audit(&mut self, after: i64, through: i64) -> Result<()> {
        let query = sqlx::query("DELETE FROM audit WHERE sequence > $1 AND sequence <= $2");
        query.bind(after).bind(through).execute(self.sql()).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sqlx::Row as _;

    use super::*;
    use crate::Store;

    #[tokio::test]
    async fn every_mix_of_filters_walks_one_index_and_sorts_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open_sqlite(&folder.path().join("pult.db")).await.unwrap();
        let mut reader = store.read().await.unwrap();
        for mix in 0..32 {
            let text = |bit: u8| (mix >> bit & 1 == 1).then(|| "x".to_owned());
            let outcome = text(3).map(|_| Outcome::Refused);
            let filter = AuditFilter {
                resource: text(0),
                actor: text(1),
                action: text(2),
                outcome,
                namespace: text(4),
                ..AuditFilter::default()
            };
            let names = ["resource", "actor", "action", "outcome", "namespace"];
            let index = names.get(u8::trailing_zeros(mix) as usize).unwrap_or(&"time");
            let explain = AssertSqlSafe(format!("EXPLAIN QUERY PLAN {}", filter.statement().0));
            let plan = sqlx::query(explain).fetch_all(reader.sql()).await.unwrap();
            let plan: Vec<String> = plan.iter().map(|step| step.get("detail")).collect();
            let search = format!("SEARCH audit USING INDEX audit_by_{index} ");
            assert!(matches!(&*plan, [step] if step.starts_with(&search)), "{filter:?}: {plan:?}");
        }
    }
}
