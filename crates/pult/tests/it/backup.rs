//! Backups, and restoring from them. S3 and the move to PostgreSQL are in `e2e/test_backup.py`.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use pult_store::testing::TestDatabase;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::blobs::{download, upload};
use crate::cli::shell::Run;
use crate::harness::{Server, pult, text, wait_until};

fn path(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn back_up(server: &Server, folder: &TempDir) -> PathBuf {
    let file = folder.path().join("saved");
    server.run(&["backup", path(&file)]).exits(0).says("verified");
    file
}

fn restore(file: &Path, data: &Path, key: &Path, more: &[&str]) -> Run {
    Run::of(pult(&["restore", path(file), "--data", path(data), "--master-key", path(key)]).args(more), "")
}

/// A new server on the backup, with the old one's token.
fn restored(file: &Path, old: &Server, postgres: Option<TestDatabase>, args: &[&str]) -> Server {
    let database = postgres.as_ref().map(|postgres| format!("--database={}", postgres.url));
    Server::launch(args, "", postgres, |data| {
        restore(file, data, &old.data().join("master.key"), database.as_deref().as_slice()).exits(0);
        fs::write(data.join("admin.token"), &old.credential).unwrap();
    })
}

fn postgres() -> Option<TestDatabase> {
    TestDatabase::is_postgres().then(TestDatabase::create)
}

pub fn with_destination(args: &[&str], faults: &str) -> (Server, TempDir) {
    let folder = TempDir::new().unwrap();
    (
        Server::with_settings(
            &[&["--backup-to", path(folder.path()), "--backup-schedule=off"], args].concat(),
            faults,
        ),
        folder,
    )
}

fn backup_concerns(server: &Server) -> Vec<String> {
    let health = server.read("health");
    let concerns = health["concerns"].as_array().unwrap().iter().filter(|it| it["collection"] == "backups");
    concerns.map(|it| format!("{}: {}", text(&it["state"]), text(&it["reason"]))).collect()
}

#[test]
fn a_restored_installation_has_all_that_the_old_one_had_and_goes_on_with_it() {
    let (old, folder) =
        (Server::with_settings(&[], "tier.update/confirming/before=hang"), TempDir::new().unwrap());
    old.set_up_models();
    old.set_up_agent(&["1.0.0"]);
    old.done(old.publish("1.0.0"));
    old.create("secrets", json!({"id": "s", "value": "hunter2"}));
    let (key, revoked, ada) = (old.key("k", json!({})), old.key("gone", json!({})), old.user("ada", &[]));
    old.post("keys/gone:revoke", json!({})).is(200);
    let blobs = [Vec::new(), (0..700_000u32).map(|n| (n % 251) as u8).collect()];
    let digests = blobs.clone().map(|bytes| upload(&old, bytes).is(201)["digest"].take());
    old.patch("tiers/t", json!({"displayName": "In flight"})).is(202);
    let in_flight = old.operation_reporting("hanging");
    let file = back_up(&old, &folder);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(names(folder.path()), ["saved"]);
    old.create("tiers", json!({"id": "later", "requestsPerMinute": 1, "tokensPerMinute": 1}));

    for database in [Some(None), postgres().map(Some)].into_iter().flatten() {
        let new = restored(&file, &old, database, &[]);
        assert_eq!(new.outcome(&in_flight)["state"], "succeeded");
        assert_eq!(new.ids("tiers"), ["t"]);
        assert_eq!([&key, &revoked].map(|key| key.at(new.url()).chat("chat").status), [200, 401]);
        ada.at(new.url()).read("me");
        wait_until("the agent to come back", || new.ask_agent().status == 200);
        new.assert_agent_answers();
        for (digest, bytes) in digests.iter().zip(&blobs) {
            assert!(download(&new, text(digest)).unwrap() == *bytes);
        }
        new.key("fresh", json!({})).chat("chat").is(200);
        new.run(&["replica", "confirm", "--delete-absent"]).exits(0);
        new.post("keys/k:revoke", json!({})).is(200);
        new.run(&["audit", "verify"]).exits(0);
        for action in ["backup.download", "backup.restore"] {
            assert_eq!(new.items(&format!("audit?action={action}")).len(), 1);
        }
        let epoch = |server: &Server| {
            let mut replicas = server.items("replicas");
            replicas
                .sort_by_key(|replica| text(&replica["createdAt"]).parse::<pult_api::time::Time>().unwrap());
            replicas.pop().unwrap()["appliedSnapshot"]["epoch"].as_u64().unwrap()
        };
        assert_ne!(epoch(&new), epoch(&old));
    }
}

#[test]
fn a_backup_taken_during_writes_is_of_one_moment() {
    let (old, folder, is_done) = (Server::start(), TempDir::new().unwrap(), AtomicBool::new(false));
    let file = std::thread::scope(|scope| {
        let api = old.with(&old.credential);
        let is_done = &is_done;
        scope.spawn(move || {
            for _ in (0..900).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                api.post("tiers", json!({"requestsPerMinute": 1, "tokensPerMinute": 1})).is(202);
            }
        });
        wait_until("writes to begin", || !old.ids("tiers").is_empty());
        let file = back_up(&old, &folder);
        is_done.store(true, Ordering::Relaxed);
        file
    });
    let new = restored(&file, &old, postgres(), &[]);
    let operations = new.items("operations?limit=1000");
    let counts = [
        new.items("audit?action=tier.create&limit=1000").len(),
        operations.iter().filter(|operation| operation["type"] == "tier.create").count(),
    ];
    assert_eq!(counts, [new.items("tiers?limit=1000").len(); 2]);
    new.run(&["audit", "verify"]).exits(0);
}

