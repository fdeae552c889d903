use axum::response::Html;

use super::read::items;
use crate::outside::tests::{Site, between};
use crate::testing::Draft;

const FEED: &str = "<rss><title>Feed</title><item><title>A &amp; &#66;</title><atom:link>no</atom:link><link>l</link>\
                    <description><![CDATA[<b>bold</b>text]]></description></item><item><title>C</title></item></rss>";

fn search(mode: &str) -> Draft {
    between("UnifiedWebSearch", "query", "results").set("it", "search_mode", mode)
}

#[tokio::test]
async fn each_hit_is_fetched_if_the_policy_allows_it() {
    let site = Site::start(|seen| {
        let host = seen.headers["host"].to_str().unwrap();
        let hit = |link: &str| {
            format!("<div class=result><a class='x result__a' href='{link}'>T</a><a class=result__snippet>S</a></div>")
        };
        Html(match &*seen.path {
            "/page" => format!("<p>one</p><p>{}</p>", "x".repeat(300)),
            _ => hit(&format!("//duckduckgo.test/l/?uddg=http%3A%2F%2F{host}%2Fpage&amp;r=1")) + &hit("http://other.test").repeat(5),
        })
    })
    .await;
    let draft = search("Web").set("it", "max_results", 2).set("it", "max_content_length", 200);
    let table = site.run(&draft, " \"a\"&b c ").await.unwrap();
    assert_eq!(site.seen()[0].path, "/html/?q=a%26b+c&kl=us-en");
    assert!(table.contains(&site.named("/page")), "{table}");
    assert!(table.contains(&format!("one {}... [truncated]", "x".repeat(181))), "{table}");
    assert_eq!(table.matches("allowedHosts").count(), 1, "{table}");
}

#[tokio::test]
async fn news_and_feeds_are_read() {
    let site = Site::start(|_| FEED).await;
    assert!(site.run(&search("News").set("it", "hl", "de-AT"), "a b").await.unwrap().contains("bold text"));
    site.run(&search("News").set("it", "topic", "a/b"), "unused").await.unwrap();
    assert!(site.run(&search("RSS"), &site.named("/feed")).await.unwrap().contains("<b>bold</b>text"));
    assert_eq!(
        site.seen().iter().map(|seen| &*seen.path).collect::<Vec<_>>(),
        [
            "/rss/search?q=a+b&hl=de-AT&gl=US&ceid=US:de",
            "/rss/headlines/section/topic/A%2FB?hl=en-US&gl=US&ceid=US:en",
            "/feed"
        ]
    );
    assert!(site.run(&search("RSS"), "other.test/feed").await.unwrap_err().contains("allowedHosts"));
}

#[test]
fn a_feed_is_read_as_far_as_it_holds() {
    assert_eq!(items(FEED, 1, str::to_owned).unwrap(), [["A & B", "l", "", "<b>bold</b>text"]]);
    assert_eq!(items(&FEED.replace("C</title>", "C</x>"), 5, str::to_owned).unwrap().len(), 1);
    assert_eq!(items("<a></b>", 5, str::to_owned), None);
    assert!(items(&"<a>".repeat(100_000), 5, str::to_owned).is_none_or(|items| items.is_empty()));
    let declared = "<!DOCTYPE r [<!ENTITY e 'grown'>]><item><title>a&e;</title></item>";
    assert_eq!(items(declared, 5, str::to_owned).unwrap()[0][0], "a");
}
