//! An upstream that reads each request to its end and gives one fixed answer, as cheaply as it can.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use serde_json::json;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};

pub const CREDENTIAL: &str = "sk-bench-provider";
pub const INPUT_TOKENS: u64 = 31;
pub const OUTPUT_TOKENS: u64 = 11;

pub struct Mock {
    pub address: SocketAddr,
    from_pult: Arc<AtomicU64>,
}

impl Mock {
    pub fn start() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let mock = Self { address: listener.local_addr()?, from_pult: Arc::default() };
        let from_pult = Arc::clone(&mock.from_pult);
        std::thread::spawn(move || {
            runtime.block_on(async {
                while let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(serve(stream, Arc::clone(&from_pult)));
                }
            });
        });
        Ok(mock)
    }

    /// How many whole requests came with the provider's credential.
    pub fn requests_from_pult(&self) -> u64 {
        self.from_pult.load(Ordering::Relaxed)
    }
}

async fn serve(mut stream: TcpStream, from_pult: Arc<AtomicU64>) -> io::Result<()> {
    let (answer, mut input) = (answer(), Vec::with_capacity(128 << 10));
    stream.set_nodelay(true)?;
    while stream.read_buf(&mut input).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(head) = request.parse(&input).map_err(io::Error::other)? else {
            continue;
        };
        let header = |name: &str| {
            let found = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            found.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default()
        };
        if input.len() >= head + header("content-length").parse().unwrap_or(0) {
            from_pult.fetch_add(header("authorization").ends_with(CREDENTIAL).into(), Ordering::Relaxed);
            input.clear();
            stream.write_all(answer.as_bytes()).await?;
        }
    }
    Ok(())
}

fn answer() -> String {
    let body = json!({
        "id": "chatcmpl-bench", "object": "chat.completion", "created": 1_700_000_000, "model": "mock-upstream",
        "choices": [{
            "index": 0, "finish_reason": "stop", "logprobs": null,
            "message": {"role": "assistant", "content": "The quick brown fox jumps over the lazy dog."},
        }],
        "usage": {
            "prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    })
    .to_string();
    format!(
        "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}
