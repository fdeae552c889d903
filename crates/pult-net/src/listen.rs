//! Accepting connections, and letting them finish at shutdown.

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::rt::{Sleep, Timer};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::accept::accept;
use crate::eager::eagerly;
use crate::room::{Door, Seat};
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
    door: Door,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<Arc<ServerConfig>>) -> Result<Self, ListenError> {
        let bound = std::net::TcpListener::bind(address).and_then(|socket| {
            socket.set_nonblocking(true)?;
            // The standard backlog of 128 drops connections in a burst.
            rustix::net::listen(&socket, 4096)?;
            let (tls, door) = (tls.map(TlsAcceptor::from), Door::of_process());
            Ok(Self { address: socket.local_addr()?, socket, tls, door })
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
            let serve = move |stream, seat| serve_connection(Joined(stream), service.clone(), seat);
            return self.accept(stop, grace, serve).await;
        };
        self.accept(stop, grace, move |stream, seat| {
            let (tls, service) = (tls.clone(), service.clone());
            async move {
                if let Some(stream) = shake_hands(tls, stream, &seat.stop).await {
                    serve_connection(stream, service, seat).await;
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
        self.accept(stop, grace, move |stream, seat| {
            let (tls, service) = (TlsAcceptor::from(tls()), service.clone());
            async move {
                let Some(stream) = shake_hands(tls, stream, &seat.stop).await else { return };
                let presented = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                let certificate = presented.map(|own| ClientCertificate(own.clone().into_owned()));
                let service = service_fn(move |mut request: Request<Incoming>| {
                    if let Some(certificate) = &certificate {
                        request.extensions_mut().insert(certificate.clone());
                    }
                    service.call(request)
                });
                serve_connection(stream, service, seat).await;
            }
        })
        .await
    }

    async fn accept<F: Future<Output = ()> + Send + 'static>(
        self,
        stop: CancellationToken,
        grace: Duration,
        mut serve: impl FnMut(TcpStream, Arc<Seat>) -> F,
    ) -> io::Result<()> {
        let socket = tokio::net::TcpListener::from_std(self.socket)?;
        let mut connections = JoinSet::new();
        loop {
            let (stream, _) = tokio::select! {
                accepted = accept(&socket) => accepted,
                Some(_) = connections.join_next() => continue,
                () = stop.cancelled() => break,
            };
            // It fails only on a connection that is already dead, which the first read reports.
            let _ = stream.set_nodelay(true);
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, WRITE_STALL_MILLIS);
            // A child token has its own lock, which connections on different threads do not share.
            let Some(seat) = stop.run_until_cancelled(self.door.admit(stop.child_token())).await else {
                break;
            };
            connections.spawn(serve(stream, seat));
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

async fn serve_connection<I, S, B>(stream: I, service: S, seat: Arc<Seat>)
where
    I: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible>,
    B: http_body::Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
{
    let mut builder = http1::Builder::new();
    builder.timer(HeadTimer(Arc::clone(&seat))).header_read_timeout(HEAD_TIMEOUT);
    let own = Arc::clone(&seat);
    let service = service_fn(move |request: Request<Incoming>| {
        own.note_request();
        service.call(request)
    });
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    // A connection's error is the peer's affair: it hung up, or sent something that is not HTTP.
    if seat.stop.run_until_cancelled(eagerly(connection.as_mut())).await.is_none() && !seat.must_give_way() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// hyper sets its timer just when it begins to wait for a head, and tells of that in no other way.
struct HeadTimer(Arc<Seat>);

impl Timer for HeadTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        TokioTimer::new().sleep(duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        self.0.note_waiting(deadline - HEAD_TIMEOUT);
        TokioTimer::new().sleep_until(deadline)
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn Sleep>>, deadline: Instant) {
        self.0.note_waiting(deadline - HEAD_TIMEOUT);
        TokioTimer::new().reset(sleep, deadline);
    }

    fn now(&self) -> Instant {
        TokioTimer::new().now()
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

    use super::*;

    const GET: &str = "GET / HTTP/1.1\r\n\r\n";

    async fn send(address: SocketAddr, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    async fn is_answered(stream: &mut TcpStream) -> bool {
        let mut answer = [0; 512];
        let read = tokio::time::timeout(Duration::from_secs(30), stream.read(&mut answer));
        read.await.unwrap().is_ok() && answer.starts_with(b"HTTP/1.1 200")
    }

    #[tokio::test]
    async fn whoever_waits_without_a_request_gives_way_and_a_call_does_not() {
        let release = CancellationToken::new();
        let released = release.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let released = released.clone();
            async move {
                if request.uri() == "/slow" {
                    released.cancelled().await;
                }
                Ok::<_, Infallible>(Response::new(String::new()))
            }
        });
        let bound = Listener::bind(([127, 0, 0, 1], 0).into(), None).unwrap();
        let (address, listener) = (bound.address, Listener { door: Door::of_small_room(2), ..bound });
        tokio::spawn(listener.serve(service, CancellationToken::new(), Duration::ZERO));

        let mut call = send(address, "GET /slow HTTP/1.1\r\n\r\n").await;
        for text in ["", "GET / HT"] {
            let (mut waiting, mut newcomer) = (send(address, text).await, send(address, GET).await);
            assert!(is_answered(&mut newcomer).await && !is_answered(&mut waiting).await, "{text}");
            // It is now kept alive, and gives way in its turn.
            assert!(is_answered(&mut send(address, GET).await).await && !is_answered(&mut newcomer).await);
        }
        release.cancel();
        assert!(is_answered(&mut call).await);
    }
}
