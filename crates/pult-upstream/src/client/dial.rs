//! Opening a connection to a provider: directly or through the proxy, with TLS or without.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret as _;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use url::{Host, Url};

use super::connection::Connection;
use super::proxy::Proxy;
use crate::{Failure, ProxyFailure, Settings, SetupError};

/// The way to providers, which all of them share.
#[derive(Clone)]
pub struct Network {
    /// The system's authorities are loaded when first needed.
    trust: Arc<OnceCell<Arc<ClientConfig>>>,
    proxy: Option<Arc<Proxy>>,
}

impl Network {
    /// A file that was named is read at once, so that a mistake in it shows at the start.
    pub fn new(settings: &Settings) -> Result<Self, SetupError> {
        let config = settings.ca.as_deref().map(|path| pult_net::client_tls(Some(path))).transpose()?;
        let url = settings.proxy.as_ref().map(|url| url.expose_secret().trim()).filter(|url| !url.is_empty());
        let proxy = url.map(|url| Proxy::new(url, &settings.no_proxy)).transpose()?;
        Ok(Self { trust: Arc::new(OnceCell::new_with(config.map(Arc::new))), proxy: proxy.map(Arc::new) })
    }

    async fn connector(&self) -> Result<TlsConnector, Failure> {
        let load = async || match tokio::task::spawn_blocking(|| pult_net::client_tls(None)).await {
            Ok(Ok(config)) => Ok(Arc::new(config)),
            _ => Err(Failure::Tls),
        };
        self.trust.get_or_try_init(load).await.map(|config| Arc::clone(config).into())
    }
}

pub struct Origin {
    pub host: String,
    port: u16,
    secure: bool,
    /// Without the proxy if this host is exempt from it.
    network: Network,
}

impl Origin {
    pub fn new(url: &Url, network: &Network) -> Option<Self> {
        let (host, port) = (bare_host(url)?, url.port_or_known_default()?);
        let mut network = network.clone();
        network.proxy.take_if(|proxy| proxy.exempts(&host, port));
        let secure = url.scheme() == "https";
        (secure || url.scheme() == "http").then_some(Self { host, port, secure, network })
    }

    /// The proxy, if it reads the requests. With TLS it sees only a tunnel.
    pub fn forwarding_proxy(&self) -> Option<&Proxy> {
        self.network.proxy.as_deref().filter(|_| !self.secure)
    }

    /// The lookup, the tunnel and the handshake all count towards `patience`.
    pub async fn open(&self, patience: Duration) -> Result<Connection, Failure> {
        let connector = if self.secure { Some(self.network.connector().await?) } else { None };
        let deadline = Instant::now() + patience;
        let tcp = match &self.network.proxy {
            None => connect(&self.host, self.port, deadline).await?,
            Some(proxy) => (connect(&proxy.host, proxy.port, deadline).await)
                .map_err(|_| Failure::Proxy(ProxyFailure::Unreachable))?,
        };
        let Some(connector) = connector else { return Ok(Connection::new(Either::Left(tcp))) };
        let secure = async {
            let name = ServerName::try_from(self.host.clone()).map_err(|_| Failure::Misconfigured)?;
            let tcp = match &self.network.proxy {
                Some(proxy) => self.tunnel(proxy, tcp).await.map_err(Failure::Proxy)?,
                None => tcp,
            };
            connector.connect(name, tcp).await.map_err(|_| Failure::Tls)
        };
        let tls = timeout_at(deadline, secure).await.map_err(|_| Failure::ConnectTimedOut)??;
        Ok(Connection::new(Either::Right(Box::new(tls))))
    }

    async fn tunnel(&self, proxy: &Proxy, tcp: TcpStream) -> Result<TcpStream, ProxyFailure> {
        let Self { host, port, .. } = self;
        let to = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let request = format!("CONNECT {to} HTTP/1.1\r\nhost: {to}\r\n{}\r\n", proxy.authorization());
        let mut connection = Connection::new(Either::Left(tcp));
        let head = connection.exchange(&mut [IoSlice::new(request.as_bytes())]).await;
        match head.map_err(|_| ProxyFailure::Unreachable)?.status.as_u16() {
            200..300 => connection.into_tcp().ok_or(ProxyFailure::Unreachable),
            407 => Err(ProxyFailure::RefusedCredential),
            other => Err(ProxyFailure::Status(other)),
        }
    }
}

/// An IPv6 address comes without its brackets.
pub fn bare_host(url: &Url) -> Option<String> {
    Some(match url.host()? {
        Host::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    })
}

async fn connect(host: &str, port: u16, deadline: Instant) -> Result<TcpStream, Failure> {
    let mut failure = Failure::Unresolved;
    let found = timeout_at(deadline, lookup_host((host, port))).await.map_err(|_| failure)?;
    let mut addresses = found.map_err(|_| failure)?.peekable();
    while let Some(address) = addresses.next() {
        // An address that swallows packets must leave time for the next.
        let left = deadline.saturating_duration_since(Instant::now());
        let until = if addresses.peek().is_some() { deadline - left / 2 } else { deadline };
        let connected = timeout_at(until, TcpStream::connect(address)).await;
        failure = match connected.map(|tcp| tcp.and_then(|tcp| tcp.set_nodelay(true).map(|()| tcp))) {
            Ok(Ok(tcp)) => return Ok(tcp),
            Ok(Err(error)) => Failure::Unreachable(error.kind()),
            Err(_) => Failure::ConnectTimedOut,
        };
    }
    Err(failure)
}
