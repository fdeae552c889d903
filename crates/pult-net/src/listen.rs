//! Accepting connections, and letting them finish at shutdown.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::accept::{accept, most_descriptors, warn_seldom};
use crate::eager::eagerly;
use crate::{ClientCertificate, Joined};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Covers the wait for a request's head, so it also ends idle connections. It is longer than the
/// 60 s for which common load balancers keep them.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
/// The kernel drops a peer that takes no data for this long, which frees all that its call holds.
const WRITE_STALL_MILLIS: u32 = 60_000;

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("{0} is already in use; stop what listens there, or choose another address with --listen")]
    InUse(SocketAddr),
    #[error("cannot listen on {address}: {cause}")]
    Other { address: SocketAddr, cause: io::Error },
}

/// A bound port. Connections queue from the moment of binding.
pub struct Listener {
    socket: std::net::TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<Arc<ServerConfig>>) -> Result<Self, ListenError> {
        let bound = std::net::TcpListener::bind(address).and_then(|socket| {
            socket.set_nonblocking(true)?;
            // The standard backlog of 128 drops connections in a burst.
            rustix::net::listen(&socket, 4096)?;
            Ok(Self { address: socket.local_addr()?, socket, tls: tls.map(TlsAcceptor::from) })
        });
        bound.map_err(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => ListenError::InUse(address),
            _ => ListenError::Other { address, cause },
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where this machine reaches the listener.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(match address {
                SocketAddr::V4(_) => std::net::Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => std::net::Ipv6Addr::LOCALHOST.into(),
            });
        }
        format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" })
    }

    /// Serves until `stop`, then gives open requests `grace` to finish and ends the rest.
    pub async fn serve<S, B>(self, service: S, stop: CancellationToken, grace: Duration) -> io::Result<()>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Clone + Send + 'static,
        S::Future: Send,
        B: http_body::Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        let Some(tls) = self.tls.clone() else {
            let serve = move |stream, stop| serve_connection(Joined(stream), service.clone(), stop);
            return self.accept(stop, grace, serve).await;
        };
        self.accept(stop, grace, move |stream, stop| {
            let (tls, service) = (tls.clone(), service.clone());
            async move {
                if let Some(stream) = shake_hands(tls, stream, &stop).await {
                    serve_connection(stream, service, stop).await;
                }
            }
        })
        .await
    }

    /// The same with TLS settings that may change. A request carries the [`ClientCertificate`], if there is one.
    pub async fn serve_mutual<S, B>(
        self,
        tls: impl Fn() -> Arc<ServerConfig>,
        service: S,
        stop: CancellationToken,
        grace: Duration,
    ) -> io::Result<()>
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Clone + Send + 'static,
        S::Future: Send,
        B: http_body::Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        self.accept(stop, grace, move |stream, stop| {
            let (tls, service) = (TlsAcceptor::from(tls()), service.clone());
            async move {
                let Some(stream) = shake_hands(tls, stream, &stop).await else { return };
                let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                let certificate = presented.map(|own| ClientCertificate(own.clone().into_owned()));
                let service = service_fn(move |mut request: Request<Incoming>| {
                    if let Some(certificate) = &certificate {
                        request.extensions_mut().insert(certificate.clone());
                    }
                    service.call(request)
                });
                serve_connection(stream, service, stop).await;
            }
        })
        .await
    }

    async fn accept<F: Future<Output = ()> + Send + 'static>(
        self,
        stop: CancellationToken,
        grace: Duration,
        mut serve: impl FnMut(TcpStream, CancellationToken) -> F,
    ) -> io::Result<()> {
        let socket = tokio::net::TcpListener::from_std(self.socket)?;
        let mut connections = JoinSet::new();
        // The rest is for the database, the snapshot and the control plane, without which no key can be revoked.
        let most = most_descriptors() / 4 * 3;
        loop {
            let has_room = connections.len() < most;
            if !has_room {
                warn_seldom(format_args!("{most} are open, and more need a higher limit of open files"));
            }
            let (stream, _) = tokio::select! {
                accepted = accept(&socket), if has_room => accepted,
                Some(_) = connections.join_next() => continue,
                () = stop.cancelled() => break,
            };
            // It fails only on a connection that is already dead, which the first read reports.
            let _ = stream.set_nodelay(true);
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, WRITE_STALL_MILLIS);
            // A child token has its own lock, which connections on different threads do not share.
            connections.spawn(serve(stream, stop.child_token()));
        }
        drop(socket);
        let _ = tokio::time::timeout(grace, async { while connections.join_next().await.is_some() {} }).await;
        connections.shutdown().await;
        Ok(())
    }
}

async fn shake_hands(
    tls: TlsAcceptor,
    stream: TcpStream,
    stop: &CancellationToken,
) -> Option<tokio_rustls::server::TlsStream<TcpStream>> {
    stop.run_until_cancelled(tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream))).await?.ok()?.ok()
}

async fn serve_connection<I, S, B>(stream: I, service: S, stop: CancellationToken)
where
    I: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible>,
    B: http_body::Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
{
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    // A connection's error is the peer's affair: it hung up, or sent something that is not HTTP.
    if stop.run_until_cancelled(eagerly(connection.as_mut())).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
