//! Keys, providers and models, seen from the gateway.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::TcpListener;
use std::time::Duration;

use pult_api::time::Time;
use serde_json::{Value, json};

use crate::harness::{Answer, Api, Server, text, wait_for, wait_until};

#[test]
fn a_key_works_from_its_answer_and_stops_at_its_revocation() {
    let server = Server::start();
    server.set_up_models();
    let create = || {
        Answer::of(
            server
                .request("POST", "keys")
                .header("idempotency-key", "0123456789abcdef")
                .json(&Api::key_body("k", json!({}))),
        )
    };
    let created = create().is(201);
    let key = server.with(text(&created["oneTimeSecret"]));
    assert_eq!([key.chat("chat").status, key.chat("other").status], [200, 404]);
    assert_eq!((&created["phase"], &created["verifiedState"]), (&json!("ready"), &json!("enabled")));
    assert_eq!(text(&created["hint"]), format!("cpk_...{}", &key.credential[43..]));
    assert_eq!(server.read(text(&created["operationLink"]))["state"], "succeeded");
    let replay = create().is(201);
    assert_eq!((replay.get("oneTimeSecret"), &replay["operationLink"]), (None, &created["operationLink"]));

    server.done(server.patch("keys/k", json!({"modelIds": ["n"]})));
    assert_eq!([key.chat("chat").status, key.chat("other").status], [404, 200]);
    for resource in ["models/n", "providers/p"] {
        server.done(server.patch(resource, json!({"desiredState": "disabled"})));
        assert_eq!(
            (key.chat("other").status, &server.read(resource)["verifiedState"]),
            (404, &json!("disabled"))
        );
        server.done(server.patch(resource, json!({"desiredState": "enabled"})));
        key.chat("other").is(200);
    }

    assert_eq!(Answer::of(server.command("POST", "keys/k:revoke")).is(200)["verifiedState"], "disabled");
    key.chat("other").is(401);
    assert_eq!(
        server.post("keys:lookup", json!({"secret": key.credential})).is(200)["state"]["ended"],
        "revoked"
    );
    server.post("keys/k:revoke", json!({})).is(200);
    server.post("keys/k:rotate", json!({})).problem(409, "key_ended");
    server.patch("keys/k", json!({"name": "again"})).problem(409, "key_ended");
    server.done(server.delete("keys/k"));
    assert_eq!(create().is(201), replay);
    assert!(!server.traces().contains(&key.credential));
}

#[test]
fn a_rotation_keeps_the_old_secret_only_for_its_grace() {
    let server = Server::start();
    server.set_up_models();
    let first = server.key("k", json!({}));
    let rotate = |grace: u64| {
        server.with(text(
            &server.post("keys/k:rotate", json!({"graceSeconds": grace})).is(200)["oneTimeSecret"],
        ))
    };
    let second = rotate(3600);
    assert_eq!([&first, &second].map(|key| key.chat("chat").status), [200, 200]);
    let third = rotate(0);
    assert_eq!([&first, &second, &third].map(|key| key.chat("chat").status), [401, 401, 200]);
    let fourth = rotate(1);
    wait_until("the grace to end", || third.chat("chat").status == 401);
    fourth.chat("chat").is(200);
    assert_eq!(server.post("keys:lookup", json!({"secret": first.credential})).is(200)["revision"], 4);
}

#[test]
fn an_expired_key_is_refused_reported_and_no_user() {
    let server = Server::start();
    server.set_up_models();
    assert_eq!(
        server
            .post("keys", Api::key_body("k", json!({"expiresAt": "2020-01-01T00:00:00Z"})))
            .refused_fields(),
        ["expiresAt"]
    );
    let key = server.key("k", json!({"expiresAt": Time::now() + Duration::from_secs(3600)}));
    key.chat("chat").is(200);
    server.delete("tiers/t").problem(409, "in_use");
    server.done(server.patch("keys/k", json!({"expiresAt": Time::now() + Duration::from_secs(3)})));
    wait_until("the expiry to be confirmed", || server.read("keys/k")["verifiedState"] == "disabled");
    key.chat("chat").is(401);
    assert_eq!(server.read("keys/k")["state"]["ended"], "expired");
    server.done(server.delete("tiers/t"));
}

#[test]
fn limits_are_exact_under_concurrency_and_usage_adds_up() {
    let server = Server::start();
    server.set_up_models();
    // So few that none comes back while the test runs.
    server.done(server.patch("tiers/t", json!({"requestsPerMinute": 3})));
    let key = server.key("k", json!({}));
    let answers: Vec<_> = std::thread::scope(|scope| {
        let callers: Vec<_> = (0..24).map(|_| scope.spawn(|| key.chat("chat"))).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    let (served, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.status == 200);
    assert_eq!(served.len(), 3);
    assert!(refused.iter().all(|answer| answer.status == 429 && answer.headers.contains_key("retry-after")));

    let tokens =
        |field: &str| served.iter().map(|answer| answer.body["usage"][field].as_u64().unwrap()).sum::<u64>();
    let (input, output) = (tokens("prompt_tokens"), tokens("completion_tokens"));
    let item = wait_for("the usage", || {
        server.items("usage?groupBy=key,model,owner").pop().filter(|item| item["requests"] == 24)
    });
    let cost: Value = serde_json::from_str(&format!("0.{:07}", input + 2 * output)).unwrap();
    let expected = json!({"key": "k", "model": "m", "owner": "service:search", "errors": 21, "inputTokens": input, "outputTokens": output, "cost": cost});
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&item[field], value, "{field}");
    }
    assert!(server.read("keys/k")["lastUsedAt"].is_string());
    assert_eq!(server.items("usage?to=2020-01-01")[0]["requests"], 0);
}

#[test]
fn a_credential_reaches_its_provider_and_nothing_else() {
    const SECRET: &str = "sk-planted-0123456789";
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = upstream.local_addr().unwrap().to_string();
    let server = Server::with_settings(&["--log-level", "debug"], "");
    server.set_up_models();
    server.done(
        server
            .patch("providers/p", json!({"adapter": "openai", "endpoint": format!("http://{address}/v1/")})),
    );
    let set = || {
        server.done(Answer::of(
            server.command("PUT", "providers/p/credential").json(&json!({"secret": format!("{SECRET}\n")})),
        ))
    };
    set();
    set();
    assert_eq!(
        (&server.read("providers/p")["hasCredential"], &server.read("providers/p")["revision"]),
        (&json!(true), &json!(3))
    );

    let provider = std::thread::spawn(move || {
        let mut connection = BufReader::new(upstream.accept().unwrap().0);
        let head: Vec<_> =
            connection.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let body = format!("{SECRET} is wrong");
        write!(
            connection.get_mut(),
            "HTTP/1.1 401 No\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        let _ = connection.read_to_end(&mut Vec::new());
        head
    });
    let refusal = server.key("k", json!({})).chat("chat").is(502).to_string();
    let head = provider.join().unwrap();
    assert!(
        head[0].starts_with("POST /v1/chat/completions ")
            && head.contains(&format!("authorization: Bearer {SECRET}")),
        "{head:?}"
    );

    let shown = [
        refusal,
        server.read("audit").to_string(),
        server.read("operations").to_string(),
        server.process.log(),
    ]
    .concat();
    assert!(!shown.contains(SECRET) && !shown.contains(&address), "{shown}");
    assert!(!server.traces().contains(SECRET) && !server.read("providers").to_string().contains(SECRET));
}
