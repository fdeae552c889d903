//! The Model API: a second spelling of the fleet's resources, over mutual TLS.
//!
//! It has no store of its own. A write is an ordinary command by `service:model-api`, and the table in
//! `entity.rs` is all that this caller can reach.

mod authority;
mod certificates;
mod configure;
mod dispatch;
mod entity;
mod folder;
mod read;
mod route;
mod task;
mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use pult_net::Listener;
use tokio_util::sync::CancellationToken;

pub use self::authority::endpoints;
use self::certificates::Certificates;
use crate::plane::{ControlPlane, OpenError, Plane};

const DRAIN: Duration = Duration::from_secs(5);

pub struct ModelApiSettings {
    /// Where the link `ssl` and the folders behind it go.
    pub folder: PathBuf,
    /// The names and addresses in the server's certificate.
    pub hosts: Vec<String>,
    /// Of the server's and the client's certificates. Both are replaced halfway through it.
    pub lifetime: Duration,
}

pub struct ModelApi {
    plane: Arc<Plane>,
    certificates: Certificates,
}

impl ModelApi {
    /// Returns once the client's files are in place.
    pub async fn open(control: &ControlPlane, settings: ModelApiSettings) -> Result<Self, OpenError> {
        let plane = Arc::clone(control.plane());
        let certificates = Certificates::open(&plane, settings).await?;
        Ok(Self { plane, certificates })
    }

    /// Answers, and keeps the certificates fresh, until `stop`.
    pub async fn serve(self, listener: Listener, stop: CancellationToken) -> std::io::Result<()> {
        let api = Arc::new(self);
        let answering = Arc::clone(&api);
        let service = service_fn(move |request| Box::pin(dispatch::handle(Arc::clone(&answering), request)));
        tokio::select! {
            served = listener.serve_mutual(|| api.certificates.tls(), service, stop, DRAIN) => served,
            () = api.certificates.keep_fresh(&api.plane) => Ok(()),
        }
    }
}
