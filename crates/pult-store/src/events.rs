//! Events, what rules have made of them, and the windows of throttles.
//!
//! A table's newest row is never pruned, so no sequence is given twice.

use pult_api::time::Time;

use crate::{Address, Reader, Result, Transaction, Wake, signed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Unmatched = 0,
    Ended = 1,
    CommandWaits = 2,
    WebhookWaits = 3,
    OperationRuns = 4,
}

/// A sequence and its document.
pub type Numbered = (i64, String);

impl Reader {
    pub async fn last_event(&mut self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT COALESCE(MAX(sequence), 0) FROM events").fetch_one(self.sql()).await?)
    }

    pub async fn event(&mut self, source: &str, delivery: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT document FROM events WHERE source = $1 AND delivery = $2");
        Ok(query.bind(source).bind(delivery).fetch_optional(self.sql()).await?)
    }

    /// Newest first.
    pub async fn events(&mut self, source: &str, before: i64, limit: usize) -> Result<Vec<Numbered>> {
        let query = sqlx::query_as(
            "SELECT sequence, document FROM events WHERE source = $1 AND sequence < $2
             ORDER BY sequence DESC LIMIT $3",
        );
        Ok(query.bind(source).bind(before).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    pub async fn sources_with_waiting_events(&mut self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar("SELECT DISTINCT source FROM events WHERE is_waiting = 1");
        Ok(query.fetch_all(self.sql()).await?)
    }

    /// Oldest first.
    pub async fn waiting_events(&mut self, source: &str, limit: usize) -> Result<Vec<Numbered>> {
        let query = sqlx::query_as(
            "SELECT sequence, document FROM events WHERE is_waiting = 1 AND source = $1 ORDER BY sequence LIMIT $2",
        );
        Ok(query.bind(source).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    pub async fn has_waiting_events(&mut self, source: &str, at_least: usize) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT sequence FROM events WHERE is_waiting = 1 AND source = $1 ORDER BY sequence LIMIT 1 OFFSET $2",
        );
        let offset = signed(at_least.saturating_sub(1));
        let found: Option<i64> = query.bind(source).bind(offset).fetch_optional(self.sql()).await?;
        Ok(found.is_some())
    }

    /// Newest first.
    pub async fn firings(
        &mut self,
        rule: &str,
        with_unmatched: bool,
        before: i64,
        limit: usize,
    ) -> Result<Vec<Numbered>> {
        let query = sqlx::query_as(
            "SELECT sequence, document FROM firings WHERE rule = $1 AND stage >= $2 AND sequence < $3
             ORDER BY sequence DESC LIMIT $4",
        );
        let query = query.bind(rule).bind(i64::from(!with_unmatched)).bind(before).bind(signed(limit));
        Ok(query.fetch_all(self.sql()).await?)
    }

    /// Oldest first.
    pub async fn firings_at(&mut self, stage: Stage, after: i64, limit: usize) -> Result<Vec<Numbered>> {
        let query = sqlx::query_as(
            "SELECT sequence, document FROM firings WHERE stage = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
        );
        Ok(query.bind(stage as i64).bind(after).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    /// The first, which may have made it, and the latest.
    pub async fn firings_on(&mut self, resource: &Address) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT document FROM (SELECT document FROM firings WHERE resource = $1 ORDER BY sequence LIMIT 1) oldest
             UNION ALL
             SELECT document FROM (SELECT document FROM firings WHERE resource = $1 ORDER BY sequence DESC LIMIT 32) newest",
        );
        Ok(query.bind(resource.path()).fetch_all(self.sql()).await?)
    }

    /// Those with a first try to make come first.
    pub async fn rules_with_due_webhooks(&mut self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT rule FROM firings WHERE stage = 3 AND due_at <= $1 GROUP BY rule ORDER BY MIN(due_at), COUNT(*)",
        );
        Ok(query.bind(Time::now().millis()).fetch_all(self.sql()).await?)
    }

    pub async fn due_webhooks(&mut self, rule: &str, limit: usize) -> Result<Vec<Numbered>> {
        let query = sqlx::query_as(
            "SELECT sequence, document FROM firings WHERE stage = 3 AND rule = $1 AND due_at <= $2
             ORDER BY due_at, sequence LIMIT $3",
        );
        Ok(query.bind(rule).bind(Time::now().millis()).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    pub async fn waiting_webhooks(&mut self, rule: &str) -> Result<u64> {
        let query = sqlx::query_scalar("SELECT COUNT(*) FROM firings WHERE stage = 3 AND rule = $1");
        Ok(i64::unsigned_abs(query.bind(rule).fetch_one(self.sql()).await?))
    }

    /// Its end, and its count.
    pub async fn throttle(&mut self, name: &str) -> Result<Option<(Time, u64)>> {
        let query = sqlx::query_as("SELECT ends_at, matched FROM throttles WHERE name = $1");
        let row: Option<(i64, i64)> = query.bind(name).fetch_optional(self.sql()).await?;
        Ok(row.map(|(end, matched)| (Time::from_millis(end), matched.unsigned_abs())))
    }
}

impl Transaction {
    pub async fn add_event(&mut self, source: &str, delivery: &str, document: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO events (sequence, source, delivery, is_waiting, received_at, document)
             SELECT COALESCE(MAX(sequence), 0) + 1, $1, $2, 1, $3, $4 FROM events",
        );
        query
            .bind(source)
            .bind(delivery)
            .bind(Time::now().millis())
            .bind(document)
            .execute(self.sql())
            .await?;
        self.wake(Wake::Events);
        Ok(())
    }

    /// Ends an event's wait. False if another transaction has.
    pub async fn take_event(&mut self, sequence: i64) -> Result<bool> {
        let query = sqlx::query("UPDATE events SET is_waiting = 0 WHERE sequence = $1 AND is_waiting = 1");
        Ok(query.bind(sequence).execute(self.sql()).await?.rows_affected() == 1)
    }

    pub async fn add_firing(&mut self, rule: &str, stage: Stage, document: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO firings (sequence, rule, stage, due_at, created_at, document)
             SELECT COALESCE(MAX(sequence), 0) + 1, $1, $2, 0, $3, $4 FROM firings",
        );
        query
            .bind(rule)
            .bind(stage as i64)
            .bind(Time::now().millis())
            .bind(document)
            .execute(self.sql())
            .await?;
        if stage == Stage::WebhookWaits {
            self.wake(Wake::Events);
        }
        Ok(())
    }

    /// False if the firing is no longer as it was `seen`.
    pub async fn move_firing(
        &mut self,
        (sequence, seen): &Numbered,
        stage: Stage,
        due_at: Time,
        document: &str,
    ) -> Result<bool> {
        let query = sqlx::query(
            "UPDATE firings SET stage = $3, due_at = $4, document = $5 WHERE sequence = $1 AND document = $2",
        );
        let query = query.bind(sequence).bind(seen).bind(stage as i64).bind(due_at.millis()).bind(document);
        Ok(query.execute(self.sql()).await?.rows_affected() == 1)
    }

    pub async fn note_fired_on(&mut self, sequence: i64, resource: &Address) -> Result<()> {
        let query = sqlx::query("UPDATE firings SET resource = $2 WHERE sequence = $1");
        query.bind(sequence).bind(resource.path()).execute(self.sql()).await?;
        Ok(())
    }

    pub async fn trim_unmatched(&mut self, rule: &str, kept: usize) -> Result<()> {
        let query = sqlx::query(
            "DELETE FROM firings WHERE rule = $1 AND stage = 0 AND sequence <= (
                 SELECT sequence FROM firings WHERE rule = $1 AND stage = 0 ORDER BY sequence DESC LIMIT 1 OFFSET $2)",
        );
        query.bind(rule).bind(signed(kept)).execute(self.sql()).await?;
        Ok(())
    }

