//! Artifacts, and the collection of blobs. `e2e/test_hub.py` has Ansible and S3, and `e2e/test_services.py` has helm.

use std::fs;
use std::io::Read as _;
use std::path::PathBuf;

use pult_api::secret::Sha256;
use serde_json::{Value, json};

use crate::blobs::{ABC, download, upload};
use crate::cli::shell::Platform;
use crate::harness::{Answer, Api, Server, text, wait_until};

fn store(api: &Api, bytes: impl Into<Vec<u8>>) -> String {
    text(&upload(api, bytes.into()).is(201)["digest"]).into()
}

fn file_of(server: &Server, digest: &str) -> PathBuf {
    server.data().join("blobs").join(digest.replace(':', "-"))
}

fn is_listed(api: &Api, digest: &str) -> bool {
    api.request("GET", &format!("blobs/{digest}")).send().unwrap().status() != 404
}

/// Returns after a round of the collector that took a blob younger than all before it.
fn outlast_the_grace(server: &Server) {
    let witness = store(server, pult_api::secret::random_id("witness"));
    wait_until("the witness to be collected", || !file_of(server, &witness).exists());
}

/// An upload and its first use are two requests, and the grace of these tests is shorter than a busy machine's pauses.
fn keep(api: &Api, id: &str, bytes: &[u8], content: &str) -> String {
    let digest = format!("sha256:{}", Sha256::of(bytes));
    wait_until("the artifact", || {
        store(api, bytes);
        api.post("artifacts", json!({"id": id, "digest": digest, "type": content})).status == 202
    });
    digest
}

#[test]
fn versions_never_change_and_code_needs_an_admin() {
    let server = Server::start();
    assert_eq!(server.post("artifacts", json!({"digest": ABC})).refused_fields(), ["digest"]);
    store(&server, "abc");
    let with = |extra: Value| {
        let mut body = json!({"digest": ABC, "name": "notes"});
        json_patch::merge(&mut body, &extra);
        body
    };
    server.create("artifacts", json!({"id": "notes", "digest": ABC}));
    server.create("artifacts", with(json!({"id": "second", "fileName": "отчёт \"1\".html"})));
    let second = server.read("artifacts/second");
    assert_eq!(
        [&second["version"], &second["type"], &second["state"]["size"]],
        [&json!("2"), &json!("file"), &json!(3)]
    );
    assert_eq!(server.ids("artifacts?labels=pult.dev/artifact=notes"), ["notes", "second"]);
    let content = server.request("GET", "artifacts/second/content").send().unwrap();
    assert!(content.headers()["content-disposition"].to_str().unwrap().ends_with("%20%221%22%2Ehtml"));
    assert_eq!(content.text().unwrap(), "abc");

    server.post("artifacts", with(json!({"version": "2"}))).problem(409, "already_exists");
    let other = store(&server, "other");
    assert_eq!(server.patch("artifacts/second", json!({"digest": other})).refused_fields(), ["digest"]);
    server.done(server.patch("artifacts/second", json!({"description": "Kept"})));
    for (field, value) in
        [("type", "report"), ("version", "latest"), ("name", "A"), ("fileName", "../x"), ("digest", "abc")]
    {
        assert_eq!(server.post("artifacts", with(json!({field: value}))).refused_fields(), [field]);
    }

    let publisher = server.user("ada", &[]);
    server.grant("human:ada", "publisher", "namespace:default");
    publisher.create("artifacts", with(json!({"id": "hers", "name": "hers", "type": "flow"})));
    assert_eq!(publisher.ids("artifacts"), ["hers"]);
    server.create("artifacts", with(json!({"name": "hers", "type": "flow"})));
    publisher.create("artifacts", with(json!({"name": "hers", "type": "flow"})));
    publisher.get("artifacts/second/content").problem(404, "not_found");
    publisher.post("artifacts", with(json!({}))).problem(409, "name_taken");
    publisher.post("artifacts", with(json!({"name": "code", "type": "pipeline"}))).problem(403, "forbidden");
    let bound = server.issue("tokens", json!({"role": "admin", "namespace": "default"}));
    bound.post("artifacts", with(json!({"name": "code", "type": "playbook"}))).problem(403, "forbidden");
    server.create("namespaces", json!({"id": "team"}));
    assert_eq!(server.post("artifacts?namespace=team", with(json!({}))).refused_fields(), ["digest"]);

    server.create(
        "artifacts",
        with(json!({"id": "web-1.0.0", "name": "web", "version": "1.0.0", "type": "chart"})),
    );
    for chart in ["hub://hers", "hub://web@2.0.0", "hub://Web", "hub://"] {
        assert_eq!(
            server.post("service-configs", json!({"id": "web", "chart": chart})).refused_fields(),
            ["chart"]
        );
    }
    server.create("service-configs", json!({"id": "web", "chart": "hub://web@1.0.0"}));
    server.delete("artifacts/web-1.0.0").problem(409, "in_use");
    server.create("machines", json!({"id": "m", "role": "worker"}));
    for (field, mut job) in [
        ("playbookArtifactId", json!({"playbookArtifactId": "hers"})),
        ("playbookArtifactId", json!({"playbookArtifactId": "none"})),
        ("collectionArtifactIds[0]", json!({"playbook": "- hosts: all", "collectionArtifactIds": ["hers"]})),
        ("playbookFile", json!({"playbookArtifactId": "hers", "playbookFile": "../site.yml"})),
    ] {
        job["machineIds"] = json!(["m"]);
        assert_eq!(server.post("jobs", job).refused_fields(), [field]);
    }
}

