//! Messages on a link: four bytes of length, then JSON. An empty frame is a heartbeat.
//!
//! A part of a blob is not JSON: it is a zero byte, four bytes for its transfer, and then the part as it is.

use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt as _, Stream, StreamExt as _};
use pult_api::fleet::unit::MOST_UNIT_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};
use tokio::time::timeout;

const HEARTBEAT: Duration = Duration::from_secs(4);
/// A link on which no byte moves for this long is dead. A large message on a slow one takes what it takes.
pub const SILENCE: Duration = Duration::from_secs(15);
pub const MOST_BYTES: usize = MOST_UNIT_BYTES + 4096;
const STEP: usize = 16 << 10;

pub enum Frame<M> {
    Message(M),
    Part { transfer: u32, bytes: Bytes },
}

/// The next message that this version knows. Others are passed over, so that a later version may add some.
pub async fn read<M: DeserializeOwned>(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<M> {
    read_within(reader, MOST_BYTES).await.map(|(message, _)| message)
}

/// The same under a limit of the caller's, and with the message's size.
pub async fn read_within<M: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    most_bytes: usize,
) -> io::Result<(M, usize)> {
    match read_frame(reader, most_bytes).await? {
        (Frame::Message(message), size) => Ok((message, size)),
        (Frame::Part { .. }, _) => Err(io::Error::other("a part of a blob came unasked")),
    }
}

pub async fn read_frame<M: DeserializeOwned>(
    reader: &mut (impl AsyncRead + Unpin),
    most_bytes: usize,
) -> io::Result<(Frame<M>, usize)> {
    loop {
        let length = patiently(reader.read_u32()).await? as usize;
        if length > most_bytes {
            return Err(io::Error::other(format!("a message of {length} bytes is too large")));
        }
        // It grows as bytes arrive, so a length alone takes no memory.
        let mut frame = Vec::new();
        while frame.len() < length {
            let wanted = STEP.min(length - frame.len());
            frame.reserve(wanted);
            let (mut step, goal) = ((&mut *reader).take(wanted as u64), frame.len() + wanted);
            patiently(async {
                while frame.len() < goal {
                    if step.read_buf(&mut frame).await? == 0 {
                        return Err(io::ErrorKind::UnexpectedEof.into());
                    }
                }
                Ok(())
            })
            .await?;
        }
        if let Some(&[0, a, b, c, d]) = frame.first_chunk() {
            let (transfer, bytes) = (u32::from_be_bytes([a, b, c, d]), Bytes::from(frame).slice(5..));
            return Ok((Frame::Part { transfer, bytes }, length));
        }
        match serde_json::from_slice(&frame) {
            Ok(message) => return Ok((Frame::Message(message), length)),
            Err(error) if length == 0 || error.is_data() => {}
            Err(_) => return Err(io::Error::other("a message is not JSON")),
        }
    }
}

/// Writes messages as they come, and heartbeats between them. When they end, it closes the stream.
pub async fn write<M: Serialize>(
    writer: impl AsyncWrite + Unpin,
    messages: impl Stream<Item = M>,
) -> io::Result<()> {
    write_frames(writer, messages.map(Frame::Message)).await
}

pub async fn write_frames<M: Serialize>(
    mut writer: impl AsyncWrite + Unpin,
    messages: impl Stream<Item = Frame<M>>,
) -> io::Result<()> {
    let mut messages = pin!(messages.fuse());
    loop {
        let mut bytes = Vec::new();
        match timeout(HEARTBEAT, messages.next()).await {
            Ok(Some(message)) => encode(&message, &mut bytes)?,
            Ok(None) => return patiently(writer.shutdown()).await,
            Err(_) => bytes.extend([0; 4]),
        }
        while bytes.len() < STEP
            && let Some(Some(message)) = messages.next().now_or_never()
        {
            encode(&message, &mut bytes)?;
        }
        for part in bytes.chunks(STEP) {
            patiently(writer.write_all(part)).await?;
        }
        patiently(writer.flush()).await?;
    }
}

fn encode(frame: &Frame<impl Serialize>, bytes: &mut Vec<u8>) -> io::Result<()> {
    let start = bytes.len();
    bytes.extend([0; 4]);
    match frame {
        Frame::Message(message) => serde_json::to_writer(&mut *bytes, message)?,
        Frame::Part { transfer, bytes: part } => {
            bytes.push(0);
            bytes.extend(transfer.to_be_bytes());
            bytes.extend_from_slice(part);
        }
    }
    let length = u32::try_from(bytes.len() - start - 4).map_err(io::Error::other)?;
    bytes[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

async fn patiently<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    match timeout(SILENCE, step).await {
        Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(io::Error::new(error.kind(), "the other side has closed it"))
        }
        Ok(done) => done,
        Err(_) => Err(io::Error::new(io::ErrorKind::TimedOut, format!("nothing moved for {SILENCE:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use pult_api::fleet::wire::ToNode;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(9), ..ProptestConfig::default() })]

        #[test]
        fn messages_arrive_whole_however_the_stream_is_cut(sent: Vec<String>, window in 1..200_usize) {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            let (near, mut far) = tokio::io::duplex(window);
            let reading = async {
                let mut received = Vec::new();
                while let Ok(message) = read::<String>(&mut far).await {
                    received.push(message);
                }
                received
            };
            let (written, received) = runtime.block_on(async { tokio::join!(write(near, stream::iter(&sent)), reading) });
            written.unwrap();
            prop_assert_eq!(received, sent);
        }
    }

    #[tokio::test]
    async fn heartbeats_and_unknown_messages_are_passed_over() {
        let mut bytes = vec![0; 4];
        encode(&Frame::Message(serde_json::json!({"later": {"a": 1}})), &mut bytes).unwrap();
        encode(&Frame::Message(ToNode::Forget { id: "a".into() }), &mut bytes).unwrap();
        assert!(matches!(read(&mut &*bytes).await.unwrap(), ToNode::Forget { id } if id == "a"));
    }

    #[tokio::test]
    async fn a_frame_that_is_too_large_cut_short_or_not_json_ends_the_link() {
        for (mut bytes, cause) in
            [(&b"\xff\xff\xff\xff"[..], "too large"), (b"\0\0\0\x09{}", "closed"), (b"\0\0\0\x01!", "JSON")]
        {
            let error = read::<ToNode>(&mut bytes).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
