//! What a caller asks of a flow.

use std::sync::Arc;

use pult_api::secret::Sha256;

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub text: Arc<str>,
    pub files: Vec<Attachment>,
    /// Of the caller alone.
    pub caller: Sha256,
    /// Of the caller and the A2A context together, so that no caller can name another's.
    pub conversation: Sha256,
}

/// A file or an image that came within the caller's message.
#[derive(Clone, Debug)]
pub(crate) struct Attachment {
    pub name: String,
    pub media_type: String,
    pub bytes: Arc<[u8]>,
}

/// Is told each piece of the first answer as it is made. An answer that does not go on from them replaces them.
pub(crate) type OnText<'a> = &'a (dyn Fn(&str) + Sync);
