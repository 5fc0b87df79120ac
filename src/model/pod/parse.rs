//! Reads a Pod object into our record of it.
//!
//! Anyone could have written our annotations on a pod that we do not govern. So a pod's traits, its gang and what its
//! binding recorded are read only if it is governed. Its user and its constraints are read from every pod, so check
//! `governed` before you trust them.

use std::sync::Arc;

use super::DEFAULT_GRACE;
use super::anti_affinity::AntiAffinity;
use super::claims::PodClaims;
use super::constraints::SchedulingConstraints;
use super::gang::Membership;
use super::mark::OnEviction;
use super::pairs::pairs;
use super::singleton::Singleton;
use super::traits::{Traits, UNGOVERNED};
use super::user_keys::PodKeys;
use super::{CRITICAL, Charge, OptIns, Pod, is_per_node, requests};
use crate::api::objects::{PodObject, second};
use crate::api::{booking, keys};
use crate::model::catalog::Catalog;
use crate::model::labels::Labels;
use crate::model::settings::Settings;
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};

impl Pod {
    /// Reads the pod as if it were on `node`. Most callers want
    /// [`Cluster::parse_pod`](crate::model::cluster::Cluster::parse_pod).
    pub(in crate::model) fn parse(
        object: &PodObject,
        node: Option<Name>,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Self {
        let mut pod = Self::from_kubernetes_fields(object, node);
        let is_exempt = settings.exempts(&pod.namespace);
        pod.governed = !is_exempt && (!belongs_to_node(object) || catalog.asks_for_gres(&pod.amounts));
        pod.read_keys_and_annotations(object, settings);
        pod
    }

    /// Reads a pod that is being admitted, in a namespace that is not exempt. It has no node yet, even if it names
    /// one. It is read as governed even if it presents itself as a DaemonSet's pod or a static one, since anyone can
    /// make a pod look like that.
    pub(in crate::model) fn parse_new(object: &PodObject, settings: &Settings) -> Self {
        let mut pod = Self::from_kubernetes_fields(object, None);
        pod.governed = true;
        pod.read_keys_and_annotations(object, settings);
        pod
    }

    /// Fills in the part of the record that depends on our keys, and on whether the pod is governed.
    fn read_keys_and_annotations(&mut self, object: &PodObject, settings: &Settings) {
        // Bad keys are refused at creation, but a pod from before the operator was installed may have some.
        // It is then read as if it had no keys.
        let mut user_keys = PodKeys::parse(&object.metadata).unwrap_or_default();
        self.opt_ins = opt_ins_of(&user_keys);
        self.user = object.annotation(keys::USER).unwrap_or_default().into();

        let mut recorded_claims = None;
        if self.governed {
            self.read_admission(object, &user_keys);
            self.is_approved = object.annotation(keys::ALLOC_TRES).is_some();
            if self.node.is_some() {
                self.read_binding(object);
                recorded_claims = object.annotation(keys::CLAIMED);
            }
        }
        self.amounts.shrink_to_fit();

        let is_governed_by_gpus = !self.governed && !settings.exempts(&self.namespace);
        if let Some(claims) = PodClaims::parse(object, recorded_claims) {
            self.claims = Some(Arc::new(PodClaims { is_governed_by_gpus, ..claims }));
        }
        if self.governed || (is_governed_by_gpus && self.claims.is_some()) {
            self.labels = Labels::new(object.metadata.labels.as_ref());
        }
        // Anyone may name the two built-in classes, so they must not get a pod ahead or keep it on its GPUs.
        if self.governed && self.priority >= CRITICAL && self.competes_by_priority() {
            self.priority = 0;
        }
        if self.node.is_none() || self.inside.is_some() || self.gang.is_some() {
            if self.traits.names_booking {
                user_keys.reservation =
                    user_keys.reservation.map(|name| booking::key(&self.namespace, &name));
            }
            self.constraints = Some(Arc::new(SchedulingConstraints::parse(object, user_keys, settings)));
        }
    }

    /// The part of the record that depends on none of our keys and settings.
    fn from_kubernetes_fields(object: &PodObject, node: Option<Name>) -> Self {
        let PodObject { metadata, spec, status } = object;
        let text = |text: &Option<String>| Name::from(text.as_deref().unwrap_or_default());
        let created = second(&metadata.creation_timestamp).unwrap_or_default();
        let started = second(&status.start_time);
        let bound =
            if node.is_some() { Some(bound_at(object).unwrap_or(created).max(created)) } else { None };
        Self {
            uid: text(&metadata.uid),
            namespace: text(&metadata.namespace),
            name: text(&metadata.name),
            node,
            amounts: requests::of_pod(object),
            singletons: Singleton::host_ports_of(spec),
            anti_affinity: AntiAffinity::parse(object),
            priority: spec.priority,
            created,
            bound,
            is_accepted: started.is_some() || status.phase == "Running",
            started: bound.map(|bound| started.unwrap_or(bound)),
            // The API server refuses a value outside this range, but only after the pod webhook has seen it.
            limit: spec.active_deadline_seconds.map_or(NEVER, |limit| limit.clamp(0, i32::MAX.into())),
            grace: spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE).max(0),
            deletion_timestamp: second(&metadata.deletion_timestamp),
            ..Self::default()
        }
    }

