//! Which machines are connected, and to which process.

use pult_api::time::Time;
use serde::{Deserialize, Serialize};

use crate::{Reader, Result, Transaction, signed};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// Each connection has a new one.
    pub id: String,
    pub machine: String,
    pub process: String,
    /// The id of the token that it was made with.
    pub token: String,
    /// The hops that it goes through.
    pub via: Vec<String>,
    /// The ids of the tokens that those hops proved.
    #[serde(default)]
    pub hop_tokens: Vec<String>,
    pub since: Time,
    /// The node's.
    pub version: String,
    pub ledger: String,
}

fn parse(documents: &[String]) -> Result<Vec<Link>> {
    documents.iter().map(|document| Ok(serde_json::from_str(document)?)).collect()
}

impl Reader {
    pub async fn link(&mut self, machine: &str) -> Result<Option<Link>> {
        let query = sqlx::query_scalar("SELECT document FROM links WHERE machine = $1");
        Ok(parse(&query.bind(machine).fetch_all(self.sql()).await?)?.pop())
    }

    pub async fn links(&mut self) -> Result<Vec<Link>> {
        parse(&sqlx::query_scalar("SELECT document FROM links ORDER BY machine").fetch_all(self.sql()).await?)
    }

    pub async fn links_of(&mut self, process: &str, limit: usize) -> Result<Vec<Link>> {
        let query = sqlx::query_scalar("SELECT document FROM links WHERE process = $1 LIMIT $2");
        parse(&query.bind(process).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    pub async fn count_links_of(&mut self, process: &str) -> Result<usize> {
        let query = sqlx::query_scalar("SELECT COUNT(*) FROM links WHERE process = $1");
        let count: i64 = query.bind(process).fetch_one(self.sql()).await?;
        Ok(count.try_into().unwrap_or(0))
    }

    /// Each process that may hold links, and how often it has said that it lives.
    pub async fn link_processes(&mut self) -> Result<Vec<(String, i64)>> {
        Ok(sqlx::query_as("SELECT process, beat FROM link_processes").fetch_all(self.sql()).await?)
    }
}

impl Transaction {
    pub async fn put_link(&mut self, link: &Link) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO links (machine, process, document) VALUES ($1, $2, $3)
             ON CONFLICT (machine) DO UPDATE SET process = $2, document = $3",
        );
        let query = query.bind(&link.machine).bind(&link.process).bind(serde_json::to_string(link)?);
        Ok(query.execute(self.sql()).await.map(drop)?)
    }

    pub async fn remove_link(&mut self, machine: &str) -> Result<()> {
        Ok(sqlx::query("DELETE FROM links WHERE machine = $1")
            .bind(machine)
            .execute(self.sql())
            .await
            .map(drop)?)
    }

    pub async fn note_link_process_alive(&mut self, process: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO link_processes (process, beat) VALUES ($1, 0)
             ON CONFLICT (process) DO UPDATE SET beat = link_processes.beat + 1",
        );
        Ok(query.bind(process).execute(self.sql()).await.map(drop)?)
    }

    pub async fn remove_link_process(&mut self, process: &str) -> Result<()> {
        let query = sqlx::query("DELETE FROM link_processes WHERE process = $1");
        Ok(query.bind(process).execute(self.sql()).await.map(drop)?)
    }
}
