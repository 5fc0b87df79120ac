//! What a webhook reads from the API server, where the watches cannot say or may be behind.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use crate::cache::denial::Denial;
use crate::model::cluster::Cluster;
use crate::model::pod::submitter::Submitter;
use crate::parse::Invalid;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{ListParams, PostParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::review::Request;
use crate::admission::request::Missing;
use crate::api::dra::{ClaimObject, TemplateObject};
use crate::api::objects::PodObject;
use crate::api::{GpuQuota, GresPolicy, TieredResource, booking};
use crate::cache::Cache;
use crate::cache::objects::Stored;
use crate::cache::pending_writes::{EXPECT_FOR, PendingWrite};
use crate::model::dra::{self, Dra};
use crate::parse::{Name, is_object_name};
use crate::runtime::clock;
use crate::runtime::context::Context;
use crate::runtime::writes::api_of;

/// How long a watch is given to show what the API server has.
const WATCH_LAG: Duration = Duration::from_secs(2);
/// Only this many of a pod's claims are looked up, since each costs a read. The others are counted as soon as
/// the watch shows them.
const MAX_CLAIM_LOOKUPS: usize = 8;

/// Waits until the cache reflects the writes to our custom resources that were stored just before this
/// request. That lets one file have both a rule and a pod that depends on it.
pub async fn catch_up(ctx: &Context, request: &Request<'_>) {
    let writes = ctx.lock().pending_writes().awaited_by(&request.user_info.username, clock::monotonic());
    if writes.is_empty() {
        return;
    }
    let waits = writes.into_iter().map(|write| await_write(ctx, write));
    let _ = tokio::time::timeout(EXPECT_FOR, futures::future::join_all(waits)).await;
}

/// Waits until a write that we approved is in force, provided that the API server has stored it.
async fn await_write(ctx: &Context, write: PendingWrite) {
    let (namespace, name) = booking::split(&write.name);
    let api = api_of(&ctx.client, &write.kind, namespace);
    let Ok(Some(stored)) = api.get_metadata_opt(name).await else { return };
    let meta = &stored.metadata;
    if meta.uid.as_deref() == Some(&write.uid) && meta.generation >= Some(write.generation) {
        ctx.wait_until(EXPECT_FOR, |cache| !cache.pending_writes().is_open(&write, clock::monotonic())).await;
    }
}

/// Asks the API server for an object that a pod refers to and the cache lacks. If it exists, waits for the
/// watch to show it, since only watches put objects in the cache.
pub async fn await_watch(ctx: &Context, missing: &Missing) -> kube::Result<()> {
    match missing {
        Missing::Namespace(name) => await_namespace(ctx, name).await,
        Missing::Reservation(key) => await_booking_or_reservation(ctx, key).await,
        Missing::Definition | Missing::Edit => await_definitions(ctx).await,
        Missing::Claim | Missing::DefaultRequests => Ok(()),
    }
}

async fn await_namespace(ctx: &Context, name: &Name) -> kube::Result<()> {
    if !is_object_name(name) {
        return Ok(());
    }
    if Api::<Namespace>::all(ctx.client.clone()).get_metadata_opt(name).await?.is_some() {
        ctx.wait_until(WATCH_LAG, |cache| cache.cluster().namespaces.contains_key(name)).await;
    }
    Ok(())
}

/// A pod that names a reservation may mean a GpuBooking of its namespace, or a GpuReservation.
async fn await_booking_or_reservation(ctx: &Context, booking_key: &str) -> kube::Result<()> {
    let (namespace, name) = booking::split(booking_key);
    if !is_object_name(name) {
        return Ok(());
    }
    if api_of(&ctx.client, "GpuBooking", namespace).get_metadata_opt(name).await?.is_some() {
        ctx.wait_until(WATCH_LAG, |cache| cache.objects().reservations.contains_key(booking_key)).await;
    }
    if api_of(&ctx.client, "GpuReservation", None).get_metadata_opt(name).await?.is_some() {
        ctx.wait_until(WATCH_LAG, |cache| cache.objects().reservations.contains_key(name)).await;
    }
    Ok(())
}

/// Waits until the watches show the claims and templates that a new pod refers to, if those exist. One file
/// often has both a template and a pod that uses it.
pub async fn await_claims(ctx: &Context, namespace: &str, pod: &PodObject) -> kube::Result<()> {
    for entry in pod.spec.resource_claims.iter().take(MAX_CLAIM_LOOKUPS) {
        if let Some(name) = &entry.resource_claim_name {
            await_dra_object::<ClaimObject>(ctx, namespace, name, |dra, key| dra.claims.contains_key(key))
                .await?;
        } else if let Some(name) = &entry.resource_claim_template_name {
            await_dra_object::<TemplateObject>(ctx, namespace, name, |dra, key| {
                dra.templates.contains_key(key)
            })
            .await?;
        }
    }
    Ok(())
}

async fn await_dra_object<K>(
    ctx: &Context,
    namespace: &str,
    name: &str,
    is_cached: fn(&Dra, &str) -> bool,
) -> kube::Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    let key = dra::key(namespace, name);
    let is_known =
        |cache: &mut Cache| !cache.cluster().dra.is_served || is_cached(&cache.cluster().dra, &key);
    if is_known(&mut ctx.lock()) || !is_object_name(namespace) || !is_object_name(name) {
        return Ok(());
    }
    if Api::<K>::namespaced(ctx.client.clone(), namespace).get_metadata_opt(name).await?.is_some() {
        ctx.wait_until(WATCH_LAG, is_known).await;
    }
    Ok(())
}

