//! What providers and proxies are sent.

use pult_api::snapshot::Adapter::{Anthropic, AzureOpenai, Echo, Openai};

use super::mock::{Mock, first_line, header, reply};
use super::*;
use crate::{ProxyFailure, list_models};

const CHAT: &str = "/chat/completions";

#[tokio::test]
async fn each_adapter_has_its_path_and_its_credential_header() {
    let mock = Mock::start();
    for (adapter, version, path, line, name) in [
        (Openai, None, CHAT, "POST /v1/chat/completions", "authorization"),
        (Anthropic, None, "/messages?beta=true", "POST /v1/messages?beta=true", "x-api-key"),
        (AzureOpenai, None, CHAT, "POST /openai/v1/chat/completions", "api-key"),
        (
            AzureOpenai,
            Some("7"),
            CHAT,
            "POST /openai/deployments/org%2Fup/chat/completions?api-version=7",
            "api-key",
        ),
    ] {
        let entry =
            ProviderEntry { api_version: version.map(Into::into), ..provider(adapter, &mock.url("http")) };
        assert_eq!(ask(&only(entry, &Settings::default()), "m", path).await.unwrap(), "{}");
        let request = mock.take_requests().remove(0);
        assert_eq!(first_line(&request), line);
        let prefix = if adapter == Openai { "Bearer " } else { "" };
        assert_eq!(header(&request, name), [format!("{prefix}{CREDENTIAL}")]);
        assert_eq!(request.matches(CREDENTIAL).count(), 1);
        assert_eq!(header(&request, "anthropic-version").len(), usize::from(adapter == Anthropic));
        assert_eq!(header(&request, "x-request-id"), ["req-1"]);
        assert!(request.ends_with("\r\n\r\n{}"));
    }
}

#[tokio::test]
async fn headers_and_types_pass_both_ways_on_one_connection() {
    let mock = Mock::start();
    mock.answer(|_| "HTTP/1.1 200 OK\r\nContent-Type: audio/mpeg\r\nContent-Length: 3\r\n\r\nID3".into());
    let offers = only(provider(Anthropic, &mock.url("http")), &Settings::default());
    for (version, sent) in [("2030-01-01", "2030-01-01"), ("1\r\nx-api-key: other", "2023-06-01")] {
        let headers = [("anthropic-version", version.as_bytes()), ("anthropic-beta", b"a,b")];
        let call =
            Call { content_type: b"multipart/form-data; boundary=Ab", headers: &headers, ..call("/x") };
        let answer = attempt(&offers, "m").send(call).await.unwrap();
        assert_eq!((answer.streams, answer.content_type.unwrap().as_bytes()), (None, &b"audio/mpeg"[..]));
        assert_eq!(answer.body.read_to_end(9, std::time::Duration::from_secs(20)).await.unwrap(), b"ID3");
        let request = mock.take_requests().remove(0);
        assert_eq!(header(&request, "anthropic-version"), [sent]);
        assert_eq!(header(&request, "anthropic-beta"), ["a,b"]);
        assert_eq!(header(&request, "x-api-key"), [CREDENTIAL]);
        assert_eq!(header(&request, "content-type"), ["multipart/form-data; boundary=Ab"]);
    }
    assert_eq!(*mock.connections.lock(), 1);
}

#[tokio::test]
async fn a_head_and_a_body_may_outgrow_the_read_buffer() {
    let (mock, body) = (Mock::start(), "0123456789".repeat(10_000));
    let answer = reply(200, &body).replacen("\r\n", &format!("\r\nx-long: {}\r\n", "a".repeat(40_000)), 1);
    mock.answer(move |_| answer.clone());
    let offers = only(provider(Openai, &mock.url("http")), &Settings::default());
    let (one, other) = tokio::join!(ask(&offers, "m", CHAT), ask(&offers, "m", CHAT));
    assert!(one.unwrap() == body && other.unwrap() == body);
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_when_named() {
    let (mock, certificate) = Mock::secure();
    for (ca, expected) in [(None, Err(Failure::Tls)), (Some(certificate.path().into()), Ok("{}".into()))] {
        let offers = only(provider(Openai, &mock.url("https")), &Settings { ca, ..Settings::default() });
        assert_eq!(ask(&offers, "m", CHAT).await, expected);
    }
}

#[tokio::test]
async fn a_handshake_that_hangs_meets_the_connect_timeout() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut entry = provider(Openai, &format!("https://{}", silent.local_addr().unwrap()));
    entry.timeouts.connect_seconds = Some(0.05);
    assert_eq!(ask(&only(entry, &Settings::default()), "m", CHAT).await, Err(Failure::ConnectTimedOut));
}

fn through(proxy: &Mock) -> Settings {
    Settings { proxy: Some(format!("http://ann:hunter%402@{}", proxy.address).into()), ..Settings::default() }
}

