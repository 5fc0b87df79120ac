//! May this pod take this node now, and if not, why?
//!
//! The pod webhook, the extender and the binding guard all ask [`Applicant::fit`]. It checks, in
//! order: what no node could change (the pod's reservation, minimums and limits), what kind of
//! node it is, who is on it, and what [`holds`] and headroom leave of it for the pod's whole life.

mod holds;
mod placement;
mod role;

use std::collections::HashSet;
use std::sync::Arc;

use self::holds::Check;
pub use self::holds::cap;
pub use self::placement::Placement;
use self::role::Role;
use super::Cluster;
use super::budget::allowance::Allowance;
use super::cluster::Entry;
use super::load::Seat;
use super::pod::Pod;
use super::policy::Policy;
use super::refusal::Refusal;
use super::site::{Site, Tenancy};
use super::tiered::{self, Tier, Tiered};
use crate::grammar::Name;
use crate::grammar::time::Time;
use crate::grammar::tres::Tres;

/// Whether what other pods hold and have used is counted against the pod's limits. Only the leader
/// knows that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pools {
    Counted,
    /// So are the pods like it that are ahead in the queue, even if they have stepped aside.
    CountedWithItsLike,
    Ignored,
}

/// A pod that has passed the checks that no node could change.
pub struct Applicant<'a> {
    cluster: &'a Cluster,
    pod: &'a Arc<Pod>,
    role: Role<'a>,
    partitions: Vec<&'a Policy>,
    /// One for each choice of tiers, best first.
    variants: Vec<Variant<'a>>,
    now: Time,
}

struct Variant<'a> {
    pod: Arc<Pod>,
    rank: usize,
    allowance: Allowance<'a>,
    /// The scheduler cannot count all that the pod asks for.
    counted_by_us: bool,
}