/// Waits until the watches show every policy and every TieredResource.
pub async fn await_definitions(ctx: &Context) -> kube::Result<()> {
    let all = ListParams::default();
    let tiered = Api::<TieredResource>::all(ctx.client.clone()).list_metadata(&all).await?;
    let policies = Api::<GresPolicy>::all(ctx.client.clone()).list_metadata(&all).await?;
    let is_seen = |cache: &mut Cache| {
        are_seen(&tiered.items, &cache.objects().tiered)
            && are_seen(&policies.items, &cache.objects().policies)
    };
    ctx.wait_until(WATCH_LAG, is_seen).await;
    Ok(())
}

/// Waits until the watch shows every quota, and none that has been deleted.
pub async fn await_quotas(ctx: &Context) -> kube::Result<()> {
    let mut deleted: BTreeSet<_> = ctx.lock().objects().quotas.keys().cloned().collect();
    let listed = Api::<GpuQuota>::all(ctx.client.clone()).list_metadata(&ListParams::default()).await?;
    for name in listed.iter().filter_map(|object| object.metadata.name.as_deref()) {
        deleted.remove(name);
    }
    let is_seen = |cache: &mut Cache| {
        let stored = &cache.objects().quotas;
        !deleted.iter().any(|name| stored.contains_key(name)) && are_seen(&listed.items, stored)
    };
    ctx.wait_until(WATCH_LAG, is_seen).await;
    Ok(())
}

/// Whether the cache has each listed object, at its generation or a later one.
fn are_seen<K, S>(listed: &[PartialObjectMeta<K>], stored: &BTreeMap<Name, Stored<S>>) -> bool {
    listed.iter().all(|object| {
        let name = object.metadata.name.as_deref().unwrap_or_default();
        stored.get(name).is_some_and(|stored| Some(stored.generation) >= object.metadata.generation)
    })
}

/// Whether the user who sent the request may cordon and label nodes, and so gains nothing from
/// getting past our rules.
pub async fn administers_nodes(ctx: &Context, request: &Request<'_>) -> kube::Result<bool> {
    is_allowed(ctx, &request.user_info, json!({"verb": "patch", "resource": "nodes"})).await
}

/// Whether RBAC allows the user what these `resourceAttributes` describe.
pub async fn is_allowed(ctx: &Context, user: &Submitter, attributes: Value) -> kube::Result<bool> {
    let spec = json!({
        "user": user.username, "groups": user.groups, "uid": user.uid, "extra": user.extra,
        "resourceAttributes": attributes,
    });
    let review =
        json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
    let review: SubjectAccessReview = serde_json::from_value(review).map_err(kube::Error::SerdeError)?;
    let answer = Api::all(ctx.client.clone()).create(&PostParams::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// Runs `check`. If it fails, lets the watches catch up and runs it again, because the policy or
/// TieredResource that it needs may have been applied only a moment ago.
pub async fn check_definitions(
    ctx: &Context,
    check: impl Fn(&Cluster) -> Result<(), Invalid>,
) -> Result<(), Denial> {
    if check(ctx.lock().cluster()).is_ok() {
        return Ok(());
    }
    await_definitions(ctx).await?;
    Ok(check(ctx.lock().cluster())?)
}
