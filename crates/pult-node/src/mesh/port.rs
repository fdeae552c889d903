//! Connections to and from a mesh port.
//!
//! Each is wrapped in TLS under throwaway keys. That proves nothing, and no link relies on it. It hides the
//! signals from onlookers, and lets a proxy route the connection by its server name.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use pult_api::fleet::mesh::PeerAddress;
use pult_api::secret::random_secret;
use rustix::net::sockopt;
use rustls::pki_types::ServerName;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::link::{Identity, Stream, frame, tls};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const MOST_HANDSHAKES: usize = 1024;
const BACKLOG: u32 = 4096;
/// The kernel drops a peer that takes no data for this long.
const WRITE_STALL_MILLIS: u32 = 60_000;

static WRAPPING: LazyLock<Result<(TlsConnector, TlsAcceptor), rustls::Error>> = LazyLock::new(|| {
    let identity = Identity::of(&random_secret(""))?;
    Ok((tls::connector(&identity)?, tls::acceptor(&identity)?))
});

fn wrapping() -> io::Result<&'static (TlsConnector, TlsAcceptor)> {
    WRAPPING.as_ref().map_err(|error| io::Error::other(error.clone()))
}

pub async fn connect(address: &PeerAddress) -> io::Result<Stream> {
    let handshake = wrapping()?.0.connect(server_name(address)?, connect_tcp(address).await?);
    let stream = frame::within(CONNECT_LIMIT, handshake).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => {
            io::Error::other("this is not a mesh port; the API's address goes in --control-plane")
        }
        _ => error,
    })?;
    Ok(Box::new(stream))
}

pub async fn connect_tcp(address: &PeerAddress) -> io::Result<TcpStream> {
    frame::within(CONNECT_LIMIT, TcpStream::connect((address.host(), address.port()))).await.and_then(tuned)
}

pub fn server_name(address: &PeerAddress) -> io::Result<ServerName<'static>> {
    ServerName::try_from(address.host().to_owned()).map_err(io::Error::other)
}

fn tuned(socket: TcpStream) -> io::Result<TcpStream> {
    socket.set_nodelay(true)?;
    sockopt::set_tcp_user_timeout(&socket, WRITE_STALL_MILLIS)?;
    Ok(socket)
}

pub struct Port(TcpListener);

impl Port {
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG).map(Self)
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Hands each connection to `take`, which must not block. It never returns.
    pub async fn serve(self, take: impl Fn(Stream, SocketAddr) + Clone + Send + 'static) {
        let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES.min(pult_net::most_descriptors() / 8)));
        while let Ok(slot) = Arc::clone(&handshakes).acquire_owned().await {
            let (socket, from) = pult_net::accept(&self.0).await;
            let take = take.clone();
            tokio::spawn(async move {
                let handshake = async { wrapping()?.1.accept(tuned(socket)?).await };
                match frame::within(CONNECT_LIMIT, handshake).await {
                    Ok(stream) => take(Box::new(stream), from),
                    Err(error) => tracing::debug!("a connection to the mesh port came to nothing: {error}"),
                }
                drop(slot);
            });
        }
    }
}
