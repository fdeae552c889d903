//! An upstream that reads each request to its end and gives a fixed answer, as cheaply as it can.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

pub const CREDENTIAL: &str = "sk-bench-provider";
pub const ANSWER: &str = "The quick brown fox jumps over the lazy dog.";
pub const INPUT_TOKENS: u64 = 31;
/// In a stream, and the output tokens of any answer.
pub const CHUNKS: u64 = 100;
/// Time enough for a proxy to pass on one chunk of every stream, so that it cannot merge two.
const PACE: Duration = Duration::from_millis(1);
const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
const FAILURE: &str = "HTTP/1.1 500 Internal Server Error\r\ncontent-length: 0\r\n\r\n";

#[derive(Clone, Copy, Default)]
pub enum Behaviour {
    #[default]
    Plain,
    /// A stream, each chunk in a write of its own and after a pause.
    Paced,
    /// A stream that begins, and then stays open.
    Held,
    /// A stream without end, as fast as it is taken.
    Flood,
    /// A stream that begins, and then loses its connection.
    BrokenOff,
    /// A 500.
    Failing,
}

#[derive(Default)]
struct Shared {
    behaviour: Mutex<Behaviour>,
    from_pult: AtomicU64,
    chunks: AtomicU64,
    texts: Texts,
}

pub struct Mock {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

impl Mock {
    pub fn start() -> Result<Self> {
        Self::start_on(Ipv4Addr::LOCALHOST)
    }

    pub fn start_on(host: Ipv4Addr) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((host, 0)))?;
        let (stop, stopped) = oneshot::channel();
        let mock = Self { address: listener.local_addr()?, shared: Arc::default(), _stop: stop };
        let shared = Arc::clone(&mock.shared);
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, Arc::clone(&shared)));
            }
        });
        std::thread::spawn(move || runtime.block_on(stopped));
        Ok(mock)
    }

    pub fn behave(&self, behaviour: Behaviour) {
        *self.shared.behaviour.lock() = behaviour;
    }

    /// How many whole requests came with the provider's credential.
    pub fn requests_from_pult(&self) -> u64 {
        self.shared.from_pult.load(Ordering::Relaxed)
    }

    /// How many answers were sent. A stream that was cut short counts for its part.
    pub fn served(&self) -> f64 {
        self.shared.chunks.load(Ordering::Relaxed) as f64 / CHUNKS as f64
    }
}

async fn serve(mut stream: TcpStream, shared: Arc<Shared>) -> io::Result<()> {
    let (texts, mut input) = (&shared.texts, Vec::with_capacity(128 << 10));
    stream.set_nodelay(true)?;
    while let Some(is_from_pult) = read_request(&mut stream, &mut input).await? {
        shared.from_pult.fetch_add(is_from_pult.into(), Ordering::Relaxed);
        let behaviour = *shared.behaviour.lock();
        match behaviour {
            Behaviour::Plain => {
                shared.chunks.fetch_add(CHUNKS, Ordering::Relaxed);
                stream.write_all(texts.plain.as_bytes()).await?;
            }
            Behaviour::Paced => {
                stream.write_all(STREAM_HEAD.as_bytes()).await?;
                for text in (1..CHUNKS).map(|_| &texts.chunk).chain([&texts.ending]) {
                    tokio::time::sleep(PACE).await;
                    stream.write_all(text.as_bytes()).await?;
                    shared.chunks.fetch_add(1, Ordering::Relaxed);
                }
            }
            Behaviour::Held => {
                input = Vec::new();
                stream.write_all([STREAM_HEAD, &texts.chunk.repeat(20)].concat().as_bytes()).await?;
            }
            Behaviour::BrokenOff => {
                return stream.write_all([STREAM_HEAD, &texts.chunk].concat().as_bytes()).await;
            }
            Behaviour::Failing => stream.write_all(FAILURE.as_bytes()).await?,
            Behaviour::Flood => {
                stream.write_all(STREAM_HEAD.as_bytes()).await?;
                let chunks = texts.chunk.repeat(CHUNKS as usize);
                loop {
                    stream.write_all(chunks.as_bytes()).await?;
                    shared.chunks.fetch_add(CHUNKS, Ordering::Relaxed);
                }
            }
        }
    }
    Ok(())
}

/// Tells whether it is a call with the provider's credential, or nothing once the peer has hung up.
async fn read_request(stream: &mut TcpStream, input: &mut Vec<u8>) -> io::Result<Option<bool>> {
    input.clear();
    while stream.read_buf(input).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(head) = request.parse(input).map_err(io::Error::other)? else {
            continue;
        };
        let header = |name: &str| {
            let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            found.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
        };
        if input.len() >= head + header("content-length").parse().unwrap_or(0) {
            return Ok(Some(request.method == Some("POST") && header("authorization").ends_with(CREDENTIAL)));
        }
    }
    Ok(None)
}

/// As they go on the wire.
struct Texts {
    plain: String,
    chunk: String,
    ending: String,
}

impl Default for Texts {
    fn default() -> Self {
        let usage = json!({
            "prompt_tokens": INPUT_TOKENS, "completion_tokens": CHUNKS, "total_tokens": INPUT_TOKENS + CHUNKS,
        });
        let object = |object: &str, choices: Value, usage: &Value| {
            json!({
                "id": "chatcmpl-bench", "object": object, "created": 1_700_000_000, "model": "mock-upstream",
                "choices": choices, "usage": usage,
            })
            .to_string()
        };
        let event = |data: &str| format!("{:x}\r\ndata: {data}\n\n\r\n", data.len() + "data: \n\n".len());
        let chunk = |choices, usage| event(&object("chat.completion.chunk", choices, usage));
        let delta = |finish: Option<&str>| json!([{"index": 0, "delta": {"content": " word"}, "logprobs": null, "finish_reason": finish}]);

        let message = json!({"role": "assistant", "content": ANSWER});
        let choices = json!([{"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"}]);
        let body = object("chat.completion", choices, &usage);
        let length = body.len();
        let ending = [chunk(delta(Some("stop")), &Value::Null), chunk(json!([]), &usage), event("[DONE]")];
        Self {
            plain: format!(
                "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
            ),
            chunk: chunk(delta(None), &Value::Null),
            ending: ending.concat() + "0\r\n\r\n",
        }
    }
}