#[test]
fn a_restore_refuses_what_is_wrong_overwrites_nothing_and_can_be_tried_again() {
    let (old, folder) = (Server::start(), TempDir::new().unwrap());
    upload(&old, "abc").is(201);
    old.sql("CREATE TABLE notes (at timestamp, done boolean); INSERT INTO notes VALUES ('2030-01-01', true)");
    let (file, key) = (back_up(&old, &folder), old.data().join("master.key"));
    let (data, bad, whole) =
        (folder.path().join("data"), folder.path().join("bad"), fs::read(&file).unwrap());
    let database = postgres();
    let flag = database.as_ref().map(|postgres| format!("--database={}", postgres.url));
    let to = flag.as_deref();

    let mut altered = whole.clone();
    altered[whole.len() - 1] ^= 1;
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "truncated"),
        (&altered[..], "does not match its checksum"),
        (&b"SQLite format 3"[..], "not a backup"),
        (&b"pult backup 2\n"[..], "newer pult"),
    ] {
        fs::write(&bad, bytes).unwrap();
        restore(&bad, &data, &key, to.as_slice()).exits(1).says(cause);
    }
    fs::write(&bad, old.run(&["master-key", "generate"]).ok()).unwrap();
    restore(&file, &data, &bad, to.as_slice()).exits(1).says("master key is not the one");
    restore(&file, &data, &key, &["--verify-only"]).exits(0).says("blobs: 1");
    assert!(!data.exists());

    let in_use = format!("--database={}", old.database_url());
    restore(&file, old.data(), &key, &[&in_use]).exits(1).says("holds an installation");
    restore(&file, &data, &key, &[&in_use]).exits(1).says("holds an installation");
    old.run(&["backup", path(&key)]).exits(1).says("is not a backup");
    old.run(&["backup", path(folder.path())]).exits(1).says("is a folder");

    // It fails in the middle of loading, after the tables.
    let no_folder = format!("--blobs={}", bad.display());
    restore(&file, &data, &key, &[to.as_slice(), &[&no_folder]].concat())
        .exits(1)
        .says("cannot write to the folder");
    assert_eq!(names(&data), ["lock"]);
    fs::write(data.join("pult.db.restoring"), "as a killed restore leaves it").unwrap();
    restore(&file, &data, &key, to.as_slice()).exits(0).says("pult serve --data").says("notes is not pult's");
    assert_eq!(fs::read(data.join("master.key")).unwrap(), fs::read(&key).unwrap());
    restore(&file, &data, &key, to.as_slice()).exits(1).says("holds an installation");
}

#[test]
fn a_backup_needs_the_master_key_of_its_time() {
    let (old, folder) = (Server::start(), TempDir::new().unwrap());
    let (key, former_key) = (old.data().join("master.key"), folder.path().join("former.key"));
    fs::copy(&key, &former_key).unwrap();
    let verify = |file: &Path, key: &Path| restore(file, Path::new("unused"), key, &["--verify-only"]);
    let file = back_up(&old, &folder);
    old.run(&["master-key", "rotate"]).exits(0);
    verify(&file, &former_key).exits(0);
    verify(&file, &key).exits(1).says("rotated");
    back_up(&old, &folder);
    verify(&file, &former_key).exits(1);
    verify(&file, &key).exits(0);
}

fn write_one(server: &Server) -> Value {
    server.read(text(&server.create("backups", json!({}))["resourceLink"]))
}

#[test]
fn the_server_keeps_its_latest_backups_and_touches_no_others() {
    Server::start().post("backups", json!({})).problem(409, "no_backup_destination");
    let (server, folder) = with_destination(&["--backup-keep", "2"], "");
    let foreign = ["20200101T000000.000Z-000000000001.pult-backup", "notes"];
    foreign.iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
    let backups = [(); 3].map(|()| write_one(&server));
    let files = backups.each_ref().map(|backup| text(&backup["state"]["file"]));
    assert_eq!(names(folder.path()), [foreign[0], files[1], files[2], foreign[1]]);
    assert_eq!(server.ids("backups").len(), 2);
    let newest = folder.path().join(files[2]);
    assert_eq!(backups[2]["state"]["contents"]["size"], newest.metadata().unwrap().len());
    assert_eq!(backup_concerns(&server), [""; 0]);
    server.run(&["doctor", "--backup-to", path(folder.path())]).exits(0).prints("the newest backup");

    // The backup holds its own operation, which resumes. A restored copy must leave the original's backups alone.
    let (before, bytes) = (names(folder.path()), fs::read(&newest).unwrap());
    let copy = restored(
        &newest,
        &server,
        postgres(),
        &["--backup-to", path(folder.path()), "--backup-keep=1", "--backup-schedule=off"],
    );
    let own = format!("operations?resource=backups/{}", text(&backups[2]["id"]));
    wait_until("the operation to resume", || copy.items(&own)[0]["state"] == "succeeded");
    let after = names(folder.path());
    assert!(after.len() == 5 && before.iter().all(|name| after.contains(name)), "{after:?}");
    assert!(fs::read(&newest).unwrap() == bytes);
}

