//! The memory of an idle operator, in its pod, with a running Platform.

use anyhow::{Context as _, Result};

use super::report::{Finding, Report};
use super::rig::{Rig, output_of};
use crate::e2e;

/// It brings the operator to rest, and prints its resident set.
const TEST: &str = "test_operator.py::test_an_idle_operator_makes_no_writes_and_still_heals";

pub fn memory(rig: &Rig, report: &mut Report) -> Result<()> {
    let mut pytest =
        e2e::pytest(&rig.pult, &e2e::samples(std::env::var_os("PULT_SAMPLES").map(Into::into))?)?;
    let output = String::from_utf8(rig.on_both_cores(|| output_of(pytest.args(["--capture=no", TEST])))?)?;
    let figure = output.split_once("VmRSS:").and_then(|(_, rest)| rest.split_whitespace().next());
    let kibibytes: f64 = figure.context("the test printed no resident set")?.parse()?;
    report.add(Finding::within("Memory of an idle operator", "MB", kibibytes * 1024.0 / 1e6, 40.0));
    Ok(())
}