    pub async fn put_throttle(&mut self, name: &str, ends_at: Time, matched: u64) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO throttles (name, ends_at, matched) VALUES ($1, $2, $3)
             ON CONFLICT (name) DO UPDATE SET ends_at = $2, matched = $3",
        );
        query.bind(name).bind(ends_at.millis()).bind(signed(matched)).execute(self.sql()).await?;
        Ok(())
    }

    /// Removes some events, firings and windows that are over and older than these times. False if there were none.
    pub async fn forget_events_before(&mut self, events: Time, firings: Time, limit: usize) -> Result<bool> {
        const EVENTS: &str = "DELETE FROM events WHERE sequence IN (SELECT sequence FROM events
            WHERE received_at < $1 AND is_waiting = 0 AND sequence < (SELECT MAX(sequence) FROM events)
            ORDER BY received_at LIMIT $2)";
        const FIRINGS: &str = "DELETE FROM firings WHERE sequence IN (SELECT sequence FROM firings
            WHERE created_at < $1 AND stage < 2 AND sequence < (SELECT MAX(sequence) FROM firings)
            ORDER BY created_at LIMIT $2)";
        const WINDOWS: &str =
            "DELETE FROM throttles WHERE name IN (SELECT name FROM throttles WHERE ends_at < $1 LIMIT $2)";
        let mut removed = 0;
        for (statement, before) in [(EVENTS, events), (FIRINGS, firings), (WINDOWS, events)] {
            let query = sqlx::query(statement).bind(before.millis()).bind(signed(limit));
            removed += query.execute(self.sql()).await?.rows_affected();
        }
        Ok(removed > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;
    use crate::testing::TestDatabase;

    fn documents(rows: Vec<Numbered>) -> String {
        rows.into_iter().map(|(_, document)| document).collect()
    }

    #[tokio::test]
    async fn each_row_is_taken_once_and_pruning_spares_what_is_open_and_the_newest() {
        let test = TestDatabase::new().await;
        let store = Store::open(&test.database).await.unwrap();
        let mut tx = store.write().await.unwrap();
        for name in ["a", "b", "c"] {
            tx.add_event("s", name, name).await.unwrap();
        }
        assert!(
            tx.has_waiting_events("s", 3).await.unwrap() && !tx.has_waiting_events("s", 4).await.unwrap()
        );
        for (sequence, is_first) in [(1, true), (1, false), (3, true)] {
            assert_eq!(tx.take_event(sequence).await.unwrap(), is_first);
        }
        for (stage, name) in [
            (Stage::Unmatched, "a"),
            (Stage::Unmatched, "b"),
            (Stage::CommandWaits, "c"),
            (Stage::Ended, "d"),
        ] {
            tx.add_firing("r", stage, name).await.unwrap();
        }
        for is_first in [true, false] {
            let moved = tx.move_firing(&(3, "c".into()), Stage::OperationRuns, Time::default(), "C").await;
            assert_eq!(moved.unwrap(), is_first);
        }
        tx.trim_unmatched("r", 1).await.unwrap();
        assert_eq!(documents(tx.firings("r", true, i64::MAX, 9).await.unwrap()), "dCb");

        assert!(!tx.forget_events_before(Time::default(), Time::default(), 9).await.unwrap());
        assert!(tx.forget_events_before(Time::NEVER, Time::NEVER, 9).await.unwrap());
        assert_eq!(documents(tx.events("s", i64::MAX, 9).await.unwrap()), "cb");
        assert_eq!(documents(tx.firings("r", true, i64::MAX, 9).await.unwrap()), "dC");
        drop(tx);
        store.close().await;
    }
}
