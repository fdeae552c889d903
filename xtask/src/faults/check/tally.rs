//! How much a run did. One in which little happened proves little, and fails.

use std::collections::BTreeMap;
use std::fmt;

use super::{Broken, Findings, Run};
use crate::faults::history::Fact;
use crate::faults::plan::{Fault, ROUND};

/// For each round of faults. The round's own two keys bring 4 and 2, and the clients the rest.
const LEAST_SUCCESSES: usize = 10;
const LEAST_WITHDRAWALS: usize = 3;

#[derive(Default)]
pub struct Tally {
    title: String,
    planned: usize,
    faults: BTreeMap<Fault, usize>,
    commands: usize,
    /// Commands with a try whose outcome the client did not learn.
    in_doubt: usize,
    succeeded: usize,
    undone: usize,
    refused: usize,
    replays: usize,
    calls: usize,
    withdrawals_checked: usize,
    watched: usize,
    /// Milliseconds, in rising order.
    recoveries: Vec<u64>,
}

impl Tally {
    pub(super) fn of(run: &Run, withdrawals_checked: usize) -> Self {
        let mut tally = Self { withdrawals_checked, commands: run.exchanges.len(), ..Self::default() };
        let seconds = run.facts.last().map_or(0, |last| last.at / 1_000_000);
        for fact in &run.facts {
            match fact.what {
                Fact::Planned { seed, faults, engine, .. } => {
                    (tally.title, tally.planned) = (format!("seed {seed}, {engine}, {seconds} s"), *faults);
                }
                Fact::Struck { fault, .. } => *tally.faults.entry(*fault).or_default() += 1,
                Fact::Recovered { millis } => tally.recoveries.push(*millis),
                Fact::Answered(answer) => tally.replays += usize::from(answer.is_replay),
                Fact::Called(_) => tally.calls += 1,
                Fact::Watched { .. } => tally.watched += 1,
                _ => {}
            }
        }
        for exchange in run.exchanges.values() {
            let is_in_doubt = exchange.answers.iter().any(|answer| matches!(answer.status, None | Some(503)));
            tally.in_doubt += usize::from(is_in_doubt);
            match exchange.acceptance() {
                Some(_) if run.has_succeeded(exchange) => tally.succeeded += 1,
                Some(_) => tally.undone += 1,
                None => tally.refused += usize::from(exchange.is_decided()),
            }
        }
        tally.recoveries.sort_unstable();
        tally
    }

    pub(super) fn check_progress(&self, found: &mut Findings) {
        let rounds = self.planned.div_ceil(ROUND);
        for (what, count, least) in [
            ("faults struck", self.faults.values().sum(), self.planned),
            ("commands succeeded", self.succeeded, (rounds * LEAST_SUCCESSES).max(1)),
            ("withdrawals were checked", self.withdrawals_checked, (rounds * LEAST_WITHDRAWALS).max(1)),
        ] {
            if count < least {
                found.add(Broken::NoProgress, format!("only {count} {what}, and {least} are needed"), []);
            }
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { commands, in_doubt, succeeded, undone, refused, replays, .. } = self;
        let Self { calls, withdrawals_checked, watched, recoveries, .. } = self;
        let seconds = |millis: Option<&u64>| millis.map_or(0.0, |millis| *millis as f64 / 1000.0);
        let (median, longest) = (seconds(recoveries.get(recoveries.len() / 2)), seconds(recoveries.last()));
        writeln!(out, "{}", self.title)?;
        writeln!(out, "faults       {}: {:?}", self.faults.values().sum::<usize>(), self.faults)?;
        writeln!(out, "commands     {commands}: {succeeded} succeeded, {undone} did not, {refused} refused")?;
        writeln!(out, "retries      {in_doubt} commands were in doubt, and {replays} answers were replays")?;
        writeln!(
            out,
            "calls        {calls}, which checked {withdrawals_checked} withdrawals at every gateway"
        )?;
        writeln!(out, "watched      {watched} changes")?;
        write!(out, "recovery     {median:.1} s at the median, {longest:.1} s at most")
    }
}
