//! Where one pod of a gang may go, given where its fellows are. This keeps a replacement in its domain, and a gang's
//! turn in the domains that were chosen for it when the scheduler rules out one of the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;

use super::constraint::{Area, Constraint, Tie};
use super::segments::Segments;
use crate::model::cluster::Cluster;
use crate::model::gangs::{Gang, MemberState};
use crate::model::gpu::gpu_count;
use crate::model::node::Health;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::topology::location::{DomainId, Location};
use crate::parse::Name;
use crate::parse::time::Time;
use crate::scheduling::places::free_places;
use crate::scheduling::refusal::Refusal;

#[derive(Clone, Debug)]
pub struct Confinement {
    tie: Tie,
    /// The only areas that will do, or `None` if any will.
    areas: Option<HashSet<Area>>,
    /// The node that the turn of its whole gang has for the pod.
    own_node: Option<Name>,
    refusal: Refusal,
}

impl Confinement {
    /// `None` if the pod may go anywhere.
    pub fn of(cluster: &Cluster, pod: &Pod, now: Time) -> Option<Self> {
        if !pod.is_tied() {
            return None;
        }
        let membership = pod.gang.as_ref()?;
        let own_node = node_in_gang_turn(cluster, pod);
        let wanted = Tie::wanted(cluster, membership);
        let has_wanted_domain = own_node.is_some_and(|node_info| wanted.area_of(node_info).is_some());
        let tie = if has_wanted_domain { wanted } else { Tie::required(cluster, membership) };
        let is_replacement = cluster.gangs.of(pod).is_some_and(Gang::is_running);
        if tie.is_none() || (is_replacement && tie.constraint.has_lost_its_level()) {
            return None;
        }
        let anchors = match own_node {
            Some(node_info) => Some(vec![node_info]),
            None => cluster
                .gangs
                .of(pod)
                .and_then(|gang| Fellows { cluster, gang, pod, tie: &tie, now }.anchors()),
        };
        let areas: Option<HashSet<_>> =
            anchors.as_ref().map(|anchors| anchors.iter().filter_map(|anchor| tie.area_of(anchor)).collect());
        let has_one_area = areas.as_ref().is_some_and(|areas| areas.len() == 1);
        let domain = if has_one_area {
            anchors.iter().flatten().find_map(|anchor| tie.domain_name(anchor))
        } else {
            None
        };
        let refusal = Refusal::OutsideDomain { level: tie.level_name(cluster), domain };
        Some(Self { tie, areas, own_node: own_node.map(|node_info| node_info.node.name.clone()), refusal })
    }

    pub fn allows(&self, node_info: &NodeInfo) -> bool {
        let is_allowed = |area: Area| self.areas.as_ref().is_none_or(|areas| areas.contains(&area));
        self.tie.area_of(node_info).is_some_and(is_allowed)
    }

    /// As [`Self::allows`], for a pod that is to start now.
    pub fn allows_now(&self, node_info: &NodeInfo) -> bool {
        self.own_node.as_ref() == Some(&node_info.node.name)
            || (self.allows(node_info) && self.tie.constraint.admits_now(node_info))
    }

    pub fn refusal(&self) -> Refusal {
        self.refusal.clone()
    }
}

fn node_in_gang_turn<'a>(cluster: &'a Cluster, pod: &Pod) -> Option<&'a NodeInfo> {
    let turn = cluster.plans.turn_of(&pod.uid).filter(|turn| turn.key != pod.uid)?;
    cluster.node_info(turn.node_of(&pod.uid)?)
}

/// The other members of one pod's gang.
struct Fellows<'a, 'p> {
    cluster: &'a Cluster,
    gang: &'a Gang,
    pod: &'p Pod,
    tie: &'p Tie,
    now: Time,
}

