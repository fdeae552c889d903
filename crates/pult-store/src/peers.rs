//! Passing wakes between the processes on one PostgreSQL database, by LISTEN and NOTIFY.

use std::time::Duration;

use pult_api::secret::random_id;
use serde_json::Value;
use sqlx::postgres::PgListener;
use tokio::sync::broadcast;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::database::PostgresUrl;
use crate::lane::{Sql, within};
use crate::postgres::PATIENCE;
use crate::{Result, Wake};

const CHANNEL: &str = "pult";
/// A notice holds at most 8,000 bytes.
const WAKES_A_NOTICE: usize = 64;
/// After this much silence, the link is tried.
const QUIET: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Peers {
    /// Marks our own notices, whose wakes have been delivered here already.
    own_name: String,
    listening: AbortOnDropHandle<()>,
}

impl Peers {
    pub fn join(url: PostgresUrl, wakes: broadcast::Sender<Wake>) -> Self {
        let own_name = random_id("store");
        let name = own_name.clone();
        let listening = tokio::spawn(async move {
            loop {
                // Meanwhile every wait ends by its backstop, and transactions tell of the outage.
                let _ = listen(&url, &name, &wakes).await;
                sleep(PAUSE).await;
            }
        });
        Self { own_name, listening: AbortOnDropHandle::new(listening) }
    }

    /// The peers hear of it when the transaction commits.
    pub async fn tell(&self, sql: Sql<'_>, wakes: &[Wake]) -> Result<()> {
        let notices: Vec<_> = wakes.chunks(WAKES_A_NOTICE).map(|wakes| (&self.own_name, wakes)).collect();
        sqlx::query("SELECT COUNT(pg_notify($1, notice::text)) FROM json_array_elements($2::json) notice")
            .bind(CHANNEL)
            .bind(serde_json::to_string(&notices)?)
            .execute(sql)
            .await?;
        Ok(())
    }

    pub fn leave(&self) {
        self.listening.abort();
    }
}

async fn listen(url: &PostgresUrl, own_name: &str, wakes: &broadcast::Sender<Wake>) -> sqlx::Result<()> {
    let mut listener = within(Some(QUIET), PgListener::connect(url.0.as_str())).await?;
    listener.eager_reconnect(false);
    within(Some(PATIENCE), listener.listen(CHANNEL)).await?;
    loop {
        let Ok(received) = timeout(QUIET, listener.try_recv()).await else {
            within(Some(QUIET), sqlx::raw_sql("SELECT 1").execute(&mut listener)).await?;
            continue;
        };
        let Some(notice) = received? else { return Ok(()) };
        let (sender, heard): (String, Vec<Value>) =
            serde_json::from_str(notice.payload()).unwrap_or_default();
        if sender != own_name {
            // A later release may send wakes that this one does not know.
            for wake in heard.into_iter().flat_map(serde_json::from_value) {
                let _ = wakes.send(wake);
            }
        }
    }
}
