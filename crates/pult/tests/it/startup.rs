//! Starting, refusing to start, and TLS.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Api, Process, Server, pult, wait_until};

/// The one error that a server prints when it will not start.
#[track_caller]
fn refusal(data: &Path, args: &[&str]) -> String {
    let listen = if args.contains(&"--listen") { [].as_slice() } else { &["--listen", "127.0.0.1:0"] };
    let output = pult(&["serve"]).args(args).args(listen).arg("--data").arg(data).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert!(message.starts_with("error: ") && message.lines().count() <= 2, "{message}");
    message
}

#[cfg(not(feature = "spicedb"))]
#[test]
fn a_build_without_spicedb_says_how_to_get_it() {
    let data = TempDir::new().unwrap();
    let flags = ["--spicedb", "127.0.0.1:1", "--spicedb-key", "key"];
    assert!(refusal(data.path(), &flags).contains("--features spicedb"));
}

#[test]
fn temporal_settings_that_cannot_work_are_refused() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().join("data");
    for (args, cause) in [
        (["--temporal", "hidden", "--temporal-namespace", "n"], "expected HOST:PORT"),
        (["--temporal", "127.0.0.1:1", "--temporal-ca", "/absent.pem"], "/absent.pem"),
        (["--temporal", "http://127.0.0.1:1", "--temporal-api-key", "hidden"], "without TLS"),
    ] {
        let message = refusal(&data, &args);
        let cause = if cfg!(feature = "temporal") { cause } else { "--features full" };
        assert!(message.contains(cause) && !message.contains("hidden"), "{message}");
    }
    assert!(!data.exists());
}

#[test]
fn a_server_that_cannot_start_says_why_and_changes_nothing() {
    let mut server = Server::on_sqlite();
    server.set_up_models();
    let (data, elsewhere) = (server.data().to_owned(), TempDir::new().unwrap());
    let (port, fresh) =
        (server.url().trim_start_matches("http://").to_owned(), elsewhere.path().join("fresh"));
    assert!(
        refusal(&data, &["--listen", &port]).contains("another pult server is already using the data folder")
    );
    assert!(refusal(&fresh, &["--listen", &port]).contains(&format!("{port} is already in use")));
    assert!(
        refusal(&fresh, &["--tls-cert", "/absent.pem", "--tls-key", "/absent.key"]).contains("/absent.key")
    );
    assert!(
        !refusal(&fresh, &["--database", "postgres://u:hunter2@localhost/db?pasword=hunter2"])
            .contains("hunter2")
    );
    assert!(refusal(&fresh, &["--role", "api"]).contains("name a PostgreSQL database"));
    assert!(!fresh.exists());
    assert!(refusal(&data.join("master.key/below"), &[]).contains("cannot write to the data folder"));

    server.process.terminate();
    let (key_file, database) = (data.join("master.key"), fs::read(data.join("pult.db")).unwrap());
    let key = fs::read_to_string(&key_file).unwrap();
    fs::write(&key_file, format!("{}=", "A".repeat(43))).unwrap();
    assert!(refusal(&data, &[]).contains("is not the one that this data was encrypted with"));
    fs::write(&key_file, "nonsense").unwrap();
    assert!(refusal(&data, &[]).contains("holds no master key"));
    fs::remove_file(&key_file).unwrap();
    assert!(refusal(&data, &[]).contains("is missing") && !key_file.exists());
    assert!(fs::read(data.join("pult.db")).unwrap() == database);

    fs::write(&key_file, format!("\u{feff}{}\r\n", key.trim())).unwrap();
    server.restart("");
    assert_eq!(server.ids("models"), ["m", "n"]);
}

#[test]
fn the_folder_is_private_and_a_lost_admin_token_is_replaced() {
    let mut server = Server::on_sqlite();
    let mode = |file: &str| fs::metadata(server.data().join(file)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["", "admin.token", "master.key", "pult.db"].map(mode), [0o700, 0o600, 0o600, 0o600]);
    server.delete("tokens/admin").is(202);
    server.restart("");
    server.get("tiers").is(401);
    server.restart("");
    server.get("tiers").is(401);

    fs::remove_file(server.data().join("admin.token")).unwrap();
    server.restart("");
    server.with(fs::read_to_string(server.data().join("admin.token")).unwrap().trim()).read("tiers");
}

#[test]
fn the_main_job_runs_over_tls() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(path("cert.pem"), pair.cert.pem()).unwrap();
    fs::write(path("key.pem"), pair.signing_key.serialize_pem()).unwrap();
    let tls = ["--listen", "127.0.0.1:0", "--tls-cert", &path("cert.pem"), "--tls-key", &path("key.pem")];
    let mut server = Process::start(pult(&["serve", "--data", &path("data")]).args(tls));
    assert!(server.url.starts_with("https://"));
    let admin = Api::new(
        &server.url,
        fs::read_to_string(path("data/admin.token")).unwrap().trim(),
        Some(path("cert.pem").as_ref()),
    );
    admin.set_up_models();
    admin.set_up_agent(&["1.0.0"]);
    admin.done(admin.publish("1.0.0"));
    admin.assert_agent_answers();
    assert!(Api::new(&server.url, "", None).request("GET", "/healthz").send().is_err());

    let token = admin.issue("tokens", json!({"role": "replica"})).credential;
    let mut command = pult(&[
        "gateway",
        "--control-plane",
        &server.url,
        "--ca",
        &path("cert.pem"),
        "--data",
        &path("edge"),
    ]);
    let mut gateway = Process::start(command.args(tls).env("PULT_TOKEN", token));
    wait_until("the gateway to be ready", || admin.at(&gateway.url).get("/readyz").status == 200);
    admin.key("k", json!({})).at(&gateway.url).chat("chat").is(200);
    gateway.terminate();
    server.terminate();
}
