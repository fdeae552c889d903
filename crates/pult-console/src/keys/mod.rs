//! Keys, the first run and the playground.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
