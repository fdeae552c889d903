//! Mutual TLS under an authority of pult's own.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::{self, PemObject as _};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{VerifierBuilderError, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};

use crate::tls::provider;

/// A certificate counts from this long ago, for clients whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum MutualError {
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot read a certificate or its key: {0}")]
    Read(#[from] pem::Error),
    #[error("cannot set up TLS: {0}")]
    Setup(#[from] rustls::Error),
    #[error("cannot set up TLS: {0}")]
    Verifier(#[from] VerifierBuilderError),
}

/// A certificate and its key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

/// What a client has proven to hold the key of. It is among the extensions of each of its requests.
#[derive(Clone)]
pub struct ClientCertificate(pub(crate) CertificateDer<'static>);

impl ClientCertificate {
    pub fn from_pem(text: &str) -> Option<Self> {
        CertificateDer::from_pem_slice(text.as_bytes()).ok().map(Self)
    }
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    verifier: Arc<dyn ClientCertVerifier>,
    /// In PEM.
    pub certificate: String,
}

fn named(name: &str, hosts: &[String]) -> Result<CertificateParams, MutualError> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

fn authority_params(name: &str) -> Result<CertificateParams, MutualError> {
    let mut params = named(name, &[])?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl Authority {
    /// Its certificate lasts until it is replaced.
    pub fn generate(name: &str) -> Result<Identity, MutualError> {
        let key = KeyPair::generate()?;
        Ok(Identity {
            certificate: authority_params(name)?.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// `name` is the one that it was generated with.
    pub fn open(name: &str, Identity { certificate, key }: Identity) -> Result<Self, MutualError> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(certificate.as_bytes())?)?;
        // A client without a certificate gets as far as HTTP, to be told what is missing.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
            .allow_unauthenticated()
            .build()?;
        Ok(Self {
            issuer: Issuer::new(authority_params(name)?, KeyPair::from_pem(&key)?),
            verifier,
            certificate,
        })
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        until: SystemTime,
    ) -> Result<Identity, MutualError> {
        let (key, epoch) = (KeyPair::generate()?, rcgen::date_time_ymd(1970, 1, 1));
        params.not_before = epoch + since_1970(SystemTime::now() - BACKDATING);
        params.not_after = epoch + since_1970(until);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        Ok(Identity { certificate: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem() })
    }

    pub fn issue_client(&self, name: &str, until: SystemTime) -> Result<Identity, MutualError> {
        self.issue(named(name, &[])?, ExtendedKeyUsagePurpose::ClientAuth, until)
    }

    /// With a new certificate for these names and addresses, whose key never leaves the memory.
    pub fn server_tls(&self, hosts: &[String], until: SystemTime) -> Result<Arc<ServerConfig>, MutualError> {
        let own = self.issue(named("pult", hosts)?, ExtendedKeyUsagePurpose::ServerAuth, until)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::clone(&self.verifier))
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(own.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(own.key.as_bytes())?,
            )?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config))
    }

    /// Whether it has issued this certificate to a client, for a span that includes `time`.
    pub fn vouches_for(&self, ClientCertificate(certificate): &ClientCertificate, time: SystemTime) -> bool {
        self.verifier
            .verify_client_cert(certificate, &[], UnixTime::since_unix_epoch(since_1970(time)))
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_vouches_only_for_its_own_clients_and_until_their_end() {
        let [ours, other] =
            [(); 2].map(|()| Authority::open("a", Authority::generate("a").unwrap()).unwrap());
        let (now, day) = (SystemTime::now(), Duration::from_secs(24 * 3600));
        let read = |identity: Identity| ClientCertificate::from_pem(&identity.certificate).unwrap();
        let client = read(ours.issue_client("c", now + day).unwrap());
        assert!(ours.vouches_for(&client, now));
        assert!(!ours.vouches_for(&client, now + 2 * day));
        assert!(!other.vouches_for(&client, now));
        let server = ours.issue(named("s", &[]).unwrap(), ExtendedKeyUsagePurpose::ServerAuth, now + day);
        assert!(!ours.vouches_for(&read(server.unwrap()), now));
    }
}
