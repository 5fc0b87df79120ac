//! Makes certificates, for the operator's webhooks and for the sandbox's API server.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

/// A CA whose key lives only as long as this value.
pub struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    lifetime: Duration,
}

impl CertificateAuthority {
    /// The CA, and each certificate that it issues, is valid for `lifetime` seconds.
    pub fn new(name: &str, lifetime: i64) -> Result<Self, rcgen::Error> {
        let lifetime = Duration::seconds(lifetime);
        let mut params = params(&format!("{name}-ca-{:x}", fastrand::u32(..)), &[], lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, lifetime })
    }

    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A serving certificate for these host names or addresses, and its key, in PEM.
    pub fn issue(&self, hosts: &[&str]) -> Result<(String, String), rcgen::Error> {
        let mut params = params("server", hosts, self.lifetime)?;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.issuer)?.pem(), key.serialize_pem()))
    }
}

fn params(common_name: &str, hosts: &[&str], lifetime: Duration) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    // It is valid from an hour ago, in case another machine's clock is behind ours.
    params.not_before = OffsetDateTime::now_utc() - Duration::HOUR;
    params.not_after = OffsetDateTime::now_utc() + lifetime;
    Ok(params)
}
