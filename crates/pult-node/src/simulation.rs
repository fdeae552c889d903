//! A node for measuring the control plane. Its link is real, but it has no disk and runs nothing.

use std::io;

use futures_util::stream;
use pult_api::fleet::facts::Facts;
use pult_api::fleet::run::RunOutcome;
use pult_api::fleet::unit::{Order, Outcome};
use pult_api::fleet::wire::{FromNode, Hello, Instruction, News, ToNode};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep};

use crate::daemon::Outage;
use crate::frames;
use crate::link::{DialError, Dialer, Stream};

/// Returns only if its token is refused. `turns` bounds how many dial at once, since all share one processor.
pub async fn simulate(dialer: &Dialer, facts: &Facts, turns: &Semaphore) -> DialError {
    let mut outage = Outage::new();
    loop {
        let turn = turns.acquire().await;
        let dialed = Box::pin(dialer.dial()).await;
        drop(turn);
        let began = Instant::now();
        match dialed {
            Ok(stream) => tracing::warn!("a link has ended: {:?}", converse(stream, facts).await),
            Err(error) if error.is_refusal() => return error,
            Err(error) => tracing::warn!("cannot connect: {error}"),
        }
        outage.note_link(began.elapsed());
        sleep(outage.pause()).await;
    }
}

async fn converse(stream: Stream, facts: &Facts) -> io::Result<()> {
    let (mut reading, writing) = tokio::io::split(stream);
    let (outbox, mut outgoing) = mpsc::unbounded_channel();
    let (version, ledger) = (env!("CARGO_PKG_VERSION").into(), "simulated".into());
    let _ = outbox.send(FromNode::Hello(Box::new(Hello {
        version,
        ledger,
        held: Vec::new(),
        facts: facts.clone(),
    })));
    let answering = async {
        loop {
            let ToNode::Unit(Instruction { id, order, .. }) = frames::read(&mut reading).await? else {
                continue;
            };
            let outcome = match order.and_then(|order| serde_json::from_str(order.get()).ok()) {
                Some(Order::Run(_)) => Outcome::Run(RunOutcome::Exited { code: 0 }),
                _ => Outcome::lost("the node is simulated"),
            };
            for news in [News::Started, News::Ended(serde_json::value::to_raw_value(&outcome)?)] {
                let _ = outbox.send(FromNode::Unit { id: id.clone(), news });
            }
        }
    };
    tokio::select! {
        ended = answering => ended,
        ended = frames::write(writing, stream::poll_fn(|context| outgoing.poll_recv(context))) => ended,
    }
}
