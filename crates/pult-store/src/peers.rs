//! Passing wakes between the processes on one PostgreSQL database, by LISTEN and NOTIFY.
//!
//! They are sent after the commit and gathered, so that no writer waits for them.

use std::time::Duration;

use pult_api::secret::random_id;
use serde_json::Value;
use sqlx::postgres::PgListener;
use tokio::sync::{broadcast, mpsc};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::Wake;
use crate::database::PostgresUrl;
use crate::lane::within;

const CHANNEL: &str = "pult";
/// A notice holds at most 8,000 bytes.
const WAKES_A_NOTICE: usize = 64;
/// After this much silence, the link is tried.
const QUIET: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);
/// Between two notices, for wakes to gather.
const REST: Duration = Duration::from_millis(2);

pub(crate) struct Peers {
    outgoing: mpsc::Sender<Wake>,
    talking: AbortOnDropHandle<()>,
}

impl Peers {
    pub fn join(url: PostgresUrl, heard: broadcast::Sender<Wake>) -> Self {
        let (outgoing, mut untold) = mpsc::channel(4096);
        let talking = tokio::spawn(async move {
            loop {
                // Meanwhile every wait ends by its backstop, and transactions tell of the outage.
                let _ = talk(&url, &mut untold, &heard).await;
                sleep(PAUSE).await;
            }
        });
        Self { outgoing, talking: AbortOnDropHandle::new(talking) }
    }

    pub fn tell(&self, wake: Wake) {
        let _ = self.outgoing.try_send(wake);
    }

    pub fn leave(&self) {
        self.talking.abort();
    }
}

async fn talk(
    url: &PostgresUrl,
    untold: &mut mpsc::Receiver<Wake>,
    heard: &broadcast::Sender<Wake>,
) -> sqlx::Result<()> {
    // Marks our own notices, whose wakes have been delivered here already.
    let own_name = random_id("store");
    let mut link = within(Some(QUIET), PgListener::connect(url.0.as_str())).await?;
    link.eager_reconnect(false);
    within(Some(QUIET), link.listen(CHANNEL)).await?;
    // A wake that a crash loses needs no disk.
    within(Some(QUIET), sqlx::raw_sql("SET synchronous_commit = off").execute(&mut link)).await?;
    let mut rested = tokio::time::Instant::now();
    loop {
        let mut wakes = Vec::new();
        let gathering = async {
            tokio::time::sleep_until(rested).await;
            untold.recv_many(&mut wakes, WAKES_A_NOTICE).await
        };
        tokio::select! {
            received = link.try_recv() => {
                let Some(notice) = received? else { return Ok(()) };
                deliver(notice.payload(), &own_name, heard);
                continue;
            }
            1.. = gathering => {}
            () = sleep(QUIET) => {}
        }
        let is_full = wakes.len() == WAKES_A_NOTICE;
        wakes.sort_unstable();
        wakes.dedup();
        let notice = serde_json::json!([own_name, wakes]).to_string();
        let notifying = sqlx::query("SELECT pg_notify($1, $2)").bind(CHANNEL).bind(notice);
        within(Some(QUIET), notifying.execute(&mut link)).await?;
        rested = tokio::time::Instant::now() + if is_full { Duration::ZERO } else { REST };
    }
}

fn deliver(notice: &str, own_name: &str, heard: &broadcast::Sender<Wake>) {
    let (sender, wakes): (String, Vec<Value>) = serde_json::from_str(notice).unwrap_or_default();
    if sender != own_name {
        // A later release may send wakes that this one does not know.
        for wake in wakes.into_iter().flat_map(serde_json::from_value) {
            let _ = heard.send(wake);
        }
    }
}
