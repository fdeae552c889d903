//! One link: frames in, frames out.

use std::io;
use std::sync::Arc;

use futures_util::stream;
use pult_api::fleet::wire::FromNode;
use pult_api::secret::random_id;
use pult_node::frames;
use pult_node::link::Stream;
use tokio::io::AsyncRead;
use tokio::sync::mpsc;

use super::{Event, Happening, Hub, Peer};
use crate::plane::Plane;

/// Returns when the link breaks, its token ends or the process drains. Dropping it severs the link.
pub async fn serve_link(plane: Arc<Plane>, peer: Peer, stream: Stream) {
    let machine = peer.machine.clone();
    let session = Session { hub: &plane.nodes, link: random_id("link") };
    if let Some(Err(error)) = plane.draining.run_until_cancelled(session.run(peer, stream)).await {
        tracing::debug!("the link to {machine} has ended: {error}");
    }
}

struct Session<'a> {
    hub: &'a Hub,
    link: String,
}

impl Session<'_> {
    async fn run(&self, peer: Peer, stream: Stream) -> io::Result<()> {
        let (mut reading, writing) = tokio::io::split(stream);
        let hello = tokio::time::timeout(frames::SILENCE, frames::read(&mut reading)).await??;
        let FromNode::Hello(hello) = hello else { return Err(io::Error::other("it did not say hello")) };
        let (outbox, mut outgoing) = mpsc::unbounded_channel();
        tokio::select! {
            written = frames::write(writing, stream::poll_fn(|context| outgoing.poll_recv(context))) => written,
            heard = async {
                self.tell(Happening::Arrived { peer, hello, outbox }).await;
                self.listen(reading).await
            } => heard,
        }
    }

    async fn listen(&self, mut reading: impl AsyncRead + Unpin) -> io::Result<()> {
        loop {
            let message = frames::read(&mut reading).await?;
            self.tell(Happening::Said(message)).await;
        }
    }

    async fn tell(&self, happening: Happening) {
        let _place = Arc::clone(&self.hub.places).acquire_owned().await.ok();
        let _ = self.hub.events.send(Event { link: self.link.clone(), happening, _place });
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let _ =
            self.hub.events.send(Event { link: self.link.clone(), happening: Happening::Left, _place: None });
    }
}
