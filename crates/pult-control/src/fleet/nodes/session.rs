//! One link: frames in, frames out.

use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::stream;
use pult_api::fleet::wire::FromNode;
use pult_api::secret::random_id;
use pult_node::frames::{self, Frame};
use pult_node::link::Stream;
use tokio::io::AsyncRead;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::transfers::Transfers;
use super::{Event, Happening, Hub, Peer};
use crate::plane::Plane;

const MOST_HELLO_BYTES: usize = 1 << 20;
/// A message takes one place in the inbox, and another for each of these.
const PLACE_BYTES: usize = 512 << 10;
/// A link waits once it has taken this many, so that one node cannot crowd the others out.
const PLACES_OF_A_LINK: u32 = 8;
/// Between two reports of facts or drift, each of which may rewrite the machine's record.
const REPORT_PAUSE: Duration = Duration::from_secs(1);

/// Returns when the link breaks, its token ends or the process drains. Dropping it severs the link.
pub async fn serve_link(plane: Arc<Plane>, peer: Peer, stream: Stream) {
    let machine = peer.machine.clone();
    let session = Session {
        hub: &plane.nodes,
        link: random_id("link"),
        places: Arc::new(Semaphore::new(PLACES_OF_A_LINK as usize)),
    };
    if let Some(Err(error)) = plane.draining.run_until_cancelled(session.run(&plane, peer, stream)).await {
        tracing::debug!("the link to {machine} has ended: {error}");
    }
}

struct Session<'a> {
    hub: &'a Hub,
    link: String,
    places: Arc<Semaphore>,
}

impl Session<'_> {
    async fn run(&self, plane: &Arc<Plane>, peer: Peer, stream: Stream) -> io::Result<()> {
        let (mut reading, writing) = tokio::io::split(stream);
        let (hello, bytes) =
            timeout(frames::SILENCE, frames::read_within(&mut reading, MOST_HELLO_BYTES)).await??;
        let FromNode::Hello(hello) = hello else { return Err(io::Error::other("it did not say hello")) };
        let (outbox, mut outgoing) = mpsc::unbounded_channel();
        let (transfers, mut parts) = Transfers::new(plane, &peer.machine, &self.link);
        // Orders and stops overtake the parts of blobs.
        let all = stream::poll_fn(|context| match outgoing.poll_recv(context) {
            Poll::Ready(message) => Poll::Ready(message.map(Frame::Message)),
            Poll::Pending => parts.poll_recv(context),
        });
        tokio::select! {
            written = frames::write_frames(writing, all) => written,
            heard = async {
                self.tell(Happening::Arrived { peer, hello, outbox }, bytes).await;
                self.listen(reading, transfers).await
            } => heard,
        }
    }

    async fn listen(&self, mut reading: impl AsyncRead + Unpin, mut transfers: Transfers) -> io::Result<()> {
        let mut next_report = Instant::now();
        loop {
            let (message, bytes) = frames::read_within(&mut reading, frames::MOST_BYTES).await?;
            if matches!(message, FromNode::Facts(_) | FromNode::Drift(_)) {
                sleep_until(next_report).await;
                next_report = Instant::now() + REPORT_PAUSE;
            }
            match message {
                FromNode::Fetch(fetch) => transfers.begin(fetch)?,
                FromNode::Enough { transfer } => transfers.end(transfer),
                message => self.tell(Happening::Said(message), bytes).await,
            }
        }
    }

    async fn tell(&self, happening: Happening, bytes: usize) {
        let count = 1 + (bytes / PLACE_BYTES) as u32;
        let own = Arc::clone(&self.places).acquire_many_owned(count.min(PLACES_OF_A_LINK)).await.ok();
        let _places = own.zip(Arc::clone(&self.hub.places).acquire_many_owned(count).await.ok());
        let _ = self.hub.events.send(Event { link: self.link.clone(), happening, _places });
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let _ = self.hub.events.send(Event {
            link: self.link.clone(),
            happening: Happening::Left,
            _places: None,
        });
    }
}
