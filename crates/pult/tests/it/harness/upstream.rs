use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};

/// A provider that counts what it serves. Each answer uses 10 input tokens and 5 output tokens.
pub struct Upstream {
    pub url: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    served: AtomicU64,
    is_failing: AtomicBool,
    /// Streams stop after their first chunk until this is set.
    may_finish: (Mutex<bool>, Condvar),
}

impl Upstream {
    pub fn start() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<State>::default());
        let upstream =
            Self { url: format!("http://{}/v1", listener.local_addr().unwrap()), state: Arc::clone(&state) };
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || serve(&connection, &state));
            }
        });
        upstream
    }

    pub fn served(&self) -> u64 {
        self.state.served.load(Ordering::SeqCst)
    }

    /// While it fails, it refuses the gateway's credential.
    pub fn set_failing(&self, is_failing: bool) {
        self.state.is_failing.store(is_failing, Ordering::SeqCst);
    }

    pub fn finish_streams(&self) {
        *self.state.may_finish.0.lock().unwrap() = true;
        self.state.may_finish.1.notify_all();
    }
}

fn serve(mut connection: &TcpStream, state: &State) -> io::Result<()> {
    let mut reader = BufReader::new(connection);
    loop {
        let head: Vec<_> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let Some(request_line) = head.first() else { return Ok(()) };
        let mut body =
            vec![
                0;
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)
            ];
        reader.read_exact(&mut body)?;
        let usage = json!({"prompt_tokens": 10, "completion_tokens": 5});
        let (status, answer) = if state.is_failing.load(Ordering::SeqCst) {
            (401, json!({}))
        } else if request_line.starts_with("GET") {
            (200, json!({"data": [{"id": "big"}, {"id": "small"}]}))
        } else if serde_json::from_slice::<Value>(&body)?["stream"] == true {
            let first = json!({"choices": [{"index": 0, "delta": {"content": "first"}}]});
            write!(
                connection,
                "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\ndata: {first}\n\n"
            )?;
            drop(
                state.may_finish.1.wait_while(state.may_finish.0.lock().unwrap(), |may_finish| !*may_finish),
            );
            let last = json!({"choices": [{"index": 0, "delta": {"content": "last"}, "finish_reason": "stop"}], "usage": usage});
            return write!(connection, "data: {last}\n\ndata: [DONE]\n\n");
        } else {
            state.served.fetch_add(1, Ordering::SeqCst);
            (
                200,
                json!({"choices": [{"index": 0, "message": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage}),
            )
        };
        let answer = answer.to_string();
        let whole = format!(
            "HTTP/1.1 {status} X\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{answer}",
            answer.len()
        );
        connection.write_all(whole.as_bytes())?;
    }
}
