//! How replicas talk to each other, and recognise each other's work.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::Bytes;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64};
use kube::Client;
use kube::config::AuthInfo;
use parking_lot::{Mutex, RwLock};
use ring::hmac;

use super::credentials::Credentials;
use super::deadlines::{CALL_DEADLINE, set_deadlines};

/// Carries a replica's signature on a request that it passes to the leader.
pub const HEADER: &str = "x-gres-peer";
/// Shorter than the webhooks' and the extender's own timeouts, to leave time for an answer.
const TIMEOUT: Duration = Duration::from_millis(2500);

pub struct Peers {
    key: RwLock<hmac::Key>,
    server_name: String,
    link: Mutex<Link>,
    /// Whether the last request to the leader failed. Of several failures in a row, only the first is logged.
    is_failing: AtomicBool,
}

#[derive(Default)]
struct Link {
    roots: Vec<Vec<u8>>,
    identity: AuthInfo,
    /// The leader's address, and connections to it.
    leader: Option<(String, Client)>,
}

impl Peers {
    pub fn new(credentials: &Credentials, server_name: String) -> anyhow::Result<Self> {
        let peers = Self {
            key: RwLock::new(credentials.signing_key()),
            server_name,
            link: Mutex::default(),
            is_failing: AtomicBool::new(false),
        };
        peers.trust(credentials)?;
        Ok(peers)
    }

    pub fn trust(&self, credentials: &Credentials) -> anyhow::Result<()> {
        let identity = AuthInfo {
            client_certificate_data: Some(BASE64_STANDARD.encode(&credentials.certificate)),
            client_key_data: Some(BASE64_STANDARD.encode(&credentials.key).into()),
            ..AuthInfo::default()
        };
        *self.key.write() = credentials.signing_key();
        *self.link.lock() = Link {
            roots: credentials.roots()?.iter().map(|root| root.to_vec()).collect(),
            identity,
            leader: None,
        };
        Ok(())
    }

    pub fn mac(&self, text: &str) -> hmac::Tag {
        hmac::sign(&self.key.read(), text.as_bytes())
    }

    /// A signature that only a replica can make.
    pub fn sign(&self, text: &str) -> String {
        BASE64.encode(self.mac(text))
    }

    pub fn verify(&self, text: &str, signature: &[u8]) -> bool {
        BASE64
            .decode(signature)
            .is_ok_and(|signature| hmac::verify(&self.key.read(), text.as_bytes(), &signature).is_ok())
    }

    /// Passes a request to the leader, and returns its answer.
    pub async fn forward(
        &self,
        address: &str,
        path: &str,
        body: Bytes,
        extra_wait: Duration,
    ) -> Option<Bytes> {
        let answer = self.ask(address, path, body, extra_wait).await;
        let was_failing = self.is_failing.swap(answer.is_err(), Ordering::Relaxed);
        if let Err(error) = &answer
            && !was_failing
        {
            tracing::warn!(address, "the leader does not answer: {error:#}");
        }
        answer.ok()
    }

    async fn ask(
        &self,
        address: &str,
        path: &str,
        body: Bytes,
        extra_wait: Duration,
    ) -> anyhow::Result<Bytes> {
        let request = http::Request::post(path).header(HEADER, self.sign(HEADER)).body(body.into())?;
        let client = self.client(address)?;
        let exchange = async {
            let response = client.send(request).await?;
            anyhow::ensure!(response.status().is_success(), "it answered {}", response.status());
            Ok(response.into_body().collect_bytes().await?)
        };
        tokio::time::timeout(TIMEOUT + extra_wait, exchange).await?
    }

    fn client(&self, address: &str) -> anyhow::Result<Client> {
        let Link { roots, identity, leader } = &mut *self.link.lock();
        if let Some((_, client)) = leader.as_ref().filter(|(known, _)| known == address) {
            return Ok(client.clone());
        }
        let mut config = kube::Config::new(format!("https://{address}").parse()?);
        config.root_cert = Some(roots.clone());
        config.auth_info = identity.clone();
        config.tls_server_name = Some(self.server_name.clone());
        set_deadlines(&mut config, CALL_DEADLINE);
        let client = Client::try_from(config)?;
        *leader = Some((address.to_owned(), client.clone()));
        Ok(client)
    }
}
