//! One connection to a provider.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf as _, BytesMut};
use pult_net::Joined;
use tokio::io::AsyncWrite as _;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::framing::Head;
use crate::Failure;

/// Also the most that a stream reads ahead of a slow caller.
const READ_BYTES: usize = 16 << 10;
const MAX_HEAD_BYTES: usize = 64 << 10;

thread_local! {
    /// Connections mostly wait, so they borrow their thread's buffer only while they hold input.
    static SPARE: Cell<BytesMut> = Cell::default();
}

type Stream = Either<Joined, Box<TlsStream<TcpStream>>>;

pub struct Connection {
    stream: Stream,
    /// Read, and not yet decoded.
    input: BytesMut,
}

impl Connection {
    pub fn new(stream: Either<TcpStream, Box<TlsStream<TcpStream>>>) -> Self {
        let stream = match stream {
            Either::Left(tcp) => Either::Left(Joined(tcp)),
            Either::Right(tls) => Either::Right(tls),
        };
        Self { stream, input: BytesMut::new() }
    }

    /// For going on with TLS, in which the client speaks first.
    pub fn into_tcp(self) -> Option<TcpStream> {
        match self.stream {
            Either::Left(Joined(tcp)) if self.input.is_empty() => Some(tcp),
            _ => None,
        }
    }

    pub fn input(&self) -> &[u8] {
        &self.input
    }

    pub fn discard_input(&mut self) {
        if self.input.capacity() > 0 {
            self.input.clear();
            SPARE.set(std::mem::take(&mut self.input));
        }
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
        if self.input.is_empty() && self.input.capacity() == 0 {
            self.input = SPARE.take();
        }
        self.input.reserve(if self.input.is_empty() { READ_BYTES } else { 1 });
        let read = tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input);
        if self.input.is_empty() {
            self.discard_input();
        }
        read
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt as _;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_connection_that_waits_holds_no_buffer() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tcp = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut connection, (mut server, _)) =
            (Connection::new(Either::Left(tcp)), listener.accept().await.unwrap());
        let mut buffers = Vec::new();
        for _ in 0..2 {
            assert!(connection.is_quiet());
            assert_eq!(connection.input.capacity(), 0);
            server.write_all(b"x").await.unwrap();
            poll_fn(|cx| connection.poll_fill(cx)).await.unwrap();
            assert_eq!(connection.input(), b"x");
            buffers.push(connection.input.as_ptr());
            connection.discard_input();
            assert_eq!(connection.input.capacity(), 0);
        }
        assert_eq!(buffers[0], buffers[1]);
    }
}
