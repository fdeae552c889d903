//! A forward proxy on loopback, through which the child meets the guard that native components meet.
//!
//! A connection carries one request or one tunnel, so each redirect is judged anew.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use pult_api::secret::{Sha256, random_secret};
use secrecy::{ExposeSecret as _, SecretString};
use tokio::io::{
    AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader, copy, copy_bidirectional,
};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;
use url::{Host, Position, Url};

use crate::outside::Guard;

/// The child's name for the gateway. It never resolves, and lfx does not rewrite it as it does loopback
/// addresses in a container.
pub(super) const GATEWAY_HOST: &str = "gateway.pult.invalid";
const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_HEADERS: usize = 100;
/// For reading a request's head, and for reaching its host.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Proxy {
    listener: TcpListener,
    /// Other users of the machine can reach loopback too.
    password: SecretString,
    rules: Arc<Rules>,
}

struct Rules {
    authorization: Sha256,
    guard: Guard,
    gateway: Option<(Url, SecretString)>,
}

/// A status, and a reason that libraries quote in their errors.
struct Denied(u16, String);

struct Head {
    method: String,
    url: Url,
    /// With their names in lower case.
    headers: Vec<(String, Vec<u8>)>,
}

impl Proxy {
    pub async fn bind(
        allowed_hosts: &[String],
        gateway_url: &str,
        key: Option<SecretString>,
    ) -> io::Result<Self> {
        let password = random_secret("");
        let basic =
            base64::engine::general_purpose::STANDARD.encode(format!("pult:{}", password.expose_secret()));
        let rules = Rules {
            authorization: Sha256::of(format!("Basic {basic}")),
            guard: Guard::new(allowed_hosts),
            gateway: Url::parse(gateway_url).ok().zip(key),
        };
        Ok(Self {
            listener: TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
            password,
            rules: Arc::new(rules),
        })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("http://pult:{}@{}", self.password.expose_secret(), self.listener.local_addr()?))
    }

    pub async fn serve(self) {
        let mut connections = JoinSet::new();
        loop {
            let (client, _) = pult_net::accept(&self.listener).await;
            connections.spawn(relay(client, Arc::clone(&self.rules)));
            while connections.try_join_next().is_some() {}
        }
    }
}

async fn relay(client: TcpStream, rules: Arc<Rules>) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    let opened = timeout(PATIENCE, rules.open(&mut client)).await;
    let (head, mut server) = match opened
        .unwrap_or_else(|_| Err(Denied(504, "the host does not answer".into())))
    {
        Ok(opened) => opened,
        Err(Denied(status, reason)) => {
            let length = reason.len();
            let head = format!("HTTP/1.1 {status} {reason}\r\nconnection: close\r\ncontent-length: {length}");
            client.write_all(format!("{head}\r\n\r\n{reason}").as_bytes()).await?;
            client.shutdown().await?;
            // To close with a body unread would reset the connection, and lose the reason.
            return timeout(PATIENCE, copy(&mut client, &mut tokio::io::sink())).await?.map(drop);
        }
    };
    server.set_nodelay(true)?;
    if head.method == "CONNECT" {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        return copy_bidirectional(&mut client, &mut server).await.map(drop);
    }
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (tokio::io::split(client), server.split());
    let send = async {
        to_server.write_all(&head.for_server()).await?;
        let length = head.header("content-length").and_then(|it| str::from_utf8(it).ok()?.parse().ok());
        copy(&mut (&mut from_client).take(length.unwrap_or(0)), &mut to_server).await?;
        // Whatever follows is a hang-up, or a request that may be meant for another host.
        from_client.read(&mut [0]).await.map(drop)
    };
    tokio::select! {
        biased;
        received = copy(&mut from_server, &mut to_client) => received.map(drop),
        sent = send => sent,
    }
}

impl Rules {
    async fn open(&self, client: &mut BufReader<TcpStream>) -> Result<(Head, TcpStream), Denied> {
        let mut head =
            Head::read(client).await.ok_or_else(|| Denied(400, "not a request for a proxy".into()))?;
        if head.header("proxy-authorization").map(Sha256::of) != Some(self.authorization) {
            return Err(Denied(407, "the proxy's password is wrong".into()));
        }
        if head.header("transfer-encoding").is_some() {
            return Err(Denied(411, "a request's body needs a length".into()));
        }
        let addresses = match &self.gateway {
            Some((gateway, key)) if head.is_for_gateway() => {
                head.url = format!("{}{}", gateway.as_str().trim_end_matches('/'), head.url.path())
                    .parse()
                    .map_err(|_| Denied(400, "not a path at the gateway".into()))?;
                head.headers.retain(|(name, _)| name != "authorization");
                head.headers.push(("authorization".into(), format!("Bearer {}", key.expose_secret()).into()));
                resolve(&head.url).await?
            }
            _ => {
                self.guard.check_url(&head.url).map_err(refused)?;
                self.guard.passing(resolve(&head.url).await?).map_err(refused)?
            }
        };
        let server = TcpStream::connect(&*addresses).await;
        Ok((head, server.map_err(|_| Denied(502, "the host cannot be reached".into()))?))
    }
}

fn refused(refusal: impl std::fmt::Display) -> Denied {
    Denied(403, format!("the host {refusal}"))
}

async fn resolve(url: &Url) -> Result<Vec<SocketAddr>, Denied> {
    let port = url.port_or_known_default().unwrap_or_default();
    let found = match url.host() {
        Some(Host::Domain(name)) => lookup_host((name, port)).await.ok().map(Iterator::collect),
        Some(Host::Ipv4(address)) => Some(vec![(address, port).into()]),
        Some(Host::Ipv6(address)) => Some(vec![(address, port).into()]),
        None => None,
    };
    found.ok_or_else(|| Denied(502, "the host is not found".into()))
}

impl Head {
    async fn read(client: &mut BufReader<TcpStream>) -> Option<Self> {
        let (mut source, mut bytes) = (client.take(MAX_HEAD_BYTES), Vec::new());
        while !bytes.ends_with(b"\r\n\r\n") {
            source.read_until(b'\n', &mut bytes).await.ok().filter(|&count| count > 0)?;
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(&bytes).ok()?;
        let url = match (request.method?, request.path?) {
            ("CONNECT", authority) => Url::parse(&format!("https://{authority}")).ok()?,
            (_, target) => Url::parse(target).ok().filter(|url| url.scheme() == "http")?,
        };
        let headers =
            request.headers.iter().map(|it| (it.name.to_ascii_lowercase(), it.value.to_vec())).collect();
        Some(Self { method: request.method?.into(), url, headers })
    }

    fn header(&self, wanted: &str) -> Option<&[u8]> {
        self.headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| &**value)
    }

    /// The gateway's port may serve the control plane too.
    fn is_for_gateway(&self) -> bool {
        self.method == "POST"
            && self.url.host_str() == Some(GATEWAY_HOST)
            && matches!(self.url.path(), "/v1/chat/completions" | "/v1/responses" | "/v1/embeddings")
    }

    fn for_server(&self) -> Vec<u8> {
        let (host, path) = (
            &self.url[Position::BeforeHost..Position::AfterPort],
            &self.url[Position::BeforePath..Position::AfterQuery],
        );
        let mut bytes =
            format!("{} {path} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n", self.method).into_bytes();
        for (name, value) in &self.headers {
            if !matches!(&**name, "host" | "connection" | "keep-alive") && !name.starts_with("proxy-") {
                bytes.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
            }
        }
        bytes.extend(b"\r\n");
        bytes
    }
}

#[cfg(test)]
mod tests;