#[test]
fn a_destination_comes_with_a_schedule() {
    let folder = TempDir::new().unwrap();
    let mut server = Server::with_settings(&["--backup-to", path(folder.path())], "");
    let schedule = server.read("schedules/pult.backup");
    assert_eq!([&schedule["cron"], &schedule["enabled"]], [&json!("*/5 * * * *"), &json!(true)]);
    server.run(&["doctor", "--backup-schedule=5m"]).exits(2).says("minute, hour, day");

    server.add_arguments(&["--backup-schedule=* * * * * *"]);
    server.restart("");
    wait_until("two scheduled backups", || server.ids("backups?phase=ready").len() >= 2);
    let first = server.items("backups?phase=ready").remove(0);
    let file = folder.path().join(text(&first["state"]["file"]));
    let mut new = restored(&file, &server, postgres(), &["--backup-overdue=1ms"]);
    // On a shared store, another process may have the destination.
    let is_shared = new.database().is_shared();
    assert_eq!(new.read("schedules/pult.backup")["enabled"], is_shared);
    assert_eq!(backup_concerns(&new).iter().any(|it| it.starts_with("overdue")), is_shared);
    new.add_arguments(&["--backup-schedule=off"]);
    new.restart("");
    assert_eq!(new.read("schedules/pult.backup")["enabled"], false);
}

#[test]
fn a_backup_that_is_overdue_fails_or_lacks_a_blob_needs_attention() {
    let (mut server, folder) =
        with_destination(&["--backup-keep=1"], "backup.create/reading_back/before=hang");
    let operation = server.post("backups", json!({})).is(202);
    server.operation_reporting("hanging");
    server.post("backups", json!({})).problem(409, "backup_running");
    let written = folder.path().join(&names(folder.path())[0]);
    fs::write(&written, &fs::read(&written).unwrap()[..100]).unwrap();
    server.restart("");
    assert_eq!(server.outcome(&operation)["error"]["code"], "backup_damaged");
    assert_eq!(names(folder.path()), [""; 0]);
    assert!(
        matches!(&backup_concerns(&server)[..], [only] if only.starts_with("failed") && only.contains("truncated"))
    );
    let doctor = |server: &Server| server.run(&["doctor", "--backup-to", path(folder.path())]);
    doctor(&server).exits(1).prints("the last backup failed");

    let digest = upload(&server, "abc").is(201)["digest"].take();
    let complete = write_one(&server)["state"]["file"].take();
    fs::remove_dir_all(server.data().join("blobs")).unwrap();
    write_one(&server);
    server.run(&["backup"]).exits(0).says("lacks 1 of the blobs");
    assert!(matches!(&backup_concerns(&server)[..], [only] if only.starts_with("incomplete")));
    assert!(matches!(&names(folder.path())[..], [first, _] if first == text(&complete)));
    doctor(&server).exits(1).prints(text(&digest));
    upload(&server, "abc").is(201);
    write_one(&server);
    assert_eq!((backup_concerns(&server).len(), names(folder.path()).len()), (0, 1));

    server.add_arguments(&["--backup-overdue", "1ms"]);
    server.restart("");
    assert!(matches!(&backup_concerns(&server)[..], [only] if only.starts_with("overdue")));
}

#[test]
fn a_move_needs_a_stopped_server_and_postgres() {
    let mut server = Server::on_sqlite();
    let move_to = |server: &Server, url| server.run(&["migrate", "--to", url]).exits(1);
    move_to(&server, "sqlite:other.db").says("a server is using");
    // Neither the folder nor the file's name shows whose it is.
    let elsewhere = TempDir::new().unwrap();
    let link = elsewhere.path().join("link.db");
    std::os::unix::fs::symlink(server.data().join("pult.db"), &link).unwrap();
    let flags = ["--data", path(elsewhere.path()), "--database", &format!("sqlite:{}", link.display())];
    for command in [&["migrate", "--to", "sqlite:other.db"], &["serve", "--listen", "127.0.0.1:0"]] {
        Run::of(pult(command).args(flags), "").exits(1).says("a server is using the database");
    }
    server.process.terminate();
    move_to(&server, "sqlite:other.db").says("PostgreSQL");
    server.run(&["migrate", "--undo-move"]).exits(1).says("not moved");
}
