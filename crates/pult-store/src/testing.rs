//! A new database for a test: SQLite, or PostgreSQL where `PULT_TEST_POSTGRES` names a server.

#![allow(clippy::unwrap_used)]

use pult_api::secret::random_id;
use sqlx::{AnyConnection, AssertSqlSafe, Connection as _};
use tempfile::TempDir;
use url::Url;

use crate::{Database, Store};

pub struct TestDatabase {
    pub database: Database,
    /// For `--database`.
    pub url: String,
    _folder: TempDir,
}

impl TestDatabase {
    pub async fn new() -> Self {
        Self::create()
    }

    pub fn create() -> Self {
        let folder = tempfile::Builder::new().prefix("odd ?#%имя").tempdir().unwrap();
        let url = match server() {
            Some(mut url) => {
                let name = random_id("test");
                on_server(format!("CREATE DATABASE \"{name}\"")).unwrap();
                url.set_path(&name);
                url.into()
            }
            None => format!("sqlite:{}", folder.path().join("pult.db").display()),
        };
        Self { database: Database::parse(&url).unwrap(), url, _folder: folder }
    }

    pub fn is_postgres() -> bool {
        server().is_some()
    }

    pub async fn open(&self) -> Store {
        Store::open(&self.database).await.unwrap()
    }
}

impl Drop for TestDatabase {
    fn drop(&mut self) {
        if let Database::Postgres(url) = &self.database {
            let _ = on_server(format!("DROP DATABASE \"{}\" WITH (FORCE)", &url.0.path()[1..]));
        }
    }
}

fn server() -> Option<Url> {
    Some(std::env::var("PULT_TEST_POSTGRES").ok()?.parse().unwrap())
}

/// On a thread of its own, since the caller may be inside a runtime or not.
fn on_server(statement: String) -> sqlx::Result<()> {
    sqlx::any::install_default_drivers();
    let work = async move {
        let mut connection = AnyConnection::connect(server().unwrap().as_str()).await?;
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
        connection.close().await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || runtime.block_on(work)).join().unwrap()
}
