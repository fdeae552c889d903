use axum::response::{IntoResponse as _, Redirect};
use serde_json::{Value, json};

use super::as_python;
use crate::outside::tests::{SECRET, Site, between};
use crate::testing::Draft;

fn request() -> Draft {
    between("APIRequest", "url_input", "data")
}

fn report(answer: &str) -> Value {
    serde_json::from_str(answer.trim_start_matches("```json").trim_end_matches("```")).unwrap()
}

#[tokio::test]
async fn secrets_go_out_and_do_not_come_back() {
    let site = Site::start(|seen| ([("x-echo", SECRET)], seen.body.replace('S', "\\u0053"))).await;
    let marked = json!({"key": "key", "value": "TOKEN", "__load_from_db_fields": {"value": true}});
    let draft = (request().set("it", "method", "POST").set("it", "include_httpx_metadata", true))
        .set("it", "url_input", site.named("/"))
        .set("it", "query_params", "a=2&c=%26")
        .set("it", "headers", json!([{"key": "Authorization", "value": "Bearer {{ TOKEN }}"}]))
        .set(
            "it",
            "body",
            json!([{"key": "count", "value": "3"}, {"key": "text", "value": "{{x}}"}, marked]),
        );
    assert_eq!(
        draft.flow().variables().iter().map(|used| &*used.field).collect::<Vec<_>>(),
        ["headers", "body"]
    );

    let answer = site.run(&draft, &site.named("/?a=1&b=1")).await.unwrap();
    let [seen] = &site.seen()[..] else { panic!("not one request") };
    assert_eq!((&*seen.method, &*seen.path), ("POST", "/?b=1&a=2&c=%26"));
    assert_eq!(seen.headers["authorization"], format!("Bearer {SECRET}"));
    assert_eq!(report(&seen.body), json!({"count": 3, "text": "{{x}}", "key": SECRET}));
    assert_eq!(report(&answer)["result"], json!({"count": 3, "text": "{{x}}", "key": "[secret]"}));
    assert!(!answer.contains("esame"), "{answer}");
}

#[tokio::test]
async fn a_redirect_is_followed_only_on_request() {
    let site = Site::start(|seen| match &*seen.path {
        "/" => Redirect::to("/there").into_response(),
        _ => "plain".into_response(),
    })
    .await;
    assert_eq!(report(&site.run(&request(), &site.named("/")).await.unwrap())["status_code"], 303);
    let followed =
        report(&site.run(&request().set("it", "follow_redirects", true), &site.named("/")).await.unwrap());
    assert_eq!(followed["redirection_history"], json!([{"url": "/there", "status_code": 303}]));
    assert_eq!(followed["result"], "plain");
}

#[tokio::test]
async fn bad_settings_and_hosts_are_refused() {
    let bad = request().set("it", "save_to_file", true).set("it", "method", "TRACE").set("it", "headers", 1);
    let mut places = bad.places();
    places.sort();
    assert_eq!(places, ["Component it.save_to_file", "Structure it.headers", "Structure it.method"]);

    let site = Site::start(|_| "").await;
    assert!(site.run(&request(), "other.test").await.unwrap_err().contains("allowedHosts"));
    let split = request().set("it", "headers", json!({"a": "b\r\nc: d"}));
    assert!(site.run(&split, &site.named("/")).await.unwrap_err().contains("header 1"));
    assert!(site.seen().is_empty());
}

#[test]
fn a_model_reads_other_text_as_python_bytes() {
    assert_eq!(as_python(&json!({"a": 1}), "it's é\n", None), r#"{'a': 1, 'result': b"it's \xc3\xa9\n"}"#);
}
