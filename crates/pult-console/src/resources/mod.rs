//! The pages that every kind gets, made from the resource model.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
