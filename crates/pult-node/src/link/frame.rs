//! The short messages that set a circuit and a link up: two bytes of length, then JSON.
//!
//! Nothing is read ahead, so the stream can be handed on after any message.

use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};

const MOST_BYTES: u16 = 16 * 1024;
const MOST_QUOTED: usize = 300;

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    let length = u16::try_from(json.len()).ok().filter(|&length| length <= MOST_BYTES);
    stream.write_all(&[&length.ok_or_else(unexpected)?.to_be_bytes()[..], &json].concat()).await?;
    stream.flush().await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = stream.read_u16().await.map_err(plainly)?;
    if length > MOST_BYTES {
        return Err(unexpected());
    }
    let mut json = vec![0; length.into()];
    stream.read_exact(&mut json).await.map_err(plainly)?;
    serde_json::from_slice(&json).map_err(|_| unexpected())
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", limit.as_secs())))
    })
}

pub fn unexpected() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the peer does not speak this version of pult's mesh")
}

/// A peer's words, made fit for a log or a terminal.
pub fn quoted(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(MOST_QUOTED).collect()
}

fn plainly(error: io::Error) -> io::Error {
    match error.kind() {
        kind @ io::ErrorKind::UnexpectedEof => io::Error::new(kind, "the peer closed the connection"),
        _ => error,
    }
}
