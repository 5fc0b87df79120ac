//! What we keep of a Pod.

pub mod account;
pub mod affinity;
pub mod anti_affinity;
pub mod claims;
pub mod constraints;
pub mod diagnosis;
pub mod gang;
pub mod host_port;
pub mod pairs;
pub mod requests;
pub mod submitter;
pub mod tally;
pub mod traits;
pub mod user_keys;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use self::anti_affinity::AntiAffinity;
use self::claims::{Basis, PodClaims};
use self::constraints::SchedulingConstraints;
use self::gang::Membership;
use self::host_port::HostPort;
use self::pairs::pairs;
use self::traits::{Traits, UNGOVERNED};
use self::user_keys::PodKeys;
use super::catalog::Catalog;
use super::labels::Labels;
use super::node::Node;
use super::resource_list::ResourceList;
use super::settings::Settings;
use crate::api::objects::{PodObject, second};
use crate::api::{booking, keys};
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};

pub const MIRROR: &str = "kubernetes.io/config.mirror";
const DEFAULT_GRACE: Seconds = 30;
/// The priority of `system-cluster-critical`, the lower of the two built-in classes. Kubernetes caps other classes at
/// half of this.
pub const CRITICAL: i32 = 2_000_000_000;

/// The smallest is the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Age {
    pub created: Time,
    /// Breaks ties, since creation times have only whole seconds.
    pub arrival: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub uid: Name,
    pub namespace: Name,
    pub name: Name,
    pub node: Option<Name>,
    /// Its requests, with the GPUs of its `claims`.
    pub amounts: ResourceList,
    pub claims: Option<Arc<PodClaims>>,
    pub host_ports: Box<[HostPort]>,
    pub anti_affinity: Option<Arc<AntiAffinity>>,
    /// Whether our rules apply to it. Every pod counts against its node, governed or not.
    pub governed: bool,
    /// Whether it is known to have passed the binding webhook.
    pub is_approved: bool,
    pub traits: Traits,
    pub labels: Labels,
    pub priority: i32,
    pub created: Time,
    /// When it got its node.
    pub bound: Option<Time>,
    /// Whether its kubelet has accepted it. A pod that the kubelet rejects instead is not charged.
    pub is_accepted: bool,
    /// When its time limit began to run.
    pub started: Option<Time>,
    /// Its time limit, or [`NEVER`] if it has none.
    pub limit: Seconds,
    pub grace: Seconds,
    /// If it is terminating, the time at which its grace period ends.
    pub deletion_timestamp: Option<Time>,
    /// The reservation that it was placed in.
    pub inside: Option<Name>,
    /// It is empty if we do not know.
    pub user: Name,
    pub opt_ins: Option<Arc<OptIns>>,
    pub gang: Option<Arc<Membership>>,
    pub charge: Option<Arc<Charge>>,
    /// Dropped once the pod has a node, unless it runs in a reservation or a gang.
    pub constraints: Option<Arc<SchedulingConstraints>>,
}

/// The policies that a pod names.
#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct OptIns {
    /// It may name a QOS too.
    pub partition: Option<Name>,
    pub qos: Option<Name>,
}

/// Which policies a pod is charged to and how long it is funded for, as decided when it got its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Charge {
    pub policies: Vec<Name>,
    /// The time limit for which its budgets were checked, or [`NEVER`] if it had none then.
    pub funded_for: Seconds,
}

