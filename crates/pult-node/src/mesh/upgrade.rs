//! A connection through the API's own port, by HTTP Upgrade.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use pult_api::fleet::mesh::PeerAddress;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::port::{connect_tcp, server_name};
use crate::link::{SetupError, Stream};

pub const LINK_PATH: &str = "/control-plane/link";
pub const LINK_PROTOCOL: &str = "pult-link";
const MOST_HEAD_BYTES: usize = 16 * 1024;

pub struct Api {
    address: PeerAddress,
    request: String,
    tls: Option<TlsConnector>,
}

impl Api {
    pub fn new(url: &Url, ca: Option<&Path>) -> Result<Self, SetupError> {
        let (Some(host), Some(port), "") = (url.host_str(), url.port_or_known_default(), url.username())
        else {
            return Err(SetupError::Url);
        };
        let tls = match url.scheme() {
            "https" => Some(Arc::new(pult_net::client_tls(ca)?).into()),
            "http" => None,
            _ => return Err(SetupError::Url),
        };
        let prefix = url.path().trim_end_matches('/').trim_end_matches(pult_api::API_ROOT);
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        let request = format!(
            "GET {prefix}{LINK_PATH} HTTP/1.1\r\nHost: {authority}\r\nConnection: upgrade\r\nUpgrade: {LINK_PROTOCOL}\r\n\r\n"
        );
        Ok(Self { address: format!("{host}:{port}").parse().map_err(|_| SetupError::Url)?, request, tls })
    }

    pub async fn connect(&self) -> io::Result<Stream> {
        let socket = connect_tcp(&self.address).await?;
        let mut stream: Stream = match &self.tls {
            Some(tls) => Box::new(tls.connect(server_name(&self.address)?, socket).await?),
            None => Box::new(socket),
        };
        stream.write_all(self.request.as_bytes()).await?;
        stream.flush().await?;
        match read_status(&mut stream).await? {
            101 => Ok(stream),
            426 => Err(io::Error::other("a proxy on the way does not pass HTTP Upgrade on")),
            404 => Err(io::Error::other("this is not the API of a control plane (HTTP 404)")),
            status => Err(io::Error::other(format!("the server answers HTTP {status}"))),
        }
    }
}

/// After its head the server waits for the node, so no read takes bytes of the link.
async fn read_status(stream: &mut Stream) -> io::Result<u16> {
    let mut head = Vec::with_capacity(512);
    while head.len() < MOST_HEAD_BYTES && stream.read_buf(&mut head).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(&head), response.code) {
            (Ok(httparse::Status::Complete(_)), Some(status)) => return Ok(status),
            (Ok(_), _) => {}
            (Err(_), _) => break,
        }
    }
    Err(io::Error::other("the answer is not HTTP; check the scheme, and give a mesh port as --mesh-peer"))
}

impl fmt::Display for Api {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }
}
