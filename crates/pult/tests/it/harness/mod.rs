//! Starts real processes, and talks to them as any client would.

mod api;
mod issuer;
mod process;
mod server;
mod upstream;

use std::time::{Duration, Instant};

pub use api::{Answer, Api};
pub use issuer::{Issuer, SigningKey};
pub use process::{Process, pult};
pub use server::Server;
pub use upstream::Upstream;

/// Generous, since it only matters when a test is about to fail.
const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        // An attempt costs a debug server several milliseconds, so a long wait asks less and less often.
        std::thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// The text of a JSON string.
#[track_caller]
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}