impl<'a> Applicant<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Arc<Pod>, now: Time) -> Result<Self, Refusal> {
        Self::with(cluster, pod, now, Pools::Counted)
    }

    pub fn with(cluster: &'a Cluster, pod: &'a Arc<Pod>, now: Time, pools: Pools) -> Result<Self, Refusal> {
        let role = Role::of(cluster, pod, now)?;
        let policies: Vec<_> = cluster.policies_for(pod).map(|(policy, _)| policy).collect();
        if let Some(partition) = pod
            .partition
            .as_ref()
            .filter(|name| pod.governed && !policies.iter().any(|policy| policy.name == **name))
        {
            return Err(Refusal::PartitionGone { partition: partition.clone() });
        }
        let mut refusal = None;
        let mut variants = Vec::new();
        for (rank, variant) in with_tiers(cluster, pod)?.into_iter().enumerate() {
            match meets_minimums(cluster, &variant, &policies)
                .and_then(|()| Allowance::new(cluster, &variant, &policies, pools, now))
            {
                Ok(allowance) => {
                    let counted_by_us = !pod.wishes().wants.is_empty()
                        || variant.amounts.extended().any(|(resource, _)| cluster.is_counted_by_us(resource));
                    variants.push(Variant { pod: variant, rank, allowance, counted_by_us });
                }
                Err(why) => refusal = refusal.or(Some(why)),
            }
        }
        match refusal.filter(|_| variants.is_empty()) {
            Some(refusal) => Err(refusal),
            None => Ok(Self {
                cluster,
                pod,
                role,
                partitions: policies.into_iter().filter(|policy| policy.nodes.is_some()).collect(),
                variants,
                now,
            }),
        }
    }

    pub fn pod(&self) -> &'a Arc<Pod> {
        self.pod
    }

    /// The only nodes that the pod could take, if its reservation limits it.
    pub fn confined_to(&self) -> Option<impl Iterator<Item = &'a Site> + use<'a>> {
        let Role::Owner(Entry { booking: Some(booking), .. }) = self.role else { return None };
        let affinity = &self.pod.wishes().affinity;
        Some(self.cluster.sites_of(booking).filter(|site| affinity.allows(&site.node)))
    }

    /// Why the first of those nodes refuses the pod, if they all do.
    pub fn refusal_at_home(&self) -> Option<Refusal> {
        let mut refusals = self.confined_to()?.map(|site| self.fit(site).err());
        refusals.next()?.filter(|_| refusals.all(|refusal| refusal.is_some()))
    }

    /// The only nodes on which the pod could run in a reservation.
    pub fn homes(&self) -> HashSet<&'a str> {
        let bookings =
            self.role.could_join(self.cluster, self.pod).into_iter().flat_map(|entry| &entry.booking);
        bookings.flat_map(|booking| &booking.shares).map(|share| share.node.as_str()).collect()
    }

    /// Whether a limit refuses the pod, or may do so on some nodes or for some tiers.
    pub fn is_limited(applicant: &Result<Self, Refusal>) -> bool {
        match applicant {
            Ok(Self { pod, variants, .. }) => variants.iter().any(|variant| {
                variant.allowance.depends_on_node()
                    || (variant.allowance.is_pooled() && !pod.wishes().wants.is_empty())
            }),
            Err(refusal) => matches!(refusal, Refusal::Limit(_)),
        }
    }

    /// With the best tiers that have room here. Free room is always checked, as a scheduler does not know
    /// what another is binding.
    pub fn fit(&self, site: &Site) -> Result<Placement, Refusal> {
        if let Some(policy) = self.partitions.iter().find(|policy| !policy.has_node(&site.node)) {
            return Err(Refusal::OutsidePartition { partition: policy.name.clone() });
        }
        let mut refusal = None;
        for variant in &self.variants {
            match self.fit_variant(variant, site) {
                Ok(placement) => return Ok(placement),
                // That a node lacks one tier says less than that another is full.
                Err(why @ Refusal::Lacks(_)) => refusal = refusal.or(Some(why)),
                Err(why) => refusal = Some(why),
            }
        }
        Err(refusal.unwrap_or(Refusal::Handover))
    }

    /// The same for a node that we may never have heard of.
    pub fn fit_named(&self, node: &str) -> Result<Placement, Refusal> {
        match self.cluster.site(node) {
            Some(site) => self.fit(site),
            None => self.fit(&Site::default()),
        }
    }

    /// Whether the scheduler could place the pod here now, as far as we can tell.
    pub fn could_start_on(&self, site: &Site) -> bool {
        site.lacks(self.pod).is_none()
            && self.pod.wishes().affinity.allows(&site.node)
            && self.fit(site).is_ok()
    }

    fn fit_variant(&self, variant: &Variant, site: &Site) -> Result<Placement, Refusal> {
        let pod = &variant.pod;
        let mut placement =
            Placement { pod: pod.clone(), inside: None, tier_rank: variant.rank, is_contested: false };
        if !pod.governed {
            return site.would_reject(pod).map_or(Ok(placement), |short| Err(Refusal::NoRoom(short)));
        }
        let catalog = &self.cluster.catalog;
        if let Some((need, _)) =
            pod.wishes().needs.iter().find(|need| !catalog.supplies(need, &pod.amounts, &site.node))
        {
            return Err(Refusal::Lacks(need.clone()));
        }
        let named = self.role.on(site)?;
        variant.allowance.check_on(pod, &site.node)?;
        self.has_company(pod, site)?;
        let is_shared_out = site.is_contested_for(pod);
        if is_shared_out {
            let check = |member_of: Option<&'a Entry>| match member_of {
                None if holds::cannot_matter(site, pod) => Ok(()),
                _ => Check::new(
                    self.cluster,
                    site,
                    Seat::new(pod, Tenancy::Claimed, member_of, self.now),
                    self.now,
                )
                .run(&pod.amounts),
            };
            let magnet = self
                .role
                .magnets(self.cluster, pod, site, self.now)
                .find(|&entry| check(Some(entry)).is_ok());
            let member_of = if magnet.is_some() { magnet } else { check(named).map(|()| named)? };
            placement.inside = member_of.map(|entry| entry.reservation.name.clone());
        }
        let short =
            if is_shared_out || variant.counted_by_us { site.lacks(pod) } else { site.would_reject(pod) };
        if let Some(short) = short {
            return Err(Refusal::NoRoom(short));
        }
        let is_counter = !pod.wishes().holds.is_empty();
        placement.is_contested = is_shared_out
            || is_counter
            || variant.allowance.is_pooled()
            || pod.traits.exclusive
            || self.cluster.may_be_given_whole(site);
        Ok(placement)
    }

    /// An exclusive pod shares a node with no other governed pod, and takes only the shape of node
    /// that its requests were raised to.
    fn has_company(&self, pod: &Pod, site: &Site) -> Result<(), Refusal> {
        if !pod.traits.exclusive && !self.cluster.has_exclusive_pods() {
            return Ok(());
        }
        let mut others = site
            .tenants()
            .iter()
            .map(|tenant| &tenant.pod)
            .filter(|other| other.governed && other.uid != pod.uid);
        if !pod.traits.exclusive {
            return if others.any(|other| other.traits.exclusive) { Err(Refusal::Taken) } else { Ok(()) };
        }
        if !pod.wishes().unshaped && !pod.amounts.covers(&self.cluster.catalog.shape(site)) {
            return Err(Refusal::OtherShape);
        }
        if others.next().is_some() { Err(Refusal::NotEmpty) } else { Ok(()) }
    }
}

