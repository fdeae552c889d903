//! What is particular to PostgreSQL.

use std::time::{Duration, Instant};

use pult_api::time::Time;
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AssertSqlSafe, Connection as _};

use crate::database::PostgresUrl;
use crate::lane::{Lane, Lanes, within};
use crate::{Reader, Result};

pub(crate) const HAS_MIGRATIONS: &str =
    "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'control_plane' AND tablename = 'migrations'";
/// `IF NOT EXISTS` would need the right to create schemas, also where an admin has made this one.
pub(crate) const CREATE_SCHEMA: &str = "DO $$ BEGIN IF to_regnamespace('control_plane') IS NULL THEN CREATE SCHEMA control_plane; END IF; END $$";

const PATIENCE: Duration = Duration::from_secs(10);
const LONG_PATIENCE: Duration = Duration::from_secs(3600);

/// The queries are written to walk indexes in the order of their text, as SQLite does. Left to its
/// statistics, the planner would keep the plans that it made while the tables were small.
const SESSION: &str = "SET search_path = control_plane; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_mergejoin = off; SET enable_hashjoin = off;
    SET join_collapse_limit = 1; SET client_min_messages = error;
    SET idle_in_transaction_session_timeout = '60s'; SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

const READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
const LONG_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = '10min'; SET LOCAL statement_timeout = 0";
/// The lock, whose number spells "pult", is held until the commit shows. So each writer sees all earlier ones,
/// and numbers follow commit order.
const WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1886743668)";
/// A process that freezes while it holds the lock loses its connection.
const WRITER_SESSION: &str = "SET idle_in_transaction_session_timeout = '3s'; SET statement_timeout = '9s'";
const LONG_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0;
    SELECT pg_advisory_xact_lock(1886743668)";

pub(crate) async fn connect(url: &PostgresUrl) -> Result<Lanes> {
    let mut url = url.0.clone();
    if !url.query_pairs().any(|(name, _)| name == "application_name") {
        url.query_pairs_mut().append_pair("application_name", "pult");
    }
    // A pool would keep trying, and then name only its own timeout as the cause.
    within(Some(PATIENCE), async { AnyConnection::connect(url.as_str()).await?.close().await }).await?;
    let lane = |session: &'static [&'static str], begin, at_once: u8, patience| {
        let pool = pool(u32::from(at_once) + 4, session).connect_lazy(url.as_str())?;
        Result::Ok(Lane::new(pool, begin).over_a_network(at_once.into(), patience))
    };
    Ok(Lanes {
        readers: lane(&[SESSION], READ, 4, PATIENCE)?,
        long_readers: lane(&[SESSION], LONG_READ, 2, LONG_PATIENCE)?,
        // Each further one that a frozen process had in the lock's queue would hold up everybody again.
        writer: lane(&[SESSION, WRITER_SESSION], WRITE, 1, PATIENCE)?,
        long_writer: lane(&[SESSION], LONG_WRITE, 1, LONG_PATIENCE)?,
    })
}

fn pool(connections: u32, session: &'static [&'static str]) -> AnyPoolOptions {
    AnyPoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .acquire_timeout(Duration::from_secs(2))
        .idle_timeout(Duration::from_secs(60))
        .after_connect(move |connection, _| {
            let settings = sqlx::raw_sql(AssertSqlSafe(session.join("; ")));
            Box::pin(async move { settings.execute(connection).await.map(drop) })
        })
}

/// What a PostgreSQL server says of itself and of this connection.
pub struct PostgresFacts {
    pub major_version: i64,
    pub is_standby: bool,
    pub has_fsync: bool,
    pub is_utf8: bool,
    pub is_encrypted: bool,
    /// By loopback or a socket file.
    pub is_local: bool,
    pub may_create_tables: bool,
    pub free_connections: i64,
    pub round_trip: Duration,
    /// The least by which its clock and ours differ.
    pub clock_gap: Duration,
}

impl Reader {
    pub async fn postgres_facts(&mut self) -> Result<PostgresFacts> {
        let query = sqlx::query_as(
            "SELECT current_setting('server_version_num')::bigint / 10000, pg_is_in_recovery(),
                 current_setting('fsync') = 'on', current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII'),
                 COALESCE((SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()), false),
                 COALESCE(inet_client_addr() << '127.0.0.0/8' OR inet_client_addr() = '::1', true),
                 COALESCE(has_schema_privilege(to_regnamespace('control_plane'), 'CREATE'),
                     has_database_privilege(current_database(), 'CREATE')),
                 current_setting('max_connections')::bigint - (SELECT SUM(numbackends) FROM pg_stat_database)",
        );
        let (major_version, is_standby, has_fsync, is_utf8, is_encrypted, is_local, may_create_tables, free) =
            query.fetch_one(self.sql()).await?;
        let (asked, before) = (Instant::now(), Time::now());
        let clock = sqlx::query_scalar("SELECT (EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::bigint");
        let theirs = Time::from_millis(clock.fetch_one(self.sql()).await?);
        Ok(PostgresFacts {
            major_version,
            is_standby,
            has_fsync,
            is_utf8,
            is_encrypted,
            is_local,
            may_create_tables,
            free_connections: free,
            round_trip: asked.elapsed(),
            clock_gap: before.since(theirs).max(theirs.since(Time::now())),
        })
    }
}
