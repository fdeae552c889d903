//! Filling an empty database with a dump, schema and all, in one transaction.

use sqlx::AssertSqlSafe;

use crate::dump::{Identity, quoted};
use crate::migrate::{self, MIGRATIONS};
use crate::{Cell, Error, Holds, KNOWN_SCHEMA, Reader, Result, Row, Store, Table, Transaction};

/// SQLite takes at most 32,766. Past a few thousand, neither database gets faster.
const VALUES_A_STATEMENT: usize = 4000;

/// Dropping it leaves the database as it was.
pub struct Load {
    tx: Transaction,
    /// As the migrations made them.
    tables: Vec<Table>,
    /// The one that takes the rows, unless they are being passed over.
    filling: Option<Table>,
    filled: Vec<Table>,
    /// Building an index at the end is much quicker than keeping it up.
    dropped_indexes: Vec<String>,
}

impl Store {
    /// `schema` is the number of the last migration that the dump's database had.
    pub async fn start_load(&self, schema: i64) -> Result<Load> {
        let migrations = usize::try_from(schema).ok().and_then(|count| MIGRATIONS.get(..count));
        let migrations = migrations.ok_or(Error::TooNew { found: schema, known: KNOWN_SCHEMA })?;
        let mut tx = self.write_at_length().await?;
        if tx.holds_installation().await? {
            return Err(Error::Occupied);
        }
        let found = tx.schema_number().await?;
        if found > schema {
            return Err(Error::MigratedPast { found, wanted: schema });
        }
        migrate::apply(&mut tx, migrations).await?;
        let tuning = if tx.is_postgres() {
            "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL maintenance_work_mem = '256MB'"
        } else {
            "PRAGMA cache_size = -262144"
        };
        sqlx::raw_sql(tuning).execute(tx.sql()).await?;
        let mut tables = tx.tables().await?;
        tables.retain(|table| !table.is_foreign());
        Ok(Load { tx, tables, filling: None, filled: Vec::new(), dropped_indexes: Vec::new() })
    }
}

impl Reader {
    /// Whether a server has run on this database. Migrating alone makes no installation.
    pub async fn holds_installation(&mut self) -> Result<bool> {
        if self.schema_number().await? == 0 {
            return Ok(false);
        }
        Ok(sqlx::query("SELECT path FROM resources LIMIT 1").fetch_optional(self.sql()).await?.is_some())
    }
}

impl Load {
    /// False for a table that somebody else had put beside pult's. Its rows are passed over.
    pub async fn start_table(&mut self, table: &Table) -> Result<bool> {
        self.filling = None;
        let Some(ours) = self.tables.iter().find(|ours| ours.name == table.name) else { return Ok(false) };
        if ours.columns != table.columns {
            return Err(Error::Foreign(format!("the table {} has other columns", table.name)));
        }
        let indexes = if self.tx.is_postgres() {
            "SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
             WHERE indrelid = quote_ident($1)::regclass AND NOT indisunique ORDER BY indexrelid"
        } else {
            "SELECT '\"' || name || '\"', sql FROM sqlite_schema
             WHERE type = 'index' AND tbl_name = $1 AND sql IS NOT NULL ORDER BY rowid"
        };
        let indexes: Vec<(String, String)> =
            sqlx::query_as(indexes).bind(&table.name).fetch_all(self.tx.sql()).await?;
        for (name, definition) in indexes {
            self.run(format!("DROP INDEX {name}")).await?;
            self.dropped_indexes.push(definition);
        }
        // What the migrations have put there.
        self.run(format!("DELETE FROM {}", quoted(&table.name))).await?;
        self.filling = Some(table.clone());
        self.filled.push(table.clone());
        Ok(true)
    }

