//! Taking connections, which costs descriptors that the process needs for its own work too.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};

/// Accepting fails when descriptors run out, and would spin if it were tried again at once.
pub(crate) const PAUSE: Duration = Duration::from_millis(100);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

/// How many files and sockets the process may have open.
pub fn most_descriptors() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|most| most.try_into().ok()).unwrap_or(usize::MAX)
}

/// The next connection, however long accepting fails.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => warn_seldom(error),
        }
        tokio::time::sleep(PAUSE).await;
    }
}

pub(crate) fn warn_seldom(cause: impl std::fmt::Display) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    if let Ok(mut last) = LAST.lock()
        && last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS)
    {
        *last = Some(Instant::now());
        tracing::warn!("cannot accept a connection: {cause}");
    }
}
