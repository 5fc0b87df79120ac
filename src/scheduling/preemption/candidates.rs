//! Who could leave each node to make room for one workload, by eviction or by themselves.
//!
//! It is gathered once, and then serves every attempt. It does not borrow the cluster, as attempts try plans out on that.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::covering::Covering;
use super::rights::Rights;
use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gpu::gpu_count;
use crate::model::node_info::{NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::teams::stake::{Holdings, Stake};
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};
use crate::scheduling::victims::{self, Class, PdbProtected};

/// What is evicted as one: a lone pod, or a gang.
pub struct Unit {
    pub pods: Vec<Arc<Pod>>,
    /// What it holds of its leading stocks.
    pub stakes: Vec<Stake>,
    pub gpus: i64,
    pub class: Class,
    pub work: i128,
    /// A guarantee may take back what it holds.
    pub is_preemptible: bool,
    /// The workload's priority allows the eviction of each of its pods.
    pub is_outranked: bool,
    /// When its minimum runtime is over, or now.
    pub evictable_from: Time,
    /// When it will be gone, if it is evicted as soon as it may be.
    pub evicted_by: Time,
}

/// A pod that may leave a node.
pub struct Occupant {
    pub pod: Arc<Pod>,
    /// When it is gone without an eviction of ours, or [`NEVER`].
    pub ends: Time,
    /// An eviction would not make it go any sooner. We call such a pod a *leaver*.
    pub is_leaver: bool,
    pub is_borrower: bool,
    /// The index of its unit, if there may be a ground to evict that.
    pub unit: Option<usize>,
}

pub struct Site {
    pub node: Name,
    /// The reservation that the workload would run in here, if that lends.
    pub lender: Option<Name>,
    /// The youngest come first.
    pub occupants: Vec<Occupant>,
}

/// What the [covers](super::cover) of all attempts share. Many victims are allowed or ruled out by the sums alone, so
/// each part is worked out only when it is needed.
#[derive(Default)]
pub struct Known {
    pub covering: OnceCell<Covering>,
    pub spared: OnceCell<Holdings>,
}

pub struct Candidates {
    pub rights: Rights,
    pub units: Vec<Unit>,
    pub sites: Vec<Site>,
    /// The pods that are evicted for other workloads, and are not terminating yet.
    pub doomed: Vec<Arc<Pod>>,
    pub known: Known,
    pub now: Time,
}

/// What [`Candidates`] are gathered from.
pub struct Gathering<'a> {
    pub cluster: &'a Cluster,
    pub pdb_protected: &'a PdbProtected,
    /// The pods that are being evicted already.
    pub doomed: Vec<Arc<Pod>>,
    pub now: Time,
}

impl<'a> Gathering<'a> {
    pub fn on(self, node_infos: impl Iterator<Item = &'a NodeInfo>, rights: Rights) -> Candidates {
        let doomed: HashSet<_> = self.doomed.iter().map(|pod| &pod.uid).collect();
        let mut units = Vec::new();
        let mut units_of_gangs = HashMap::new();
        let mut sites = Vec::new();
        for node_info in node_infos {
            let lender = rights.lender_on(node_info, self.now).cloned();
            let mut occupants = Vec::new();
            for timed in self.cluster.timed_pods(node_info, self.now) {
                let mut occupant = self.occupant(&timed, &doomed);
                let is_taken_back =
                    lender.is_some() || rights.reclaims_from(self.cluster, timed.pod, occupant.ends);
                let may_have_ground = (is_taken_back && (timed.is_borrower() || timed.pod.gang.is_some()))
                    || rights.outranks(&timed);
                if may_have_ground && self.may_choose(&timed) && !occupant.is_leaver {
                    let mut add = || {
                        units.push(self.unit(timed.pod, &rights));
                        units.len() - 1
                    };
                    let index = match &timed.pod.gang {
                        Some(gang) => *units_of_gangs.entry(&gang.key).or_insert_with(add),
                        None => add(),
                    };
                    let unit = &units[index];
                    let has_ground = unit.is_preemptible || unit.is_outranked || occupant.is_borrower;
                    if has_ground && unit.evicted_by < occupant.ends {
                        occupant.unit = Some(index);
                    }
                }
                if occupant.unit.is_some() || occupant.ends != NEVER {
                    occupants.push(occupant);
                }
            }
            occupants.sort_by(|a, b| victims::youngest_first(&a.pod).cmp(&victims::youngest_first(&b.pod)));
            sites.push(Site { node: node_info.node.name.clone(), lender, occupants });
        }
        Candidates { rights, units, sites, now: self.now, doomed: self.doomed, known: Known::default() }
    }

