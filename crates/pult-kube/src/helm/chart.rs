//! Getting a chart from a repository, an OCI registry or the disk.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use super::process::{Run, as_yaml, new_home};
use super::{Helm, HelmError};

pub enum Source {
    Repository {
        url: String,
        name: String,
    },
    /// `oci://HOST/PATH/NAME`.
    Registry {
        reference: String,
        is_plain: bool,
    },
    /// A folder or an archive.
    Local(PathBuf),
}

/// A chart on the disk. One that was fetched is removed with this.
pub struct Chart {
    pub(super) path: PathBuf,
    _download: Option<TempDir>,
}

impl Chart {
    /// For a local chart in a temporary folder, which then goes with it.
    pub fn kept_in(self, folder: TempDir) -> Self {
        Self { _download: Some(folder), ..self }
    }
}

impl Source {
    /// With its port, if it has one.
    pub fn host(&self) -> Option<&str> {
        match self {
            Self::Repository { url, .. } | Self::Registry { reference: url, .. } => url.split('/').nth(2),
            Self::Local(_) => None,
        }
    }
}

impl Helm {
    /// An empty `version` means the latest. `login` is a name and a password.
    pub async fn fetch(
        &self,
        source: &Source,
        version: &str,
        login: Option<(&str, &str)>,
    ) -> Result<Chart, HelmError> {
        // It holds the login, and is gone before the chart is used.
        let home = new_home()?;
        let (download, settings) = (new_home()?, home.path().join("source.json"));
        let pull = Run::new(self, home.path(), &["pull"]).flag("destination", download.path());
        let pull = pull.flag("version", version);
        match source {
            Source::Local(path) => return self.open_local(home.path(), path, version).await,
            Source::Repository { url, name } => {
                let (username, password) = login.unwrap_or_default();
                let entry =
                    json!({"name": "repository", "url": url, "username": username, "password": password});
                std::fs::write(&settings, as_yaml(&json!({"repositories": [entry]})))?;
                let update = Run::new(self, home.path(), &["repo", "update"]);
                update.flag("repository-config", &settings).on(&[]).await?;
                pull.flag("repository-config", &settings)
                    .on(&[format!("repository/{name}").as_ref()])
                    .await?;
            }
            Source::Registry { reference, is_plain } => {
                let mut logins = json!({"auths": {}});
                if let Some(((name, password), host)) = login.zip(source.host()) {
                    // Docker Hub's login goes by another name than its registry.
                    let host = if host == "docker.io" || host.ends_with(".docker.io") {
                        "https://index.docker.io/v1/"
                    } else {
                        host
                    };
                    logins["auths"][host] =
                        json!({"auth": BASE64_STANDARD.encode(format!("{name}:{password}"))});
                }
                std::fs::write(&settings, logins.to_string())?;
                let pull = pull.flag("registry-config", &settings).flag("plain-http", is_plain.to_string());
                pull.on(&[reference.as_ref()]).await?;
            }
        }
        let archive = std::fs::read_dir(download.path())?.next();
        let path = archive.ok_or_else(|| HelmError::Failed("helm fetched no archive".into()))??.path();
        Ok(Chart { path, _download: Some(download) })
    }

    async fn open_local(&self, home: &Path, path: &Path, version: &str) -> Result<Chart, HelmError> {
        #[derive(Deserialize)]
        struct Metadata {
            version: String,
        }
        // As an absolute path, helm cannot take it for a repository's chart.
        let absent = |error| HelmError::Failed(format!("cannot open {}: {error}", path.display()));
        let path = path.canonicalize().map_err(absent)?;
        let shown = Run::new(self, home, &["show", "chart"]).on(&[path.as_ref()]).await?;
        let found = serde_saphyr::from_str::<Metadata>(&String::from_utf8_lossy(&shown))
            .map_err(|_| HelmError::Failed("the chart names no version".into()))?;
        // helm itself ignores the version of a local chart.
        if !version.is_empty() && version != found.version {
            return Err(HelmError::Failed(format!(
                "the local chart has version {}, not {version}",
                found.version
            )));
        }
        Ok(Chart { path, _download: None })
    }
}
