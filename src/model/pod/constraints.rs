//! What matters about a pod only while it looks for a node.

use super::affinity::Affinity;
use super::diagnosis::Diagnosis;
use super::pairs::tres_pairs;
use super::submitter::Submitter;
use super::traits::Traits;
use super::user_keys::PodKeys;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::resource_list::ResourceList;
use crate::model::settings::Settings;
use crate::model::tres_list::TresList;
use crate::parse::Name;
use crate::parse::tres::Tres;

#[derive(Clone, Debug, Default)]
pub struct SchedulingConstraints {
    /// The reservation that it names.
    pub reservation: Option<Name>,
    /// What its node must offer. An amount above 0 is of a GRES that is not used up.
    pub needs: TresList,
    /// Tiered resources whose tier is still to be chosen, and how much is to be added of it.
    pub wants: TresList,
    /// The tiers that it has, as `tmpx:tmp1`.
    pub tiers: Vec<Tres>,
    /// What those tiers add to its requests.
    pub tier_amounts: ResourceList,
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
    pub vouched: Option<Box<Voucher>>,
    /// It is exclusive, and its requests have not been raised to a node's yet.
    pub unshaped: bool,
    /// The key of its promise, and the node that was promised if one had room.
    pub assumption: Option<Assumption>,
}

impl SchedulingConstraints {
    pub(super) fn parse(object: &PodObject, user_keys: PodKeys, settings: &Settings) -> Self {
        let spec = &object.spec;
        let annotations = object.metadata.annotations.iter().flatten();
        let tiers: Vec<_> = annotations
            .filter_map(|(key, tier)| Some(Tres::new(key.strip_prefix(keys::TIER)?, Some(tier))))
            .collect();
        let is_exclusive =
            object.annotation(keys::TRAITS).is_some_and(|traits| Traits::from_annotation(traits).exclusive);
        let stamp = if is_exclusive || !tiers.is_empty() { object.annotation(keys::ADMISSION) } else { None };
        let nonce = stamp.and_then(|stamp| stamp.split('.').next());
        Self {
            reservation: user_keys.reservation,
            needs: tres_pairs(object.annotation(keys::NEEDS)),
            wants: tres_pairs(object.annotation(keys::WANTS)),
            tiers,
            tier_amounts: ResourceList::default(),
            affinity: Affinity::parse(spec),
            submitter: object.annotation(keys::SUBMITTER).and_then(Submitter::from_annotation),
            ours: spec.scheduler_name.as_deref() == Some(&settings.scheduler),
            gated: spec.scheduling_gates.iter().flatten().any(|gate| gate.name != keys::QUEUED),
            queued: object.queued_for().map(Name::from),
            has_volumes: (spec.volumes.iter().flatten())
                .any(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()),
            has_preferences: spec.has_preferences(),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            diagnosis: Diagnosis::of(object),
            nominated: Some(Name::from(&object.status.nominated_node_name)).filter(|node| !node.is_empty()),
            vouched: (object.controller().zip(object.annotation(keys::VOUCHED))).map(|(owner, signature)| {
                Box::new(Voucher { daemon_set: Name::from(&owner.name), signature: signature.into() })
            }),
            unshaped: false,
            assumption: nonce.map(|nonce| Assumption {
                nonce: nonce.into(),
                node: object.annotation(keys::PROMISED_NODE).map(Name::from),
            }),
        }
    }
}

/// What a pod shows as proof that an administrator made its DaemonSet. Anyone can write one, so check the signature.
#[derive(Clone, Debug)]
pub struct Voucher {
    pub daemon_set: Name,
    pub signature: Name,
}

/// The capacity that was assumed for a pod at admission, because its tier or its exclusive requests depend on it.
#[derive(Clone, Debug)]
pub struct Assumption {
    /// Identifies the pod from admission on, when it has no UID yet.
    pub nonce: Name,
    /// `None` if no node had room.
    pub node: Option<Name>,
}
