//! The kinds of object that a replica watches to keep its cache up to date.

mod watch;

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, LimitRange, Namespace};
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};

pub use self::watch::{WATCH_SECONDS, Watch};
use super::context::Context;
use crate::api::dra::{ClaimObject, ClassObject, SliceObject, TemplateObject};
use crate::api::objects::{NodeObject, PodObject, text_of};
use crate::api::{GpuBooking, GpuQuota, GpuReservation, GresPolicy, TieredResource, booking};
use crate::cache::{Cache, dra, ledger_store};
use crate::model::labels::Labels;
use crate::parse::Name;

pub async fn run(ctx: Arc<Context>) {
    let client = || ctx.watch_client.clone();
    let watches = [
        ledgers().require(&ctx, Api::namespaced(client(), &ctx.namespace)),
        limit_ranges().require(&ctx, Api::all(client())),
        pods().require(&ctx, Api::all(client())),
        nodes().require(&ctx, Api::all(client())),
        namespaces().require(&ctx, Api::all(client())),
        reservations().require(&ctx, Api::all(client())),
        bookings().require(&ctx, Api::all(client())),
        policies().require(&ctx, Api::all(client())),
        quotas().require(&ctx, Api::all(client())),
        tiered_resources().require(&ctx, Api::all(client())),
        slices().require(&ctx, Api::all(client())),
        classes().require(&ctx, Api::all(client())),
        claims().require(&ctx, Api::all(client())),
        templates().require(&ctx, Api::all(client())),
    ];
    futures::future::join_all(watches).await;
}

pub fn pods() -> Watch<PodObject> {
    Watch {
        name: "pods",
        labels: None,
        is_dra: false,
        key: |pod| pod.uid().unwrap_or_default(),
        keys: |cache| cache.pod_uids().cloned().collect(),
        apply: Cache::apply_pod,
        remove: Cache::remove_pod,
    }
}

pub fn nodes() -> Watch<NodeObject> {
    Watch::by_name(
        "nodes",
        |cache| cache.cluster().node_infos().map(|node_info| node_info.node.name.clone()).collect(),
        Cache::apply_node,
        Cache::remove_node,
    )
}

fn slices() -> Watch<SliceObject> {
    let keys = |cache: &Cache| cache.cluster().dra.pools.slice_names().cloned().collect();
    Watch { is_dra: true, ..Watch::by_name("resource slices", keys, Cache::apply_slice, Cache::remove_slice) }
}

fn classes() -> Watch<ClassObject> {
    let keys = |cache: &Cache| cache.cluster().dra.classes().keys().cloned().collect();
    Watch { is_dra: true, ..Watch::by_name("device classes", keys, Cache::apply_class, Cache::remove_class) }
}

fn claims() -> Watch<ClaimObject> {
    Watch {
        name: "resource claims",
        labels: None,
        is_dra: true,
        key: |claim| dra::key_of(claim).into(),
        keys: |cache| cache.cluster().dra.claims.keys().cloned().collect(),
        apply: Cache::apply_claim,
        remove: Cache::remove_claim,
    }
}

fn templates() -> Watch<TemplateObject> {
    Watch {
        name: "resource claim templates",
        labels: None,
        is_dra: true,
        key: |template| dra::key_of(template).into(),
        keys: |cache| cache.cluster().dra.templates.keys().cloned().collect(),
        apply: Cache::apply_template,
        remove: Cache::remove_template,
    }
}

fn namespaces() -> Watch<PartialObjectMeta<Namespace>> {
    Watch::by_name(
        "namespaces",
        |cache| cache.cluster().namespaces.keys().cloned().collect(),
        |cache, space| cache.set_namespace(space.name_any().into(), Some(Labels::new(Some(space.labels())))),
        |cache, name| cache.set_namespace(name.clone(), None),
    )
}

/// The cache keeps GpuReservations and GpuBookings together, so each of the two watches picks out its own keys.
fn reservations() -> Watch<GpuReservation> {
    Watch::by_name(
        "reservations",
        |cache| cache.objects().reservations.keys().filter(|key| !booking::is_key(key)).cloned().collect(),
        Cache::apply_reservation,
        Cache::remove_reservation,
    )
}

fn bookings() -> Watch<GpuBooking> {
    Watch {
        name: "bookings",
        labels: None,
        is_dra: false,
        key: |object| booking::key(&object.namespace().unwrap_or_default(), &object.name_any()).into(),
        keys: |cache| {
            cache.objects().reservations.keys().filter(|key| booking::is_key(key)).cloned().collect()
        },
        apply: |cache, object| cache.apply_reservation(&object.into()),
        remove: Cache::remove_reservation,
    }
}

fn policies() -> Watch<GresPolicy> {
    let keys = |cache: &Cache| cache.objects().policies.keys().cloned().collect();
    Watch::by_name("policies", keys, Cache::apply_policy, Cache::remove_policy)
}

fn quotas() -> Watch<GpuQuota> {
    let keys = |cache: &Cache| cache.objects().quotas.keys().cloned().collect();
    Watch::by_name("quotas", keys, Cache::apply_quota, Cache::remove_quota)
}

fn tiered_resources() -> Watch<TieredResource> {
    let keys = |cache: &Cache| cache.objects().tiered.keys().cloned().collect();
    Watch::by_name("tiered resources", keys, Cache::apply_tiered, Cache::remove_tiered)
}

fn ledgers() -> Watch<ConfigMap> {
    Watch {
        name: "ledgers",
        labels: Some("gres.dev/ledger notin (past,history,reservations),!gres.dev/published"),
        is_dra: false,
        key: ConfigMap::name_any,
        keys: |cache| cache.ledgers().names(),
        apply: |cache, map| {
            cache.apply_ledger(&map.name_any(), map.resource_version(), text_of(map, ledger_store::KEY));
        },
        remove: Cache::remove_ledger,
    }
}

fn limit_ranges() -> Watch<LimitRange> {
    fn keys(cache: &Cache) -> HashSet<Name> {
        let ranges = cache.cluster().pod_ceilings.keys();
        ranges.map(|(namespace, name)| format!("{namespace}/{name}").into()).collect()
    }
    Watch {
        name: "limit ranges",
        labels: None,
        is_dra: false,
        key: |range| format!("{}/{}", range.namespace().unwrap_or_default(), range.name_any()),
        keys,
        apply: Cache::apply_limit_range,
        remove: |cache, key| {
            if let Some((namespace, name)) = key.split_once('/') {
                cache.remove_limit_range(namespace, name);
            }
        },
    }
}
