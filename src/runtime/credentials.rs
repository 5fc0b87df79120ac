//! A replica's certificate and key, the CAs that it trusts, and the secret that all replicas share.

use std::sync::Arc;

use anyhow::Context;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

#[derive(Clone, PartialEq)]
pub struct Credentials {
    /// The CA bundle, in PEM. It has every CA that may have signed a replica's present certificate.
    pub ca: String,
    pub certificate: String,
    pub key: String,
    pub shared_secret: Vec<u8>,
}

impl Credentials {
    pub fn signing_key(&self) -> ring::hmac::Key {
        ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &self.shared_secret)
    }

    pub fn roots(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        CertificateDer::pem_slice_iter(self.ca.as_bytes())
            .collect::<Result<_, _>>()
            .context("ca.crt is not PEM")
    }

    /// With a `client_ca`, a caller needs a certificate from that CA or, like another replica, from ours.
    pub fn server_config(&self, client_ca: Option<&str>) -> anyhow::Result<Arc<ServerConfig>> {
        #[expect(deprecated, reason = "no post-quantum key exchange, but kube and rcgen already link ring")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                let theirs: Vec<_> =
                    CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
                anyhow::ensure!(!theirs.is_empty(), "the CA for clients holds no PEM certificate");
                for root in theirs.into_iter().chain(self.roots()?) {
                    roots.add(root)?;
                }
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
            }
        };
        let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect::<Result<_, _>>()?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config.into())
    }
}
