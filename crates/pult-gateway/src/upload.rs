//! Reading the bodies of requests. A key's limits apply only once a body is whole, so what a key may
//! make the gateway hold before that is bounded here.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt as _;
use hyper::body::Incoming;
use parking_lot::Mutex;
use pult_api::secret::Sha256;
use tokio::time::{Instant, timeout_at};

use crate::fault::Fault;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_UPLOAD: Duration = Duration::from_secs(600);
/// A key may have this many bodies of the largest size on their way.
const BODIES_AT_ONCE: usize = 8;
/// Bodies are charged in these steps, so that most take no lock.
const STEP: usize = 256 << 10;

pub struct Uploads {
    limit: usize,
    held: Mutex<HashMap<Option<Sha256>, usize>>,
}

impl Uploads {
    /// `limit` is for each body.
    pub fn new(limit: usize) -> Self {
        Self { limit, held: Mutex::default() }
    }

    /// A body that arrives in one piece is not copied.
    pub async fn read(&self, mut body: Incoming, secret: Option<Sha256>) -> Result<Bytes, Fault> {
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let (mut whole, mut charge) = (Vec::new(), Charge { uploads: self, secret, bytes: 0 });
        let mut deadline = None;
        let fault = loop {
            if announced.max(whole.len()) > self.limit {
                break Fault::too_large(self.limit);
            }
            if let Err(fault) = charge.raise_to(whole.len() / STEP * STEP) {
                break fault;
            }
            let frame = match frame_at_hand(&mut body).await {
                Poll::Ready(frame) => frame,
                Poll::Pending => {
                    let now = Instant::now();
                    let until = (now + LONGEST_PAUSE).min(*deadline.get_or_insert(now + LONGEST_UPLOAD));
                    timeout_at(until, body.frame()).await.map_err(|_| Fault::stalled_body())?
                }
            };
            let Some(frame) = frame else { return Ok(whole.into()) };
            let Ok(piece) = frame.map_err(|_| Fault::broken_body())?.into_data() else { continue };
            // Only a body of announced length knows its end this early, and that length fits.
            if whole.is_empty() && body.is_end_stream() {
                return Ok(piece);
            }
            // Room follows what has arrived, since announcing a length costs a caller nothing.
            let needed = whole.len() + piece.len();
            if needed > whole.capacity() && needed <= announced {
                whole.reserve_exact(announced.min(STEP.max(4 * needed)) - whole.len());
            }
            whole.extend_from_slice(&piece);
            if body.is_end_stream() {
                return Ok(whole.into());
            }
        };
        pult_net::discard_body(body);
        Err(fault)
    }
}

/// Most bodies came with their head, and need no timer. hyper hands over what it has already read
/// only once it has had a turn.
async fn frame_at_hand(body: &mut Incoming) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
    let mut has_yielded = false;
    poll_fn(|cx| match Pin::new(&mut *body).poll_frame(cx) {
        Poll::Pending if !std::mem::replace(&mut has_yielded, true) => {
            cx.waker().wake_by_ref();
            Poll::Pending
        }
        frame => Poll::Ready(frame),
    })
    .await
}

struct Charge<'a> {
    uploads: &'a Uploads,
    secret: Option<Sha256>,
    bytes: usize,
}

impl Charge<'_> {
    fn raise_to(&mut self, bytes: usize) -> Result<(), Fault> {
        if bytes > self.bytes {
            let mut held = self.uploads.held.lock();
            let (held, most) =
                (held.entry(self.secret).or_default(), self.uploads.limit.saturating_mul(BODIES_AT_ONCE));
            *held += bytes - std::mem::replace(&mut self.bytes, bytes);
            if *held > most {
                return Err(Fault::too_many_uploads(most));
            }
        }
        Ok(())
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let mut held = self.uploads.held.lock();
            let left = held.remove(&self.secret).unwrap_or(0).saturating_sub(self.bytes);
            held.extend((left > 0).then_some((self.secret, left)));
        }
    }
}
