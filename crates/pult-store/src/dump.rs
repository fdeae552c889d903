//! Reading every table, in a form that is the same for both databases.
//!
//! The database says which tables and columns there are, so a new migration needs no code here.

use futures_util::stream::{self, BoxStream, Fuse};
use futures_util::{StreamExt as _, TryStreamExt as _};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};

use crate::{Error, KNOWN_SCHEMA, Reader, Result, migrate};

/// A batch ends with the row that takes it past this.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    /// In the order of their names. None for a table that is not pult's.
    pub columns: Vec<Column>,
    /// The last number that the database gave to a row, which may be gone by now.
    pub counter: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub holds: Holds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Holds {
    Integer,
    Text,
    Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

pub type Row = Vec<Cell>;

/// A table's rows, in no particular order.
pub struct Batches<'a> {
    rows: Fuse<BoxStream<'a, sqlx::Result<AnyRow>>>,
    columns: Vec<Holds>,
}

/// A column that PostgreSQL numbers, and its sequence.
pub(crate) struct Identity {
    pub column: String,
    pub sequence: String,
}

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Table {
    /// Somebody else has put it beside pult's. Only its name is read.
    pub const fn is_foreign(&self) -> bool {
        self.columns.is_empty()
    }

    pub(crate) fn column_list(&self) -> String {
        self.columns.iter().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ")
    }
}

impl Reader {
    /// All but `migrations`, which each database keeps for itself.
    pub async fn tables(&mut self) -> Result<Vec<Table>> {
        let query = if self.is_postgres() {
            "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()"
        } else {
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        };
        let mut names: Vec<String> = sqlx::query_scalar(query).fetch_all(self.sql()).await?;
        names.retain(|name| name != "migrations");
        names.sort();
        // A later version has tables that this one cannot tell from a stranger's, but by their types.
        let (has_later_tables, mut tables) = (self.schema_number().await? > KNOWN_SCHEMA, Vec::new());
        for name in names {
            let columns = match (migrate::makes_table(&name), has_later_tables) {
                (true, _) => self.columns(&name).await?,
                (false, true) => match self.columns(&name).await {
                    Err(Error::Foreign(_)) => Vec::new(),
                    columns => columns?,
                },
                (false, false) => Vec::new(),
            };
            let counter = if columns.is_empty() { None } else { self.counter(&name).await? };
            tables.push(Table { name, columns, counter });
        }
        Ok(tables)
    }

    pub fn rows_of(&mut self, table: &Table) -> Batches<'_> {
        if table.is_foreign() {
            return Batches { rows: stream::empty().boxed().fuse(), columns: Vec::new() };
        }
        let query = format!("SELECT {} FROM {}", table.column_list(), quoted(&table.name));
        Batches {
            rows: sqlx::query(AssertSqlSafe(query)).persistent(false).fetch(self.sql()).fuse(),
            columns: table.columns.iter().map(|column| column.holds).collect(),
        }
    }

    async fn columns(&mut self, table: &str) -> Result<Vec<Column>> {
        let query = if self.is_postgres() {
            "SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute
             WHERE attrelid = quote_ident($1)::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"
        } else {
            "SELECT name, lower(type) FROM pragma_table_info($1)"
        };
        let found: Vec<(String, String)> = sqlx::query_as(query).bind(table).fetch_all(self.sql()).await?;
        let mut columns = Vec::new();
        for (name, type_name) in found {
            let holds = match type_name.as_str() {
                "integer" | "bigint" => Holds::Integer,
                "text" => Holds::Text,
                "blob" | "bytea" => Holds::Bytes,
                _ => {
                    return Err(Error::Foreign(format!(
                        "the column {table}.{name} has the type {type_name}"
                    )));
                }
            };
            columns.push(Column { name, holds });
        }
        columns.sort();
        Ok(columns)
    }

    async fn counter(&mut self, table: &str) -> Result<Option<i64>> {
        if !self.is_postgres() {
            let query = sqlx::query_scalar("SELECT seq FROM sqlite_sequence WHERE name = $1").bind(table);
            return Ok(query.fetch_optional(self.sql()).await?);
        }
        let Some(Identity { sequence, .. }) = self.identity(table).await? else { return Ok(None) };
        let query = AssertSqlSafe(format!("SELECT last_value FROM {sequence} WHERE is_called"));
        Ok(sqlx::query_scalar(query).fetch_optional(self.sql()).await?)
    }

    pub(crate) async fn identity(&mut self, table: &str) -> Result<Option<Identity>> {
        let query = sqlx::query_as(
            "SELECT attname::text, pg_get_serial_sequence(quote_ident($1), attname::text) FROM pg_attribute
             WHERE attrelid = quote_ident($1)::regclass AND attidentity <> '' AND NOT attisdropped",
        );
        let found = query.bind(table).fetch_optional(self.sql()).await?;
        Ok(found.map(|(column, sequence)| Identity { column, sequence }))
    }
}

impl Batches<'_> {
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Row>>> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(row) = self.rows.try_next().await?
        {
            let cells = self.columns.iter().enumerate().map(|(place, holds)| cell(&row, place, *holds));
            let row: Row = cells.collect::<sqlx::Result<_>>()?;
            bytes += row.iter().map(weight).sum::<usize>();
            batch.push(row);
        }
        Ok(Some(batch).filter(|batch| !batch.is_empty()))
    }
}

fn cell(row: &AnyRow, place: usize, holds: Holds) -> sqlx::Result<Cell> {
    Ok(match holds {
        Holds::Integer => row.try_get::<Option<_>, _>(place)?.map_or(Cell::Null, Cell::Integer),
        Holds::Text => row.try_get::<Option<_>, _>(place)?.map_or(Cell::Null, Cell::Text),
        Holds::Bytes => row.try_get::<Option<_>, _>(place)?.map_or(Cell::Null, Cell::Bytes),
    })
}

fn weight(cell: &Cell) -> usize {
    8 + match cell {
        Cell::Null | Cell::Integer(_) => 0,
        Cell::Text(text) => text.len(),
        Cell::Bytes(bytes) => bytes.len(),
    }
}