    /// Into the table that was started last.
    pub async fn insert(&mut self, rows: Vec<Row>) -> Result<()> {
        let Some(table) = &self.filling else { return Ok(()) };
        if rows.iter().any(|row| row.len() != table.columns.len()) {
            return Err(Error::Foreign(format!("a row of {} has other columns", table.name)));
        }
        let most = VALUES_A_STATEMENT / table.columns.len();
        let mut rows = rows.into_iter();
        while rows.len() > 0 {
            let count = rows.len().min(most);
            let statement = insertion(table, count, self.tx.is_postgres());
            let mut query = sqlx::query(AssertSqlSafe(statement)).persistent(count == most);
            for row in rows.by_ref().take(count) {
                for (cell, column) in row.into_iter().zip(&table.columns) {
                    query = match (cell, column.holds) {
                        (Cell::Integer(number), _) => query.bind(number),
                        (Cell::Text(text), _) => query.bind(text),
                        (Cell::Bytes(bytes), _) => query.bind(bytes),
                        (Cell::Null, Holds::Integer) => query.bind(None::<i64>),
                        (Cell::Null, Holds::Text) => query.bind(None::<String>),
                        (Cell::Null, Holds::Bytes) => query.bind(None::<Vec<u8>>),
                    };
                }
            }
            query.execute(self.tx.sql()).await.map_err(|error| match Error::from(error) {
                Error::Unstorable => Error::Unloadable(table.name.clone()),
                error => error,
            })?;
        }
        Ok(())
    }

    /// Brings the data to this version's schema. Committing is left to the caller.
    pub async fn finish(mut self) -> Result<Transaction> {
        for definition in std::mem::take(&mut self.dropped_indexes) {
            self.run(definition).await?;
        }
        for table in std::mem::take(&mut self.filled) {
            self.continue_counter(&table).await?;
        }
        migrate::apply(&mut self.tx, MIGRATIONS).await?;
        Ok(self.tx)
    }

    /// New rows get numbers above all that were ever given.
    async fn continue_counter(&mut self, table: &Table) -> Result<()> {
        let (name, counter) = (quoted(&table.name), table.counter.unwrap_or(0));
        if self.tx.is_postgres() {
            if let Some(Identity { column, sequence }) = self.tx.identity(&table.name).await? {
                let query = AssertSqlSafe(format!(
                    "SELECT setval($1::regclass, last) FROM (SELECT GREATEST(MAX({}), $2) AS last FROM {name}) AS given
                     WHERE last > 0",
                    quoted(&column)
                ));
                sqlx::query(query).bind(sequence).bind(counter).execute(self.tx.sql()).await?;
            }
        } else if counter > 0 {
            for statement in [
                "UPDATE sqlite_sequence SET seq = max(seq, $2) WHERE name = $1",
                "INSERT INTO sqlite_sequence (name, seq) SELECT name, $2 FROM sqlite_schema
                 WHERE name = $1 AND sql LIKE '%AUTOINCREMENT%' AND name NOT IN (SELECT name FROM sqlite_sequence)",
            ] {
                sqlx::query(statement).bind(&table.name).bind(counter).execute(self.tx.sql()).await?;
            }
        }
        Ok(())
    }

    async fn run(&mut self, statement: String) -> Result<()> {
        Ok(sqlx::raw_sql(AssertSqlSafe(statement)).execute(self.tx.sql()).await.map(drop)?)
    }
}

fn insertion(table: &Table, rows: usize, is_postgres: bool) -> String {
    let width = table.columns.len();
    let mut statement = format!("INSERT INTO {} ({})", quoted(&table.name), table.column_list());
    statement += if is_postgres { " OVERRIDING SYSTEM VALUE VALUES (" } else { " VALUES (" };
    for place in 1..=rows * width {
        // SQLite finds a numbered placeholder by searching them all.
        if is_postgres {
            statement += &format!("${place}");
        } else {
            statement.push('?');
        }
        statement += match place % width {
            0 if place == rows * width => ")",
            0 => "),(",
            _ => ",",
        };
    }
    statement
}
