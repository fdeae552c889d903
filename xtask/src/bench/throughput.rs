//! The measures of CPU time. The load shares the machine, so what counts is requests for each second
//! of a proxy's own CPU time.

use anyhow::Result;

use super::installation::{Gateway, Installation};
use super::load::{Proxy, SMALL, Sample, Shape, measure};
use super::mock::Mock;
use super::peers::Peer;
use super::report::{Finding, Report, Target, quantile};
use super::rig::{Cores, Rig};

const KEYS_IN_USE: u32 = 1000;
const FEW_KEYS: u32 = 10;
const MANY_KEYS: u32 = 1_000_000;

/// One gateway, with a control plane and a mock of its own.
pub struct Pult {
    pub gateway: Gateway,
    pub mock: Mock,
    installation: Installation,
}

impl Pult {
    pub fn start(rig: &Rig, keys: u32) -> Result<Self> {
        let mock = Mock::start()?;
        let installation = Installation::start(rig, &mock, keys, Cores::Load)?;
        Ok(Self { gateway: installation.add_gateway(rig, Cores::Proxy)?, mock, installation })
    }

    fn side(&self, name: &'static str) -> Side<'_> {
        Side { name, proxy: &self.gateway, mock: &self.mock }
    }

    fn check_usage(&self) -> Result<()> {
        self.installation.check_usage(&self.gateway, &self.mock)
    }
}

struct Side<'a> {
    name: &'static str,
    proxy: &'a dyn Proxy,
    mock: &'a Mock,
}

pub fn beside_nginx(rig: &Rig, report: &mut Report, shape: Shape) -> Result<()> {
    let pult = Pult::start(rig, 1)?;
    let nginx = Side { name: "nginx", proxy: &Peer::nginx(rig, &pult.mock)?, mock: &pult.mock };
    compare(rig, report, shape, [pult.side("pult"), nginx], 0.8)?;
    pult.check_usage()
}

pub fn beside_gateways(rig: &Rig, report: &mut Report) -> Result<()> {
    let pult = Pult::start(rig, 1)?;
    let mut beside = |name, peer: Peer, least| {
        compare(rig, report, SMALL, [pult.side("pult"), Side { name, proxy: &peer, mock: &pult.mock }], least)
    };
    beside("LiteLLM", Peer::litellm(rig, &pult.mock)?, 200.0)?;
    beside("TensorZero", Peer::tensorzero(rig, &pult.mock)?, 5.0)?;
    pult.check_usage()
}

pub fn many_keys(rig: &Rig, report: &mut Report) -> Result<()> {
    let (many, few) = (Pult::start(rig, MANY_KEYS)?, Pult::start(rig, FEW_KEYS)?);
    let bytes_a_key = || {
        let extra = many.gateway.process.resident_bytes()? - few.gateway.process.resident_bytes()?;
        anyhow::Ok(extra / f64::from(MANY_KEYS - FEW_KEYS))
    };
    let (at_start, recording_before) = (bytes_a_key()?, many.installation.control_plane.cpu_seconds()?);
    compare(rig, report, SMALL, [many.side("1,000,000 keys"), few.side("10 keys")], 0.9)?;
    report.add(Finding::within("Memory for each of 1,000,000 keys", "B", at_start, 300.0));
    let recording = many.installation.control_plane.cpu_seconds()? - recording_before;
    report.note(format!(
        "After the load on 1,000,000 keys, each took {:.0} B. Nearly every request was a usage row of its own, \
         and cost the control plane {:.1} µs.",
        bytes_a_key()?,
        recording * 1e6 / many.mock.served(),
    ));
    many.check_usage().and(few.check_usage())
}

pub fn recording(rig: &Rig, report: &mut Report) -> Result<()> {
    let pult = Pult::start(rig, KEYS_IN_USE)?;
    let control_plane = &pult.installation.control_plane;
    measure(rig, &pult.mock, &pult.gateway, SMALL, 1)?;
    let before = control_plane.cpu_seconds()?;
    let sample = measure(rig, &pult.mock, &pult.gateway, SMALL, rig.seconds * rig.rounds)?;
    let micros_each = |seconds: f64| seconds * 1e6 / sample.requests;
    report.add(Finding::new(
        "Recording a request beside serving it, 1,000 keys in use",
        "CPU µs",
        [
            ("control plane", micros_each(control_plane.cpu_seconds()? - before)),
            ("gateway", micros_each(sample.cpu_seconds)),
        ],
        Target::AtMost(0.25),
    ));
    pult.check_usage()
}

fn compare(rig: &Rig, report: &mut Report, shape: Shape, sides: [Side<'_>; 2], least: f64) -> Result<()> {
    // In turns, so that a change in the machine's mood meets both.
    let round = |seconds| {
        let [ours, theirs] = sides.each_ref().map(|side| measure(rig, side.mock, side.proxy, shape, seconds));
        anyhow::Ok([ours?, theirs?])
    };
    round(1)?;
    let rounds = (0..rig.rounds).map(|_| round(rig.seconds)).collect::<Result<Vec<_>>>()?;

    let median = |side: usize, figure: fn(&Sample) -> f64| {
        quantile(rounds.iter().map(|round| figure(&round[side])), 0.5)
    };
    let ratio = |share| {
        quantile(rounds.iter().map(|[ours, theirs]| ours.per_cpu_second() / theirs.per_cpu_second()), share)
    };
    let name = format!("{} beside {}, {}", sides[0].name, sides[1].name, shape.name);
    let [ours, theirs] = [0, 1].map(|side| {
        format!(
            "{} {:.0} a second, p50 {:.1} ms, p99 {:.1} ms",
            sides[side].name,
            median(side, |sample| sample.per_second),
            median(side, |sample| sample.p50_ms),
            median(side, |sample| sample.p99_ms),
        )
    });
    report.note(format!("{name}: rounds from {:.2} to {:.2}; {ours}; {theirs}.", ratio(0.0), ratio(1.0)));
    let figures = [0, 1].map(|side| (sides[side].name, median(side, Sample::per_cpu_second)));
    let finding = Finding::new(&name, "requests a CPU second", figures, Target::AtLeast(least));
    report.add(Finding { ratio: ratio(0.5), ..finding });
    Ok(())
}
