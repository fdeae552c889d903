use std::io::Write as _;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse as _, Redirect};
use flate2::write::GzEncoder;
use tokio::io::AsyncWriteExt as _;

use super::{SECRET, Site, outside};
use crate::outside::{MAX_BODY_BYTES, MAX_REDIRECTS, Outside, OutsideError, Refusal, Request, parse_url};

fn get(url: &str) -> Request {
    Request::get(parse_url(url).unwrap(), HeaderMap::new(), Duration::from_secs(20))
}

#[tokio::test]
async fn a_name_is_resolved_once_and_only_if_listed() {
    let site = Site::start(|_| "hello").await;
    let lookups = Arc::new(AtomicUsize::new(0));
    let counted = lookups.clone();
    let outside = outside(&["site.test", &site.host()]).resolving(move |_| {
        counted.fetch_add(1, SeqCst);
        vec![Ipv4Addr::LOCALHOST.into()]
    });
    let refused = outside.fetch(get(&format!("http://other.test:{}", site.port))).await.unwrap_err();
    assert!(refused.to_string().contains("allowedHosts"), "{refused}");
    assert_eq!(lookups.load(SeqCst), 0);

    let mut request = get(&format!("http://site.test:{}", site.port));
    request.headers.insert("host", "other.test".parse().unwrap());
    assert_eq!(outside.fetch(request).await.unwrap().text, "hello");
    assert_eq!(lookups.load(SeqCst), 1);
    assert_eq!(site.seen()[0].headers["host"], format!("site.test:{}", site.port));
}

#[tokio::test]
async fn a_listed_name_does_not_open_the_internal_address_behind_it() {
    let site = Site::start(|_| "hello").await;
    let host = format!("site.test:{}", site.port);
    let refused = outside(&["*", "site.test"]).fetch(get(&format!("http://{host}"))).await.unwrap_err();
    assert_eq!(refused, OutsideError::Refused { host, refusal: Refusal::NotPublic });
    assert!(site.seen().is_empty());
}

#[tokio::test]
async fn a_redirect_is_checked_and_takes_no_credential_to_another_origin() {
    let other = Site::start(|_| "there").await;
    let target = other.url("/");
    let site =
        Site::start(move |seen| Redirect::temporary(if seen.path == "/" { "/next" } else { &target })).await;
    let mut request = get(&site.url("/"));
    for name in ["authorization", "x-api-key", "user-agent"] {
        request.headers.insert(name, "value".parse().unwrap());
    }
    let refused = outside(&[site.host()]).fetch(request.clone()).await.unwrap_err();
    assert_eq!(refused, OutsideError::Refused { host: other.host(), refusal: Refusal::NotPublic });
    assert_eq!(site.seen()[1].headers["x-api-key"], "value");

    let both = outside(&[site.host(), other.host()]);
    let post = Request { method: Method::POST, body: Some(b"private".into()), ..request.clone() };
    assert_eq!(both.fetch(post).await.unwrap_err(), OutsideError::BodyRedirected);
    assert!(other.seen().is_empty());

    assert_eq!(both.fetch(request).await.unwrap().text, "there");
    let arrived = &other.seen()[0].headers;
    assert_eq!(
        ["authorization", "x-api-key", "user-agent"].map(|name| arrived.contains_key(name)),
        [false, false, true]
    );
}

#[tokio::test]
async fn redirects_end() {
    let site = Site::start(|_| Redirect::to("/")).await;
    let failure = outside(&[site.host()]).fetch(get(&site.url("/"))).await.unwrap_err();
    assert_eq!((failure, site.seen().len()), (OutsideError::TooManyRedirects, MAX_REDIRECTS + 1));
}

#[tokio::test]
async fn a_body_is_decoded_bounded_and_scrubbed() {
    let gzip = |plain: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let site = Site::start(move |seen| match &*seen.path {
        "/gzip" => ([("content-encoding", "gzip")], gzip(b"packed")).into_response(),
        "/bomb" => ([("content-encoding", "gzip")], gzip(&vec![0; 1 << 20]).repeat(100)).into_response(),
        "/brotli" => ([("content-encoding", "br")], "?").into_response(),
        "/latin" => ([("content-type", "text/plain; charset=ISO-8859-1")], b"caf\xe9").into_response(),
        "/large" => vec![b'a'; MAX_BODY_BYTES + 1].into_response(),
        _ => format!("{SECRET} open%2FSesame%2B1").into_response(),
    })
    .await;
    let outside = outside(&[site.host()]);
    for (path, expected) in [
        ("/gzip", Ok("packed".to_owned())),
        ("/latin", Ok("café".into())),
        ("/echo", Ok("[secret] [secret]".into())),
        ("/bomb", Err(OutsideError::TooLarge)),
        ("/large", Err(OutsideError::TooLarge)),
        ("/brotli", Err(OutsideError::Undecodable)),
    ] {
        assert_eq!(
            outside.fetch(get(&site.url(path))).await.map(|response| response.text),
            expected,
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_body_without_an_end_meets_the_clock_or_the_limit() {
    for (bytes, millis, expected) in
        [(1, 200, OutsideError::TimedOut), (MAX_BODY_BYTES + 1, 20_000, OutsideError::TooLarge)]
    {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let host = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.readable().await.unwrap();
            let _ = stream.write_all(&[b"HTTP/1.1 200 OK\r\n\r\n".into(), vec![b'a'; bytes]].concat()).await;
            std::future::pending::<()>().await;
        });
        let request = Request { timeout: Duration::from_millis(millis), ..get(&format!("http://{host}")) };
        assert_eq!(outside(&[host]).fetch(request).await.unwrap_err(), expected);
    }
}

#[tokio::test]
async fn a_certificate_must_be_trusted_and_bear_the_name() {
    let folder = tempfile::tempdir().unwrap();
    let (certificate, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
    let issued = rcgen::generate_simple_self_signed(["site.test".to_owned()]).unwrap();
    std::fs::write(&certificate, issued.cert.pem()).unwrap();
    std::fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
    let tls = pult_net::server_tls(&certificate, &key).unwrap();
    let listener = pult_net::Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), Some(tls)).unwrap();
    let port = parse_url(&listener.url()).unwrap().port().unwrap();
    let site = hyper_util::service::TowerToHyperService::new(axum::Router::new().fallback(async || "sealed"));
    tokio::spawn(listener.serve(site, Default::default(), Duration::ZERO));

    let (right, wrong) = (format!("site.test:{port}"), format!("other.test:{port}"));
    let wary = outside(&["*.test", "127.0.0.1"]);
    assert_eq!(wary.fetch(get(&right)).await.unwrap_err(), OutsideError::Unreachable(right.clone()));
    let trusting = wary.trusting(&certificate);
    assert_eq!(trusting.fetch(get(&right)).await.unwrap().text, "sealed");
    assert_eq!(trusting.fetch(get(&wrong)).await.unwrap_err(), OutsideError::Unreachable(wrong));
}

#[tokio::test]
async fn the_host_and_the_key_of_a_secret_url_are_secret() {
    let url = "https://Hidden.test?format=english&key=0123456789ab";
    let outside = Outside::new(&[""], &[("url".to_owned(), url.into())].into()).resolving(|_| Vec::new());
    assert_eq!(outside.scrub("english 0123456789ab"), "english [secret]");
    let refusal = outside.fetch(get(url)).await.unwrap_err().to_string();
    assert!(refusal.starts_with("the host [secret] is not allowed"), "{refusal}");
}
