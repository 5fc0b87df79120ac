//! May this pod take this node now, and if not, why?
//!
//! The pod webhook, the extender and the binding webhook all ask [`PreFilterState::fit`]. The checks come in
//! this order: what is the same on every node (the pod's reservation, minimums and limits), what kind of node
//! it is, which pods are on it, and what [`holds`] and headroom leave of it for the pod's whole life. Last come the
//! [`plans`] of the pods that are ahead in the queue, and the guarantees of other teams.

pub(super) mod claims;
pub(super) mod exclusive;
mod headroom;
pub(crate) mod holds;
pub(crate) mod minimums;
pub mod placement;
mod plans;
pub(super) mod role;
pub(crate) mod tiers;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::sync::Arc;

use self::holds::Check;
use self::minimums::meets_minimums;
use self::placement::Placement;
use self::role::Role;
use self::tiers::with_tiers;
use super::refusal::Refusal;
use super::topology::confinement::Confinement;
use crate::model::cluster::Cluster;
use crate::model::cluster::entitlement::Entitlement;
use crate::model::cluster::order::Contender;
use crate::model::cluster::plans::Kept;
use crate::model::cluster::position::Position;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::node_info::{NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::policy::Policy;
use crate::model::reservation::assignment::ReservationInfo;
use crate::parse::Name;
use crate::parse::time::Time;
use crate::quota::check::{Pools, QuotaCheck};
use crate::quota::guarantee::GuaranteeCheck;
use crate::quota::usage::Usage;

/// Whether the pod could start on this node now, as far as we can tell.
pub fn could_start_on(cluster: &Cluster, usage: &Usage, pod: &Arc<Pod>, node: &str, now: Time) -> bool {
    let Some(node_info) = cluster.node_info(node) else { return false };
    PreFilterState::new(cluster, usage, pod, now).is_ok_and(|pre_filter| pre_filter.could_start_on(node_info))
}

/// Why the node has no free room for the pod, whatever our rules say. A taken singleton counts as a lack of room, and
/// so does a pod on the node that an anti-affinity keeps this pod away from.
pub fn lacks(cluster: &Cluster, pod: &Pod, node_info: &NodeInfo) -> Option<Refusal> {
    let short = match cluster.pod_on(pod, node_info) {
        Ok(pod) => node_info.lacks(&pod),
        Err(obstacle) => return Some(Refusal::Claim(obstacle)),
    };
    if let Some(short) = short {
        return Some(Refusal::NoRoom(short));
    }
    if let Some(singleton) = node_info.taken_singleton(pod) {
        return Some(Refusal::taken(singleton));
    }
    cluster.has_neighbour_in_way(pod, node_info).then_some(Refusal::Neighbours)
}

/// A pod that has passed the checks that are the same on every node, as after kube-scheduler's PreFilter.
pub struct PreFilterState<'a> {
    cluster: &'a Cluster,
    pod: &'a Arc<Pod>,
    role: Role<'a>,
    policies: Vec<&'a Policy>,
    confinement: Option<Confinement>,
    /// One for each choice of tiers, best first.
    variants: Vec<Variant<'a>>,
    /// Its place in the queue, or `None` to judge it as if no other pod waited.
    position: Option<Position>,
    /// `None` if there are no guarantees, or the pod is judged as if no other pod ran.
    guarantee_check: Option<GuaranteeCheck<'a>>,
    entitlements: OnceCell<Vec<Entitlement>>,
    /// When the pod would start. For a plan, that is later than the `present`.
    now: Time,
    /// The time on the clock.
    present: Time,
}

/// The pod as it would be with one choice of tiers.
struct Variant<'a> {
    pod: Arc<Pod>,
    rank: usize,
    quota_check: QuotaCheck<'a>,
    /// The scheduler's own count of some resource that the pod asks for may be wrong, so ours decides.
    counted_by_us: bool,
}

impl<'a> PreFilterState<'a> {
    pub fn new(
        cluster: &'a Cluster,
        usage: &'a Usage,
        pod: &'a Arc<Pod>,
        now: Time,
    ) -> Result<Self, Refusal> {
        Self::with(cluster, pod, now, Pools::Counted(usage))
    }

    /// As [`Self::new`], with a choice of what counts against the pod's limits.
    pub fn with(
        cluster: &'a Cluster,
        pod: &'a Arc<Pod>,
        now: Time,
        pools: Pools<'a>,
    ) -> Result<Self, Refusal> {
        let role = Role::of(cluster, pod, now)?;
        let policies: Vec<_> = cluster.policies_for(pod).map(|(policy, _)| policy).collect();
        check_named_policies(pod, &policies)?;
        if let Some(refusal) = claims::uncountable(cluster, pod) {
            return Err(refusal);
        }
        let variants = allowed_variants(cluster, pod, &policies, pools, now)?;
        let present = pools.now(now);
        let position = cluster.position(pod, present);
        let guarantee_check = (pools.usage().is_some() && !cluster.teams.is_empty())
            .then(|| GuaranteeCheck::new(cluster, pod, position, now, present));
        Ok(Self {
            cluster,
            pod,
            role,
            policies,
            confinement: Confinement::of(cluster, pod, present),
            variants,
            position: Some(position),
            guarantee_check,
            entitlements: OnceCell::new(),
            now,
            present,
        })
    }