#[test]
fn a_blob_goes_when_nothing_refers_to_it() {
    let mut server = Server::with_settings(&["--blob-grace", "1s"], "");
    let held = keep(&server, "held", b"held", "file");
    let old = keep(&server, "old", b"old", "file");
    server.sql(&format!("UPDATE blobs SET needed_at = NULL WHERE digest = '{old}'"));
    store(&server, "old");
    let playbook = keep(&server, "site", b"- hosts: all", "playbook");
    server.create("machines", json!({"id": "m", "role": "worker"}));
    let job =
        json!({"id": "j", "machineIds": ["m"], "playbookArtifactId": "site", "connectTimeoutSeconds": 600});
    server.post("jobs", job).is(202);
    for id in ["old", "site"] {
        server.done(server.delete(&format!("artifacts/{id}")));
    }
    server.create("namespaces", json!({"id": "team"}));
    let team = server.issue("tokens", json!({"role": "admin", "namespace": "team"}));
    store(&team, "held");
    let send = |server: &Server| {
        Answer::of(
            server.request("POST", "blobs").header("idempotency-key", "the-same-key-twice").body("abc"),
        )
        .is(201)
    };
    send(&server);

    // What a crash leaves: an upload that was never listed, and a removal that was begun.
    let remains = ["unlisted", "doomed"].map(|bytes| format!("sha256:{}", Sha256::of(bytes)));
    for (is_doomed, digest) in remains.iter().enumerate() {
        fs::write(file_of(&server, digest), "").unwrap();
        server.sql(&format!("INSERT INTO loose_blobs VALUES ('{digest}', {is_doomed})"));
    }
    // A folder cannot be removed as a file is, and this one comes first in each round.
    let stuck = format!("sha256:{:064}", 0);
    fs::create_dir(file_of(&server, &stuck)).unwrap();
    server.sql(&format!("INSERT INTO loose_blobs VALUES ('{stuck}', 0)"));
    server.restart("");
    outlast_the_grace(&server);
    wait_until("the remains to go", || !remains.iter().any(|digest| file_of(&server, digest).exists()));
    assert!(!is_listed(&server, ABC) && !is_listed(&team, &held));
    outlast_the_grace(&server);
    for digest in [&held, &old, &playbook] {
        assert!(download(&server, digest).is_ok(), "{digest}");
    }
    let collected = server.items("audit?action=blob.collect");
    assert!(collected.iter().any(|entry| text(&entry["resourceLink"]).ends_with(ABC)));
    // A replay stores the bytes again.
    wait_until("the replay", || send(&server)["digest"] == ABC && download(&server, ABC).is_ok());

    server.done(server.delete("artifacts/held"));
    server.done(server.delete("jobs/j"));
    wait_until("both to go", || ![&held, &playbook].iter().any(|digest| file_of(&server, digest).exists()));
    assert_eq!(download(&server, &old).unwrap(), b"old");
}