    fn may_choose(&self, timed: &TimedPod) -> bool {
        timed.pod.governed && timed.state == PodState::Bound && timed.pod.deletion_timestamp.is_none()
    }

    fn occupant(&self, timed: &TimedPod, doomed: &HashSet<&Name>) -> Occupant {
        let Self { cluster, now, .. } = *self;
        let pod = timed.pod;
        let evicted_by = now + cluster.eviction_grace(pod);
        let ends = if timed.is_stuck(now) || timed.state == PodState::Nominated {
            NEVER
        } else if doomed.contains(&pod.uid) {
            timed.until.min(pod.evictable_from(now) + cluster.eviction_grace(pod)).max(now + 1)
        } else {
            timed.until
        };
        let is_leaver = ends != NEVER
            && (cluster.leaves_soon(pod, now) || doomed.contains(&pod.uid) || pod.gone_by(now) <= evicted_by);
        Occupant { pod: pod.clone(), ends, is_leaver, is_borrower: timed.is_borrower(), unit: None }
    }

    fn unit(&self, pod: &'a Arc<Pod>, rights: &Rights) -> Unit {
        let Self { cluster, now, .. } = *self;
        let timed = |pod| TimedPod::new(pod, PodState::Bound, cluster.reservation_of(pod), now).as_of(now);
        let members = victims::with_its_gang(cluster, pod).map(timed);
        let evictable_from = |pod: &Pod| if rights.is_for_system() { now } else { pod.evictable_from(now) };
        let evictable_from = members.clone().map(|member| evictable_from(member.pod)).fold(now, Time::max);
        let grace = members.clone().map(|member| cluster.eviction_grace(member.pod)).fold(0, Time::max);
        let classes = members.clone().map(|member| Class::of(&member, now, self.pdb_protected));
        let UnitStakes { stakes, is_preemptible } = UnitStakes::of(cluster, members.clone(), now);
        let mut class = classes.fold(Class::of(&timed(pod), now, self.pdb_protected), Class::max);
        class.would_reclaim = stakes.iter().any(|stake| rights.shares_room_with(cluster, stake));
        Unit {
            pods: members.clone().map(|member| member.pod.clone()).collect(),
            stakes,
            gpus: members.clone().map(|member| gpu_count(&member.pod.amounts)).sum(),
            class,
            work: victims::lost_work(cluster, pod, now),
            is_preemptible,
            is_outranked: members.clone().all(|member| rights.outranks(&member)),
            evictable_from,
            evicted_by: evictable_from + grace,
        }
    }
}

/// What the pods of a unit hold of their leading stocks.
pub struct UnitStakes {
    /// A guarantee covers all of a unit or none of it, so there is one stake for each stock.
    pub stakes: Vec<Stake>,
    /// A gang borrows as a whole once any of its pods does, whatever its launcher is.
    is_preemptible: bool,
}

impl UnitStakes {
    pub fn of<'a>(cluster: &Cluster, members: impl Iterator<Item = TimedPod<'a>> + Clone, now: Time) -> Self {
        let leading_stake = |member: TimedPod| {
            cluster.stakes_on(member.pod, member.pod.node.as_deref().unwrap_or_default(), now).next()
        };
        let outsiders = members.clone().filter(|member| member.owner_of.is_none());
        let of_members: Vec<_> = outsiders.filter_map(leading_stake).collect();
        let is_preemptible = if of_members.is_empty() {
            members.clone().all(|member| member.is_borrower())
        } else {
            of_members.iter().any(|stake| !stake.is_firm)
                && members.clone().all(|member| member.owner_of.is_none())
        };
        let mut stakes: Vec<Stake> = Vec::new();
        for stake in of_members {
            match stakes.iter_mut().find(|sum| sum.stock == stake.stock) {
                Some(sum) => sum.amount += stake.amount,
                None => stakes.push(Stake { is_firm: !is_preemptible, ..stake }),
            }
        }
        Self { stakes, is_preemptible }
    }
}

impl Candidates {
    pub fn occupants(&self) -> impl Iterator<Item = &Occupant> {
        self.sites.iter().flat_map(|site| &site.occupants)
    }

    /// The index of a node's site.
    pub fn index_of(&self, node: &Name) -> Option<usize> {
        self.sites.binary_search_by(|site| site.node.cmp(node)).ok()
    }

    /// The earliest that an occupant can be gone.
    pub fn gone_by(&self, occupant: &Occupant) -> Time {
        occupant.unit.map_or(NEVER, |unit| self.units[unit].evicted_by).min(occupant.ends).max(self.now + 1)
    }
}
