//! The course of a run: set up, strike in rounds, settle, inspect, judge, and perhaps sabotage.

use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use fastrand::Rng;
use futures_util::future::{join, join_all};
use reqwest::Method;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::check::{Report, check};
use super::clients::Clients;
use super::cluster::{Cluster, GATEWAYS};
use super::history::{Event, Fact, History, Verb};
use super::inspect::{inspect, let_operations_end, let_watch_catch_up};
use super::plan::{self, Group};
use super::sabotage::Sabotage;
use super::story::{SHARED, Story};
use super::{Args, PATIENCE, traffic};
use crate::bench::mock::{CREDENTIAL, Mock};

/// Of each kind.
const VIOLATIONS_SHOWN: usize = 5;

pub async fn conduct(
    args: &Args,
    sabotages: &[Sabotage],
    cluster: &mut Cluster,
    mock: &Mock,
    history: &Arc<History>,
) -> Result<()> {
    history.record(Fact::Planned {
        seed: args.seed,
        faults: args.faults.into(),
        engine: format!("{:?}", args.engine),
        gateways: GATEWAYS.map(|(name, _)| name.to_owned()).into(),
    });
    let clients =
        timeout(2 * PATIENCE, set_up(cluster, mock, history)).await.context("the set-up stalled")??;
    let (cluster, watched) = (&*cluster, Arc::new(AtomicI64::new(0)));
    tokio::spawn(traffic::keep_watching(Arc::clone(&clients), Arc::clone(&watched)));

    if let Err(stall) = strike_under_load(args, cluster, &clients).await {
        history.record(Fact::Stalled { waiting_for: stall.to_string() });
    }
    let_operations_end(cluster).await;
    let look = async || {
        let_watch_catch_up(cluster, &watched).await?;
        timeout(2 * PATIENCE, inspect(cluster, &clients)).await.context("the inspection stalled")??;
        history.events()
    };
    expect_no_violation(&look().await?)?;
    if sabotages.is_empty() {
        return Ok(());
    }

    let mut processes = Vec::new();
    for sabotage in sabotages {
        history.record(Fact::Sabotaged { how: format!("{sabotage:?}") });
        let committed = timeout(PATIENCE, sabotage.commit(cluster, &clients)).await;
        processes.push(committed.with_context(|| format!("{sabotage:?} stalled"))??);
    }
    expect_violations(&look().await?, sabotages)
}

async fn set_up(cluster: &mut Cluster, mock: &Mock, history: &Arc<History>) -> Result<Arc<Clients>> {
    let token = cluster.start_control_plane().await?;
    cluster.wait_until_up().await?;
    let admin = Clients::new(cluster, &token, history)?;
    let provider = cluster.link("gateways", "provider", Group::CallLink, mock.address).await?;
    for id in ["roomy-0", "roomy-1"] {
        let tier = json!({"id": id, "requestsPerMinute": 1_000_000, "tokensPerMinute": 1_000_000_000});
        admin.set_up(Method::POST, "tiers", tier).await?;
    }
    let provider = json!({"id": "mock", "adapter": "openai", "endpoint": format!("{}/v1", provider.url())});
    admin.set_up(Method::POST, "providers", provider).await?;
    admin.set_up(Method::PUT, "providers/mock/credential", json!({"secret": CREDENTIAL})).await?;
    admin
        .set_up(Method::POST, "models", json!({"id": "chat", "gatewayName": "chat", "providerId": "mock"}))
        .await?;
    let replica = json!({"role": "replica", "subject": {"type": "service", "id": "gateways"}});
    let replica = admin.set_up(Method::POST, "tokens", replica).await?;
    cluster.start_gateways(replica["oneTimeSecret"].as_str().context("the token has no secret")?).await?;
    cluster.wait_until_up().await?;

    let clients = Arc::new(Clients::new(cluster, &token, history)?);
    Story::new(&clients, Rng::with_seed(0)).send(Verb::Create, SHARED, None).await;
    Ok(clients)
}

/// Its error says what did not happen in time.
async fn strike_under_load(args: &Args, cluster: &Cluster, clients: &Arc<Clients>) -> Result<()> {
    let story = || Story::new(clients, Rng::with_seed(args.seed));
    // It issues a key and revokes it, which takes every part. Gives the time, and a second key that stands.
    let recover = async |name: String| {
        let (began, spare) = (Instant::now(), format!("{name}-spare"));
        cluster.wait_until_up().await?;
        let proof = async { story().revoke(&story().issue_key(&name).await).await };
        let both = timeout(PATIENCE, join(proof, async { story().issue_key(&spare).await })).await;
        let ((), spare) = both
            .ok()
            .with_context(|| format!("waited {PATIENCE:?} for the key {name} to be issued and revoked"))?;
        anyhow::Ok((began.elapsed(), spare))
    };
    let striking = async {
        let rounds = plan::rounds(args.seed, args.faults.into(), &cluster.targets());
        let (_, mut spare) = recover("first".into()).await?;
        for (round, number) in rounds.iter().zip(1..) {
            // So a withdrawal is open through all of the long fault, and answers as early as pult lets it.
            let revoking = async {
                sleep(Duration::from_millis(100)).await;
                timeout(2 * PATIENCE, story().revoke(&spare))
                    .await
                    .ok()
                    .context("a revocation was not confirmed")
            };
            let suffering = async {
                join_all(round.iter().map(|strike| cluster.strike(strike, &clients.successes))).await;
                recover(format!("round{number}")).await
            };
            let (revoked, recovered) = join(revoking, suffering).await;
            let took;
            (took, spare) = revoked.and(recovered)?;
            clients.history.record(Fact::Recovered { millis: took.as_millis() as u64 });
            eprintln!("round {number} of {}: recovered in {took:.1?}", rounds.len());
        }
        anyhow::Ok(())
    };
    let mut stories = JoinSet::new();
    let struck = tokio::select! {
        struck = striking => struck,
        () = traffic::tell_stories(clients, args.seed, &mut stories) => Ok(()),
        () = traffic::keep_calling(clients, args.seed) => Ok(()),
    };
    // Also after a stall, so that the history has the outcomes of their commands.
    let finished = timeout(PATIENCE, stories.join_all()).await;
    struck?;
    finished.ok().with_context(|| format!("waited {PATIENCE:?} for the clients to finish"))?;
    // Once this withdrawal is confirmed, every gateway that serves knows of all earlier changes.
    recover("last".into()).await.map(drop)
}

pub fn expect_no_violation(events: &[Event]) -> Result<()> {
    let Report { violations, tally } = check(events);
    println!("{tally}");
    for alike in violations.chunk_by(|one, other| one.broken == other.broken) {
        alike.iter().take(VIOLATIONS_SHOWN).for_each(|violation| println!("{}", violation.shown_in(events)));
        println!("{:?}: {} in all", alike[0].broken, alike.len());
    }
    ensure!(violations.is_empty(), "violations: {}", violations.len());
    println!("no violation");
    Ok(())
}

fn expect_violations(events: &[Event], sabotages: &[Sabotage]) -> Result<()> {
    let violations = check(events).violations;
    for sabotage in sabotages {
        let Some(found) = violations.iter().find(|violation| violation.broken == sabotage.breaks()) else {
            bail!("the checker did not notice the sabotage {sabotage:?}");
        };
        println!("the sabotage {sabotage:?} was noticed as {}", found.shown_in(events));
    }
    Ok(())
}
