//! Keeping this process's certificates current, and checking those of its clients.

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::RwLock;
use pult_net::{Authority, ClientCertificate, ServerConfig};
use pult_store::Wake;

use super::authority::{self, Stored};
use super::{ModelApiSettings, folder};
use crate::error::{Error, Result};
use crate::fleet::machines::Environment;
use crate::model::Kind as _;
use crate::plane::{OpenError, Plane};

pub struct Certificates {
    settings: ModelApiSettings,
    trust: RwLock<Arc<Trust>>,
}

struct Trust {
    authority: Authority,
    tls: Arc<ServerConfig>,
    renew_at: SystemTime,
}

impl Trust {
    fn new(plane: &Plane, stored: Stored, settings: &ModelApiSettings) -> Result<Arc<Self>> {
        let (authority, now) = (stored.open(plane)?, SystemTime::now());
        let tls = authority.server_tls(&settings.hosts, now + settings.lifetime).map_err(Error::internal)?;
        Ok(Arc::new(Self { authority, tls, renew_at: now + settings.lifetime / 2 }))
    }
}

impl Certificates {
    pub async fn open(plane: &Plane, settings: ModelApiSettings) -> Result<Self, OpenError> {
        let trust = Trust::new(plane, authority::current(plane).await?, &settings)?;
        let certificates = Self { settings, trust: RwLock::new(Arc::clone(&trust)) };
        certificates.write_files(trust).await.map_err(OpenError::Other)?;
        Ok(certificates)
    }

    pub fn tls(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.trust.read().tls)
    }

    /// By the authority that is in the store now.
    async fn trust(&self, plane: &Plane) -> Result<Arc<Trust>> {
        let stored = authority::current(plane).await?;
        let known = Arc::clone(&self.trust.read());
        if known.authority.certificate == stored.certificate && SystemTime::now() < known.renew_at {
            return Ok(known);
        }
        let trust = Trust::new(plane, stored, &self.settings)?;
        *self.trust.write() = Arc::clone(&trust);
        Ok(trust)
    }

    /// For each request, since a connection can outlast its certificate.
    pub async fn check(&self, plane: &Plane, certificate: Option<&ClientCertificate>) -> Result<()> {
        let Some(certificate) = certificate else {
            let detail = "send a client certificate: machine.cert and machine.key in the server's folder ssl";
            return Err(Error::new(400, "certificate_required", detail));
        };
        if self.trust(plane).await?.authority.vouches_for(certificate, SystemTime::now()) {
            return Ok(());
        }
        let detail =
            "the client certificate has expired or been withdrawn; the folder ssl has the current one";
        Err(Error::new(400, "certificate_refused", detail))
    }

    async fn write_files(&self, trust: Arc<Trust>) -> Result<(), String> {
        let (parent, lifetime) = (self.settings.folder.clone(), self.settings.lifetime);
        let writing = tokio::task::spawn_blocking(move || folder::renew(&parent, &trust.authority, lifetime));
        writing.await.map_err(std::io::Error::other).flatten().map_err(|error| {
            format!(
                "cannot write the Model API's certificates to {}: {error}",
                self.settings.folder.display()
            )
        })
    }

    pub async fn keep_fresh(&self, plane: &Plane) {
        let (mut wakes, mut was_failing) = (plane.store.subscribe(), false);
        let rotation = Wake::Collection(Environment::ABOUT.collection.into());
        loop {
            wakes.wait(|wake| *wake == rotation).await;
            // An error has been logged where it arose.
            let Ok(trust) = self.trust(plane).await else { continue };
            let failure = self.write_files(trust).await.err();
            if let Some(error) = failure.as_ref().filter(|_| !was_failing) {
                tracing::error!("{error}");
            }
            was_failing = failure.is_some();
        }
    }
}
