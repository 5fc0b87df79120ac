//! Asks about the caller by creating reviews: who they are, what they may do, and their part of the ledger.

use anyhow::Context;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::api::PostParams;
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use super::write::cause_of_denial;
use crate::api::review::{UsageReview, UsageReviewSpec};
use crate::report::Question;

/// Asks the operator for figures from the ledger, which the caller may not be allowed to read directly.
pub async fn ask<T: DeserializeOwned>(client: &Client, question: Question) -> anyhow::Result<T> {
    let review = UsageReview::new("own", UsageReviewSpec { question: json!(question), ..Default::default() });
    let params = PostParams { dry_run: true, ..PostParams::default() };
    match Api::<UsageReview>::all(client.clone()).create(&params, &review).await {
        Err(kube::Error::Api(mut status)) => {
            status.message = cause_of_denial(&status.message).into();
            Err(kube::Error::Api(status).into())
        }
        answered => from_value(answered?.spec.answer).context("cannot read the operator's answer"),
    }
}

/// Whether the caller may read the ledger, and with it every user's name.
pub async fn may_read_ledger(client: &Client, operator_namespace: &str) -> anyhow::Result<bool> {
    may(client, json!({"namespace": operator_namespace, "resource": "configmaps", "verb": "list"})).await
}

/// Whether RBAC allows the caller what these `resourceAttributes` describe.
pub async fn may(client: &Client, attributes: Value) -> anyhow::Result<bool> {
    let review: SelfSubjectAccessReview =
        from_value(json!({"metadata": {}, "spec": {"resourceAttributes": attributes}}))?;
    let answered = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(answered.status.is_some_and(|status| status.allowed))
}

pub async fn own_username(client: &Client) -> anyhow::Result<String> {
    let answered =
        Api::all(client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await?;
    Ok(answered.status.and_then(|status| status.user_info?.username).unwrap_or_default())
}
