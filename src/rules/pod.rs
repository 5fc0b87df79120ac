//! What we keep of a Pod.

use std::sync::{Arc, LazyLock};

use super::access::Submitter;
use super::affinity::Affinity;
use super::demand::TresList;
use super::diagnosis::Diagnosis;
use super::labels::Labels;
use super::pod_keys::PodKeys;
use super::{Amounts, Cluster, requests};
use crate::api::keys;
use crate::api::objects::{PodObject, second};
use crate::grammar::Name;
use crate::grammar::time::{NEVER, Seconds, Time};
use crate::grammar::tres::Tres;

pub const MIRROR: &str = "kubernetes.io/config.mirror";
/// In `gres.dev/traits`: an administrator made the pod to look into a node, and no rule binds it.
pub const UNGOVERNED: &str = "ungoverned";
const DEFAULT_GRACE: Seconds = 30;

/// What was decided about a pod when it was created. Later edits to a policy do not change it, so
/// they evict nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    pub exclusive: bool,
    pub preemptible: bool,
    pub protected: bool,
    /// It becomes an ordinary pod if its reservation is deleted.
    pub no_hold: bool,
}

impl Traits {
    const NAMES: [&str; 4] = ["exclusive", "preemptible", "protected", "no-hold"];

    pub fn from_annotation(text: &str) -> Self {
        let [exclusive, preemptible, protected, no_hold] =
            Self::NAMES.map(|name| text.split(',').any(|word| word == name));
        Self { exclusive, preemptible, protected, no_hold }
    }

    pub fn to_annotation(self) -> String {
        let named =
            Self::NAMES.into_iter().zip([self.exclusive, self.preemptible, self.protected, self.no_hold]);
        named.filter_map(|(name, is_so)| is_so.then_some(name)).collect::<Vec<_>>().join(",")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub uid: Name,
    pub namespace: Name,
    pub name: Name,
    pub node: Option<Name>,
    pub amounts: Amounts,
    /// Our rules bind it. Every pod counts against its node, governed or not.
    pub governed: bool,
    /// It is known to have passed the binding guard.
    pub guarded: bool,
    pub traits: Traits,
    pub labels: Labels,
    pub priority: i32,
    pub created: Time,
    /// When it got its node.
    pub bound: Option<Time>,
    /// Its kubelet has taken it in. One that is turned away first costs nothing.
    pub is_accepted: bool,
    /// When its time limit began to run.
    pub started: Option<Time>,
    /// [`NEVER`] if it has none.
    pub limit: Seconds,
    pub grace: Seconds,
    /// It is terminating, and its grace period ends then.
    pub leaving_by: Option<Time>,
    /// The reservation that it was placed in.
    pub inside: Option<Name>,
    /// The policy that it opted in to.
    pub partition: Option<Name>,
    pub charge: Option<Arc<Charge>>,
    /// Dropped once the pod has a node, unless it runs in a reservation.
    pub wishes: Option<Arc<Wishes>>,
}

/// What was settled with its budgets when a pod got its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Charge {
    pub policies: Vec<Name>,
    /// [`NEVER`] if it had no time limit then.
    pub funded_for: Seconds,
}

/// What only matters while a pod looks for a node.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// The reservation that it names.
    pub reservation: Option<Name>,
    /// What its node must offer. An amount above 0 is of a GRES that is not used up.
    pub needs: TresList,
    /// Tiered resources whose tier is still to be chosen, and how much is to be added of it.
    pub wants: TresList,
    /// The tiers that it has, as `tmpx:tmp1`.
    pub tiers: Vec<Tres>,
    /// What those tiers add to its requests.
    pub holds: Amounts,
    pub affinity: Affinity,
    pub submitter: Option<Submitter>,
    /// Our scheduler places it.
    pub ours: bool,
    /// It has a scheduling gate of someone else's.
    pub gated: bool,
    /// It is behind our own gate, and was told this.
    pub queued: Option<Name>,
    pub has_volumes: bool,
    /// The scheduler scores nodes by wishes of its own.
    pub has_preferences: bool,
    pub may_preempt: bool,
    pub diagnosis: Diagnosis,
    /// The node that its scheduler is making room on.
    pub nominated: Option<Name>,
    /// The name of its DaemonSet, and what claims to be our signature of that.
    pub vouched: Option<Box<(Name, Name)>>,
    /// It is exclusive, and its requests have not been raised to a node's yet.
    pub unshaped: bool,
    /// The key of its promise, and the node that was promised if one had room.
    pub promise: Option<(Name, Option<Name>)>,
}

