//! Operations: their list, their timeline, and the line that follows a command.

mod banner;

pub use banner::banner;

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
