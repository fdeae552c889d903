//! One connection to a provider.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf as _, BytesMut};
use pult_net::TlsError;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::AsyncWrite as _;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::Failure;
use super::framing::Head;

/// For each of a host's addresses, and again for the handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Also the most that a stream reads ahead of a slow caller.
const READ_BYTES: usize = 16 << 10;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// The authorities that vouch for providers. The system's are loaded when first needed.
pub struct Trust(OnceCell<Arc<ClientConfig>>);

impl Trust {
    /// A file that was named is read at once, so that a mistake in it shows at the start.
    pub fn new(extra_authorities: Option<&Path>) -> Result<Self, TlsError> {
        let config = extra_authorities.map(|path| pult_net::client_tls(Some(path))).transpose()?;
        Ok(Self(OnceCell::new_with(config.map(Arc::new))))
    }

    async fn connector(&self) -> Option<TlsConnector> {
        let load = async || match tokio::task::spawn_blocking(|| pult_net::client_tls(None)).await {
            Ok(Ok(config)) => Ok(Arc::new(config)),
            _ => Err(()),
        };
        self.0.get_or_try_init(load).await.ok().map(|config| Arc::clone(config).into())
    }
}

pub struct Origin {
    pub host: String,
    pub port: u16,
    /// Absent for plain HTTP.
    pub trust: Option<Arc<Trust>>,
}

impl Origin {
    async fn connect(&self) -> Result<TcpStream, Failure> {
        let mut failure = Failure::Unresolved;
        for address in lookup_host((self.host.as_str(), self.port)).await.map_err(|_| failure)? {
            failure = match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => Failure::Unreachable(error.kind()),
                Err(_) => Failure::TimedOut,
            };
        }
        Err(failure)
    }
}

pub struct Connection {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    /// Read, and not yet decoded.
    pub input: BytesMut,
}

impl Connection {
    pub async fn open(origin: &Origin) -> Result<Self, Failure> {
        let tcp = origin.connect().await?;
        tcp.set_nodelay(true).map_err(|error| Failure::Unreachable(error.kind()))?;
        let stream = match &origin.trust {
            None => Either::Left(tcp),
            Some(trust) => {
                let name = ServerName::try_from(origin.host.clone()).map_err(|_| Failure::Misconfigured)?;
                let handshake = trust.connector().await.ok_or(Failure::Tls)?.connect(name, tcp);
                let tls = timeout(CONNECT_TIMEOUT, handshake).await.map_err(|_| Failure::TimedOut)?;
                Either::Right(Box::new(tls.map_err(|_| Failure::Tls)?))
            }
        };
        Ok(Self { stream, input: BytesMut::with_capacity(READ_BYTES) })
    }

    /// Whether it has been silent while idle. This asks the runtime, and costs no system call.
    pub fn is_quiet(&mut self) -> bool {
        self.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    /// Sends a request and reads the head of its answer. It listens while it sends, since a server
    /// may refuse a large body early and then read no more.
    pub async fn exchange(&mut self, mut unsent: &mut [IoSlice<'_>]) -> Result<Head, Failure> {
        let mut sent = None;
        poll_fn(|cx| {
            if sent.is_none()
                && let Poll::Ready(outcome) = self.poll_send(cx, &mut unsent)
            {
                sent = Some(outcome.is_ok());
            }
            loop {
                if !matches!(ready!(self.poll_fill(cx)), Ok(1..)) {
                    return Poll::Ready(Err(if self.input.is_empty() {
                        Failure::Closed
                    } else {
                        Failure::BrokeOff
                    }));
                }
                while let Some((mut head, length)) = Head::parse(&self.input)? {
                    self.input.advance(length);
                    if !head.status.is_informational() {
                        head.reusable &= sent == Some(true);
                        return Poll::Ready(Ok(head));
                    }
                }
                if self.input.len() > MAX_HEAD_BYTES {
                    return Poll::Ready(Err(Failure::TooLarge));
                }
            }
        })
        .await
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, unsent: &mut &mut [IoSlice<'_>]) -> Poll<io::Result<()>> {
        while !unsent.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => IoSlice::advance_slices(unsent, written),
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// Reads more into `input`. Zero is the end.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.input.reserve(if self.input.is_empty() { READ_BYTES } else { 1 });
        tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input)
    }
}
