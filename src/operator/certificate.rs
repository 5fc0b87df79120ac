//! The certificate that replicas serve with, and the secret by which they know each other.
//!
//! The first replica to start makes both and stores them in a Secret, so that the chart renders
//! the same every time.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use axum_server::tls_rustls::RustlsConfig;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::json;

use super::Options;
use crate::tls::Authority;

pub struct Credentials {
    pub ca: Vec<u8>,
    certificate: Vec<u8>,
    key: Vec<u8>,
    pub shared_secret: Vec<u8>,
}

impl Credentials {
    pub async fn obtain(client: &Client, options: &Options) -> anyhow::Result<Self> {
        let secrets = Api::<Secret>::namespaced(client.clone(), &options.namespace);
        let secret = match secrets.get_opt(&options.name).await? {
            Some(secret) => secret,
            None => match secrets.create(&PostParams::default(), &generate(options)?).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    secrets.get(&options.name).await?
                }
                created => created?,
            },
        };
        let mut data = secret.data.unwrap_or_default();
        let mut take = |key: &str| {
            let value = data.remove(key).map(|value| value.0);
            value.with_context(|| {
                format!("Secret {} has no {key}; delete it to have a new one made", options.name)
            })
        };
        Ok(Self {
            ca: take("ca.crt")?,
            certificate: take("tls.crt")?,
            key: take("tls.key")?,
            shared_secret: take("peer.key")?,
        })
    }

    pub async fn server_config(&self) -> anyhow::Result<RustlsConfig> {
        Ok(RustlsConfig::from_pem(self.certificate.clone(), self.key.clone()).await?)
    }
}

fn generate(options: &Options) -> anyhow::Result<Secret> {
    let authority = Authority::new(&options.name)?;
    let (certificate, key) = authority.issue(&[&options.server_name()])?;
    let mut shared_secret = vec![0; 32];
    SystemRandom::new().fill(&mut shared_secret).ok().context("the system gives no random bytes")?;
    let data = [
        ("ca.crt", authority.pem().into()),
        ("tls.crt", certificate.into()),
        ("tls.key", key.into()),
        ("peer.key", shared_secret),
    ];
    Ok(Secret {
        metadata: ObjectMeta { name: Some(options.name.clone()), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        data: Some(BTreeMap::from(data.map(|(key, value)| (key.to_owned(), ByteString(value))))),
        ..Secret::default()
    })
}

/// Keeps our CA in the webhook configurations, which an upgrade may write anew.
pub async fn publish(client: &Client, options: &Options, credentials: &Credentials) {
    let bundle = BASE64_STANDARD.encode(&credentials.ca);
    let kinds = [
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
    ];
    loop {
        for kind in &kinds {
            if let Err(error) = set_bundle(&Api::all_with(client.clone(), kind), &options.name, &bundle).await
            {
                tracing::warn!(kind = kind.kind, %error, "cannot publish the CA");
            }
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

async fn set_bundle(api: &Api<DynamicObject>, name: &str, bundle: &str) -> kube::Result<()> {
    let configuration = api.get(name).await?;
    let stale: Vec<_> = (configuration.data["webhooks"].as_array().into_iter().flatten())
        .filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle)
        .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}}))
        .collect();
    if !stale.is_empty() {
        api.patch(name, &PatchParams::default(), &Patch::Strategic(json!({"webhooks": stale}))).await?;
    }
    Ok(())
}
