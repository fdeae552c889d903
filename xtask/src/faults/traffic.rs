//! The load that runs through all faults: stories, calls to the gateways, and a watch.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use reqwest::Method;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::clients::Clients;
use super::history::Fact;
use super::story::Story;

const STORY_EVERY: Duration = Duration::from_millis(400);
const MOST_STORIES: usize = 16;
/// The others only wait for a withdrawal, which may take the whole round.
const MOST_BUSY: usize = 5;
/// At each gateway.
const CALL_EVERY: Duration = Duration::from_millis(100);
/// Most calls bring one of so many latest secrets, around which the races are.
const RECENT: usize = 12;
const WATCH_SILENCE: Duration = Duration::from_secs(3);

/// Starts stories for as long as it is polled.
pub async fn tell_stories(clients: &Arc<Clients>, seed: u64, open: &mut JoinSet<()>) {
    let (mut rng, turns) = (Rng::with_seed(seed), Arc::new(Semaphore::new(MOST_BUSY)));
    for number in 1.. {
        while open.try_join_next().is_some() {}
        if open.len() >= MOST_STORIES {
            open.join_next().await;
        }
        let Ok(turn) = Arc::clone(&turns).acquire_owned().await else { return };
        open.spawn(Story::new(clients, rng.fork()).tell_any(number, turn));
        sleep(STORY_EVERY).await;
    }
}

/// Calls with live and withdrawn secrets alike for as long as it is polled.
pub async fn keep_calling(clients: &Arc<Clients>, seed: u64) {
    let (mut rng, mut calls) = (Rng::with_seed(seed), JoinSet::new());
    loop {
        sleep(CALL_EVERY).await;
        while calls.try_join_next().is_some() {}
        for gateway in 0..clients.gateways.len() {
            let reach = if rng.u8(..4) == 0 { usize::MAX } else { RECENT };
            let Some(secret) = rng.choice(clients.secrets.lock().iter().rev().take(reach)).cloned() else {
                break;
            };
            // A call to a model brings a report of usage, and many of those would crowd the commands out.
            let (clients, asks_model) = (Arc::clone(clients), rng.u8(..10) == 0);
            calls.spawn(async move {
                if asks_model {
                    clients.call(gateway, &secret).await
                } else {
                    clients.knock(gateway, &secret).await
                }
            });
        }
    }
}

/// One watch on the keys, from the first change on. It resumes at the other API whenever it breaks or falls silent.
pub async fn keep_watching(clients: Arc<Clients>, position: Arc<AtomicI64>) {
    for api in 0.. {
        follow(&clients, api, &position).await;
        sleep(Duration::from_millis(100)).await;
    }
}

async fn follow(clients: &Clients, api: usize, position: &AtomicI64) -> Option<()> {
    let request = clients.request(api, Method::GET, "keys?watch=true");
    let request = request.header("last-event-id", position.load(Ordering::Relaxed));
    let mut response = timeout(WATCH_SILENCE, request.send()).await.ok()?.ok()?.error_for_status().ok()?;
    let mut unread = String::new();
    loop {
        unread += &String::from_utf8_lossy(&timeout(WATCH_SILENCE, response.chunk()).await.ok()?.ok()??);
        while let Some(end) = unread.find("\n\n") {
            let event: String = unread.drain(..end + 2).collect();
            let field = |name: &str| event.lines().find_map(|line| line.strip_prefix(name));
            let Some(change) = field("id:").and_then(|id| id.trim().parse().ok()) else { continue };
            if field("data:").is_some() {
                clients.history.record(Fact::Watched { change });
            }
            position.store(change, Ordering::Relaxed);
        }
    }
}