#[tokio::test]
async fn https_goes_through_one_tunnel_that_hides_each_side_from_the_other() {
    let ((mock, certificate), proxy) = (Mock::secure(), Mock::start());
    proxy.answer(|_| "HTTP/1.1 200 Connection established\r\n\r\n".into());
    let settings = Settings { ca: Some(certificate.path().into()), ..through(&proxy) };
    let offers = only(provider(Openai, &mock.url("https")), &settings);
    for _ in 0..2 {
        assert_eq!(ask(&offers, "m", CHAT).await.unwrap(), "{}");
    }
    let [tunnel] = proxy.take_requests().try_into().unwrap();
    assert_eq!(first_line(&tunnel), format!("CONNECT {}", mock.address));
    assert_eq!(header(&tunnel, "proxy-authorization"), ["Basic YW5uOmh1bnRlckAy"]);
    assert!(!tunnel.contains(CREDENTIAL));
    let request = mock.take_requests().remove(0);
    assert_eq!(first_line(&request), "POST /v1/chat/completions");
    assert!(!request.contains("proxy"));
}

#[tokio::test]
async fn plain_http_goes_to_the_proxy_in_absolute_form_unless_exempt() {
    let (mock, proxy) = (Mock::start(), Mock::start());
    ask(&only(provider(Openai, &mock.url("http")), &through(&proxy)), "m", CHAT).await.unwrap();
    let request = proxy.take_requests().remove(0);
    assert_eq!(first_line(&request), format!("POST http://{}/v1/chat/completions", mock.address));
    assert_eq!(header(&request, "proxy-authorization"), ["Basic YW5uOmh1bnRlckAy"]);
    assert_eq!(*mock.connections.lock(), 0);

    let settings = Settings { no_proxy: vec!["127.0.0.0/8".into()], ..through(&proxy) };
    ask(&only(provider(Openai, &mock.url("http")), &settings), "m", CHAT).await.unwrap();
    assert!(!mock.take_requests()[0].contains("proxy") && proxy.take_requests().is_empty());
    assert!(!format!("{settings:?}").contains("hunter"));
}

#[tokio::test]
async fn a_failing_proxy_is_named_as_the_cause_and_never_bypassed() {
    let mock = Mock::start();
    for (scheme, status, expected) in [
        ("https", None, ProxyFailure::Unreachable),
        ("http", None, ProxyFailure::Unreachable),
        ("https", Some(407), ProxyFailure::RefusedCredential),
        ("http", Some(407), ProxyFailure::RefusedCredential),
        ("https", Some(403), ProxyFailure::Status(403)),
    ] {
        let proxy = if status.is_some() { Mock::start() } else { Mock::closed() };
        proxy.answer(move |_| reply(status.unwrap(), "no"));
        let offers = only(provider(Openai, &mock.url(scheme)), &through(&proxy));
        assert_eq!(ask(&offers, "m", CHAT).await, Err(Failure::Proxy(expected)));
    }
    assert_eq!(*mock.connections.lock(), 0);
}

async fn list(entry: ProviderEntry) -> Result<Vec<String>, Failure> {
    list_models(&entry, Some(&CREDENTIAL.into()), &Network::new(&Settings::default()).unwrap()).await
}

#[tokio::test]
async fn each_adapter_lists_its_models() {
    let mock = Mock::start();
    mock.answer(|request| match request.contains("after_id") {
        true => reply(200, r#"{"data":[{"id":"a"}],"has_more":false,"last_id":"a"}"#),
        false => reply(200, r#"{"data":[{"id":"c","x":1},{"id":"b&b"}],"has_more":true,"last_id":"b&b"}"#),
    });
    let url = mock.url("http");
    assert_eq!(list(provider(Openai, &url)).await.unwrap(), ["b&b", "c"]);
    assert_eq!(list(provider(Anthropic, &url)).await.unwrap(), ["a", "b&b", "c"]);
    let dated = ProviderEntry { api_version: Some("7".into()), ..provider(AzureOpenai, &url) };
    assert_eq!(list(dated).await.unwrap(), ["b&b", "c"]);
    assert_eq!(list(provider(Echo, &url)).await.unwrap(), ["echo"]);
    assert_eq!(
        mock.take_requests().iter().map(|request| first_line(request)).collect::<Vec<_>>(),
        [
            "GET /v1/models",
            "GET /v1/models?limit=1000",
            "GET /v1/models?limit=1000&after_id=b%26b",
            "GET /openai/models?api-version=7"
        ]
    );
}

#[tokio::test]
async fn a_list_that_is_wrong_or_endless_is_refused() {
    let mock = Mock::start();
    let many: Vec<_> = (0..10_001).map(|id| format!(r#"{{"id":"{id}"}}"#)).collect();
    for (answer, expected) in [
        (reply(200, r#"{"data":null}"#), Ok(Vec::new())),
        (reply(200, r#"{"error":"no"}"#), Err(Failure::Malformed)),
        (reply(200, "<html>"), Err(Failure::Malformed)),
        (reply(401, CREDENTIAL), Err(Failure::RefusedCredential)),
        (reply(400, "{}"), Err(Failure::Status(400))),
        (reply(200, r#"{"data":[{"id":"a"}],"has_more":true,"last_id":"a"}"#), Err(Failure::TooLarge)),
        (reply(200, &format!(r#"{{"data":[{}]}}"#, many.join(","))), Err(Failure::TooLarge)),
    ] {
        mock.answer(move |_| answer.clone());
        assert_eq!(list(provider(Anthropic, &mock.url("http"))).await, expected);
    }
}
