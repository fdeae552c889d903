//! The database, its schema, its master key, and the processes that it knows of.

use std::time::Duration;

use pult_control::{Custody, OpenError};
use pult_store::{Database, KNOWN_SCHEMA, PostgresFacts, Store};

use super::Finding;
use crate::roles::{self, DataFiles, ServeArgs, advice_for};

const OLDEST_POSTGRES: i64 = 14;
const CONNECTIONS_A_SERVER: i64 = 12;

pub async fn check(args: &ServeArgs) -> Vec<Finding> {
    let Ok((folder, files)) = args.locate() else { return Vec::new() };
    if let Some(file) = files.database.file().filter(|file| !file.exists()) {
        let saw = format!("there is no {} yet", file.display());
        return vec![Finding::warning(
            saw,
            "`pult serve` makes it; if you have data, name its folder with --data",
        )];
    }
    let mut findings = Vec::new();
    if let Err(error) = examine(&files, roles::has_served(&folder), &mut findings).await {
        let fix = advice_for(&error).unwrap_or("see the database's own log");
        findings.push(Finding::failed(error.to_string(), fix));
    }
    findings
}

async fn examine(files: &DataFiles, has_served: bool, findings: &mut Vec<Finding>) -> Result<(), OpenError> {
    let store = Store::connect(&files.database).await?;
    if let Database::Postgres(url) = &files.database {
        findings.extend(judge(&store.read().await?.postgres_facts().await?, url.is_verified()));
    }
    let schema = store.schema_number().await?;
    store.close().await;
    let has_data = pult_control::ControlPlane::needs_master_key(&files.database).await?;
    if has_served && !has_data {
        findings.push(Finding::failed(roles::EMPTY_DATABASE, roles::EMPTY_DATABASE_HINT));
        return Ok(());
    }
    if schema < KNOWN_SCHEMA {
        let saw = format!("its schema is {schema}, and this version's is {KNOWN_SCHEMA}");
        findings.push(Finding::warning(saw, "run `pult migrate`, or start the server, which does that"));
        return Ok(());
    }
    findings.push(Finding::ok(format!("its schema is {schema}, which this version runs on")));
    if !has_data {
        return Ok(());
    }
    let key = roles::master_key(&files.master_key, true).map_err(|error| error.to_string());
    let key = match key {
        Ok(key) => key,
        Err(cause) => {
            findings.push(Finding::failed(cause, "name the installation's key with --master-key-file"));
            return Ok(());
        }
    };
    let custody = Custody::open(&files.database, &key).await?;
    findings.push(Finding::ok("the master key opens the data"));
    if files.database.is_shared() {
        findings.push(match custody.has_leader().await? {
            true => Finding::ok("a worker is alive"),
            false => Finding::warning(
                "no worker is alive, so operations wait",
                "start `pult serve`, or `pult serve --role worker`",
            ),
        });
    }
    custody.close().await;
    Ok(())
}

fn judge(facts: &PostgresFacts, is_verified: bool) -> Vec<Finding> {
    let PostgresFacts { major_version, round_trip, clock_gap, free_connections, .. } = *facts;
    let tls = "add ?sslmode=verify-full to the URL, and &sslrootcert=FILE for a private authority";
    let troubles = [
        (major_version < OLDEST_POSTGRES).then(|| {
            Finding::failed("this PostgreSQL is too old", format!("upgrade to {OLDEST_POSTGRES} or later"))
        }),
        facts.is_standby.then(|| Finding::failed("it is a standby, and takes no writes", "name the primary")),
        (!facts.is_utf8)
            .then(|| Finding::failed("its encoding is not UTF8", "create it with ENCODING 'UTF8'")),
        (clock_gap > pult_control::CLOCK_MARGIN / 2).then(|| {
            let saw =
                format!("its clock and this machine's are {clock_gap:.1?} apart, and leases rely on them");
            Finding::failed(saw, "synchronise both with NTP")
        }),
        (!facts.has_fsync).then(|| {
            Finding::warning("fsync is off, so a power cut can lose confirmed changes", "set fsync = on")
        }),
        (!facts.is_local && !facts.is_encrypted).then(|| Finding::warning("the link is not encrypted", tls)),
        (!facts.is_local && facts.is_encrypted && !is_verified)
            .then(|| Finding::warning("the server's certificate is not checked", tls)),
        (!facts.may_create_tables).then(|| {
            let fix = "before each upgrade, run `pult migrate` as the schema's owner";
            Finding::warning("this user may not change the schema", fix)
        }),
        (free_connections < CONNECTIONS_A_SERVER).then(|| {
            let saw = format!(
                "{free_connections} connections are free, and a server takes about {CONNECTIONS_A_SERVER}"
            );
            Finding::warning(saw, "raise max_connections")
        }),
        (!facts.is_local && round_trip > Duration::from_millis(10)).then(|| {
            let saw = "writes take turns, and each waits for many round trips";
            Finding::warning(saw, "run the API and the workers beside the database")
        }),
    ];
    let link = if facts.is_encrypted { "with TLS" } else { "without TLS" };
    let answers = Finding::ok(format!("PostgreSQL {major_version} answers in {round_trip:.1?}, {link}"));
    [answers].into_iter().chain(troubles.into_iter().flatten()).collect()
}
