use axum::http::StatusCode;
use axum::response::Html;
use serde_json::json;

use super::MAX_PAGES;
use crate::outside::tests::{SECRET, Site, between};
use crate::testing::Draft;

fn pages() -> Draft {
    between("URLComponent", "urls", "raw_results")
}

#[tokio::test]
async fn links_are_followed_once_to_the_depth_and_on_the_same_host() {
    let site = Site::start(|seen| {
        Html(match &*seen.path {
            "/" => "home\n \n\n<a href=a#x></a><a href=a></a><a href=//other.test/></a><a href=/></a>.",
            "/a" => "a<a href=b></a>",
            _ => "too deep",
        })
    })
    .await;
    let draft = pages().set("it", "urls", json!([site.named("/")])).set("it", "max_depth", 2).set(
        "it",
        "headers",
        json!([{"key": "X-Key", "value": "k {{TOKEN}}"}]),
    );
    assert_eq!(site.run(&draft, &site.named("/")).await.unwrap(), "home\n\n.\n\na");
    let seen = site.seen();
    assert_eq!(seen.iter().map(|seen| &*seen.path).collect::<Vec<_>>(), ["/", "/a"]);
    assert_eq!(seen[1].headers["x-key"], format!("k {SECRET}"));
}

#[tokio::test]
async fn a_crawl_ends_at_its_limits() {
    let site = Site::start(|seen| match &*seen.path {
        "/large" => "é".repeat(400_000),
        path => (0..9).map(|link| format!("<a href={path}{link}>x</a>")).collect(),
    })
    .await;
    site.run(&pages().set("it", "max_depth", 5), &site.named("/")).await.unwrap();
    assert_eq!(site.seen().len(), MAX_PAGES);
    assert!(site.run(&pages(), &site.named("/large")).await.unwrap().ends_with("é... [truncated]"));
}

#[tokio::test]
async fn a_failure_names_its_cause() {
    let site = Site::start(|_| (StatusCode::NOT_FOUND, "<b>gone</b>")).await;
    assert_eq!(
        site.run(&pages().set("it", "format", "HTML"), &site.named("/")).await.unwrap(),
        "<b>gone</b>"
    );
    let strict = pages().set("it", "check_response_status", true);
    for (url, cause) in [
        (&*site.named("/"), "HTTP 404"),
        ("other.test/private", "other.test is not allowed; an admin can add it to the policy's allowedHosts"),
        ("file:///notes", "not an http or https URL"),
        (" ", "No valid URLs"),
    ] {
        let failure = site.run(&strict, url).await.unwrap_err();
        assert!(failure.contains(cause), "{failure}");
    }
    assert_eq!(pages().set("it", "format", "Markdown").places(), ["Component it.format"]);
}