    /// Reads what was decided when the pod was created: its traits, its gang and whether it is requeued.
    fn read_admission(&mut self, object: &PodObject, user_keys: &PodKeys) {
        self.traits = object.annotation(keys::TRAITS).map(Traits::from_annotation).unwrap_or_default();
        self.traits.preemptible |= user_keys.preemptible;
        self.on_eviction = OnEviction::of(object, user_keys);
        self.gang = Membership::parse(object, user_keys, self.traits).map(Arc::new);
    }

    /// Reads what was decided when the pod got its node: what it holds beyond its requests, which reservation it
    /// runs in, and which policies it is charged to.
    fn read_binding(&mut self, object: &PodObject) {
        for (resource, amount) in pairs(object.annotation(keys::HOLDS)) {
            self.amounts.add_one(resource, amount);
        }
        self.inside = match object.annotation(keys::IN_BOOKING) {
            Some(name) => Some(booking::key(&self.namespace, name)),
            None => object.annotation(keys::IN_RESERVATION).map(Name::from),
        };
        if let Some(policies) = object.annotation(keys::CHARGED_TO) {
            let policies = policies.split(',').map(Name::from).collect();
            let funded_for = object.annotation(keys::FUNDED_FOR).and_then(|seconds| seconds.parse().ok());
            self.charge = Some(Arc::new(Charge { policies, funded_for: funded_for.unwrap_or(NEVER) }));
        }
    }

    /// Whether its priority could get the pod ahead in the queue, or keep it or its gang on their devices.
    fn competes_by_priority(&self) -> bool {
        self.node.is_none()
            || self.amounts.extended().next().is_some()
            || self.claims.is_some()
            || self.gang.is_some()
    }
}

/// Whether this is a DaemonSet's pod or a static pod that our webhooks left alone, or an administrator's node
/// shell. Such a pod is governed only if it asks for a GRES.
fn belongs_to_node(object: &PodObject) -> bool {
    let has_passed_a_webhook =
        object.annotation(keys::ADMISSION).is_some() || object.annotation(keys::CLAIMED).is_some();
    (is_per_node(object) && !has_passed_a_webhook) || object.annotation(keys::TRAITS) == Some(UNGOVERNED)
}

fn opt_ins_of(user_keys: &PodKeys) -> Option<Arc<OptIns>> {
    if user_keys.partition.is_none() && user_keys.qos.is_none() {
        return None;
    }
    Some(Arc::new(OptIns { partition: user_keys.partition.clone(), qos: user_keys.qos.clone() }))
}

/// When a pod that has a node was bound to it.
///
/// The `PodScheduled` condition is the best guide, since `startTime` follows the node's own clock. But a
/// kubelet that rejects a pod drops that condition, and writes a new one if it restarts. So for a finished
/// pod we take the earlier of the two times.
fn bound_at(object: &PodObject) -> Option<Time> {
    let scheduled =
        object.condition("PodScheduled").and_then(|condition| second(&condition.last_transition_time));
    match (scheduled, second(&object.status.start_time)) {
        (Some(scheduled), Some(started)) if object.is_finished() => Some(scheduled.min(started)),
        (scheduled, started) => scheduled.or(started),
    }
}
