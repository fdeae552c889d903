//! A small HTTP/1.1 client for calling providers.
//!
//! A general client runs each connection in a task of its own and hands over one chunk at a time.
//! This one runs in the caller's task, writes a body's pieces without joining them, and decodes all
//! that one read brought. It only sends bodies of known length; `httparse` reads the answer's head.

mod answer;
mod connection;
mod dial;
mod framing;
mod pool;
mod proxy;

use std::io::IoSlice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pult_api::snapshot::ProviderEntry;
use secrecy::{ExposeSecret as _, SecretString};
use smallvec::SmallVec;
use url::{Position, Url};

pub use self::answer::{Answer, AnswerBody, Progress};
pub use self::dial::Network;
use self::dial::Origin;
use self::pool::Pool;
use crate::adapter::{self, Layout};
use crate::{Failure, Redactor};

pub const JSON: &[u8] = b"application/json";

/// A connection that the provider closed while it lay idle fails within a round trip. One that fails
/// later may have been acted on, and a second try could run the call twice.
const STALE_WINDOW: Duration = Duration::from_secs(1);
/// Room for the parts of a head that differ from call to call.
const VARYING_HEAD_BYTES: usize = 384;

#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The API's path without `/v1`, such as `/chat/completions`. It may have a query.
    pub path: &'a str,
    pub content_type: &'a [u8],
    /// The pieces are sent as one.
    pub body: &'a [&'a [u8]],
    pub request_id: &'a [u8],
    /// With names in lower case. One whose value cannot be in a header is left out.
    pub headers: &'a [(&'static str, &'a [u8])],
}

/// A provider's base URL, with its credential and its idle connections.
pub struct Endpoint {
    origin: Origin,
    /// The scheme and the authority, for a proxy that forwards plain HTTP. Otherwise empty.
    absolute: String,
    pub layout: Layout,
    /// From the end of the request's path to the end of the headers that every request has.
    fixed_head: SecretString,
    default_header: Option<(&'static str, &'static [u8])>,
    pool: Arc<Pool>,
}

impl Endpoint {
    pub fn new(
        provider: &ProviderEntry,
        credential: Option<&SecretString>,
        network: &Network,
    ) -> Option<Self> {
        let url = Url::parse(provider.endpoint.as_deref()?).ok()?;
        let origin = Origin::new(&url, network)?;
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        let authorization = match credential.map(|secret| secret.expose_secret().trim()) {
            None | Some("") => String::new(),
            Some(secret) if secret.contains(char::is_control) => return None,
            Some(secret) => format!("{}{secret}\r\n", adapter::credential_prefix(provider.adapter)),
        };
        let (absolute, for_proxy) = match origin.forwarding_proxy() {
            Some(proxy) => (format!("http://{authority}"), proxy.authorization()),
            None => (String::new(), ""),
        };
        let fixed_head = format!(
            " HTTP/1.1\r\nhost: {authority}\r\n{authorization}{for_proxy}user-agent: pult/{}\r\n\
             accept-encoding: identity\r\n",
            env!("CARGO_PKG_VERSION"),
        );
        Some(Self {
            origin,
            absolute,
            layout: Layout::new(provider, url.path()),
            fixed_head: fixed_head.into(),
            default_header: adapter::default_header(provider.adapter),
            pool: Pool::new(),
        })
    }

    pub fn host(&self) -> &str {
        &self.origin.host
    }

    pub fn redactor<'a>(&'a self, credential: Option<&'a SecretString>) -> Redactor<'a> {
        let redactor = Redactor::new(Some(self.host()), credential);
        match self.origin.forwarding_proxy() {
            Some(proxy) => proxy.hide_from(redactor),
            None => redactor,
        }
    }

    /// Waits for the head of the answer.
    pub async fn post(&self, deployment: &str, call: Call<'_>, connect: Duration) -> Result<Answer, Failure> {
        let mut head = self.head("POST ", deployment, call.path, call.headers);
        push_header(&mut head, "content-type", call.content_type);
        push_header(&mut head, "x-request-id", call.request_id);
        let length = call.body.iter().map(|piece| piece.len()).sum::<usize>();
        push_header(&mut head, "content-length", itoa::Buffer::new().format(length).as_bytes());
        head.extend_from_slice(b"\r\n");
        self.exchange(&head, call.body, connect).await
    }

    pub async fn get(&self, path: &str, connect: Duration) -> Result<Answer, Failure> {
        let mut head = self.head("GET ", "", path, &[("accept", JSON)]);
        head.extend_from_slice(b"\r\n");
        self.exchange(&head, &[], connect).await
    }

    fn head(&self, method: &str, deployment: &str, path: &str, headers: &[(&str, &[u8])]) -> Vec<u8> {
        let fixed = self.fixed_head.expose_secret();
        let mut head = Vec::with_capacity(fixed.len() + VARYING_HEAD_BYTES);
        for piece in [method, &self.absolute].into_iter().chain(self.layout.locate(deployment, path)) {
            head.extend_from_slice(piece.as_bytes());
        }
        head.extend_from_slice(fixed.as_bytes());
        let mut missing = self.default_header;
        for (name, value) in headers {
            if push_header(&mut head, name, value) {
                missing.take_if(|(required, _)| required == name);
            }
        }
        if let Some((name, value)) = missing {
            push_header(&mut head, name, value);
        }
        head
    }

    async fn exchange(&self, head: &[u8], body: &[&[u8]], connect: Duration) -> Result<Answer, Failure> {
        let pieces = || -> SmallVec<[IoSlice<'_>; 8]> {
            let pieces = [head].into_iter().chain(body.iter().copied());
            pieces.filter(|piece| !piece.is_empty()).map(IoSlice::new).collect()
        };
        let started = Instant::now();
        let mut idle = self.pool.take(started);
        loop {
            let reused = idle.is_some();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                // Boxed, or the handshake's state would swell the future of every request.
                None => Box::pin(self.origin.open(connect)).await?,
            };
            match connection.exchange(&mut pieces()).await {
                Ok(head) => return Ok(Answer::remote(head, connection, &self.pool)),
                Err(Failure::Closed) if reused && started.elapsed() < STALE_WINDOW => {}
                Err(failure) => return Err(failure),
            }
        }
    }
}

/// Says whether the value could be sent.
fn push_header(head: &mut Vec<u8>, name: &str, value: &[u8]) -> bool {
    // Without an early exit, the compiler checks many bytes at once.
    let broken = value
        .iter()
        .fold(value.is_empty(), |broken, byte| broken | (byte.is_ascii_control() & (*byte != b'\t')));
    if !broken {
        for piece in [name.as_bytes(), b": ", value, b"\r\n"] {
            head.extend_from_slice(piece);
        }
    }
    !broken
}
