//! SpiceDB: that it answers to the key, has pult's schema and relationships, and keeps up with the outbox.

use std::time::Duration;

use pult_api::time::Time;
use pult_control::{SpiceDbContents, SpiceDbReport};
use pult_store::Store;

use super::Finding;
use crate::roles::ServeArgs;

const LONG_WAIT: Duration = Duration::from_secs(5);
const NEEDS_A_WORKER: &str = "a worker with --spicedb sees to that; if one runs, its log has the cause";

pub async fn check(args: &ServeArgs) -> Vec<Finding> {
    let misconfigured = |cause: String| vec![Finding::failed(cause, "correct the --spicedb flags")];
    let settings = match args.spicedb.settings() {
        Ok(Some(settings)) => settings,
        Ok(None) => return Vec::new(),
        Err(error) => return misconfigured(format!("{error:#}")),
    };
    let store = existing_store(args).await;
    let report = SpiceDbReport::take(&settings, store.as_ref()).await;
    if let Some(store) = store {
        store.close().await;
    }
    report.map_or_else(misconfigured, judge)
}

/// What is wrong with the database is another part's to say.
async fn existing_store(args: &ServeArgs) -> Option<Store> {
    let database = args.locate().ok()?.1.database;
    if database.file().is_some_and(|file| !file.exists()) {
        return None;
    }
    Store::connect(&database).await.ok()
}

fn judge(SpiceDbReport { schema, contents, backlog }: SpiceDbReport) -> Vec<Finding> {
    let answers = Finding::ok("SpiceDB answers, and takes the key");
    let mut findings = match schema {
        Ok(true) => vec![answers, Finding::ok("its schema has this version's definitions")],
        Ok(false) => {
            vec![answers, Finding::warning("its schema lacks some of pult's definitions", NEEDS_A_WORKER)]
        }
        Err((saw, fix)) => vec![Finding::failed(saw, fix)],
    };
    findings.extend(contents.map(|contents| match contents {
        SpiceDbContents::InStep => Finding::ok("it has pult's last write"),
        SpiceDbContents::Behind => {
            Finding::warning("all relationships must be written to it", NEEDS_A_WORKER)
        }
        SpiceDbContents::Foreign => Finding::failed(
            "another installation's relationships are under this prefix",
            "give this one another --spicedb-prefix",
        ),
    }));
    findings.extend(backlog.map(|(count, oldest)| match Time::now().since(oldest) {
        waited if waited < LONG_WAIT => Finding::ok(format!("{count} updates are in the outbox")),
        waited => Finding::failed(
            format!("{count} updates are in the outbox, the oldest for {} s", waited.as_secs()),
            NEEDS_A_WORKER,
        ),
    }));
    findings
}
