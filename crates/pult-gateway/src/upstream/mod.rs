//! A small HTTP/1.1 client for calling providers.
//!
//! A general client runs each connection in a task of its own and hands over one chunk at a time.
//! This one runs in the caller's task, writes a body's pieces without joining them, and decodes all
//! that one read brought. It only ever sends a `POST` of known length; `httparse` reads the answer's head.

mod answer;
mod connection;
mod framing;
mod pool;

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::{Duration, Instant};

use secrecy::{ExposeSecret as _, SecretString};
use smallvec::SmallVec;
use url::{Host, Position, Url};

pub use self::answer::{Answer, AnswerBody, Progress};
pub use self::connection::Trust;
use self::connection::{Connection, Origin};
use self::pool::Pool;
use crate::headers::RequestId;

/// A connection that the provider closed while it lay idle fails within a round trip. One that fails
/// later may have been acted on, and a second try could run the call twice.
const STALE_WINDOW: Duration = Duration::from_secs(1);

/// What went wrong with a provider. It holds no text from outside, so neither an address nor a
/// credential can travel in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("has a host name that cannot be resolved")]
    Unresolved,
    #[error("cannot be reached ({0})")]
    Unreachable(io::ErrorKind),
    #[error("has a certificate that is not trusted, or does not speak TLS")]
    Tls,
    #[error("closed the connection without an answer")]
    Closed,
    #[error("broke off its answer")]
    BrokeOff,
    #[error("did not answer in time")]
    TimedOut,
    #[error("sent an answer that cannot be understood")]
    Malformed,
    #[error("sent an answer that is too large")]
    TooLarge,
    #[error("refused pult's credential for it; your key is fine")]
    RefusedCredential,
    #[error("does not have this model or route (HTTP 404)")]
    NoSuchModel,
    #[error("answered HTTP {0}")]
    Status(u16),
    #[error("reported an error within its answer")]
    Reported,
    #[error("has an endpoint or a credential that cannot be put in a request")]
    Misconfigured,
}

/// A provider's base URL, with its credential and its idle connections.
pub struct Endpoint {
    origin: Origin,
    base_path: String,
    /// From the end of the request's path to the value of `x-request-id`.
    fixed_head: SecretString,
    pool: Arc<Pool>,
}

impl Endpoint {
    pub fn new(url: &str, credential: Option<&SecretString>, trust: &Arc<Trust>) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let host = match url.host()? {
            Host::Ipv6(address) => address.to_string(),
            other => other.to_string(),
        };
        let trust = (url.scheme() == "https").then(|| Arc::clone(trust));
        let base_path =
            Some(url.path().trim_end_matches('/')).filter(|path| !path.is_empty()).unwrap_or("/v1");
        let authorization = match credential.map(|secret| secret.expose_secret().trim()) {
            None | Some("") => String::new(),
            Some(secret) if secret.contains(char::is_control) => return None,
            Some(secret) => format!("authorization: Bearer {secret}\r\n"),
        };
        let fixed_head = format!(
            " HTTP/1.1\r\nhost: {}\r\n{authorization}user-agent: pult/{}\r\ncontent-type: application/json\r\n\
             accept-encoding: identity\r\nx-request-id: ",
            &url[Position::BeforeHost..Position::AfterPort],
            env!("CARGO_PKG_VERSION"),
        );
        Some(Self {
            origin: Origin { host, port: url.port_or_known_default()?, trust },
            base_path: base_path.into(),
            fixed_head: fixed_head.into(),
            pool: Pool::new(),
        })
    }

    pub fn host(&self) -> &str {
        &self.origin.host
    }

    /// Sends the pieces of `body` as one, and waits for the head of the answer.
    pub async fn post(&self, path: &str, id: &RequestId, body: &[&[u8]]) -> Result<Answer, Failure> {
        let mut length = itoa::Buffer::new();
        let length = length.format(body.iter().map(|piece| piece.len()).sum::<usize>());
        let head = [
            b"POST ",
            self.base_path.as_bytes(),
            path.as_bytes(),
            self.fixed_head.expose_secret().as_bytes(),
            id.as_bytes(),
            b"\r\ncontent-length: ",
            length.as_bytes(),
            b"\r\n\r\n",
        ]
        .concat();
        let pieces = || -> SmallVec<[IoSlice<'_>; 6]> {
            let pieces = [head.as_slice()].into_iter().chain(body.iter().copied());
            pieces.filter(|piece| !piece.is_empty()).map(IoSlice::new).collect()
        };

        let started = Instant::now();
        let mut idle = self.pool.take(started);
        loop {
            let reused = idle.is_some();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                // Boxed, or the handshake's state would swell the future of every request.
                None => Box::pin(Connection::open(&self.origin)).await?,
            };
            match connection.exchange(&mut pieces()).await {
                Ok(head) => return Ok(Answer::remote(head, connection, &self.pool)),
                Err(Failure::Closed) if reused && started.elapsed() < STALE_WINDOW => {}
                Err(failure) => return Err(failure),
            }
        }
    }
}
