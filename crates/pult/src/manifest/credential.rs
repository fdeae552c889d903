//! `credentialFrom` and `valueFrom`, which keep a secret out of its document.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::Value;

use super::Document;
use crate::text;

pub struct Credential {
    source: Source,
    place: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Env(String),
    File(PathBuf),
}

impl Credential {
    /// Removes the field from a provider's or a secret's document. On any other kind it stays, for the server to refuse.
    pub(super) fn take(document: &mut Document, file: &Path) -> anyhow::Result<Option<Self>> {
        let field = match document.fields.get("kind").and_then(Value::as_str) {
            Some("Provider") => "credentialFrom",
            Some("Secret") => "valueFrom",
            _ => return Ok(None),
        };
        let Some(value) = document.fields.shift_remove(field) else { return Ok(None) };
        // The value is never quoted, since the likely mistake is to write the secret itself here.
        let source = match serde_json::from_value(value) {
            Ok(Source::File(path)) => Source::File(file.parent().unwrap_or(Path::new("")).join(path)),
            Ok(source) => source,
            Err(_) => bail!(document.mistake(field, "expected either `env: VARIABLE` or `file: PATH`")),
        };
        Ok(Some(Self { source, place: format!("{}: {field}", document.place(field)) }))
    }

    pub fn resolve(&self) -> anyhow::Result<SecretString> {
        self.source.read().with_context(|| self.place.clone())
    }
}

impl Source {
    fn read(&self) -> anyhow::Result<SecretString> {
        let secret = match self {
            Self::Env(name) => {
                let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
                ensure!(is_name, "`env` takes the name of a variable, such as OPENAI_API_KEY");
                env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?
            }
            Self::File(path) => text::read(path)?,
        };
        ensure!(!secret.trim().is_empty(), "the credential is empty");
        Ok(secret.trim().into())
    }
}
