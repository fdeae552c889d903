//! Three gateways that share one key's limits through Valkey, beside three that count by themselves.

use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, ensure};
use reqwest::Method;
use serde_json::json;

use super::installation::{Gateway, Installation};
use super::load::{Door, Proxy as _, SMALL, Tally, run_wrk};
use super::mock::{Behaviour, Mock};
use super::report::{Finding, Report, Target, quantile};
use super::rig::{Cores, Rig, output_of};
use crate::services::{Kind, Service, program};

const GATEWAYS: usize = 3;
const REQUESTS_A_MINUTE: f64 = 3000.0;

struct Sample {
    served: f64,
    failed: f64,
    seconds: f64,
    cpu_seconds: f64,
}

impl Sample {
    fn per_cpu_second(&self) -> f64 {
        self.served / self.cpu_seconds
    }
}

struct Side<'a> {
    gateways: Vec<Gateway>,
    valkey: Option<&'a Service>,
}

impl<'a> Side<'a> {
    fn start(rig: &Rig, installation: &Installation, valkey: Option<&'a Service>) -> Result<Self> {
        let flags = valkey.map_or_else(Vec::new, |valkey| vec!["--valkey".into(), valkey.url()]);
        let gateways = (0..GATEWAYS).map(|_| installation.add_gateway_with(rig, Cores::Proxy, &flags));
        Ok(Self { gateways: gateways.collect::<Result<_>>()?, valkey })
    }

    /// Valkey's time counts too.
    fn cpu_seconds(&self) -> Result<f64> {
        let mut seconds =
            self.gateways.iter().map(|gateway| gateway.process.cpu_seconds()).sum::<Result<f64>>()?;
        if let Some(valkey) = self.valkey {
            let info = String::from_utf8(output_of(program("valkey-cli")?.args([
                "-u",
                &valkey.url(),
                "info",
                "cpu",
            ]))?)?;
            for field in ["used_cpu_sys:", "used_cpu_user:"] {
                let figure = info.lines().find_map(|line| line.strip_prefix(field));
                seconds += figure.context("Valkey does not tell its CPU time")?.trim().parse::<f64>()?;
            }
        }
        Ok(seconds)
    }

    /// Floods all gateways at once, with one key.
    fn flood(&self, rig: &Rig, mock: &Mock, secret: Option<&str>, seconds: u32) -> Result<Sample> {
        let doors = self.gateways.iter().map(|gateway| gateway.door());
        let doors = doors.map(|door| Door { secret: secret.map_or(door.secret, Into::into), ..door });
        let (cpu_before, served_before, started) = (self.cpu_seconds()?, mock.served(), Instant::now());
        let tallies: Vec<Tally> = std::thread::scope(|scope| {
            let runs: Vec<_> =
                doors.map(|door| scope.spawn(move || run_wrk(rig, &door, SMALL, seconds))).collect();
            runs.into_iter()
                .map(|run| run.join().map_err(|_| anyhow!("the load panicked"))?)
                .collect::<Result<_>>()
        })?;
        let seconds = started.elapsed().as_secs_f64();
        self.gateways.iter().try_for_each(|gateway| gateway.settle(0))?;
        Ok(Sample {
            served: mock.served() - served_before,
            failed: tallies.iter().map(|tally| tally.errors).sum(),
            seconds,
            cpu_seconds: self.cpu_seconds()? - cpu_before,
        })
    }

    fn sum_of(&self, metric: &str) -> Result<f64> {
        self.gateways.iter().map(|gateway| gateway.metric(metric)).sum()
    }
}

pub fn beside_local_limits(rig: &Rig, report: &mut Report) -> Result<()> {
    let (mock, valkey) = (Mock::start()?, Service::start(Kind::Valkey, &[])?);
    mock.behave(Behaviour::Plain);
    let installation = Installation::start(rig, &mock, 1, Cores::Load)?;
    let limited = limited_key(&installation)?;
    let (shared, local) =
        (Side::start(rig, &installation, Some(&valkey))?, Side::start(rig, &installation, None)?);

    let flood = shared.flood(rig, &mock, Some(&limited), rig.seconds * rig.rounds)?;
    let allowed = REQUESTS_A_MINUTE * (1.0 + flood.seconds / 60.0);
    ensure!(flood.failed > 0.0, "the load never reached the limit");
    let error = 100.0 * (flood.served - allowed).abs() / allowed;
    report.add(Finding::within("The error of a limit that 3 gateways share", "%", error, 5.0));
    report.note(format!(
        "With {REQUESTS_A_MINUTE} requests a minute, 3 gateways served {:.0} of the {allowed:.0} that {:.1} s allow, \
         and refused {:.0}.",
        flood.served, flood.seconds, flood.failed,
    ));

    let round = |seconds| {
        let [ours, theirs] = [&shared, &local].map(|side| side.flood(rig, &mock, None, seconds));
        let samples = [ours?, theirs?];
        ensure!(samples.iter().all(|sample| sample.failed == 0.0), "not every request was answered with 200");
        Ok(samples)
    };
    round(1)?;
    let waits_before = shared.sum_of("pult_shared_limits_waits_total")?;
    let rounds = (0..rig.rounds).map(|_| round(rig.seconds)).collect::<Result<Vec<_>>>()?;
    let waits = shared.sum_of("pult_shared_limits_waits_total")? - waits_before;
    ensure!(shared.sum_of("pult_shared_limits_connected")? == GATEWAYS as f64, "a gateway has lost Valkey");

    let median = |side: usize, figure: fn(&Sample) -> f64| {
        quantile(rounds.iter().map(|round| figure(&round[side])), 0.5)
    };
    let ratio = |share| {
        quantile(rounds.iter().map(|[ours, theirs]| ours.per_cpu_second() / theirs.per_cpu_second()), share)
    };
    let name = "Shared limits beside local ones, 3 gateways, 200 B";
    let [ours, theirs] = [0, 1].map(|side| median(side, |sample| sample.served / sample.seconds));
    report.note(format!(
        "{name}: rounds from {:.2} to {:.2}; {ours:.0} beside {theirs:.0} a second; {waits} of {:.0} requests waited for Valkey.",
        ratio(0.0),
        ratio(1.0),
        rounds.iter().map(|[ours, _]| ours.served).sum::<f64>(),
    ));
    let figures =
        [("shared", median(0, Sample::per_cpu_second)), ("local", median(1, Sample::per_cpu_second))];
    report.add(Finding {
        ratio: ratio(0.5),
        ..Finding::new(name, "requests a CPU second", figures, Target::AtLeast(0.9))
    });
    Ok(())
}

fn limited_key(Installation { api, .. }: &Installation) -> Result<String> {
    let tier = json!({"id": "limited", "requestsPerMinute": REQUESTS_A_MINUTE as u64, "tokensPerMinute": 1_000_000_000});
    api.command(Method::POST, "/tiers", tier)?;
    let owner = json!({"type": "service", "id": "bench"});
    api.secret("/keys", json!({"name": "limited", "owner": owner, "tierId": "limited", "modelIds": ["mock"]}))
}
