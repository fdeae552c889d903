//! What the lists of operations and audit entries share.

use pult_api::API_ROOT;

use crate::ui;

/// `keys/search`, for the link to it.
pub fn resource_name(link: &str) -> String {
    let path = link.split('?').next().unwrap_or(link);
    ui::line(path.trim_start_matches(API_ROOT).trim_start_matches('/'))
}
