//! The one place that chooses a TLS provider and reads certificates.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::{self, PemObject as _};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read a PEM {what} from {}: {cause}", path.display())]
    Read { what: &'static str, path: PathBuf, cause: pem::Error },
    #[error("the certificate in {} cannot be used: {cause}", path.display())]
    Unusable { path: PathBuf, cause: rustls::Error },
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] rustls::Error),
    #[error("cannot set up an HTTP client: {0}")]
    Client(#[from] reqwest::Error),
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|cause| TlsError::Read { what: "certificate", path: path.into(), cause })
}

pub fn server_tls(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, TlsError> {
    let private_key = PrivateKeyDer::from_pem_file(key).map_err(|cause| TlsError::Read {
        what: "private key",
        path: key.into(),
        cause,
    })?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(certificates(certificate)?, private_key)
        .map_err(|cause| TlsError::Unusable { path: certificate.into(), cause })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// Trusts the system's authorities, and those in the PEM file `extra_authorities`.
pub fn client_tls(extra_authorities: Option<&Path>) -> Result<ClientConfig, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = extra_authorities {
        for certificate in certificates(path)? {
            roots.add(certificate).map_err(|cause| TlsError::Unusable { path: path.into(), cause })?;
        }
    }
    trusting(roots)
}

fn trusting(roots: RootCertStore) -> Result<ClientConfig, TlsError> {
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

/// A client for calls that carry a credential: it follows no redirect and uses no proxy.
pub fn http_client(tls: ClientConfig) -> Result<reqwest::Client, TlsError> {
    Ok(reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(Duration::from_secs(5))
        // Shorter than our servers' idle timeout, so that a request never meets a closing connection.
        .pool_idle_timeout(Duration::from_secs(60))
        .build()?)
}

/// The same for plain HTTP alone, which spares loading the system's authorities.
pub fn local_http_client() -> Result<reqwest::Client, TlsError> {
    http_client(trusting(RootCertStore::empty())?)
}
