use axum::Router;
use axum::http::{HeaderMap, Uri};

use super::*;

/// Answers with what it was sent.
async fn mirror() -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    let reflect = async |uri: Uri, headers: HeaderMap, body: String| format!("saw {uri} {headers:?} {body}");
    tokio::spawn(axum::serve(listener, Router::new().fallback(reflect)).into_future());
    address
}

struct Client {
    proxy: SocketAddr,
    authorization: String,
}

impl Client {
    async fn start(allowed: &[String], gateway: SocketAddr) -> Self {
        let proxy = Proxy::bind(allowed, &format!("http://{gateway}"), Some("the key".into())).await.unwrap();
        let basic = base64::engine::general_purpose::STANDARD
            .encode(format!("pult:{}", proxy.password.expose_secret()));
        let client =
            Self { proxy: proxy.listener.local_addr().unwrap(), authorization: format!("Basic {basic}") };
        tokio::spawn(proxy.serve());
        client
    }

    async fn send(&self, line: &str, rest: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(self.proxy).await.unwrap(), String::new());
        let request = format!("{line} HTTP/1.1\r\nProxy-Authorization: {}\r\n{rest}", self.authorization);
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }
}

#[tokio::test]
async fn only_allowed_hosts_are_reached_and_they_see_no_credential() {
    let (allowed, other) = (mirror().await, mirror().await);
    let client = Client::start(&[allowed.to_string()], other).await;

    let answer = client.send(&format!("POST http://{allowed}/a?b=c"), "Content-Length: 4\r\n\r\nbody").await;
    assert!(answer.contains("saw /a?b=c") && answer.ends_with(" body"), "{answer}");
    assert!(!answer.contains("authorization"), "{answer}");
    let inner = "\r\nGET /inner HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
    assert!(client.send(&format!("CONNECT {allowed}"), inner).await.contains("saw /inner"));

    for line in [format!("GET http://{other}/"), format!("CONNECT {other}")] {
        let answer = client.send(&line, "\r\n").await;
        assert!(answer.starts_with("HTTP/1.1 403") && answer.contains("allowedHosts"), "{answer}");
    }
    assert!(client.send("GET /", "\r\n").await.starts_with("HTTP/1.1 400"));
}

#[tokio::test]
async fn a_listed_name_is_judged_again_by_its_address() {
    let mirror = mirror().await;
    let client = Client::start(&["localhost".into()], mirror).await;
    let answer = client.send(&format!("GET http://localhost:{}/", mirror.port()), "\r\n").await;
    assert!(answer.contains("is not at a public address"), "{answer}");
}

#[test]
fn only_the_addresses_that_pass_are_kept() {
    let [listed, other] = ["127.0.0.1:81", "127.0.0.2:81"].map(|it| it.parse::<SocketAddr>().unwrap());
    let guard = Guard::new(&[listed.to_string()]);
    assert_eq!(guard.passing(vec![other, listed]), Ok(vec![listed]));
    assert!(matches!(guard.passing(vec![other]).map_err(refused), Err(Denied(403, _))));
}

#[tokio::test]
async fn the_key_goes_only_to_the_gateways_models_and_only_for_the_child() {
    let mut client = Client::start(&[], mirror().await).await;
    let call = async |client: &Client, path| {
        client
            .send(&format!("POST http://{GATEWAY_HOST}{path}"), "Authorization: Bearer unused\r\n\r\n")
            .await
    };
    let answer = call(&client, "/v1/embeddings").await;
    assert!(answer.contains("Bearer the key") && !answer.contains("unused"), "{answer}");
    assert!(call(&client, "/v1/../readyz").await.starts_with("HTTP/1.1 403"));
    client.authorization = "Basic cHVsdDo=".into();
    assert!(call(&client, "/v1/embeddings").await.starts_with("HTTP/1.1 407"));
}
