//! What matters about a pod only while it looks for a node.

use super::affinity::Affinity;
use super::diagnosis::Diagnosis;
use super::gang::{key_of, name_by_labels};
use super::mark::inherited_age;
use super::pairs::tres_pairs;
use super::submitter::Submitter;
use super::traits::Traits;
use super::user_keys::PodKeys;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::resource_list::ResourceList;
use crate::model::settings::{Profile, Settings};
use crate::model::tres_list::TresList;
use crate::parse::time::Time;
use crate::parse::tres::Tres;
use crate::parse::{Name, digest};

/// Cluster Autoscaler adds no node for a pod that is younger than this annotation says.
pub const SCALE_UP_DELAY: &str = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay";
/// The delay that we set. It is a century, which also tells it from a delay that a user set.
pub const FOR_EVER: &str = "876000h";

/// Who set a pod's [`SCALE_UP_DELAY`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ScaleUpDelay {
    #[default]
    None,
    Ours,
    Users,
}

/// What a waiting pod asks of a node, and how far it has come. Thousands of pods may wait, so the fields that few
/// of them have are boxed.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts about a pod")]
pub struct SchedulingConstraints {
    /// Its number among the waiting pods that the watch has shown.
    pub arrival: Option<u64>,
    /// The age that it has from the evicted pod that it replaces.
    pub queued_since: Option<Time>,
    /// Whether the pod is not real, and only keeps room for the replacement of a gang's lost member.
    pub is_vacancy: bool,
    /// The key of the gang that another controller's labels group it with, even if it is no member.
    pub grouped_with: Option<Name>,
    /// The reservation that it names.
    pub reservation: Option<Name>,
    /// The TRES that its node must offer. An amount of 0 asks only for a type, such as `gpu:a100`. An amount
    /// above 0 is the least that the node must have, of a `NoConsume` GRES or for a claim of all its GPUs.
    pub needs: TresList,
    /// The TieredResources whose tier will be picked together with its node. Each has the amount to add to
    /// the pod's requests then.
    pub wants: TresList,
    /// The tiers that it has been given, each in the form `tmpx:tmp1`.
    pub tiers: Vec<Tres>,
    /// What it will hold beyond its requests: the tiers in `wants`, or the rest of an exclusive pod's node.
    pub beyond_requests: ResourceList,
    pub affinity: Affinity,
    pub submitter: Option<Box<Submitter>>,
    /// Whether it names our scheduler.
    pub ours: bool,
    /// The profile of our scheduler that it names.
    pub profile: Profile,
    /// Whether it has a scheduling gate other than ours.
    pub gated: bool,
    /// Whether it has our own scheduling gate.
    pub is_queued: bool,
    /// A digest of the reason for waiting that is written on it.
    pub reason: Option<u64>,
    pub scale_up_delay: ScaleUpDelay,
    pub has_volumes: bool,
    /// Whether it has required affinity or spread that depends on other pods.
    pub minds_other_pods: bool,
    /// Whether it has preferred node affinity, pod affinity or a topology spread, by which the scheduler
    /// scores nodes.
    pub has_preferences: bool,
    pub may_preempt: bool,
    pub diagnosis: Diagnosis,
    /// The node that its scheduler is making room on.
    pub nominated: Option<Name>,
    /// The name of its DaemonSet and our supposed signature of that name, which has not been verified.
    pub vouched: Option<Box<Voucher>>,
    /// Whether it is an exclusive pod whose requests have not yet been raised to those of a whole node.
    pub unshaped: bool,
    /// Whether it is known that no GPU which other pods use in part has room for it.
    pub needs_unused_card: bool,
    /// Identifies the capacity that was assumed for it at admission, and names the node if one had room.
    pub assumption: Option<Box<Assumption>>,
}

impl SchedulingConstraints {
    pub(super) fn parse(object: &PodObject, user_keys: PodKeys, settings: &Settings) -> Self {
        let spec = &object.spec;
        let tiers = tiers_of(object);
        let is_exclusive =
            object.annotation(keys::TRAITS).is_some_and(|traits| Traits::from_annotation(traits).exclusive);
        let assumption = if is_exclusive || !tiers.is_empty() { Assumption::parse(object) } else { None };
        let nominated = Name::from(&object.status.nominated_node_name);
        Self {
            arrival: None,
            queued_since: inherited_age(object),
            is_vacancy: false,
            grouped_with: name_by_labels(object).map(|name| key_of(object, &name)),
            reservation: user_keys.reservation,
            needs: tres_pairs(object.annotation(keys::NEEDS)),
            wants: tres_pairs(object.annotation(keys::WANTS)),
            tiers,
            beyond_requests: ResourceList::default(),
            affinity: Affinity::parse(spec),
            submitter: object.annotation(keys::SUBMITTER).and_then(Submitter::from_annotation).map(Box::new),
            ours: settings.is_ours(spec.scheduler_name.as_deref()),
            profile: settings.profile(spec.scheduler_name.as_deref()).unwrap_or_default(),
            gated: spec.scheduling_gates.iter().flatten().any(|gate| gate.name != keys::QUEUED),
            is_queued: object.queued_for().is_some(),
            reason: object.annotation(keys::REASON).map(digest),
            scale_up_delay: match object.annotation(SCALE_UP_DELAY) {
                None => ScaleUpDelay::None,
                Some(FOR_EVER) => ScaleUpDelay::Ours,
                Some(_) => ScaleUpDelay::Users,
            },
            has_volumes: spec.has_volumes(),
            minds_other_pods: spec.minds_other_pods(),
            has_preferences: spec.has_preferences(),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            diagnosis: Diagnosis::of(object),
            nominated: if nominated.is_empty() { None } else { Some(nominated) },
            vouched: Voucher::parse(object).map(Box::new),
            unshaped: false,
            needs_unused_card: false,
            assumption: assumption.map(Box::new),
        }
    }
}

/// Reads the annotations `gres.dev/tier.NAME`.
fn tiers_of(object: &PodObject) -> Vec<Tres> {
    let mut tiers = Vec::new();
    for (key, tier) in object.metadata.annotations.iter().flatten() {
        if let Some(name) = key.strip_prefix(keys::TIER) {
            tiers.push(Tres::new(name, Some(tier)));
        }
    }
    tiers
}

/// A pod's evidence that an administrator made its DaemonSet. Anyone can write the annotation, so check the
/// signature before you trust it.
#[derive(Clone, Debug)]
pub struct Voucher {
    pub daemon_set: Name,
    pub signature: Name,
}

impl Voucher {
    fn parse(object: &PodObject) -> Option<Self> {
        let controller = object.controller()?;
        let signature = object.annotation(keys::VOUCHED)?;
        Some(Self { daemon_set: Name::from(&controller.name), signature: signature.into() })
    }
}

/// The capacity that was assumed for a pod at admission, because its tier or its exclusive requests
/// depend on it.
#[derive(Clone, Debug)]
pub struct Assumption {
    /// Identifies the pod from admission on, when it has no UID yet.
    pub nonce: Name,
    /// `None` if no node had room.
    pub node: Option<Name>,
}

impl Assumption {
    fn parse(object: &PodObject) -> Option<Self> {
        let nonce = object.nonce()?.into();
        Some(Self { nonce, node: object.annotation(keys::PROMISED_NODE).map(Name::from) })
    }
}