impl Pod {
    /// Reads the pod as if it were on `node`. Most callers want
    /// [`Cluster::parse_pod`](super::cluster::Cluster::parse_pod).
    pub(super) fn parse(
        object: &PodObject,
        node: Option<Name>,
        settings: &Settings,
        catalog: &Catalog,
    ) -> Self {
        let PodObject { metadata, spec, status } = object;
        let text = |text: &Option<String>| Name::from(text.as_deref().unwrap_or_default());

        let namespace = text(&metadata.namespace);
        let mut amounts = requests::of_pod(object);
        let has_passed_a_webhook =
            [keys::ADMISSION, keys::CLAIMED].iter().any(|key| object.annotation(key).is_some());
        let belongs_to_node = (is_per_node(object) && !has_passed_a_webhook)
            || object.annotation(keys::TRAITS) == Some(UNGOVERNED);
        let governed = !settings.exempts(&namespace) && (!belongs_to_node || catalog.asks_for_gres(&amounts));
        // Anyone could have written our annotations on a pod that we do not govern.
        let noted = |key: &str| if governed { object.annotation(key) } else { None };
        let settled = |key: &str| if node.is_some() { noted(key) } else { None };
        for (resource, amount) in pairs(settled(keys::HOLDS)) {
            amounts.add_one(resource, amount);
        }
        amounts.shrink_to_fit();
        let is_governed_by_gpus = !governed && !settings.exempts(&namespace);
        let claims = PodClaims::parse(object, settled(keys::CLAIMED), is_governed_by_gpus).map(Arc::new);
        let may_be_governed = governed || (is_governed_by_gpus && claims.is_some());
        // Bad keys are refused at creation, but a pod from before the operator was installed may have some.
        // It is then read as if it had no keys.
        let mut user_keys = PodKeys::parse(metadata).unwrap_or_default();
        let mut traits = noted(keys::TRAITS).map(Traits::from_annotation).unwrap_or_default();
        traits.preemptible |= governed && user_keys.preemptible;
        if traits.names_booking {
            user_keys.reservation = user_keys.reservation.map(|name| booking::key(&namespace, &name));
        }
        let created = second(&metadata.creation_timestamp).unwrap_or_default();
        let started = second(&status.start_time);
        let bound = node.is_some().then(|| bound_at(object).unwrap_or(created).max(created));
        let in_booking = settled(keys::IN_BOOKING).map(|name| booking::key(&namespace, name));
        let inside = in_booking.or(settled(keys::IN_RESERVATION).map(Name::from));
        let charge = settled(keys::CHARGED_TO).map(|policies| Charge {
            policies: policies.split(',').map(Name::from).collect(),
            funded_for: settled(keys::FUNDED_FOR).and_then(|seconds| seconds.parse().ok()).unwrap_or(NEVER),
        });
        let gang = user_keys.gang_size.and_then(|size| Membership::parse(object, size));
        let gang = if governed { gang.map(Arc::new) } else { None };
        // Anyone may name the two built-in classes, so they must not get a pod ahead or keep it on its GPUs.
        let competes =
            node.is_none() || amounts.extended().next().is_some() || claims.is_some() || gang.is_some();
        let priority = if governed && competes && spec.priority >= CRITICAL { 0 } else { spec.priority };
        Self {
            uid: text(&metadata.uid),
            name: text(&metadata.name),
            namespace,
            amounts,
            claims,
            host_ports: HostPort::all_of(spec),
            anti_affinity: AntiAffinity::parse(object),
            governed,
            is_approved: noted(keys::ALLOC_TRES).is_some(),
            traits,
            labels: if may_be_governed { Labels::new(metadata.labels.as_ref()) } else { Labels::default() },
            priority,
            created,
            bound,
            is_accepted: started.is_some() || status.phase == "Running",
            started: bound.map(|bound| started.unwrap_or(bound)),
            // The API server refuses a value outside this range, but only after the pod webhook has seen it.
            limit: spec.active_deadline_seconds.map_or(NEVER, |limit| limit.clamp(0, i32::MAX.into())),
            grace: spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE).max(0),
            deletion_timestamp: second(&metadata.deletion_timestamp),
            user: object.annotation(keys::USER).unwrap_or_default().into(),
            opt_ins: Some(OptIns { partition: user_keys.partition.clone(), qos: user_keys.qos.clone() })
                .filter(|opt_ins| *opt_ins != OptIns::default())
                .map(Arc::new),
            charge: charge.map(Arc::new),
            constraints: (node.is_none() || inside.is_some() || gang.is_some())
                .then(|| Arc::new(SchedulingConstraints::parse(object, user_keys, settings))),
            gang,
            inside,
            node,
        }
    }

    /// A pod that we have not seen stored is the youngest.
    pub fn age(&self) -> Age {
        let created = if self.created == 0 { NEVER } else { self.created };
        Age { created, arrival: self.constraints().arrival.unwrap_or(u64::MAX) }
    }

    /// The longest that it can keep its node: its time limit and its grace period.
    pub fn stay(&self) -> Seconds {
        self.limit.saturating_add(self.grace)
    }

    /// The number of a host port that keeps the two pods off one node.
    pub fn port_shared_with(&self, other: &Self) -> Option<i64> {
        let is_taken = |port: &&HostPort| other.host_ports.iter().any(|taken| port.conflicts_with(taken));
        let port = self.host_ports.iter().find(is_taken)?;
        (self.uid != other.uid).then_some(port.number)
    }

    /// Whether a host port or an anti-affinity allows only one such pod on this node.
    pub fn excludes_its_like_on(&self, node: &Node) -> bool {
        !self.host_ports.is_empty()
            || self.anti_affinity.as_ref().is_some_and(|terms| terms.shuns_its_like_on(node))
    }

    /// Whether they do on some nodes.
    pub fn may_exclude_its_like(&self) -> bool {
        !self.host_ports.is_empty()
            || self.anti_affinity.as_ref().is_some_and(|terms| terms.may_shun_its_like())
    }

    /// The names of the policies that it opts in to.
    pub fn named_policies(&self) -> impl Iterator<Item = &Name> + Clone {
        self.opt_ins.iter().flat_map(|opt_ins| opt_ins.partition.iter().chain(&opt_ins.qos))
    }

    pub fn constraints(&self) -> &SchedulingConstraints {
        static NONE: LazyLock<SchedulingConstraints> = LazyLock::new(SchedulingConstraints::default);
        self.constraints.as_deref().unwrap_or(&NONE)
    }

    pub fn constraints_mut(&mut self) -> &mut SchedulingConstraints {
        Arc::make_mut(self.constraints.get_or_insert_default())
    }

    /// Its amounts without what DRA has changed in them.
    pub fn requests(&self) -> Cow<'_, ResourceList> {
        let Some(claims) = &self.claims else { return Cow::Borrowed(&self.amounts) };
        let mut requests = self.amounts.clone();
        requests.subtract(&claims.claimed.gpus);
        requests.add(&claims.claimed.replaces);
        Cow::Owned(requests)
    }

    /// Replaces what is known of its claims, and changes its amounts to match.
    pub fn set_claims(&mut self, claims: PodClaims) {
        self.amounts = self.requests().into_owned();
        self.amounts.subtract(&claims.claimed.replaces);
        self.amounts.add(&claims.claimed.gpus);
        self.governed |= claims.is_governed_by_gpus && !claims.claimed.gpus.is_empty();
        self.claims = Some(Arc::new(claims));
    }

    /// Its amounts if each request of its claims were given its smallest alternative.
    pub fn least_amounts(&self) -> Cow<'_, ResourceList> {
        let Some(claims) = self.claims.as_ref().filter(|claims| claims.basis == Basis::Requests) else {
            return Cow::Borrowed(&self.amounts);
        };
        let mut amounts = self.amounts.clone();
        amounts.subtract(&claims.claimed.gpus);
        amounts.add(&claims.estimate.least);
        Cow::Owned(amounts)
    }

    /// The IDs of the GPUs of one resource that it has through DRA.
    pub fn devices(&self, resource: &str) -> &[Name] {
        self.claims
            .as_ref()
            .and_then(|claims| claims.claimed.devices.get(resource))
            .map_or(&[], Vec::as_slice)
    }

    /// Whether its claims are for GPUs, or might be.
    pub fn may_claim_gpus(&self) -> bool {
        self.claims.as_ref().is_some_and(|claims| !claims.claimed.gpus.is_empty() || claims.is_open_ended())
    }

    pub fn is_fellow_of(&self, other: &Self) -> bool {
        self.gang.as_ref().zip(other.gang.as_ref()).is_some_and(|(own, theirs)| own.key == theirs.key)
    }

    /// Whether the two wait for the same things, as the pods of one Job do.
    pub fn is_like(&self, other: &Self) -> bool {
        let (own, theirs) = (self.constraints(), other.constraints());
        self.namespace == other.namespace
            && self.amounts == other.amounts
            && self.host_ports == other.host_ports
            && self.anti_affinity == other.anti_affinity
            && own.needs == theirs.needs
            && own.wants == theirs.wants
            && own.reservation == theirs.reservation
            && own.affinity == theirs.affinity
            && own.gated == theirs.gated
    }

    /// The time by which the pod is gone: the end of its time limit plus its grace period. A pod that has not
    /// started is taken to start now. Once a pod is deleted, its kubelet goes by the grace period alone.
    pub fn gone_by(&self, now: Time) -> Time {
        let by_limit = self.started.unwrap_or(now).saturating_add(self.limit).saturating_add(self.grace);
        self.deletion_timestamp.unwrap_or(by_limit)
    }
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

/// Whether the pod's metadata says that it is a DaemonSet's pod or a static pod.
pub fn is_per_node(object: &PodObject) -> bool {
    object.controller_kind() == Some("DaemonSet") || object.annotation(MIRROR).is_some()
}

/// Whether the pod failed at a time limit that we gave it, and nothing will clean it up. A ReplicaSet or a
/// ReplicationController makes another pod, but never deletes the failed one.
pub fn is_left_behind(object: &PodObject) -> bool {
    object.status.reason == "DeadlineExceeded"
        && matches!(object.controller_kind(), Some("ReplicaSet" | "ReplicationController"))
        && object.annotation(keys::CHANGES).is_some()
        && object.metadata.deletion_timestamp.is_none()
}
