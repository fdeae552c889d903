//! The one place that chooses a TLS provider and reads certificates.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::{self, PemObject as _};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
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

pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|found| if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) })
        .map_err(|cause| TlsError::Read { what: "certificate", path: path.into(), cause })
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_file(path).map_err(|cause| TlsError::Read {
        what: "private key",
        path: path.into(),
        cause,
    })
}

pub fn server_tls(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, TlsError> {
    let private_key = private_key(key)?;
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

/// The same for a client that shows a certificate of its own.
pub fn mutual_client_tls(authority: &Path, certificate: &Path, key: &Path) -> Result<ClientConfig, TlsError> {
    let own = CertifiedKey::from_der(certificates(certificate)?, private_key(key)?, &provider())?;
    let mut config = client_tls(Some(authority))?;
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(own));
    Ok(config)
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
