//! JWTs as bearer tokens, and `pult login`, against a mock issuer.

use std::os::unix::fs::PermissionsExt as _;

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp as now};
use serde_json::{Value, json};

use crate::cli::shell::Shell;
use crate::harness::{Issuer, Server, SigningKey, wait_until};

fn set_up(settings: &[&str]) -> (SigningKey, Issuer, Server) {
    let key = SigningKey::new("first");
    let issuer = Issuer::publishing(&key);
    let oidc = ["--oidc-issuer", &issuer.url, "--oidc-client-id", "pult"];
    let server = Server::with_settings(&[&oidc, settings].concat(), "");
    (key, issuer, server)
}

#[test]
fn a_bad_jwt_is_refused_with_its_reason() {
    let (key, issuer, server) =
        set_up(&["--oidc-subject-claim", "email", "--oidc-groups-claim", "realm.roles"]);
    let good =
        issuer.claims(json!({"email": "ada@example.com", "email_verified": true, "realm": {"roles": "ops"}}));
    let me = server.with(&key.sign(&good)).read("me");
    assert_eq!((&me["subject"]["id"], &me["groups"]), (&json!("ada@example.com"), &json!(["ops"])));

    let changed = |changes: Value| {
        let mut claims = good.clone();
        json_patch::merge(&mut claims, &changes);
        key.sign(&claims)
    };
    let signed = key.sign(&good);
    let public_as_secret = EncodingKey::from_secret(key.public().to_string().as_bytes()).unwrap();
    let symmetric = Header { kid: Some("first".into()), ..Header::new(Algorithm::HS256) };
    for (jwt, reason) in [
        // The header is {"alg":"none"}.
        (format!("eyJhbGciOiJub25lIn0.{}.", signed.split('.').nth(1).unwrap()), "not signed with"),
        (jsonwebtoken::encode(&symmetric, &good, &public_as_secret).unwrap(), "not signed with"),
        (SigningKey::new("first").sign(&good), "wrong signature"),
        (SigningKey::new("other").sign(&good), "does not publish"),
        (changed(json!({"iss": format!("{}/", issuer.url)})), "wrong issuer"),
        (changed(json!({"aud": "another"})), "wrong audience"),
        (changed(json!({"azp": "wiki", "nonce": "n"})), "another client"),
        (changed(json!({"aud": null})), "`aud`"),
        (changed(json!({"exp": now() - 600})), "has expired"),
        (changed(json!({"exp": null})), "`exp`"),
        (changed(json!({"nbf": now() + 600})), "not valid yet"),
        (changed(json!({"email_verified": false})), "verified"),
        (changed(json!({"email_verified": null})), "verified"),
        (changed(json!({"email": null})), "`email`"),
        (changed(json!({"events": {}})), "signs nobody in"),
        (changed(json!({"realm": {"roles": vec!["g"; 257]}})), "more than 256 groups"),
        (changed(json!({"padding": "x".repeat(40_000)})), "larger than"),
    ] {
        let detail = server.with(&jwt).get("me").problem(401, "unauthenticated");
        assert!(detail.contains(reason), "{reason}: {detail}");
        assert!(!(detail + &server.process.log()).contains(jwt.split('.').nth(1).unwrap()));
    }
}

#[test]
fn keys_follow_a_rotation_and_outlast_an_outage_for_their_lifetime() {
    let (first, issuer, mut server) = set_up(&["--oidc-key-refresh", "1s"]);
    let (second, claims) = (SigningKey::new("second"), issuer.claims(json!({})));
    let [old, new, unknown] = [&first, &second, &SigningKey::new("third")].map(|key| key.sign(&claims));
    server.with(&old).read("me");
    issuer.state().published.extend([json!({"kty": "future"}), second.public()]);
    server.with(&new).read("me");
    issuer.state().published.remove(0);
    wait_until("the retired key to be dropped", || server.with(&old).get("me").status == 401);

    let readings = issuer.state().key_readings;
    std::thread::scope(|scope| {
        for client in vec![server.with(&unknown); 40] {
            scope.spawn(move || client.get("me").is(401));
        }
    });
    assert!(issuer.state().key_readings - readings < 20);

    issuer.state().is_down = true;
    server.restart("");
    server.with(&new).read("me");
    server.with(&unknown).get("me").problem(503, "issuer_unavailable");
    server.add_arguments(&["--oidc-key-lifetime", "1s"]);
    server.restart("");
    wait_until("the keys to be too old", || server.with(&new).get("me").status == 503);
    issuer.state().is_down = false;
    server.with(&new).read("me");
}

