//! The audit log. It is only ever appended to.

use pult_api::time::Time;

use crate::{Reader, Result, Transaction, signed};

impl Reader {
    /// Numbered entries, newest first. `None` looks in every namespace and the installation.
    pub async fn audit(
        &mut self,
        namespace: Option<&str>,
        before: i64,
        limit: usize,
    ) -> Result<Vec<(i64, String)>> {
        let query = sqlx::query_as(match namespace {
            Some(_) => {
                "SELECT sequence, document FROM audit WHERE sequence < $1 AND namespace = $3 ORDER BY sequence DESC LIMIT $2"
            }
            None => {
                "SELECT sequence, document FROM audit WHERE sequence < $1 ORDER BY sequence DESC LIMIT $2"
            }
        });
        let query = namespace
            .into_iter()
            .fold(query.bind(before).bind(signed(limit)), |query, name| query.bind(name));
        Ok(query.fetch_all(self.sql()).await?)
    }
}

impl Transaction {
    pub async fn append_audit(&mut self, namespace: &str, document: &str) -> Result<()> {
        sqlx::query("INSERT INTO audit (namespace, document, at) VALUES ($1, $2, $3)")
            .bind(namespace)
            .bind(document)
            .bind(Time::now().millis())
            .execute(self.sql())
            .await?;
        Ok(())
    }
}