/// Whether a pod that has a node may grow to these amounts.
pub fn resize(cluster: &Cluster, site: &Site, old: &Pod, new: &Arc<Pod>, now: Time) -> Result<(), Refusal> {
    let grown =
        new.amounts.iter().filter(|(resource, amount)| new.governed && *amount > old.amounts.get(resource));
    let grown = grown.map(|(resource, amount)| (resource.clone(), amount)).collect();
    Allowance::for_growth(cluster, old, new, &site.node, now)?;
    Check::new(cluster, site, Seat::new(new, Tenancy::Claimed, cluster.membership(new), now), now).run(&grown)
}

/// Admission adds the minimum. This catches a pod that got past it, and spares one that is older
/// than the rule, since its requests cannot change.
fn meets_minimums(cluster: &Cluster, pod: &Pod, policies: &[&Policy]) -> Result<(), Refusal> {
    for policy in policies.iter().filter(|policy| policy.since < pod.created) {
        for (tres, minimum) in policy.pods.iter().flat_map(|rules| &rules.minimum) {
            let needed = pod
                .wishes()
                .needs
                .iter()
                .filter(|(need, _)| need.name == tres.name)
                .map(|&(_, amount)| amount);
            let asked = needed.fold(cluster.catalog.count(&tres.name, &pod.amounts), i64::max);
            if asked < *minimum {
                return Err(Refusal::BelowMinimum {
                    policy: policy.name.clone(),
                    tres: tres.clone(),
                    minimum: *minimum,
                    asked,
                });
            }
        }
    }
    Ok(())
}

/// The pod with each choice of the tiers that it still wants, best first.
pub fn with_tiers(cluster: &Cluster, pod: &Arc<Pod>) -> Result<Vec<Arc<Pod>>, Refusal> {
    let wishes = pod.wishes();
    if let Some(gone) = wishes
        .needs
        .iter()
        .map(|(need, _)| need)
        .find(|need| wishes.tiers.contains(need) && cluster.catalog.check(need).is_err())
    {
        return Err(Refusal::TierGone(gone.clone()));
    }
    if wishes.wants.is_empty() || !pod.governed {
        return Ok(vec![pod.clone()]);
    }
    let choices = |(wanted, amount): &(Tres, i64)| -> Result<Vec<(&Tiered, &Tier, i64)>, Refusal> {
        let tiered = cluster.catalog.tiered.get(&wanted.name).into_iter();
        let tiers = tiered.flat_map(|tiered| tiered.tiers.iter().map(move |tier| (tiered, tier, *amount)));
        // With no amount left to add, the pod already requests the tiers' one resource.
        let suits = |(_, tier, _): &(&Tiered, &Tier, i64)| {
            wanted.kind.as_ref().is_none_or(|only| *only == tier.name)
                && (*amount > 0 || pod.amounts.has(&tier.resource))
        };
        Some(tiers.filter(suits).collect::<Vec<_>>())
            .filter(|tiers| !tiers.is_empty())
            .ok_or_else(|| Refusal::TierGone(wanted.clone()))
    };
    let lists = wishes.wants.iter().map(choices).collect::<Result<Vec<_>, _>>()?;
    let variant = |tiers: Vec<(&Tiered, &Tier, i64)>| {
        let mut pod = Pod::clone(pod);
        for (tiered, tier, amount) in tiers {
            pod.amounts.add_one(&tier.resource, amount);
            let (wishes, chosen) = (pod.wishes_mut(), Tres::new(&tiered.name, Some(&tier.name)));
            wishes.holds.add_one(&tier.resource, amount);
            wishes.tiers.retain(|earlier| earlier.name != chosen.name);
            wishes.tiers.push(chosen.clone());
            wishes.needs.push((chosen, 0));
        }
        Arc::new(pod)
    };
    Ok(tiered::combinations(lists.into_iter()).into_iter().map(variant).collect())
}

/// The tier that a waiting pod wants or was given at creation, if that no longer exists.
pub fn lost_tier<'a>(cluster: &Cluster, pod: &'a Pod) -> Option<&'a Tres> {
    let unknown = pod
        .wishes()
        .wants
        .iter()
        .map(|(wanted, _)| wanted)
        .find(|wanted| cluster.catalog.check(wanted).is_err());
    unknown.or_else(|| {
        pod.wishes().tiers.iter().find(|tier| {
            let found = cluster
                .catalog
                .tiered
                .get(&tier.name)
                .and_then(|tiered| tiered.tier(tier.kind.as_ref().map_or("", Name::as_str)));
            found.is_none_or(|found| !pod.amounts.has(&found.resource))
        })
    })
}
