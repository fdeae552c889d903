//! Secrets and artifacts.

use std::path::PathBuf;

use pult_api::secret::random_secret;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::json;

use crate::resource::Content;
use crate::{SecretRef, Spec};

kind! {
    /// A value that rests encrypted on the server. Its output is its name.
    Secret, "secrets", SecretRef
}

impl Secret {
    /// 256 random bits as text, such as for a model server's API key. It is letters, digits, `-` and `_`,
    /// and starts with a letter.
    pub fn random() -> Self {
        Self::new(random_secret("s"))
    }

    pub fn new(value: impl Into<SecretString>) -> Self {
        Self(Spec { confidential: Some(("value".into(), value.into())), ..Spec::default() })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct ArtifactOutputs {
    pub name: String,
    pub version: String,
    pub digest: String,
}

kind! {
    /// Bytes in the content hub. Like all else, it goes with the run unless it is kept.
    Artifact, "artifacts", ArtifactOutputs
}

impl Artifact {
    pub fn report(content: impl Into<Vec<u8>>) -> Self {
        Self::of("report", Content::Bytes(content.into()))
    }

    /// A file where the leader runs. It is streamed, so it may be large.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::of("file", Content::File(path.into()))
    }

    fn of(type_name: &str, content: Content) -> Self {
        Self(Spec { content: Some(("digest".into(), content)), ..Spec::new(json!({"type": type_name})) })
    }

    /// Makes it the next version of this name, for `pult artifact pull NAME`.
    pub fn name(self, name: &str) -> Self {
        self.set("name", name)
    }

    /// What a download is called.
    pub fn file_name(self, name: &str) -> Self {
        self.set("fileName", name)
    }
}