#[test]
fn a_backup_in_flight_keeps_what_its_tables_name() {
    let server = Server::with_settings(&["--blob-grace", "1s"], "");
    // More than the sockets hold, so that the backup waits for its reader within this blob.
    let mut bulk = vec![0; 24 << 20];
    let mut state = 1_u64;
    for word in bulk.chunks_exact_mut(8) {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        word.copy_from_slice(&state.to_le_bytes());
    }
    let first = keep(&server, "bulk", &bulk, "file");
    let later =
        (0..).map(|number| format!("{number}")).find(|it| format!("sha256:{}", Sha256::of(it)) > first);
    let later = keep(&server, "later", later.unwrap().as_bytes(), "file");
    let (mut backup, mut bytes) =
        (server.request("GET", "backups:download").send().unwrap(), vec![0; 1 << 20]);
    backup.read_exact(&mut bytes).unwrap();

    server.done(server.delete("artifacts/later"));
    server.sql("DELETE FROM blob_uses WHERE holder LIKE '%/later'; UPDATE blobs SET needed_at = 0");
    // The collector removes loose files at the end of each round, also during a backup.
    for round in ["one", "two"] {
        let digest = format!("sha256:{}", Sha256::of(round));
        fs::write(file_of(&server, &digest), "").unwrap();
        server.sql(&format!("INSERT INTO loose_blobs VALUES ('{digest}', 0)"));
        wait_until("a round", || !file_of(&server, &digest).exists());
    }
    assert!(is_listed(&server, &later));
    backup.read_to_end(&mut bytes).unwrap();
    let chunks = Box::pin(futures_util::stream::iter([Ok(bytes.into())]));
    let contents =
        tokio::runtime::Runtime::new().unwrap().block_on(pult_control::backup::verify(chunks, None)).unwrap();
    assert_eq!((contents.blobs, contents.lost_blobs), (2, 0));
    wait_until("it to go after the backup", || !file_of(&server, &later).exists());
}

#[test]
fn push_and_pull_from_the_command_line() {
    let it = Platform::around(Server::with_settings(&["--max-blob", "3000000"], ""));
    let artifact = |args: &[&str]| it.pult(&[&["artifact"], args].concat());
    let read = |name: &str| fs::read(it.folder().join(name)).unwrap();
    let large: Vec<_> = (0..2_500_000_u32).map(|number| (number % 251) as u8).collect();
    it.write("data.bin", &large);
    artifact(&["push", "data.bin"]).exits(0).says("data@1 is pushed");
    artifact(&["push", "data.bin"]).exits(0).says("data@1 holds this already");
    it.write("data.bin", "");
    artifact(&["push", "data.bin"]).exits(0).says("data@2 is pushed");
    artifact(&["push", "data.bin", "data@1"]).exits(1).says("a version never changes");
    it.pult_reading(&["artifact", "push", "-", "data@rc.1"], "piped").exits(0);
    assert_eq!(artifact(&["pull", "data", "-"]).ok().trim(), "piped");
    artifact(&["pull", "data@1"]).exits(1).says("--force");
    artifact(&["pull", "data@1", "--force"]).exits(0).says("its digest matches");
    assert!(read("data.bin") == large);
    artifact(&["pull", "data@2", "empty"]).exits(0);
    assert_eq!(read("empty"), b"");
    artifact(&["delete", "data"]).exits(2);
    artifact(&["delete", "data@2"]).exits(0);
    artifact(&["pull", "data@2"]).exits(1).says("pult artifact list data");
    artifact(&["pull", "data", "no/folder"]).exits(1).says("cannot write no/folder");
    artifact(&["push", "missing"]).exits(1).says("cannot read missing");
    artifact(&["push", "data.bin", "web", "--type", "chart"]).exits(1).says("helm package");
    it.write("huge", vec![0; 40_000_000]);
    artifact(&["push", "huge"]).exits(1).says("3000000 bytes");

    it.write("project/site.yml", "- hosts: all\n");
    artifact(&["push", "project"]).exits(0).says("project@1 is pushed: a playbook");
    it.write("project/site.yml", "- hosts: all\n");
    artifact(&["push", "project/"]).exits(0).says("holds this already");
    let latest = it.json(&["artifact", "list"]);
    assert_eq!(
        latest.as_array().unwrap().iter().map(|it| text(&it["id"])).collect::<Vec<_>>(),
        ["data-rc.1", "project-1"]
    );

    artifact(&["push", "empty", "a@1-2"]).exits(0).says("a-1-2");
    artifact(&["push", "empty", "a-1@2"]).exits(0).says("a-1@2 is pushed");

    it.pult(&["apply", "-f", crate::cli::shell::PLATFORM]).ok();
    it.write("helper-1.0.0.json", format!("\u{feff}{}", pult_flow::EXAMPLE));
    artifact(&["push", "helper-1.0.0.json"]).exits(0).says("helper@1.0.0 is pushed: a flow");
    let publish = |flow| it.pult(&["agent", "publish", flow, "--id", "helper", "--version", "1.0.0"]);
    publish("hub://data").exits(1).says("this needs a flow");
    publish("hub://helper").exits(0).says("helper 1.0.0 is active");
}
