//! Bringing the schema up to date. A released migration is never edited.

use pult_api::time::Time;

use crate::{Error, Reader, Result, Store, Transaction, postgres, signed, sqlite};

#[derive(Clone, Copy)]
pub(crate) struct Migration {
    pub sqlite: &'static str,
    pub postgres: &'static str,
    /// A version that knows the migrations up to this one can still run on the result.
    pub readable_from: i64,
}

pub(crate) const MIGRATIONS: &[Migration] = &[
    Migration { sqlite: include_str!("../migrations/sqlite/0001_core.sql"), postgres: "", readable_from: 1 },
    // An earlier version would store keys without their audience, and offboarding would miss them.
    Migration {
        sqlite: include_str!("../migrations/sqlite/0002_permissions.sql"),
        postgres: "",
        readable_from: 2,
    },
    // An earlier version would write audit entries outside the chain.
    Migration { sqlite: include_str!("../migrations/sqlite/0003_audit.sql"), postgres: "", readable_from: 3 },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0004_usage.sql"),
        postgres: include_str!("../migrations/postgres/0004_baseline.sql"),
        readable_from: 4,
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0005_relationship_outbox.sql"),
        postgres: include_str!("../migrations/postgres/0005_relationship_outbox.sql"),
        readable_from: 4,
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0006_blobs.sql"),
        postgres: include_str!("../migrations/postgres/0006_blobs.sql"),
        readable_from: 4,
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0007_snapshot_past.sql"),
        postgres: include_str!("../migrations/postgres/0007_snapshot_past.sql"),
        readable_from: 4,
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0008_units.sql"),
        postgres: include_str!("../migrations/postgres/0008_units.sql"),
        readable_from: 4,
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0009_locks.sql"),
        postgres: include_str!("../migrations/postgres/0009_locks.sql"),
        readable_from: 4,
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0010_ownership.sql"),
        postgres: include_str!("../migrations/postgres/0010_ownership.sql"),
        readable_from: 4,
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0011_history.sql"),
        postgres: include_str!("../migrations/postgres/0011_history.sql"),
        readable_from: 4,
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0012_blob_uses.sql"),
        postgres: include_str!("../migrations/postgres/0012_blob_uses.sql"),
        readable_from: 4,
    },
    Migration {
        sqlite: include_str!("../migrations/sqlite/0013_events.sql"),
        postgres: include_str!("../migrations/postgres/0013_events.sql"),
        readable_from: 4,
    },
];

/// In the place of a migration, it marks a database that was moved away from. So earlier versions refuse it too.
pub(crate) const MOVED: i64 = 1_000_000_000;

/// The migration of the first version that knows what must follow a restore.
const KNOWS_RESTORES: usize = 7;

/// The number of the last migration that this version knows.
pub const KNOWN_SCHEMA: i64 = MIGRATIONS.len() as i64;

/// Whether the database has had this version's migrations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schema {
    Empty,
    Behind,
    Current,
}

impl Store {
    pub async fn migrate(&self) -> Result<()> {
        run(self, MIGRATIONS).await
    }

    pub async fn schema(&self) -> Result<Schema> {
        Ok(match self.schema_number().await? {
            0 => Schema::Empty,
            1..KNOWN_SCHEMA => Schema::Behind,
            _ => Schema::Current,
        })
    }

    /// The number of the last migration that the database has had. It fails if that is too new for this version.
    pub async fn schema_number(&self) -> Result<i64> {
        applied(&mut self.read().await?, KNOWN_SCHEMA).await
    }
}

impl Reader {
    pub async fn schema_number(&mut self) -> Result<i64> {
        applied(self, KNOWN_SCHEMA).await
    }
}

impl Transaction {
    /// They would report withdrawals done without a list of replicas, and reset those that have yet to report.
    pub(crate) async fn shut_out_versions_before_restores(&mut self, is_shut: bool) -> Result<()> {
        let (number, usual) = (signed(KNOWS_RESTORES), MIGRATIONS[KNOWS_RESTORES - 1].readable_from);
        let query = sqlx::query("UPDATE migrations SET readable_from = $2 WHERE number = $1").bind(number);
        Ok(query.bind(if is_shut { number } else { usual }).execute(self.sql()).await.map(drop)?)
    }
}

/// Whether one of this version's migrations makes the table.
pub(crate) fn makes_table(name: &str) -> bool {
    let statement = format!("CREATE TABLE {name} (");
    MIGRATIONS.iter().any(|migration| migration.sqlite.contains(&statement))
}

async fn applied(reader: &mut Reader, known: i64) -> Result<i64> {
    let has_table = if reader.is_postgres() { postgres::HAS_MIGRATIONS } else { sqlite::HAS_MIGRATIONS };
    if sqlx::query_scalar::<_, i64>(has_table).fetch_one(reader.sql()).await? == 0 {
        return Ok(0);
    }
    let (found, readable_from): (i64, i64) =
        sqlx::query_as("SELECT COALESCE(MAX(number), 0), COALESCE(MAX(readable_from), 0) FROM migrations")
            .fetch_one(reader.sql())
            .await?;
    if found == MOVED {
        return Err(Error::Moved);
    }
    if readable_from > known { Err(Error::TooNew { found, known }) } else { Ok(found) }
}

/// The write transaction is the lock: others wait for it, and then find nothing left to do.
pub(crate) async fn run(store: &Store, migrations: &[Migration]) -> Result<()> {
    let known = signed(migrations.len());
    // So a server needs no right to change the schema, once `pult migrate` has run.
    if applied(&mut store.read().await?, known).await? >= known {
        return Ok(());
    }
    let mut tx = store.write_at_length().await?;
    apply(&mut tx, migrations).await?;
    tx.commit().await
}

pub(crate) async fn apply(tx: &mut Transaction, migrations: &[Migration]) -> Result<()> {
    let found = applied(tx, signed(migrations.len())).await?;
    if tx.is_postgres() {
        sqlx::raw_sql(postgres::CREATE_SCHEMA).execute(tx.sql()).await?;
    }
    sqlx::query(
        "CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY, readable_from BIGINT NOT NULL, applied_at BIGINT NOT NULL)",
    )
    .execute(tx.sql())
    .await?;
    for (number, migration) in (1..).zip(migrations).filter(|&(number, _)| number > found) {
        sqlx::raw_sql(if tx.is_postgres() { migration.postgres } else { migration.sqlite })
            .execute(tx.sql())
            .await
            .map_err(|cause| Error::Migration { number, cause })?;
        sqlx::query("INSERT INTO migrations (number, readable_from, applied_at) VALUES ($1, $2, $3)")
            .bind(number)
            .bind(migration.readable_from)
            .bind(Time::now().millis())
            .execute(tx.sql())
            .await?;
    }
    if found == 0 {
        tx.start_epoch().await?;
    }
    Ok(())
}