impl<'a> Fellows<'a, '_> {
    /// A node of each area that the pod may go to, or `None` if its fellows leave that open.
    fn anchors(&self) -> Option<Vec<&'a NodeInfo>> {
        if !self.gang.is_running() {
            return None;
        }
        let anchors = match self.tie.constraint {
            Constraint::Segments { .. } if !self.gang.is_at_work() => return None,
            Constraint::Segments { size, .. } => return self.anchors_of_segment(size),
            Constraint::None | Constraint::Within { .. } => {
                self.in_commonest_area(self.nodes_of(self.placed()))
            }
        };
        if anchors.is_empty() { None } else { Some(anchors) }
    }

    fn placed(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.gang.in_state(MemberState::Placed).filter(|pod| pod.is_tied())
    }

    fn nodes_of(&self, pods: impl Iterator<Item = &'a Arc<Pod>>) -> Vec<&'a NodeInfo> {
        pods.filter_map(|pod| self.cluster.node_info(pod.node.as_ref()?)).collect()
    }

    /// Leaves out the nodes that have been relabelled under a few of the pods.
    fn in_commonest_area(&self, mut node_infos: Vec<&'a NodeInfo>) -> Vec<&'a NodeInfo> {
        let counts = self.sums_by_area(&node_infos, |_| 1);
        if let Some((commonest, _)) = counts.into_iter().max_by_key(|&(_, count)| count) {
            node_infos.retain(|node_info| self.tie.area_of(node_info) == Some(commonest));
        }
        node_infos
    }

    fn anchors_of_segment(&self, size: usize) -> Option<Vec<&'a NodeInfo>> {
        let segments = Segments::new(self.gang, size);
        let own = segments.of(self.pod);
        let is_mate = |other: &&Arc<Pod>| segments.of(other) == own;
        let mut placed = self.nodes_of(self.placed().filter(is_mate));
        if own.is_some() {
            placed = self.in_commonest_area(placed);
        } else {
            // Without indexes, any segment that lacks a pod will do.
            let lacking = self.lacking_by_area(size);
            placed.retain(|node_info| self.tie.area_of(node_info).is_some_and(|area| lacking[&area] > 0));
        }
        if !placed.is_empty() {
            return Some(placed);
        }
        if !self.gang.needs(self.pod) && !self.pod.constraints().is_vacancy {
            return None;
        }
        // The whole segment is lost. It goes back to its nodes, or else where there is room for all of it.
        let lost: Vec<_> = self.gang.losses().into_iter().map(|(_, pod)| pod).filter(is_mate).collect();
        let mut their_nodes = self.nodes_of(lost.iter().copied());
        their_nodes.retain(|node_info| node_info.node.health == Health::Up);
        if !lost.is_empty() && their_nodes.len() == lost.len() {
            return Some(their_nodes);
        }
        let not_lost = self.placed().chain(self.gang.in_state(MemberState::Succeeded));
        let not_lost: BTreeSet<_> = not_lost.filter_map(|pod| segments.of(pod)).collect();
        let lost_before_own = own.map_or(0, |own| segments.before(own).difference(&not_lost).count());
        Some(self.new_area(size, lost_before_own).into_iter().collect())
    }

    /// A node of the area to which a lost segment moves. Its pods start one by one, so each must come to the same
    /// answer: the areas' room is dealt out in order, to the `earlier` lost segments first.
    fn new_area(&self, size: usize, earlier: usize) -> Option<&'a NodeInfo> {
        let Self { cluster, pod, tie, now, .. } = *self;
        let lacking = self.lacking_by_area(size);
        let among = |node_infos: &[&'a NodeInfo]| {
            let mut earlier = earlier;
            for (area, places) in self.sums_by_area(node_infos, |node_info| free_places(pod, node_info)) {
                let segments = places.saturating_sub(lacking.get(&area).copied().unwrap_or(0)) / size;
                if segments > earlier {
                    return node_infos.iter().copied().find(|node_info| tie.area_of(node_info) == Some(area));
                }
                earlier -= segments;
            }
            None
        };
        let is_open = |node_info: &&NodeInfo| cluster.is_open_to(pod, &node_info.node);
        let is_held_only_for_pod = |node_info: &&NodeInfo| {
            let holds = node_info.holds().iter().filter(|hold| hold.opens_before(pod.gone_by(now), now));
            let mut holders = holds.map(|hold| &hold.reservation.name);
            match &pod.constraints().reservation {
                Some(own) => holders.any(|holder| holder == own),
                None => holders.next().is_none(),
            }
        };
        let open: Vec<_> = cluster.node_infos().filter(is_open).collect();
        let sure: Vec<_> = open.iter().copied().filter(is_held_only_for_pod).collect();
        among(&sure).or_else(|| among(&open))
    }

    /// How many pods the segments in each area lack.
    fn lacking_by_area(&self, size: usize) -> BTreeMap<Area, usize> {
        let placed = self.sums_by_area(&self.nodes_of(self.placed()), |_| 1);
        placed.into_iter().map(|(area, pods)| (area, pods.next_multiple_of(size) - pods)).collect()
    }

    fn sums_by_area(
        &self,
        node_infos: &[&NodeInfo],
        count: impl Fn(&NodeInfo) -> usize,
    ) -> BTreeMap<Area, usize> {
        let mut sums = BTreeMap::<_, usize>::new();
        for node_info in node_infos {
            let Some(area) = self.tie.area_of(node_info) else { continue };
            let sum = sums.entry(area).or_default();
            *sum = sum.saturating_add(count(node_info));
        }
        sums
    }
}

/// The domains that a gang or a reservation is in already. Whatever joins it prefers those.
#[derive(Default)]
pub struct Vicinity(HashSet<DomainId>);

impl Vicinity {
    pub fn of<'a>(locations: impl Iterator<Item = &'a Location>) -> Self {
        Self(locations.flat_map(Location::domains).map(|domain| domain.id).collect())
    }

    /// The domains of the pod's gang. A launcher without GPUs need not be near its workers.
    pub fn of_gang(cluster: &Cluster, pod: &Pod) -> Self {
        let Some(gang) = cluster.gangs.of(pod) else { return Self::default() };
        if !cluster.has_domains() || (gang.holds_gpus() && gpu_count(&pod.amounts) == 0) {
            return Self::default();
        }
        if let Some(node_info) = node_in_gang_turn(cluster, pod) {
            return Self::of([&node_info.location].into_iter());
        }
        if !gang.is_at_work() {
            return Self::default();
        }
        let is_worker = |fellow: &&Arc<Pod>| !gang.holds_gpus() || gpu_count(&fellow.amounts) > 0;
        let workers = gang.in_state(MemberState::Placed).filter(is_worker);
        Self::of(workers.filter_map(|fellow| cluster.location_of(fellow.node.as_ref()?)))
    }

    /// How many of a location's domains are among these.
    pub fn closeness(&self, location: &Location) -> usize {
        if self.0.is_empty() {
            return 0;
        }
        location.domains().filter(|domain| self.0.contains(&domain.id)).count()
    }
}
