//! The certificate that replicas serve with, and the secret by which they know each other.
//!
//! The first replica to start makes both and stores them in a Secret, so that the chart renders
//! the same every time. Any replica may take the next step of a rotation:
//!
//! ```text
//! two thirds of its life --> a new CA joins the bundle --> the API server is given the bundle
//!                        --> an overlap passes --> the new certificate is served
//! ```

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context as _;
use axum_server::tls_rustls::RustlsConfig;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use ring::rand::{SecureRandom, SystemRandom};

use super::clock::now;
use super::context::Context;
use super::credentials::Credentials;
use super::options::Options;
use super::registration;
use super::tls::CertificateAuthority;
use crate::parse::time::{self, MINUTE, Time};

/// Setting this on the Secret to a time that has passed starts a rotation.
const RENEW_AT: &str = "gres.dev/renew-at";
const EXPIRES_AT: &str = "gres.dev/expires-at";
const PROMOTE_AT: &str = "gres.dev/promote-at";
const PEM_START: &str = "-----BEGIN CERTIFICATE-----";

pub struct CertificateRotator {
    client: Client,
    options: Options,
    /// Our Secret as last seen, to put back if it is deleted.
    own: Option<Secret>,
}

impl CertificateRotator {
    pub fn new(client: Client, options: Options) -> Self {
        Self { client, options, own: None }
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.options.namespace)
    }

    /// Retries until the credentials can be read, as cert-manager may take a moment to issue them.
    pub async fn obtain(&mut self) -> Credentials {
        loop {
            match self.read().await {
                Ok(credentials) => return credentials,
                Err(error) => tracing::warn!("cannot get the serving certificate yet: {error:#}"),
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    pub async fn run(mut self, ctx: &Context, tls: RustlsConfig, mut serving: Credentials) {
        let mut terms = ctx.term.subscribe();
        loop {
            let mut pause = Duration::from_secs((self.options.certificate_lifetime as u64 / 30).clamp(1, 5));
            if let Err(error) = self.refresh(ctx, &tls, &mut serving).await {
                pause = Duration::from_secs(1);
                // A conflict means that another replica wrote first. The next round reads what it wrote.
                if !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_conflict()) {
                    tracing::warn!("cannot refresh the serving certificate and the webhooks: {error:#}");
                }
            }
            // This replica has become leader. Calls to the last leader may have failed, and so shown
            // their paths to users.
            if tokio::time::timeout(pause, terms.changed()).await.is_ok() {
                ctx.callers.suspect_leak();
            }
        }
    }

    async fn refresh(
        &mut self,
        ctx: &Context,
        tls: &RustlsConfig,
        serving: &mut Credentials,
    ) -> anyhow::Result<()> {
        let credentials = self.read().await?;
        if credentials != *serving {
            tls.reload_from_config(credentials.server_config(self.options.client_ca.as_deref())?);
            ctx.peers.trust(&credentials)?;
            tracing::info!("took up a new certificate or CA");
            *serving = credentials;
        }
        let is_installed = registration::publish(ctx, &serving.ca).await?;
        ctx.is_uninstalled.store(!is_installed, Ordering::Relaxed);
        // The API server now trusts the next certificate's CA, so the overlap can begin.
        if let Some(secret) = &self.own
            && is_installed
            && value(secret, "next.crt").is_ok()
            && annotated(secret, PROMOTE_AT).is_none()
        {
            let mut secret = secret.clone();
            let overlap = (self.options.certificate_lifetime / 8).min(5 * MINUTE);
            secret.annotations_mut().insert(PROMOTE_AT.into(), time::show(now() + overlap));
            self.store(secret).await?;
        }
        Ok(())
    }

    async fn read(&mut self) -> anyhow::Result<Credentials> {
        let mut secret = match self.secrets().get_opt(&self.options.name).await? {
            Some(secret) => secret,
            None => self.store(self.replacement()?).await?,
        };
        if self.options.tls_secret.is_none() && self.rotate(&mut secret)? {
            secret = self.store(secret).await?;
        }
        let peer_key = secret.data.as_ref().and_then(|data| data.get("peer.key"));
        let ByteString(shared_secret) = peer_key.context("the Secret has no peer.key")?.clone();
        let issued = match &self.options.tls_secret {
            Some(name) => self.secrets().get(name).await?,
            None => secret.clone(),
        };
        self.own = Some(secret);
        Ok(Credentials {
            ca: value(&issued, "ca.crt")?,
            certificate: value(&issued, "tls.crt")?,
            key: value(&issued, "tls.key")?,
            shared_secret,
        })
    }

    /// A Secret to create, as there is none. It has what the last one had, if we have seen one.
    fn replacement(&self) -> anyhow::Result<Secret> {
        let mut secret = self.own.clone().unwrap_or_default();
        secret.metadata = ObjectMeta {
            name: Some(self.options.name.clone()),
            annotations: secret.metadata.annotations,
            ..ObjectMeta::default()
        };
        let mut random = vec![0; 32];
        SystemRandom::new().fill(&mut random).ok().context("the system gives no random bytes")?;
        secret.data.get_or_insert_default().entry("peer.key".into()).or_insert(ByteString(random));
        Ok(secret)
    }

    /// Writes the Secret and returns it. If another replica wrote first, returns what that one stored.
    async fn store(&self, secret: Secret) -> kube::Result<Secret> {
        let api = self.secrets();
        let params = PostParams::default();
        let stored = if secret.resource_version().is_some() {
            api.replace(&self.options.name, &params, &secret).await
        } else {
            api.create(&params, &secret).await
        };
        match stored {
            Err(kube::Error::Api(status)) if status.code == 409 => api.get(&self.options.name).await,
            stored => stored,
        }
    }

    /// Applies to `secret` the steps of a rotation that are due, and says whether it changed.
    fn rotate(&self, secret: &mut Secret) -> anyhow::Result<bool> {
        let is_due = |secret: &Secret, key| annotated(secret, key).is_some_and(|at| at <= now());
        let is_unusable = value(secret, "tls.crt").is_err() || is_due(secret, EXPIRES_AT);
        let before = secret.clone();
        if is_unusable || (is_due(secret, RENEW_AT) && value(secret, "next.crt").is_err()) {
            self.issue_next(secret)?;
        }
        if is_unusable || is_due(secret, PROMOTE_AT) {
            promote_next(secret);
        }
        Ok(*secret != before)
    }

    /// Makes a new CA and a certificate from it, which is not served yet.
    fn issue_next(&self, secret: &mut Secret) -> anyhow::Result<()> {
        let lifetime = self.options.certificate_lifetime;
        let authority = CertificateAuthority::new(&self.options.name, lifetime)?;
        let (certificate, key) = authority.issue(&[&self.options.server_name()])?;
        // The bundle keeps the present CA and gains the new one. Any older CA is dropped.
        let bundle = value(secret, "ca.crt").unwrap_or_default();
        let present_ca = bundle.rfind(PEM_START).map_or("", |last| &bundle[last..]);
        let data = secret.data.get_or_insert_default();
        data.insert("ca.crt".into(), ByteString(format!("{present_ca}{}", authority.pem()).into()));
        data.insert("next.crt".into(), ByteString(certificate.into()));
        data.insert("next.key".into(), ByteString(key.into()));
        secret.annotations_mut().insert(RENEW_AT.into(), time::show(now() + lifetime * 2 / 3));
        secret.annotations_mut().insert(EXPIRES_AT.into(), time::show(now() + lifetime));
        Ok(())
    }
}

/// Makes the next certificate the one that is served.
fn promote_next(secret: &mut Secret) {
    let data = secret.data.get_or_insert_default();
    for (next, present) in [("next.crt", "tls.crt"), ("next.key", "tls.key")] {
        if let Some(pem) = data.remove(next) {
            data.insert(present.into(), pem);
        }
    }
    secret.annotations_mut().remove(PROMOTE_AT);
}

fn value(secret: &Secret, key: &str) -> anyhow::Result<String> {
    let bytes = secret
        .data
        .as_ref()
        .and_then(|data| data.get(key))
        .with_context(|| format!("Secret {} has no {key}", secret.name_any()))?;
    Ok(String::from_utf8(bytes.0.clone())?)
}

fn annotated(secret: &Secret, key: &str) -> Option<Time> {
    time::parse(secret.annotations().get(key)?, None).ok()
}