impl Pod {
    pub fn parse(object: &PodObject, cluster: &Cluster) -> Self {
        Self::read(object, cluster, object.node())
    }

    /// The pod as it stands before it is given a node, even if it names one.
    pub fn unplaced(object: &PodObject, cluster: &Cluster) -> Self {
        Self::read(object, cluster, None)
    }

    fn read(object: &PodObject, cluster: &Cluster, node: Option<&str>) -> Self {
        let PodObject { metadata, spec, status } = object;
        let text = |text: &Option<String>| Name::from(text.as_deref().unwrap_or_default());

        let namespace = text(&metadata.namespace);
        let mut amounts = requests::of_pod(object);
        let belongs_to_node = (is_per_node(object) && object.annotation(keys::ADMISSION).is_none())
            || object.annotation(keys::TRAITS) == Some(UNGOVERNED);
        let governed =
            !cluster.settings.exempts(&namespace) && (!belongs_to_node || cluster.asks_for_gres(&amounts));
        let noted = |key: &str| object.annotation(key).filter(|_| governed);
        let settled = |key: &str| noted(key).filter(|_| node.is_some());
        pairs(settled(keys::HOLDS)).for_each(|(resource, amount)| amounts.add_one(resource, amount));
        amounts.shrink_to_fit();
        // Bad keys are refused at creation. A pod from before the install is read as having none.
        let user_keys = PodKeys::parse(metadata).unwrap_or_default();
        let mut traits = noted(keys::TRAITS).map(Traits::from_annotation).unwrap_or_default();
        traits.preemptible |= governed && user_keys.preemptible;
        let created = second(&metadata.creation_timestamp).unwrap_or_default();
        let scheduled =
            object.condition("PodScheduled").and_then(|condition| second(&condition.last_transition_time));
        // A kubelet that rejects a pod drops that condition, and one that restarts then writes a new one. Otherwise
        // it is the better guide, as the start is by the node's own clock.
        let started = second(&status.start_time);
        let times =
            scheduled.into_iter().chain(started.filter(|_| scheduled.is_none() || object.is_finished()));
        let bound = node.map(|_| times.min().unwrap_or(created).max(created));
        let inside = settled(keys::IN_RESERVATION).map(Name::from);
        let charge = settled(keys::CHARGED_TO).map(|policies| Charge {
            policies: policies.split(',').map(Name::from).collect(),
            funded_for: settled(keys::FUNDED_FOR).and_then(|seconds| seconds.parse().ok()).unwrap_or(NEVER),
        });
        Self {
            uid: text(&metadata.uid),
            name: text(&metadata.name),
            namespace,
            // A long name is shared with the node, and not copied for each of its pods.
            node: node
                .map(|node| cluster.site(node).map_or_else(|| node.into(), |site| site.node.name.clone())),
            amounts,
            governed,
            guarded: noted(keys::ALLOC_TRES).is_some(),
            traits,
            labels: Labels::new(metadata.labels.as_ref().filter(|_| governed)),
            priority: spec.priority,
            created,
            bound,
            is_accepted: started.is_some() || status.phase == "Running",
            started: bound.map(|bound| started.unwrap_or(bound)),
            // The API server refuses any other, though only after the pod webhook has seen it.
            limit: spec.active_deadline_seconds.map_or(NEVER, |limit| limit.clamp(0, i32::MAX.into())),
            grace: spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE).max(0),
            leaving_by: second(&metadata.deletion_timestamp),
            partition: user_keys.partition.clone(),
            charge: charge.map(Arc::new),
            wishes: (node.is_none() || inside.is_some())
                .then(|| Arc::new(Wishes::parse(object, user_keys, cluster))),
            inside,
        }
    }

    pub fn wishes(&self) -> &Wishes {
        static NONE: LazyLock<Wishes> = LazyLock::new(Wishes::default);
        self.wishes.as_deref().unwrap_or(&NONE)
    }

    pub fn wishes_mut(&mut self) -> &mut Wishes {
        Arc::make_mut(self.wishes.get_or_insert_default())
    }

    /// Whether the two wait for the same, as the pods of one Job do.
    pub fn is_like(&self, other: &Self) -> bool {
        let (own, theirs) = (self.wishes(), other.wishes());
        (&self.namespace, &self.amounts, &own.needs, &own.wants, &own.reservation, &own.affinity, own.gated)
            == (
                &other.namespace,
                &other.amounts,
                &theirs.needs,
                &theirs.wants,
                &theirs.reservation,
                &theirs.affinity,
                theirs.gated,
            )
    }

    /// When it is gone by its own time limit, if it starts no later than now. Once it is deleted, a kubelet
    /// goes by the grace period alone.
    pub fn gone_by(&self, now: Time) -> Time {
        let by_limit = self.started.unwrap_or(now).saturating_add(self.limit).saturating_add(self.grace);
        self.leaving_by.unwrap_or(by_limit)
    }
}

