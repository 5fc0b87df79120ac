//! What we keep of a Pod.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use super::access::Submitter;
use super::affinity::Affinity;
use super::labels::Labels;
use super::pod_keys::PodKeys;
use super::{Amounts, Cluster, requests};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::grammar::Name;
use crate::grammar::time::{NEVER, Seconds, Time};
use crate::grammar::tres::Tres;

pub const MIRROR: &str = "kubernetes.io/config.mirror";
const DEFAULT_GRACE: Seconds = 30;

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub uid: Name,
    pub namespace: Name,
    pub name: Name,
    pub node: Option<Name>,
    pub amounts: Amounts,
    /// Our rules bind it. Every pod counts against its node, governed or not.
    pub governed: bool,
    pub preemptible: bool,
    pub priority: i32,
    pub created: Time,
    /// When its time limit began to run.
    pub started: Option<Time>,
    /// [`NEVER`] if it has none.
    pub limit: Seconds,
    pub grace: Seconds,
    /// It is terminating, and its grace period ends then.
    pub leaving_by: Option<Time>,
    /// The reservation that it was placed in.
    pub inside: Option<Name>,
    /// Dropped once the pod has a node, unless it runs in a reservation.
    pub wishes: Option<Arc<Wishes>>,
}

/// What only matters while a pod looks for a node.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// The reservation that it names.
    pub reservation: Option<Name>,
    /// It becomes an ordinary pod if that is deleted.
    pub no_hold: bool,
    pub needs: Vec<Tres>,
    pub affinity: Affinity,
    pub labels: Labels,
    pub submitter: Option<Submitter>,
    /// Our scheduler places it.
    pub ours: bool,
    pub gated: bool,
    pub has_volumes: bool,
    pub may_preempt: bool,
    /// The key of its tier promise, and the node that was promised if one had room.
    pub promise: Option<(Name, Option<Name>)>,
}

impl Pod {
    pub fn parse(object: &PodObject, cluster: &Cluster) -> Self {
        let PodObject { metadata, spec, status } = object;
        let text = |text: &Option<String>| Name::from(text.as_deref().unwrap_or_default());
        let second = |time: &Option<meta::Time>| time.as_ref().map(|time| time.0.as_second());
        // Bad keys are refused at creation. A pod from before the install is read as having none.
        let user_keys = PodKeys::parse(metadata).unwrap_or_default();
        let mut amounts = requests::of_pod(object);
        amounts.shrink_to_fit();
        let namespace = text(&metadata.namespace);
        let governed = !cluster.settings.exempts(&namespace)
            && (!is_per_node(object)
                || object.annotation(keys::ADMISSION).is_some()
                || cluster.asks_for_gres(&amounts));
        let created = second(&metadata.creation_timestamp).unwrap_or_default();
        let bound =
            object.condition("PodScheduled").and_then(|condition| second(&condition.last_transition_time));
        let inside = object.annotation(keys::IN_RESERVATION).filter(|_| governed).map(Name::from);
        let keeps_wishes = object.node().is_none() || inside.is_some();
        Self {
            uid: text(&metadata.uid),
            name: text(&metadata.name),
            namespace,
            node: object.node().map(Name::from),
            amounts,
            governed,
            preemptible: governed && user_keys.preemptible,
            priority: spec.priority,
            created,
            started: object.node().map(|_| second(&status.start_time).or(bound).unwrap_or(created)),
            limit: spec.active_deadline_seconds.unwrap_or(NEVER),
            grace: spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE).max(0),
            leaving_by: second(&metadata.deletion_timestamp),
            inside,
            wishes: keeps_wishes.then(|| Arc::new(Wishes::parse(object, user_keys, cluster))),
        }
    }

    /// The pod as it stands before it is given a node, even if it names one.
    pub fn unplaced(object: &PodObject, cluster: &Cluster) -> Self {
        let mut pod = Self { node: None, started: None, inside: None, ..Self::parse(object, cluster) };
        let wishes = || Wishes::parse(object, PodKeys::parse(&object.metadata).unwrap_or_default(), cluster);
        pod.wishes.get_or_insert_with(|| Arc::new(wishes()));
        pod
    }

    /// The pod as it will be once it is bound.
    pub fn placed(&self, node: &Name, inside: Option<Name>, now: Time) -> Self {
        Self { node: Some(node.clone()), started: self.started.or(Some(now)), inside, ..self.clone() }
    }

    pub fn wishes(&self) -> &Wishes {
        static NONE: std::sync::LazyLock<Wishes> = std::sync::LazyLock::new(Wishes::default);
        self.wishes.as_deref().unwrap_or(&NONE)
    }

    /// When it is gone by its own time limit, if it starts no later than now.
    pub fn gone_by(&self, now: Time) -> Time {
        let by_limit = self.started.unwrap_or(now).saturating_add(self.limit).saturating_add(self.grace);
        by_limit.min(self.leaving_by.unwrap_or(NEVER))
    }
}

/// Whether it presents itself as a DaemonSet's pod or a static one.
pub fn is_per_node(object: &PodObject) -> bool {
    object.controller_kind() == Some("DaemonSet") || object.annotation(MIRROR).is_some()
}

impl Wishes {
    fn parse(object: &PodObject, user_keys: PodKeys, cluster: &Cluster) -> Self {
        let spec = &object.spec;
        let needs = object.annotation(keys::NEEDS).into_iter().flat_map(|needs| needs.split(','));
        let is_tiered =
            object.metadata.annotations.iter().flatten().any(|(key, _)| key.starts_with(keys::TIER));
        let nonce = object
            .annotation(keys::ADMISSION)
            .and_then(|stamp| stamp.split('.').next())
            .filter(|_| is_tiered);
        Self {
            reservation: user_keys.reservation,
            no_hold: object.annotation(keys::NO_HOLD).is_some(),
            needs: needs.filter_map(|need| Tres::parse(need).ok()).collect(),
            affinity: Affinity::parse(spec),
            labels: Labels::new(object.metadata.labels.as_ref()),
            submitter: object.annotation(keys::SUBMITTER).and_then(Submitter::from_annotation),
            ours: spec.scheduler_name.as_deref() == Some(&cluster.settings.scheduler),
            gated: !spec.scheduling_gates.is_empty(),
            has_volumes: (spec.volumes.iter())
                .any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            promise: nonce
                .map(|nonce| (nonce.into(), object.annotation(keys::PROMISED_NODE).map(Name::from))),
        }
    }
}
