//! Refusing a request whose body is still arriving.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use http_body::Body;

const TIMEOUT: Duration = Duration::from_secs(5);

/// Reads on for a while behind a refusal. Most clients look at the answer only once they have sent
/// everything, and would see a broken connection instead.
pub fn discard_body(mut body: impl Body + Send + Unpin + 'static) {
    if !body.is_end_stream() {
        tokio::spawn(tokio::time::timeout(TIMEOUT, async move {
            while let Some(Ok(_)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {}
        }));
    }
}