/// Whether it presents itself as a DaemonSet's pod or a static one.
pub fn is_per_node(object: &PodObject) -> bool {
    object.controller_kind() == Some("DaemonSet") || object.annotation(MIRROR).is_some()
}

/// Whether the pod failed at a time limit that we gave it, and its controller will make another and leave this one for ever.
pub fn is_left_behind(object: &PodObject) -> bool {
    object.status.reason == "DeadlineExceeded"
        && matches!(object.controller_kind(), Some("ReplicaSet" | "ReplicationController"))
        && object.annotation(keys::CHANGES).is_some()
        && object.metadata.deletion_timestamp.is_none()
}

/// Reads one of our own lists, `a=1,b`, where a missing amount is 0.
pub fn pairs(list: Option<&str>) -> impl Iterator<Item = (&str, i64)> {
    let entries = list.into_iter().flat_map(|list| list.split(',')).filter(|entry| !entry.is_empty());
    entries.map(|entry| {
        entry.split_once('=').map_or((entry, 0), |(name, amount)| (name, amount.parse().unwrap_or(0).max(0)))
    })
}

pub fn show_pairs(list: impl Iterator<Item = (impl std::fmt::Display, i64)>) -> String {
    list.map(|(name, amount)| if amount == 0 { name.to_string() } else { format!("{name}={amount}") })
        .collect::<Vec<_>>()
        .join(",")
}

pub fn tres_pairs(list: Option<&str>) -> TresList {
    pairs(list).filter_map(|(name, amount)| Some((Tres::parse(name).ok()?, amount))).collect()
}

impl Wishes {
    fn parse(object: &PodObject, user_keys: PodKeys, cluster: &Cluster) -> Self {
        let spec = &object.spec;
        let annotations = object.metadata.annotations.iter().flatten();
        let tiers: Vec<_> = annotations
            .filter_map(|(key, tier)| Some(Tres::new(key.strip_prefix(keys::TIER)?, Some(tier))))
            .collect();
        let is_exclusive =
            object.annotation(keys::TRAITS).is_some_and(|traits| Traits::from_annotation(traits).exclusive);
        let nonce = object.annotation(keys::ADMISSION).and_then(|stamp| stamp.split('.').next());
        let nonce = nonce.filter(|_| is_exclusive || !tiers.is_empty());
        Self {
            reservation: user_keys.reservation,
            needs: tres_pairs(object.annotation(keys::NEEDS)),
            wants: tres_pairs(object.annotation(keys::WANTS)),
            tiers,
            holds: Amounts::default(),
            affinity: Affinity::parse(spec),
            submitter: object.annotation(keys::SUBMITTER).and_then(Submitter::from_annotation),
            ours: spec.scheduler_name.as_deref() == Some(&cluster.settings.scheduler),
            gated: spec.scheduling_gates.iter().flatten().any(|gate| gate.name != keys::QUEUED),
            queued: object.queued_for().map(Name::from),
            has_volumes: (spec.volumes.iter().flatten())
                .any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()),
            has_preferences: spec.has_preferences(),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            diagnosis: Diagnosis::of(object),
            nominated: Some(Name::from(&object.status.nominated_node_name)).filter(|node| !node.is_empty()),
            vouched: (object.controller().zip(object.annotation(keys::VOUCHED)))
                .map(|(owner, signature)| Box::new((Name::from(&owner.name), signature.into()))),
            unshaped: false,
            promise: nonce
                .map(|nonce| (nonce.into(), object.annotation(keys::PROMISED_NODE).map(Name::from))),
        }
    }
}
