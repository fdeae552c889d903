//! Three gateways under load, while they and the control plane are killed, frozen and restarted.
//!
//! `CHAOS_SEED` and `CHAOS_ROUNDS` choose another or a longer run.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::strategy::ValueTree as _;
use proptest::test_runner::{RngSeed, TestRunner};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Api, Process, Server, Upstream, wait_until};

/// A crash loses 250 ms of usage. The rest is for a machine that the tests keep busy.
const LOSS_WINDOW: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    FreezeGateway,
    RestartGateway,
    KillGateway,
    FreezeControlPlane,
    KillControlPlane,
    /// The gateway comes back first, and has only its disk.
    KillBoth,
}

struct Call {
    gateway: usize,
    key: usize,
    began: Instant,
    ended: Instant,
    /// None if the connection failed.
    status: Option<u16>,
}

#[derive(Default)]
struct History {
    calls: Mutex<Vec<Call>>,
    /// By key: when its revocation was first sent, and when it answered 200.
    revocations: Vec<(Instant, Instant)>,
    /// A gateway, from when it was stopped until it took calls again, and whether by `kill -9`.
    outages: Vec<(usize, Instant, Instant, bool)>,
}

impl History {
    fn violations(&self, served: u64, counted: u64) -> Vec<&'static str> {
        let (calls, mut found) = (self.calls.lock().unwrap(), Vec::new());
        let meets = |call: &Call, gateway, from, until| {
            call.gateway == gateway && call.ended >= from && call.began <= until
        };
        for call in calls.iter() {
            let revocation = self.revocations.get(call.key);
            let is_excused = match call.status {
                Some(200) => revocation.is_none_or(|&(_, confirmed)| call.began < confirmed),
                Some(401) => revocation.is_some_and(|&(sent, _)| call.ended > sent),
                Some(_) => false,
                None => {
                    self.outages.iter().any(|&(gateway, from, until, _)| meets(call, gateway, from, until))
                }
            };
            if !is_excused {
                found.push(if call.status == Some(200) {
                    "a revoked key was accepted"
                } else {
                    "a good call failed"
                });
            }
        }
        let is_at_risk = |call: &&Call| {
            let kills = self.outages.iter().filter(|outage| outage.3);
            call.status != Some(401)
                && kills.into_iter().any(|&(gateway, at, ..)| meets(call, gateway, at - LOSS_WINDOW, at))
        };
        if counted > served || served - counted > calls.iter().filter(is_at_risk).count() as u64 {
            found.push("usage is not what the upstream served");
        }
        found.dedup();
        found
    }
}

struct Cluster<'a> {
    server: Server,
    gateways: Vec<Process>,
    urls: &'a Mutex<Vec<String>>,
    calls: &'a Mutex<Vec<Call>>,
    history: History,
}

impl Cluster<'_> {
    /// Waits for calls on each gateway but the one that is frozen.
    fn let_traffic_flow(&self, frozen: Option<usize>) {
        let start = self.calls.lock().unwrap().len();
        wait_until("traffic", || {
            let calls = &self.calls.lock().unwrap()[start..];
            (0..3).all(|gateway| {
                Some(gateway) == frozen
                    || calls.iter().filter(|call| call.gateway == gateway && call.status.is_some()).count()
                        >= 30
            })
        });
    }

    fn bounce(&mut self, index: usize, is_kill: bool) {
        let (name, stopped) = (format!("g{index}"), Instant::now());
        if is_kill {
            self.gateways[index].kill()
        } else {
            self.gateways[index].terminate()
        }
        self.gateways[index] = self.server.replica("gateway", &name, &[]);
        self.urls.lock().unwrap()[index].clone_from(&self.gateways[index].url);
        self.history.outages.push((index, stopped, Instant::now(), is_kill));
    }

    fn inject(&mut self, fault: Fault, index: usize) {
        match fault {
            Fault::FreezeGateway | Fault::FreezeControlPlane => {
                let frozen = (fault == Fault::FreezeGateway).then_some(index);
                let process = frozen.map_or(&self.server.process, |index| &self.gateways[index]);
                process.signal(Signal::STOP);
                self.let_traffic_flow(frozen);
                self.let_traffic_flow(frozen);
                process.signal(Signal::CONT);
            }
            Fault::RestartGateway | Fault::KillGateway => self.bounce(index, fault == Fault::KillGateway),
            Fault::KillControlPlane | Fault::KillBoth => {
                self.server.process.kill();
                if fault == Fault::KillBoth {
                    self.bounce(index, true);
                }
                self.let_traffic_flow(None);
                self.server.restart("");
            }
        }
    }
}

/// Asks again, under one idempotency key, until the answer is 200.
fn revoke(admin: &Api, key: usize) -> (Instant, Instant) {
    let sent = Instant::now();
    wait_until("the revocation", || {
        let request = admin
            .request("POST", &format!("keys/k{key}:revoke"))
            .header("idempotency-key", format!("revocation-of-key-{key}"));
        request.send().is_ok_and(|answer| answer.status() == 200)
    });
    (sent, Instant::now())
}

