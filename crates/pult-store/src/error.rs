//! What can go wrong with the database, and what helps.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {}", describe(.0))]
    Database(sqlx::Error),
    #[error("holds a NUL character, or a name too long to be looked up")]
    Unstorable,
    #[error("the database holds a record that this version cannot read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error(
        "the data was written by a newer pult (schema {found}, this one knows {known}); run that version"
    )]
    TooNew { found: i64, known: i64 },
    #[error("makes more than {0} groups; name fewer, add a filter, or shorten the range")]
    TooManyGroups(usize),
    #[error("migration {number} failed, and the database is unchanged: {}", describe(.cause))]
    Migration { number: i64, cause: sqlx::Error },
    #[error("the database holds an installation already")]
    Occupied,
    #[error(
        "the database has been migrated to schema {found}, and the data needs one at {wanted} or an empty one"
    )]
    MigratedPast { found: i64, wanted: i64 },
    #[error("the schema is not as pult made it: {0}")]
    Foreign(String),
    #[error("the table {0} holds a NUL character or a very long name, which PostgreSQL cannot store")]
    Unloadable(String),
    #[error("the table {0} did not arrive as it was sent")]
    Altered(String),
    #[error(
        "this installation was moved to PostgreSQL; name that with --database, or go back to the data as it was then with `pult migrate --undo-move`"
    )]
    Moved,
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        let Self::Database(sqlx::Error::Database(cause)) = self else { return false };
        // SQLITE_FULL, and PostgreSQL's disk_full.
        matches!(cause.code().as_deref(), Some("13" | "53100"))
    }

    /// What an operator can do about it.
    pub fn advice(&self) -> Option<&'static str> {
        let cause = match self {
            Self::Database(cause) | Self::Migration { cause, .. } => cause,
            Self::TooNew { .. } => return Some("run the later version, or restore a backup from before it"),
            Self::Moved => return Some("name the PostgreSQL database with --database"),
            Self::Occupied | Self::MigratedPast { .. } => {
                return Some("pult overwrites nothing; make a new database with `createdb`, and name that");
            }
            _ => return None,
        };
        Some(match (cause, cause.as_database_error().and_then(|error| error.code()).as_deref()) {
            (_, Some("28P01" | "28000")) => "check the URL's user and password, and the server's pg_hba.conf",
            (_, Some("3D000")) => "create the database first, with `createdb`",
            (_, Some("42501")) => {
                "grant this user CREATE on the database, or run `pult migrate` as its owner"
            }
            (_, Some("25006")) => "name the primary, not a standby",
            (_, Some("53300")) => "raise max_connections",
            _ if cause.to_string().contains("certificate") => {
                "name the authority of the server's certificate in the URL, as sslrootcert=FILE, and use its name"
            }
            (sqlx::Error::Tls(_), _) => "turn TLS on at the server, or change the URL's sslmode",
            (sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut, _) => {
                "see that PostgreSQL runs, and that this machine can reach the URL's host and port"
            }
            _ => return None,
        })
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let code = error.as_database_error().and_then(|error| error.code());
        // PostgreSQL's character_not_in_repertoire and program_limit_exceeded.
        if matches!(code.as_deref(), Some("22021" | "54000")) {
            Self::Unstorable
        } else {
            Self::Database(error)
        }
    }
}

/// Without the server's name, which the driver's own words about a certificate hold.
fn describe(error: &sqlx::Error) -> String {
    match (error, error.to_string()) {
        (sqlx::Error::PoolTimedOut, _) => "no connection to it could be had in time".into(),
        // Without the line of PostgreSQL's own source.
        (sqlx::Error::Database(error), _) => error.message().into(),
        (_, text) if text.contains("not valid for name") => "its certificate is for another name".into(),
        (_, text) => text,
    }
}

pub type Result<T> = std::result::Result<T, Error>;
