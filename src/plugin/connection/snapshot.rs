//! Reads the cluster into the operator's own records, with no more rights than the chart's view role has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::{list_all, list_if_served, list_reservations, operator_namespace};
use crate::api::dra::{ClaimObject, ClassObject, SliceObject, TemplateObject};
use crate::api::objects::{NodeObject, PodObject, text_of};
use crate::api::{GpuReservation, GresPolicy, TieredResource, keys};
use crate::cache::Cache;
use crate::cache::dra::key_of;
use crate::cache::objects::Objects;
use crate::model::cluster::Cluster;
use crate::model::cluster::position::Class;
use crate::model::dra::claim::{Claim, requests_of};
use crate::model::labels::Labels;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::ledger;
use crate::runtime::clock;
use crate::status::summary::{self, Part, PlannedStart};

/// What the plugin has read of the cluster, and when.
pub struct Snapshot {
    pub cluster: Cluster,
    pub objects: Objects,
    pub plans: Vec<PlannedStart>,
    /// As in [`Part::usage_of_users`].
    pub usage_of_users: BTreeMap<Name, u64>,
    /// As in [`Part::classes`].
    pub classes: BTreeMap<Name, Class>,
    pub now: Time,
}

type All<K> = Vec<Arc<K>>;

/// The objects that a snapshot is made from.
#[derive(Default)]
pub struct Listed {
    /// `None` if the API server does not serve DRA.
    pub dra: Option<(All<SliceObject>, All<ClassObject>)>,
    pub nodes: All<NodeObject>,
    pub policies: All<GresPolicy>,
    pub tiered: All<TieredResource>,
    pub reservations: All<GpuReservation>,
}

impl Snapshot {
    pub fn of(Listed { dra, nodes, policies, tiered, reservations }: &Listed) -> Self {
        let mut cache = Cache::default();
        cache.set_time(clock::read());
        for policy in policies {
            cache.apply_policy(policy);
        }
        for resource in tiered {
            cache.apply_tiered(resource);
        }
        if let Some((slices, classes)) = dra {
            cache.note_dra_listed();
            for slice in slices {
                cache.apply_slice(slice);
            }
            for class in classes {
                cache.apply_class(class);
            }
        }
        for node in nodes {
            cache.apply_node(node);
        }
        for reservation in reservations {
            cache.apply_reservation(reservation);
        }
        let now = cache.now();
        let (cluster, objects) = cache.into_parts();
        Self {
            cluster,
            objects,
            plans: Vec::new(),
            usage_of_users: BTreeMap::new(),
            classes: BTreeMap::new(),
            now,
        }
    }

    /// Adds the operator's summary of pods.
    pub fn with_pods(mut self, parts: &[Part]) -> Self {
        self.cluster.settings = parts.first().map(|part| part.settings.clone()).unwrap_or_default();
        for part in parts {
            part.load_into(&mut self.cluster, self.now);
            self.plans.extend(part.plans.iter().cloned());
            self.usage_of_users.extend(part.usage_of_users.clone());
            self.classes.extend(part.classes.clone());
        }
        self
    }

    pub fn plan_of(&self, uid: &str) -> Option<&PlannedStart> {
        let key = ledger::key_of(uid);
        self.plans.iter().find(|plan| plan.pod == key)
    }
}

/// Reads the operator's summary of pods.
pub async fn summary(client: &Client, namespace: &str) -> anyhow::Result<Vec<Part>> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let parts = (0..summary::PARTS).map(|index| summary_part(&api, summary::name_of(index), namespace));
    futures::future::try_join_all(parts).await.context("cannot read the operator's summary of pods")
}

async fn summary_part(api: &Api<ConfigMap>, name: String, namespace: &str) -> anyhow::Result<Part> {
    // A new install has no summary until its first leader has written it.
    for _ in 0..50 {
        match api.get_opt(&name).await? {
            Some(map) => return Ok(serde_json::from_str(text_of(&map, summary::KEY))?),
            None => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
    anyhow::bail!("no replica has written it yet; is one running in the namespace {namespace}?")
}

/// The cluster as the operator sees it, except that pods have no names and budget usage is left out.
pub async fn snapshot(client: &Client) -> anyhow::Result<Snapshot> {
    snapshot_at(client, &operator_namespace(client).await?).await
}

/// Like [`snapshot`], for a caller that has found the operator's namespace already.
pub async fn snapshot_at(client: &Client, operator_namespace: &str) -> anyhow::Result<Snapshot> {
    let parts = summary(client, operator_namespace).await?;
    Ok(rules_and_nodes(client).await?.with_pods(&parts))
}

/// The cluster with no pods.
pub async fn rules_and_nodes(client: &Client) -> anyhow::Result<Snapshot> {
    fn shared<K>(objects: Vec<K>) -> Vec<Arc<K>> {
        objects.into_iter().map(Arc::new).collect()
    }
    let (slices, classes, nodes, policies, tiered, reservations) = tokio::try_join!(
        list_if_served(client),
        list_if_served(client),
        list_all(client),
        list_all(client),
        list_all(client),
        list_reservations(client),
    )?;
    Ok(Snapshot::of(&Listed {
        dra: slices.map(shared).zip(classes.map(shared)),
        nodes: shared(nodes),
        policies: shared(policies),
        tiered: shared(tiered),
        reservations: shared(reservations),
    }))
}

/// Reads a namespace's labels, which decide the policies that its pods are under.
pub async fn load_namespace(client: &Client, cluster: &mut Cluster, name: &str) -> anyhow::Result<()> {
    let namespace = Api::<Namespace>::all(client.clone()).get(name).await?;
    cluster.set_namespace(name.into(), Some(Labels::new(Some(namespace.labels()))));
    Ok(())
}

/// Reads the claims and templates of the namespaces in which these pods have claims. For a user who may read
/// only the pods, claims are left out of the pods' amounts.
pub async fn load_claims(client: &Client, cluster: &mut Cluster, pods: &[PodObject]) -> anyhow::Result<()> {
    // A pod that was bound through the operator has its GPUs in an annotation, so its claims are not needed.
    let unrecorded = pods
        .iter()
        .filter(|pod| !pod.spec.resource_claims.is_empty() && pod.annotation(keys::CLAIMED).is_none());
    let namespaces: BTreeSet<_> = unrecorded.filter_map(ResourceExt::namespace).collect();
    for namespace in namespaces {
        let claims = Api::<ClaimObject>::namespaced(client.clone(), &namespace);
        let templates = Api::<TemplateObject>::namespaced(client.clone(), &namespace);
        let all = ListParams::default();
        let (claims, templates) = match tokio::try_join!(claims.list(&all), templates.list(&all)) {
            Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => {
                cluster.dra.is_served = false;
                return Ok(());
            }
            listed => listed.context("cannot list the pods' claims")?,
        };
        let claims = claims.iter().map(|claim| (key_of(claim), Arc::new(Claim::parse(claim))));
        Arc::make_mut(&mut cluster.dra.claims).extend(claims);
        let templates = templates.iter().map(|template| (key_of(template), requests_of(&template.spec.spec)));
        Arc::make_mut(&mut cluster.dra.templates).extend(templates);
    }
    Ok(())
}
