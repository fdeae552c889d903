//! The rules of the blob routes. `e2e/test_backup.py` tries the folder and S3 behind them alike.

use std::io::Cursor;

use reqwest::blocking::Body;
use serde_json::json;

use crate::harness::{Answer, Api, Server, text};

/// Of `abc`, as FIPS 180-2 gives it.
pub const ABC: &str = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

pub fn upload(api: &Api, bytes: impl Into<Body>) -> Answer {
    Answer::of(api.command("POST", "blobs").body(bytes))
}

pub fn download(api: &Api, digest: &str) -> reqwest::Result<Vec<u8>> {
    Ok(api.request("GET", &format!("blobs/{digest}")).send()?.error_for_status()?.bytes()?.into())
}

#[test]
fn a_blob_is_stored_once_for_its_namespace_and_within_the_limit() {
    let server = Server::with_settings(&["--max-blob", "2000000"], "");
    let send = |bytes: &'static str| {
        Answer::of(
            server.request("POST", "blobs").header("idempotency-key", "the-same-key-each-time").body(bytes),
        )
    };
    assert_eq!(send("abc").is(201), json!({"digest": ABC, "size": 3}));
    assert_eq!(send("abc").headers["idempotency-replayed"], "true");
    send("abd").problem(409, "idempotency_conflict");
    assert_eq!(Answer::of(server.request("POST", "blobs").body("abc")).refused_fields(), ["Idempotency-Key"]);
    let entries = server.items("audit?action=blob.create&outcome=accepted");
    assert!(entries.len() == 1 && text(&entries[0]["resourceLink"]).ends_with(ABC), "{entries:?}");
    assert_eq!(download(&server, ABC).unwrap(), b"abc");

    server.create("namespaces", json!({"id": "team"}));
    let team = server.issue("tokens", json!({"role": "admin", "namespace": "team"}));
    team.get(&format!("blobs/{ABC}")).problem(404, "not_found");
    upload(&team, "abc").is(201);
    assert_eq!(download(&team, ABC).unwrap(), b"abc");
    Answer::of(server.command("POST", "blobs?namespace=none").body("abc")).problem(404, "not_found");
    for digest in ["sha256:abc", "md5:ba7816bf8f01cfea414140de5dae2223", &ABC[7..]] {
        assert!(server.get(&format!("blobs/{digest}")).problem(404, "not_found").contains("64 hex digits"));
    }

    assert_eq!(upload(&server, vec![7; 2_000_000]).is(201)["size"], 2_000_000);
    let of_unknown_length = Body::new(Cursor::new(vec![7; 2_000_001]));
    for body in [vec![7; 2_000_001].into(), of_unknown_length] {
        assert!(upload(&server, body).problem(413, "too_large").contains("2000000"));
    }
    assert_eq!(std::fs::read_dir(server.data().join("blobs")).unwrap().count(), 2);
}
