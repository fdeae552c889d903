//! The suites of `cargo test`, unchanged, on each part's other implementation.

use std::process::Command;

use anyhow::{Result, ensure};

use super::build::Build;
use super::clock::Clock;
use crate::services::{Kind, Service};

/// Most queries meet PostgreSQL only through the `it` tests, so a test runs there unless it is named here.
const ONLY_ON_SQLITE: [&str; 20] = [
    // They kill the server again and again, and on a shared store each kill costs a lease's 6 s.
    // The fault test does that on PostgreSQL.
    "chaos::",
    "crashes::",
    "lifecycle::",
    // They are about a client, a data plane, a node or a pure decision, and need no query that others do not.
    "automation::sdk::",
    "cli::",
    "demo::",
    "fleet::config::a_hand_edit",
    "fleet::config::a_node_that_is_killed",
    "fleet::mesh::",
    "rights::every_route",
    "routes::",
    "secrets::",
    "services::",
    "sign_in::",
    "startup::",
    // They choose SQLite themselves.
    "audit::a_long_log_of_the_schema_before",
    "audit::an_anchor_catches",
    "backup::a_move_needs",
    "custody::a_rotation_leaves_no_way_in",
    "custody::after_a_crash",
];
/// A task's step may last for hours, and holds locks by its lease.
const TASKS_ON_TEMPORAL: [&str; 3] =
    ["fleet::jobs::a_timeout_a_cancel", "fleet::config::a_rollout_stops", "fleet::tasks::a_configure_holds"];

/// Each service runs only for as long as it is needed. A failure shows at once, and the other suites still run.
pub fn run(build: &Build, clock: &Clock) -> Result<()> {
    let mut failures = 0;
    let mut suite = |name: &str, test: &mut Command| {
        if let Err(error) = clock.time(name, || pass(name, test)) {
            eprintln!("\n{error:#}");
            failures += 1;
        }
    };
    let (it, engine) = (|| build.test("pult", "it"), || build.test("pult-engine", "pult_engine"));

    let postgres = Service::start(Kind::Postgres, &["--fsync=off"])?;
    let on_postgres = [("PULT_TEST_POSTGRES", postgres.url())];
    suite("the store on PostgreSQL", build.test("pult-store", "pult_store")?.envs(on_postgres.clone()));
    suite("the engine on PostgreSQL", engine()?.envs(on_postgres.clone()));
    let skips = ONLY_ON_SQLITE.map(|name| format!("--skip={name}"));
    suite("pult on PostgreSQL", it()?.envs(on_postgres.clone()).args(skips));

    let temporal = Service::start(Kind::Temporal, &[])?;
    let on_temporal = [("PULT_TEST_TEMPORAL", temporal.url())];
    suite("the engine on Temporal", engine()?.envs(on_postgres).envs(on_temporal.clone()));
    drop(postgres);
    suite("tasks on Temporal", it()?.envs(on_temporal).args(TASKS_ON_TEMPORAL));
    drop(temporal);

    let valkey = Service::start(Kind::Valkey, &[])?;
    let mut limits = build.test("pult-replica", "pult_replica")?;
    suite("limits on Valkey", limits.env("PULT_TEST_VALKEY", valkey.url()).arg("limit_tests"));

    let spicedb = Service::start(Kind::SpiceDb, &[])?;
    suite(
        "rights on SpiceDB",
        it()?.env("PULT_TEST_SPICEDB", spicedb.url()).args(["permissions::", "rights::"]),
    );
    ensure!(failures == 0, "{failures} of the Rust suites failed");
    Ok(())
}

/// Tests that pass get one line.
fn pass(name: &str, tests: &mut Command) -> Result<()> {
    let output = tests.output()?;
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let passed: usize = said
        .lines()
        .filter_map(|line| line.strip_prefix("test result: ok. ")?.split(' ').next()?.parse::<usize>().ok())
        .sum();
    ensure!(output.status.success(), "{}:\n{said}", output.status);
    ensure!(passed > 0, "no test ran");
    println!("\n{name}: {passed} passed");
    Ok(())
}