fn plan(faults: &[Fault]) -> Vec<(Fault, usize)> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, rounds) = (number("CHAOS_SEED", 1), number("CHAOS_ROUNDS", 2) as usize);
    println!("CHAOS_SEED={seed}");
    let every: Vec<_> =
        faults.iter().flat_map(|&fault| (0..rounds).map(move |round| (fault, round % 3))).collect();
    let mut runner =
        TestRunner::new(ProptestConfig { rng_seed: RngSeed::Fixed(seed), ..ProptestConfig::default() });
    Just(every).prop_shuffle().new_tree(&mut runner).unwrap().current()
}

fn run(faults: &[Fault]) {
    let (plan, upstream) = (plan(faults), Upstream::start());
    let server = Server::with_settings(&["--verification-timeout", "2s"], "");
    server.set_up_models();
    server.point_at(&upstream);
    // One key for each fault, and a last one that is never revoked.
    let keys: Vec<_> = (0..=plan.len()).map(|number| server.key(&format!("k{number}"), json!({}))).collect();
    let gateways: Vec<_> = (0..3).map(|index| server.replica("gateway", &format!("g{index}"), &[])).collect();
    let urls = Mutex::new(gateways.iter().map(|gateway| gateway.url.clone()).collect::<Vec<_>>());
    let (calls, admin, doomed, stop) =
        (Mutex::default(), Api::clone(&server), AtomicUsize::new(0), AtomicBool::new(false));
    let mut cluster = Cluster { server, gateways, urls: &urls, calls: &calls, history: History::default() };

    let load = |gateway: usize, pick: &dyn Fn() -> usize| {
        let body = json!({"model": "chat", "messages": []});
        while !stop.load(SeqCst) {
            let (key, began) = (pick(), Instant::now());
            let url = urls.lock().unwrap()[gateway].clone();
            let answer = keys[key].at(&url).request("POST", "/v1/chat/completions").json(&body).send();
            let status = answer
                .and_then(|answer| Ok((answer.status().as_u16(), answer.bytes()?)))
                .ok()
                .map(|(status, _)| status);
            calls.lock().unwrap().push(Call { gateway, key, began, ended: Instant::now(), status });
        }
    };
    std::thread::scope(|scope| {
        for gateway in 0..3 {
            let (load, doomed, last) = (&load, &doomed, plan.len());
            scope.spawn(move || load(gateway, &|| last));
            scope.spawn(move || load(gateway, &|| doomed.load(SeqCst)));
        }
        let injecting = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for (key, &(fault, index)) in plan.iter().enumerate() {
                doomed.store(key, SeqCst);
                cluster.let_traffic_flow(None);
                let admin = &admin;
                let revoking = scope.spawn(move || revoke(admin, key));
                cluster.inject(fault, index);
                cluster.history.revocations.push(revoking.join().unwrap());
                cluster.let_traffic_flow(None);
            }
        }));
        stop.store(true, SeqCst);
        if let Err(panic) = injecting {
            cluster.gateways.clear();
            std::panic::resume_unwind(panic);
        }
    });

    // A clean stop delivers what is left. On a busy machine, its time is up before that is done.
    for (index, gateway) in cluster.gateways.iter_mut().enumerate() {
        wait_until("the rest of the usage", || {
            gateway.terminate();
            let has_more = gateway.log().contains("some usage stays on disk");
            if has_more {
                *gateway = cluster.server.replica("gateway", &format!("g{index}"), &[]);
            }
            !has_more
        });
    }
    let usage = cluster.server.items("usage").remove(0);
    let (served, counted) = (upstream.served(), usage["requests"].as_u64().unwrap());
    let history =
        History { calls: Mutex::new(std::mem::take(&mut calls.lock().unwrap())), ..cluster.history };
    println!(
        "{} faults, {} calls, {served} served, {counted} counted",
        plan.len(),
        history.calls.lock().unwrap().len()
    );
    assert_eq!(history.violations(served, counted), [""; 0]);
    assert_eq!([&usage["errors"], &usage["inputTokens"]], [0, counted * 10]);
}

#[test]
fn usage_is_exact_while_no_gateway_is_killed() {
    run(&[Fault::FreezeGateway, Fault::RestartGateway, Fault::FreezeControlPlane, Fault::KillControlPlane]);
}

#[test]
fn revocations_hold_through_kills() {
    run(&[Fault::KillGateway, Fault::KillBoth, Fault::FreezeGateway, Fault::KillControlPlane]);
}

#[test]
fn the_checker_notices_each_broken_promise() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let check = |key, second, status, counted| {
        let calls = Mutex::new(vec![Call { gateway: 0, key, began: at(second), ended: at(second), status }]);
        History { calls, revocations: vec![(at(10), at(12))], outages: vec![(0, at(20), at(21), true)] }
            .violations(1, counted)
    };
    for fine in [
        check(0, 11, Some(200), 1),
        check(0, 11, Some(401), 1),
        check(1, 20, None, 0),
        check(1, 19, Some(200), 0),
    ] {
        assert_eq!(fine, [""; 0]);
    }
    assert_eq!(check(0, 13, Some(200), 1), ["a revoked key was accepted"]);
    for failed in [check(0, 9, Some(401), 1), check(1, 13, Some(503), 1), check(1, 13, None, 1)] {
        assert_eq!(failed, ["a good call failed"]);
    }
    for miscounted in [check(1, 13, Some(200), 0), check(1, 19, Some(200), 2)] {
        assert_eq!(miscounted, ["usage is not what the upstream served"]);
    }
}
