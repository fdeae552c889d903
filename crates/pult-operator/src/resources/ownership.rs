//! Which custom resource a resource of the Platform was made from.

use pult_api::resource::Resource;

use super::definition::Status;

/// Holds the custom resource's name. It is set by the command that creates, so no crash comes between.
pub const OWNER_LABEL: &str = "operator.pult.dev/owner";

#[derive(Debug, PartialEq, Eq)]
pub enum Owner<'a> {
    This,
    Other(&'a str),
    Nobody,
}

impl<'a> Owner<'a> {
    pub fn of(live: &'a Resource, name: &str, status: &Status) -> Self {
        match live.labels.get(OWNER_LABEL) {
            Some(owner) if owner == name => Self::This,
            Some(owner) => Self::Other(owner),
            // Taking the label away is an edit like any other.
            None if status.is_about(live) => Self::This,
            None => Self::Nobody,
        }
    }
}
