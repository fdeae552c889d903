//! Which database, as `--database` names it.

use std::fmt;
use std::path::{Path, PathBuf};

use url::Url;

/// What the driver reads. It would pass over any other, and log its value.
const PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

#[derive(Clone, Debug)]
pub enum Database {
    Sqlite(PathBuf),
    Postgres(PostgresUrl),
}

/// It may hold a password, so it is never shown.
#[derive(Clone)]
pub struct PostgresUrl(pub(crate) Url);

impl Database {
    /// The error does not repeat the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(file) = text.strip_prefix("sqlite://").or(text.strip_prefix("sqlite:"))
            && !file.is_empty()
        {
            return Ok(Self::Sqlite(file.into()));
        }
        if !["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme)) {
            return Err("expected sqlite:FILE or postgres://USER:PASSWORD@HOST/DATABASE".into());
        }
        let url = Url::parse(text).ok().filter(|url| url.fragment().is_none() && !url.path().contains('@'));
        let url = url.ok_or("it is not a URL; in a password, write # as %23, / as %2F and ? as %3F")?;
        if let Some(place) = url.query_pairs().position(|(name, _)| !PARAMETERS.contains(&&*name)) {
            return Err(format!("its parameter {} is none of {}", place + 1, PARAMETERS.join(", ")));
        }
        Ok(Self::Postgres(PostgresUrl(url)))
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Sqlite(file) => Some(file),
            Self::Postgres(_) => None,
        }
    }

    /// Whether several servers may use it at once.
    pub const fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }
}

impl PostgresUrl {
    /// Whether the server has to prove its name.
    pub fn is_verified(&self) -> bool {
        self.0.query_pairs().any(|(name, value)| name == "sslmode" && value == "verify-full")
    }
}

impl Default for Database {
    fn default() -> Self {
        Self::Sqlite(PathBuf::new())
    }
}

/// To follow "the database".
impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(file) => file.display().fmt(formatter),
            Self::Postgres(_) => formatter.write_str("on PostgreSQL"),
        }
    }
}

impl fmt::Debug for PostgresUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("postgres://…")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistaken_url_is_refused_without_being_repeated() {
        for (text, cause) in [
            ("mysql://u:hunter2@db/pult", "expected sqlite:FILE or postgres://"),
            ("sqlite:", "expected sqlite:FILE"),
            ("postgres://u:hunter2#x@db/pult", "%23"),
            ("postgres://u:12/hunter2@db/pult", "%2F"),
            ("postgres://u@db/pult?sslmode=require&passwort=hunter2", "parameter 2"),
        ] {
            let error = Database::parse(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
        let database = Database::parse(" postgresql://u:hunter2@db/pult?sslmode=verify-full\n").unwrap();
        assert_eq!(format!("{database} {database:?}"), "on PostgreSQL Postgres(postgres://…)");
    }
}