    /// Checks the guarantees as if these running pods had gone. `present` is the time on the clock.
    pub fn evicting(mut self, victims: &'a [Arc<Pod>], present: Time) -> Self {
        self.present = present;
        if let Some(position) = self.position
            && !self.cluster.teams.is_empty()
        {
            let mut check = GuaranteeCheck::new(self.cluster, self.pod, position, self.now, present);
            check.victims = victims;
            self.guarantee_check = Some(check);
        }
        self
    }

    pub fn position(&self) -> Option<Position> {
        self.position
    }

    /// Whether the node is in the pod's partitions, and in its reservation if it is confined to one.
    pub fn may_ever_take(&self, node_info: &NodeInfo) -> bool {
        self.policies.iter().all(|policy| policy.has_node(&node_info.node)) && self.role.on(node_info).is_ok()
    }

    pub fn ignoring_plans(self) -> Self {
        Self { position: None, ..self }
    }

    pub fn pod(&self) -> &'a Arc<Pod> {
        self.pod
    }

    /// The only nodes that the pod could take, or `None` if it is not confined to a reservation's nodes.
    pub fn confined_to(&self) -> Option<impl Iterator<Item = &'a NodeInfo> + use<'a>> {
        let Role::Owner(ReservationInfo { assignment: Some(assignment), .. }) = self.role else {
            return None;
        };
        let affinity = &self.pod.constraints().affinity;
        Some(self.cluster.nodes_of(assignment).filter(|node_info| affinity.allows(&node_info.node)))
    }

    /// If the pod is confined to a reservation and all of its nodes refuse the pod, why the first one does.
    pub fn refusal_in_reservation(&self) -> Option<Refusal> {
        let mut refusals = self.confined_to()?.map(|node_info| self.fit(node_info).err());
        let first = refusals.next()??;
        refusals.all(|refusal| refusal.is_some()).then_some(first)
    }

    /// The only nodes on which the pod could run in a reservation.
    pub fn reserved_nodes(&self) -> HashSet<&'a str> {
        let joinable = self.role.could_join(self.cluster, self.pod);
        let assignments = joinable.into_iter().flat_map(|entry| &entry.assignment);
        let allocations = assignments.flat_map(|assignment| &assignment.allocations);
        allocations.map(|allocation| allocation.node.as_str()).collect()
    }

    /// Whether the pod is within a guarantee on some nodes, but not on this one.
    pub fn is_beyond_guarantee_on(&self, node_info: &NodeInfo) -> bool {
        if self.guarantee_check.is_none() {
            return false;
        }
        let entitlements =
            self.entitlements.get_or_init(|| self.cluster.entitlements(self.pod, self.present));
        let mut stocks = self.cluster.teams.stocks.on(&node_info.node.name).iter();
        !entitlements.is_empty()
            && !stocks
                .any(|(stock, _)| entitlements.iter().any(|entitlement| entitlement.stake.stock == *stock))
    }

    /// Whether a limit may refuse the pod on some nodes or for some tiers.
    pub fn has_limits_by_node(&self) -> bool {
        self.variants.iter().any(|variant| {
            variant.quota_check.depends_on_node()
                || (variant.quota_check.is_pooled() && !self.pod.constraints().wants.is_empty())
        })
    }

    /// Places the pod on this node with the best tiers that have room here, or says why it cannot. Free room
    /// is always checked, since one scheduler does not know what another is binding.
    pub fn fit(&self, node_info: &NodeInfo) -> Result<Placement, Refusal> {
        if let Some(policy) = self.policies.iter().find(|policy| !policy.has_node(&node_info.node)) {
            return Err(Refusal::OutsidePartition { partition: policy.name.clone() });
        }
        if let Some(confinement) = &self.confinement {
            // A plan outlasts a label that is briefly gone.
            let is_allowed = if self.now == self.present {
                confinement.allows_now(node_info)
            } else {
                confinement.allows(node_info)
            };
            if !is_allowed {
                return Err(confinement.refusal());
            }
        }
        let mut refusal = None;
        for variant in &self.variants {
            match self.fit_variant(variant, node_info) {
                Ok(placement) => return Ok(placement),
                // "The node lacks this tier" says less than "that tier is full", so the second is preferred.
                Err(why @ Refusal::Lacks(_)) => refusal = refusal.or(Some(why)),
                Err(why) => refusal = Some(why),
            }
        }
        Err(refusal.unwrap_or(Refusal::Handover))
    }

    /// As [`Self::fit`], by name. A node that the watch has not shown is judged as a node with no labels and no
    /// resources.
    pub fn fit_named(&self, node: &str) -> Result<Placement, Refusal> {
        match self.cluster.node_info(node) {
            Some(node_info) => self.fit(node_info),
            None => self.fit(&NodeInfo::default()),
        }
    }

    /// Whether the pod, placed so, would be evicted for a later hold or keep it waiting.
    pub fn is_in_the_way(&self, placement: &Placement, node_info: &NodeInfo) -> bool {
        let pod = &placement.pod;
        let may_be_let_in = pod.traits.preemptible
            || node_info.holds().iter().any(|hold| hold.reservation.may_start_occupied());
        if !may_be_let_in
            || placement.inside.is_some()
            || node_info.holds().is_empty()
            || holds::cannot_matter(node_info, pod)
        {
            return false;
        }
        Check::new(self.cluster, node_info, TimedPod::new(pod, PodState::Assumed, None, self.now), self.now)
            .finds_it_in_the_way()
    }

    /// Whether the scheduler could place the pod here now, as far as we can tell.
    pub fn could_start_on(&self, node_info: &NodeInfo) -> bool {
        self.lacks(node_info).is_none()
            && self.pod.constraints().affinity.allows(&node_info.node)
            && self.fit(node_info).is_ok()
    }

    pub fn lacks(&self, node_info: &NodeInfo) -> Option<Refusal> {
        lacks(self.cluster, self.pod, node_info)
    }

    /// Checks one choice of tiers against one node, and works out which reservation the pod would run in.
    fn fit_variant(&self, variant: &Variant, node_info: &NodeInfo) -> Result<Placement, Refusal> {
        if !variant.pod.governed {
            if let Some(short) = node_info.would_reject(&variant.pod) {
                return Err(Refusal::NoRoom(short));
            }
            return Ok(Placement {
                pod: variant.pod.clone(),
                inside: None,
                tier_rank: variant.rank,
                is_contested: false,
            });
        }
        let with_claims = claims::resolve_on(self.cluster, &variant.pod, &self.policies, node_info)?;
        let pod = &exclusive::with_whole_node(self.cluster, with_claims, node_info);
        for need in &pod.constraints().needs {
            if !self.cluster.catalog.supplies(need, &pod.amounts, &node_info.node) {
                let (tres, _) = need;
                return Err(Refusal::Lacks(tres.clone()));
            }
        }
        let named = self.role.on(node_info)?;
        variant.quota_check.check_on(pod, &node_info.node).map_err(Refusal::Limit)?;
        exclusive::check(self.cluster, pod, node_info)?;
        let is_restricted = node_info.is_contested_for(pod);
        let owner_of = if is_restricted { self.check_holds(pod, node_info, named)? } else { None };
        let short = if is_restricted || variant.counted_by_us {
            node_info.lacks(pod)
        } else {
            node_info.would_reject(pod)
        };
        if let Some(short) = short.or_else(|| node_info.owes_to_nominees(pod)) {
            return Err(Refusal::NoRoom(short));
        }
        if let Some(singleton) = node_info.taken_singleton(pod) {
            return Err(Refusal::taken(singleton));
        }
        self.check_plans(pod, node_info, owner_of)?;
        if let Some(guarantee_check) = &self.guarantee_check
            && owner_of.is_none()
        {
            guarantee_check.check_on(pod, node_info).map_err(Refusal::Guarantee)?;
        }
        let is_contested =
            is_restricted || variant.quota_check.is_pooled() || self.depends_on_others(pod, node_info);
        let inside = owner_of.map(|entry| entry.reservation.name.clone());
        Ok(Placement { pod: pod.clone(), inside, tier_rank: variant.rank, is_contested })
    }

    /// Whether the pod's place on this node depends on other assumed pods, even without a hold, headroom or a pool.
    fn depends_on_others(&self, pod: &Pod, node_info: &NodeInfo) -> bool {
        let holds_more = !pod.constraints().beyond_requests.is_empty();
        holds_more
            || pod.traits.exclusive
            || pod.gang.is_some()
            || self.cluster.stakes_on(pod, &node_info.node.name, self.now).next().is_some()
            || self.cluster.may_be_approved_for_exclusive_pod(node_info)
    }

    /// Checks that the pod, in this reservation or in none, leaves the room that is kept for others.
    fn check_plans(
        &self,
        pod: &Arc<Pod>,
        node_info: &NodeInfo,
        owner_of: Option<&ReservationInfo>,
    ) -> Result<(), Refusal> {
        let mut ahead = self.kept_on(node_info);
        if owner_of.is_none() && self.now == self.present {
            ahead.retain(|kept| !plans::borrows_before(pod, node_info, kept, self.now));
        }
        if ahead.is_empty() {
            return Ok(());
        }
        let own = TimedPod::new(pod, PodState::Assumed, owner_of, self.now);
        plans::check(self.cluster, node_info, own, &ahead, self.now, self.present)
    }

    /// The room on this node that the pod must leave to other waiting pods.
    fn kept_on(&self, node_info: &NodeInfo) -> Vec<Kept<'a>> {
        let Some(position) = self.position else { return Vec::new() };
        let mut kept: Vec<_> = self.cluster.plans.on(&node_info.node.name).collect();
        let own_turn = kept.iter().find(|kept| kept.pod.uid == self.pod.uid && kept.plan.is_turn());
        let contender = match own_turn {
            Some(own) => Contender { position: own.plan.position, has_turn: true },
            None => self.cluster.contender_on(&node_info.node.name, self.pod, position),
        };
        kept.retain(|kept| kept.pod.uid != self.pod.uid && contender.is_behind(kept.plan));
        kept
    }

    /// Checks the node's holds and headroom, and returns the reservation that the pod would run in. That is a
    /// magnetic reservation that has room for the pod, or else the reservation that the pod has `named`, if any.
    fn check_holds(
        &self,
        pod: &Arc<Pod>,
        node_info: &NodeInfo,
        named: Option<&'a ReservationInfo>,
    ) -> Result<Option<&'a ReservationInfo>, Refusal> {
        let check_as = |owner_of: Option<&ReservationInfo>| {
            if owner_of.is_none() && holds::cannot_matter(node_info, pod) {
                return Ok(());
            }
            let timed = TimedPod::new(pod, PodState::Assumed, owner_of, self.now);
            Check::new(self.cluster, node_info, timed, self.now).run(&pod.amounts)
        };
        let mut magnets = self.role.magnets(self.cluster, pod, node_info, self.now);
        let has_room =
            |entry| check_as(Some(entry)).is_ok() && self.check_plans(pod, node_info, Some(entry)).is_ok();
        if let Some(magnet) = magnets.find(|&entry| has_room(entry)) {
            return Ok(Some(magnet));
        }
        check_as(named)?;
        Ok(named)
    }
}

