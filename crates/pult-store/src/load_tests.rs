//! Dumps go from SQLite to the database under test and back, so on PostgreSQL they cross both ways.

use std::collections::{BTreeMap, HashSet};

use sqlx::AssertSqlSafe;
use tempfile::TempDir;

use crate::testing::TestDatabase;
use crate::*;

async fn empty_sqlite() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store::connect(&Database::Sqlite(folder.path().join("pult.db"))).await.unwrap();
    (folder, store)
}

async fn run(store: &Store, statements: &str) {
    let mut tx = store.write().await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(tx.sql()).await.unwrap();
    tx.commit().await.unwrap();
}

/// More rows than a batch or a statement takes, with the values that are easiest to lose.
async fn fill(store: &Store) {
    run(
        store,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
         INSERT INTO resources (path, phase, parent, due_at, change, document)
         SELECT 'keys/default/' || i, '', iif(i % 3, NULL, 'it''s \\ ключ'),
             iif(i % 2, NULL, -9223372036854775808), 9223372036854775807, hex(randomblob(200)) FROM n;
         INSERT INTO contents VALUES ('empty', x''), ('nul', x'00ff00');
         INSERT INTO usage_inbox VALUES (41, x'01'); DELETE FROM usage_inbox;
         INSERT INTO activity VALUES (7, '', 0, 0, 0, x'', x'')",
    )
    .await;
}

async fn contents(store: &Store) -> BTreeMap<String, HashSet<Row>> {
    let (mut reader, mut contents) = (store.read().await.unwrap(), BTreeMap::new());
    for table in reader.tables().await.unwrap() {
        let (mut batches, mut rows) = (reader.rows_of(&table), HashSet::new());
        while let Some(batch) = batches.next_batch().await.unwrap() {
            rows.extend(batch);
        }
        contents.insert(table.name, rows);
    }
    contents
}

async fn copy(source: &Store, target: &Store) -> Result<Transaction> {
    let mut reader = source.read().await?;
    let mut load = target.start_load(reader.schema_number().await?).await?;
    for table in reader.tables().await? {
        assert!(load.start_table(&table).await?, "only one database has {}", table.name);
        let mut batches = reader.rows_of(&table);
        while let Some(batch) = batches.next_batch().await? {
            load.insert(batch).await?;
        }
    }
    load.finish().await
}

async fn indexes(store: &Store) -> Vec<String> {
    let query = if store.is_shared() {
        "SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema() ORDER BY 1"
    } else {
        "SELECT sql FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL ORDER BY 1"
    };
    sqlx::query_scalar(query).fetch_all(store.read().await.unwrap().sql()).await.unwrap()
}

#[tokio::test]
async fn a_dump_arrives_whole_with_its_indexes_and_counters() {
    let ((_first, first), (_last, last)) = (empty_sqlite().await, empty_sqlite().await);
    first.migrate().await.unwrap();
    fill(&first).await;
    let database = TestDatabase::new().await;
    let between = database.open().await;
    let migrated = indexes(&between).await;
    copy(&first, &between).await.unwrap().commit().await.unwrap();
    copy(&between, &last).await.unwrap().commit().await.unwrap();

    let original = contents(&first).await;
    assert_eq!(original["resources"].len(), 3000);
    assert_eq!(indexes(&between).await, migrated);
    for store in [&between, &last] {
        assert!(contents(store).await == original);
        let mut tx = store.write().await.unwrap();
        for (insertion, next) in [
            ("INSERT INTO usage_inbox (batch) VALUES ($1) RETURNING sequence", 42),
            (
                "INSERT INTO activity (namespace, first_at, last_at, requests, summary, entries)
                 VALUES ('', 0, 0, 0, $1, $1) RETURNING sequence",
                8,
            ),
        ] {
            let given: i64 = sqlx::query_scalar(insertion).bind(vec![1u8]).fetch_one(tx.sql()).await.unwrap();
            assert_eq!(given, next);
        }
    }
    assert!(matches!(copy(&first, &between).await, Err(Error::Occupied)));
}

#[tokio::test]
async fn an_older_dump_is_migrated_a_newer_refused_and_an_unfinished_load_leaves_nothing() {
    let (_folder, old) = empty_sqlite().await;
    migrate::run(&old, &migrate::MIGRATIONS[..4]).await.unwrap();
    fill(&old).await;
    let database = TestDatabase::new().await;
    let target = Store::connect(&database.database).await.unwrap();
    assert!(matches!(target.start_load(KNOWN_SCHEMA + 1).await, Err(Error::TooNew { .. })));
    drop(copy(&old, &target).await.unwrap());
    assert_eq!(target.schema().await.unwrap(), Schema::Empty);

    copy(&old, &target).await.unwrap().commit().await.unwrap();
    assert_eq!(target.schema().await.unwrap(), Schema::Current);
    let (before, after) = (contents(&old).await, contents(&target).await);
    // Columns come by name, and `delete_at` is from a later schema.
    let with_later_column = |row: &Row| [&row[..1], &[Cell::Null], &row[1..]].concat();
    assert!(after["resources"] == before["resources"].iter().map(with_later_column).collect());
    assert!(after.contains_key("blobs") && !before.contains_key("blobs"));
}

#[tokio::test]
async fn a_move_compares_what_arrived_and_closes_the_old_database() {
    let (_folder, source) = empty_sqlite().await;
    source.migrate().await.unwrap();
    fill(&source).await;
    run(&source, "CREATE TABLE not_ours (x TIMESTAMP); INSERT INTO not_ours VALUES ('x')").await;

    let (_faulty, faulty) = empty_sqlite().await;
    faulty.migrate().await.unwrap();
    run(&faulty, "CREATE TRIGGER fault AFTER INSERT ON activity BEGIN UPDATE activity SET requests = 1; END")
        .await;
    assert!(matches!(source.start_move(&faulty).await, Err(Error::Altered(table)) if table == "activity"));

    let database = TestDatabase::new().await;
    let target = Store::connect(&database.database).await.unwrap();
    let head = source.read().await.unwrap().snapshot_head().await.unwrap();
    let arrived = source.start_move(&target).await.unwrap();
    assert_eq!(arrived.left_behind, ["not_ours"]);
    arrived.commit().await.unwrap();
    assert_eq!(target.read().await.unwrap().snapshot_head().await.unwrap(), head);
    assert!(matches!(source.migrate().await, Err(Error::Moved)));
    assert_eq!([source.forget_move().await.unwrap(), source.forget_move().await.unwrap()], [true, false]);
    source.migrate().await.unwrap();
}
