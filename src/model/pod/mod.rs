//! What we keep of a Pod. There is one record for every pod of the cluster, so what few pods have is behind a
//! pointer.

pub mod account;
pub(crate) mod affinity;
pub(crate) mod anti_affinity;
pub(crate) mod claims;
pub mod constraints;
pub mod diagnosis;
pub(crate) mod gang;
pub(crate) mod index;
pub(crate) mod mark;
pub(crate) mod marked;
pub mod pairs;
mod parse;
pub mod requests;
pub(crate) mod singleton;
pub mod submitter;
pub(crate) mod tally;
pub(crate) mod traits;
pub(crate) mod user_keys;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use self::anti_affinity::AntiAffinity;
use self::claims::{Basis, PodClaims};
use self::constraints::SchedulingConstraints;
use self::gang::Membership;
use self::mark::OnEviction;
use self::singleton::Singleton;
use self::traits::Traits;
use super::labels::Labels;
use super::node::Node;
use super::resource_list::ResourceList;
use super::topology::locality::Locality;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::parse::Name;
use crate::parse::time::{NEVER, Seconds, Time};

/// The grace period that Kubernetes gives a pod which sets none.
pub const DEFAULT_GRACE: Seconds = 30;

pub const MIRROR: &str = "kubernetes.io/config.mirror";
/// The priority of `system-cluster-critical`, the lower of the two built-in classes. Kubernetes caps other classes at
/// half of this.
pub const CRITICAL: i32 = 2_000_000_000;

/// A pod's age, for ordering the queue. The smallest value is that of the oldest pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Age {
    /// When the pod was created, or the evicted pod that it replaces.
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
    pub singletons: Box<[Singleton]>,
    pub anti_affinity: Option<Arc<AntiAffinity>>,
    /// Whether our rules apply to it. Every pod counts against its node, governed or not.
    pub governed: bool,
    /// Whether it is known to have passed the binding webhook.
    pub is_approved: bool,
    pub traits: Traits,
    pub on_eviction: OnEviction,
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
    /// The user whom it counts for, or an empty name if we do not know.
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
    /// The key for a partition may also name a QOS.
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
    /// A pod that we have not seen stored is the youngest, unless it replaces an evicted pod.
    pub fn age(&self) -> Age {
        let created = if self.created == 0 { NEVER } else { self.created };
        let constraints = self.constraints();
        let inherited = if self.governed { constraints.queued_since } else { None };
        Age { created: inherited.unwrap_or(created), arrival: constraints.arrival.unwrap_or(u64::MAX) }
    }

    /// Whether it gets our mark before it is evicted. A gang goes whole, even if it is not requeued.
    pub fn needs_mark(&self) -> bool {
        self.on_eviction == OnEviction::Requeue || self.gang.is_some()
    }

    /// The longest that it can keep its node: its time limit and its grace period.
    pub fn stay(&self) -> Seconds {
        self.limit.saturating_add(self.grace)
    }

    /// The longest that an owner may have to wait for it, if it borrows: its minimum runtime and its grace period.
    pub fn time_to_yield(&self) -> Seconds {
        Seconds::from(self.traits.min_runtime).min(self.limit).saturating_add(self.grace)
    }

    /// The first time, at or after `now`, at which its minimum runtime allows an eviction.
    pub fn evictable_from(&self, now: Time) -> Time {
        if self.traits.min_runtime == 0 {
            return now;
        }
        now.max(self.started.unwrap_or(now) + Seconds::from(self.traits.min_runtime))
    }

    pub fn need(&mut self, singleton: Singleton) {
        if !self.singletons.contains(&singleton) {
            self.singletons = self.singletons.iter().cloned().chain([singleton]).collect();
        }
    }

    /// What both pods need, and only one pod on a node can have.
    pub fn singleton_shared_with(&self, other: &Self) -> Option<&Singleton> {
        let is_taken = |own: &&Singleton| other.singletons.iter().any(|taken| own.conflicts_with(taken));
        let shared = self.singletons.iter().find(is_taken)?;
        if self.uid == other.uid { None } else { Some(shared) }
    }

    /// Whether a singleton or an anti-affinity allows only one such pod on this node.
    pub fn excludes_its_like_on(&self, node: &Node) -> bool {
        !self.singletons.is_empty()
            || self.anti_affinity.as_ref().is_some_and(|terms| terms.excludes_its_like_on(node))
    }

    /// Whether a singleton or an anti-affinity may allow only one such pod on some nodes.
    pub fn may_exclude_its_like(&self) -> bool {
        !self.singletons.is_empty()
            || self.anti_affinity.as_ref().is_some_and(|terms| terms.may_exclude_its_like())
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
        let Some(claims) = &self.claims else { return &[] };
        claims.claimed.devices.get(resource).map_or(&[], Vec::as_slice)
    }

    /// Whether its claims are for GPUs, or might be.
    pub fn may_claim_gpus(&self) -> bool {
        self.claims.as_ref().is_some_and(|claims| !claims.claimed.gpus.is_empty() || claims.is_open_ended())
    }

    /// Whether its keys or its affinity keep it near other members of its gang.
    pub fn is_tied(&self) -> bool {
        let is_tied =
            |membership: &Membership| membership.locality.is_some() || !membership.shared_labels.is_empty();
        self.gang.as_deref().is_some_and(is_tied)
    }

    /// What it asks of the network with its keys.
    pub fn locality(&self) -> Option<&Locality> {
        self.gang.as_ref()?.locality.as_ref()
    }

    /// Whether both ask for the same extended resources, as exclusive pods do that were sized for one kind of node.
    pub fn has_size_of(&self, other: &Self) -> bool {
        self.amounts.extended().eq(other.amounts.extended())
    }

    /// Whether the two pods are of the same gang.
    pub fn is_in_same_gang(&self, other: &Self) -> bool {
        self.gang.as_ref().zip(other.gang.as_ref()).is_some_and(|(own, theirs)| own.key == theirs.key)
    }

    /// Whether the two wait for the same things, as the pods of one Job do.
    pub fn is_like(&self, other: &Self) -> bool {
        let own = self.constraints();
        let theirs = other.constraints();
        self.namespace == other.namespace
            && self.amounts == other.amounts
            && self.singletons == other.singletons
            && self.anti_affinity == other.anti_affinity
            && own.needs == theirs.needs
            && own.wants == theirs.wants
            && own.reservation == theirs.reservation
            && own.affinity == theirs.affinity
            && own.gated == theirs.gated
            && self.is_tied() == other.is_tied()
    }

    /// The time by which the pod is gone: the end of its time limit plus its grace period. A pod that has not
    /// started is taken to start now. Once a pod is deleted, its kubelet goes by the grace period alone.
    pub fn gone_by(&self, now: Time) -> Time {
        let by_limit = self.started.unwrap_or(now).saturating_add(self.limit).saturating_add(self.grace);
        self.deletion_timestamp.unwrap_or(by_limit)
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