/// Refuses a pod that names a partition or a QOS which is not among the `policies` that select it.
fn check_named_policies(pod: &Pod, policies: &[&Policy]) -> Result<(), Refusal> {
    let is_gone = |name: &&Name| pod.governed && !policies.iter().any(|policy| policy.name == **name);
    let Some(policy) = pod.named_policies().find(is_gone) else { return Ok(()) };
    let is_qos = pod.opt_ins.as_ref().is_some_and(|opt_ins| opt_ins.qos.as_ref() == Some(policy));
    Err(Refusal::PolicyGone { policy: policy.clone(), is_qos })
}

/// The choices of tiers with which the pod meets its minimums and stays within its limits, best first. If there is
/// none, the refusal is that of the best choice.
fn allowed_variants<'a>(
    cluster: &'a Cluster,
    pod: &Arc<Pod>,
    policies: &[&'a Policy],
    pools: Pools<'a>,
    now: Time,
) -> Result<Vec<Variant<'a>>, Refusal> {
    let check = |variant: &Arc<Pod>| {
        meets_minimums(cluster, variant, policies)?;
        QuotaCheck::new(cluster, variant, policies, pools, now).map_err(Refusal::Limit)
    };
    let mut first_refusal = None;
    let mut variants = Vec::new();
    for (rank, variant) in with_tiers(cluster, pod)?.into_iter().enumerate() {
        match check(&variant) {
            Ok(quota_check) => {
                let counted_by_us = !pod.constraints().wants.is_empty()
                    || variant.amounts.extended().any(|(resource, _)| cluster.is_counted_by_us(resource));
                variants.push(Variant { pod: variant, rank, quota_check, counted_by_us });
            }
            Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
        }
    }
    if variants.is_empty()
        && let Some(refusal) = first_refusal
    {
        return Err(refusal);
    }
    Ok(variants)
}

/// Whether a pod that has a node may grow to these amounts.
pub fn resize(
    cluster: &Cluster,
    usage: &Usage,
    node_info: &NodeInfo,
    old: &Pod,
    new: &Arc<Pod>,
    now: Time,
) -> Result<(), Refusal> {
    let grown =
        new.amounts.iter().filter(|(resource, amount)| new.governed && *amount > old.amounts.get(resource));
    let grown = grown.map(|(resource, amount)| (resource.clone(), amount)).collect();
    QuotaCheck::for_growth(cluster, usage, old, new, &node_info.node, now).map_err(Refusal::Limit)?;
    let timed = TimedPod::new(new, PodState::Assumed, cluster.reservation_of(new), now);
    Check::new(cluster, node_info, timed, now).run(&grown)
}