#[test]
fn a_code_is_redeemed_only_for_the_sign_in_that_asked_for_it() {
    let (key, folder) = (SigningKey::new("k"), tempfile::tempdir().unwrap());
    let (issuer, hour) = (Issuer::publishing(&key), std::time::Duration::from_secs(3600));
    let public = json!({"issuer": issuer.url, "clientId": "cli", "scopes": [], "audience": ["cli"]});
    let oidc = pult_control::Oidc::new(pult_control::OidcSettings {
        public: serde_json::from_value(public).unwrap(),
        client_id: "pult".into(),
        client_secret: None,
        subject_claim: "sub".into(),
        groups_claim: "groups".into(),
        ca: None,
        key_refresh: hour,
        key_lifetime: hour,
        key_file: folder.path().join("keys"),
    });
    let (oidc, runtime) = (oidc.unwrap(), tokio::runtime::Runtime::new().unwrap());
    for (changes, expected) in [
        (json!({"nonce": "n"}), Some("ada")),
        (json!({}), None),
        (json!({"nonce": "n", "azp": "cli"}), None),
        (json!({"nonce": "n", "aud": "cli"}), None),
    ] {
        issuer.state().grants.push_back(json!({"id_token": key.sign(&issuer.claims(changes))}));
        let person = runtime.block_on(async {
            tokio::select! {
                () = oidc.follow_keys() => unreachable!(),
                person = oidc.redeem_code("c", "http://localhost/back", "v", "n") => person,
            }
        });
        assert_eq!(person.ok().map(|person| person.id).as_deref(), expected);
    }
    assert!(issuer.state().forms[0].contains("code_verifier=v"));
}

#[test]
fn a_device_login_ends_as_the_issuer_says_and_is_renewed_once() {
    let (key, issuer, server) = set_up(&[]);
    let (shell, login) = (Shell::new(), ["login", server.url()]);
    for (error, message) in [("access_denied", "was denied"), ("expired_token", "the code expired")] {
        issuer.state().grants.push_back(json!({"error": error}));
        shell.pult(&login).exits(1).says(message);
    }
    let (stale, next) = (key.sign(&issuer.claims(json!({}))), SigningKey::new("next"));
    issuer.state().grants.extend([
        json!({"error": "authorization_pending"}),
        json!({"id_token": stale, "refresh_token": "r1"}),
        json!({"id_token": next.sign(&issuer.claims(json!({}))), "refresh_token": "r2"}),
    ]);
    shell.pult(&login).exits(0).says("ABCD").says("as human:ada");

    issuer.state().published = vec![next.public()];
    server.with(&next.sign(&issuer.claims(json!({})))).read("me");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(shell.json(&["me"])["subject"]["id"], "ada"));
        }
    });
    assert_eq!(issuer.state().forms.iter().filter(|form| form.contains("refresh_token=")).count(), 1);
}

#[test]
fn a_saved_token_goes_to_its_server_alone() {
    let (server, other, shell) = (Server::start(), Server::start(), Shell::new());
    assert_eq!(server.with("").read("/control-plane/sign-in"), json!({"oidc": null}));
    shell.pult(&["login", server.url()]).exits(1).says("has no single sign-on");
    let login = ["login", server.url(), "--with-token"];
    shell.pult_reading(&login, "cpt_wrong").exits(1).says("does not take the token");
    shell.pult_reading(&login, &format!("{}\r\n", server.credential)).ok();
    let file = shell.folder().join(".config/pult/logins.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    shell.pult(&["get", "tokens"]).exits(0).prints("admin");
    let wrong = ["get", "tokens", "--token", "cpt_wrong", "--url", server.url()];
    shell.pult(&wrong).exits(1).says("unknown, expired or revoked");
    // A token alone is for the local server, which here is the other one.
    shell.write(".local/share/pult/server.url", other.url());
    shell.pult(&["get", "tokens", "--token", &other.credential]).exits(0);
    std::fs::remove_dir_all(shell.folder().join(".local")).unwrap();
    shell.pult(&["get", "tokens", "--url", other.url()]).exits(1).says("found no token");
    shell.pult(&["logout"]).ok();
    shell.pult(&["get", "tokens", "--url", server.url()]).exits(1).says("found no token");
}
