//! Places a gang in the domains that the chooser picks.
//!
//! The chooser counts places for like pods, so one shape *leads*: that of the largest pods. Pods of other shapes go
//! beside those. The places are first estimated from amounts alone. The rules are then asked about the chosen nodes,
//! and if they allow fewer pods, the choice is made again.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::layout::{Among, Layout};
use super::trial::Trial;
use super::{Member, Workload};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::gangs::Gang;
use crate::model::gpu::gpu_count;
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::resource_list::CPU;
use crate::parse::digest;
use crate::parse::time::Time;
use crate::scheduling::topology::chooser::{self, Share, Site};
use crate::scheduling::topology::constraint::Tie;
use crate::scheduling::topology::segments::Segments;

/// After so many choices that the rules did not bear out, they are asked about every node.
const GUESSES: usize = 3;
/// A gang that fails in its domains is tried in others, until about so many pods have been placed in vain.
const PLACED_IN_VAIN: usize = 2048;
/// Each such try looks at every node, so the tries also end after about so many looks.
const LOOKS_IN_VAIN: usize = 200_000;
const MIN_ROUNDS: usize = 4;

/// Finds one member a node.
type Place<'a> = dyn FnMut(&Cluster, &Member, &Among) -> Option<Pod> + 'a;

impl Workload {
    /// Ties the gang, and gives each pod that the chooser counts its slot. Neighbouring indexes get neighbouring slots.
    pub(super) fn set_tie(&mut self, gang: &Gang, tie: Tie) {
        self.tie = tie;
        let size = |member: &Member| (gpu_count(&member.pod.amounts), member.pod.amounts.get(CPU));
        let merit =
            |index: usize| (self.ties(&self.members[index]), size(&self.members[index]), Reverse(index));
        self.lead = (0..self.members.len()).max_by_key(|&index| merit(index)).unwrap_or(0);
        let segment = self.tie.constraint.segment();
        let is_counted = |member: &Member| match segment {
            Some(_) => self.ties(member),
            None => member.shape == self.lead().shape,
        };
        let mut counted =
            Vec::from_iter((0..self.members.len()).filter(|&index| is_counted(&self.members[index])));
        counted.sort_by_cached_key(|&index| self.members[index].order());
        let segments = segment.map(|size| Segments::new(gang, size));
        let mut slot: usize = 0;
        let mut last_segment = None;
        for index in counted {
            let own_segment = segments.as_ref().and_then(|segments| segments.of(&self.members[index].pod));
            if own_segment.is_some() && own_segment != last_segment {
                slot = slot.next_multiple_of(segment.unwrap_or(1));
                last_segment = own_segment;
            }
            self.members[index].slot = Some(slot);
            slot += 1;
        }
        self.slots = slot.next_multiple_of(segment.unwrap_or(1));
    }

    /// The same gang, with all its like pods kept to one domain by this tie.
    pub fn tied_by(&self, tie: Tie) -> Self {
        let mut tied = Self { tie, ..self.clone() };
        for member in &mut tied.members {
            member.may_be_tied = member.slot.is_some();
        }
        tied
    }

    pub fn lead(&self) -> &Member {
        &self.members[self.lead]
    }

    /// Whether the gang's tie holds for this pod. A launcher need not have its workers' keys.
    pub fn ties(&self, member: &Member) -> bool {
        member.may_be_tied && !self.tie.is_none()
    }

    /// Whether its domains are to be chosen. A lone pod goes by packing.
    pub fn needs_domains(&self, cluster: &Cluster) -> bool {
        !self.tie.is_none() || (self.members.len() > 1 && cluster.has_domains())
    }

    /// How often a choice of domains that fails may be followed by another.
    pub fn rounds(&self, cluster: &Cluster) -> usize {
        let by_nodes = LOOKS_IN_VAIN / cluster.node_infos().count().max(1);
        (PLACED_IN_VAIN / self.members.len()).min(by_nodes).max(MIN_ROUNDS)
    }

    /// Whether the plan's nodes are still together as the tie requires.
    pub fn is_together_in(&self, cluster: &Cluster, plan: &Plan) -> bool {
        let mut areas_by_segment = HashMap::default();
        for member in self.members.iter().filter(|member| self.ties(member)) {
            let node_info = plan.node_of(&member.pod.uid).and_then(|node| cluster.node_info(node));
            let Some(area) = node_info.and_then(|node_info| self.tie.area_of(node_info)) else {
                return false;
            };
            let segment = self.tie.constraint.segment().zip(member.slot).map(|(size, slot)| slot / size);
            if *areas_by_segment.entry(segment).or_insert(area) != area {
                return false;
            }
        }
        true
    }

    /// Like [`Self::place_all`], but in the best domains. `sites` has each node that may have room for the leading
    /// shape, with no fewer places than it really has.
    pub fn place_in_domains<C: Copy + Ord>(
        &self,
        cluster: &mut Cluster,
        start: Start,
        now: Time,
        mut sites: Vec<Site<C>>,
        place: &mut Place,
    ) -> Option<Plan> {
        if !self.has_enough_domains(cluster) {
            return None;
        }
        self.drop_areas_that_lack_a_shape(cluster, &mut sites);
        let rounds = self.rounds(cluster);
        let trial = Trial::new(cluster, self, start, now);
        let is_verified = vec![false; sites.len()];
        let mut placing = Placing { workload: self, trial, sites, is_verified, place };
        let mut count = self.places_for_all_gpus();
        for round in 0..rounds {
            let mut shares = placing.choose(count);
            if shares.is_none() && count > self.slots {
                count = self.slots;
                shares = placing.choose(count);
            }
            let layout = Layout::new(self, placing.trial.cluster, &placing.sites, &shares?, round);
            let plan = placing.follow(&layout);
            let Some(unplaced) = self.members.get(plan.pods().len()) else { return Some(plan) };
            let failed_area = layout.spot_of(unplaced).area?;
            for site in placing.sites.iter_mut().filter(|site| site.area(self.tie.constraint) == failed_area)
            {
                site.places = 0;
            }
        }
        None
    }

    /// If all the pods must share an area, that must have a node for each of their shapes.
    fn drop_areas_that_lack_a_shape<C>(&self, cluster: &Cluster, sites: &mut Vec<Site<C>>) {
        for (member, _) in self.shapes().filter(|(member, _)| member.slot.is_none() && self.ties(member)) {
            let suits = |node_info: &&NodeInfo| {
                member.may_use(node_info) && cluster.could_ever_take(&member.pod, &node_info.node)
            };
            let suitable = cluster.node_infos().filter(suits);
            let areas: HashSet<_> = suitable.filter_map(|node_info| self.tie.area_of(node_info)).collect();
            sites.retain(|site| areas.contains(&site.area(self.tie.constraint)));
        }
    }

    /// How many pods of the leading shape would have as many GPUs as the whole gang.
    fn places_for_all_gpus(&self) -> usize {
        let gpus_of = |member: &Member| gpu_count(&member.pod.amounts) as usize;
        let of_lead = gpus_of(self.lead());
        if of_lead == 0 || self.tie.constraint.segment().is_some() {
            return self.slots;
        }
        let of_all = self.members.iter().map(gpus_of).fold(0, usize::saturating_add);
        of_all.div_ceil(of_lead).clamp(self.slots, self.members.len())
    }
}

/// One search for a gang's nodes.
struct Placing<'a, 'p, C> {
    workload: &'a Workload,
    trial: Trial<'a>,
    sites: Vec<Site<C>>,
    /// For each site, whether the rules have been asked about its places.
    is_verified: Vec<bool>,
    place: &'a mut Place<'p>,
}

impl<C: Copy + Ord> Placing<'_, '_, C> {
    /// The best shares for `count` places that the rules bear out.
    fn choose(&mut self, count: usize) -> Option<Vec<Share>> {
        let constraint = self.workload.tie.constraint;
        for _ in 0..GUESSES {
            let shares = chooser::choose(&self.sites, count, constraint)?;
            // Every share is verified, even after one has failed, so that the next choice knows of them all.
            let mut has_room = true;
            for share in &shares {
                has_room &= self.has_room_for(share);
            }
            if has_room {
                return Some(shares);
            }
        }
        for site in 0..self.sites.len() {
            self.verify(site);
        }
        chooser::choose(&self.sites, count, constraint)
    }

    fn has_room_for(&mut self, share: &Share) -> bool {
        let mut lacking = share.count;
        for &site in &share.sites {
            lacking = lacking.saturating_sub(self.verify(site));
            if lacking == 0 {
                return true;
            }
        }
        false
    }

    /// Finds out how many pods of the leading shape the rules allow on a site.
    fn verify(&mut self, index: usize) -> usize {
        let Self { workload, trial, sites, is_verified, place } = self;
        let site = &mut sites[index];
        if !is_verified[index] && site.places > 0 {
            let alike = workload.members[workload.lead..].iter().take(site.places);
            let alike = Vec::from_iter(alike.take_while(|member| member.shape == workload.lead().shape));
            let among = Among::only(digest(&site.node), [site.node.clone()]);
            let plan = trial.place(alike.iter().copied(), |cluster, member| place(cluster, member, &among));
            if plan.pods().len() < alike.len() {
                site.places = plan.pods().len();
            }
            is_verified[index] = true;
        }
        site.places
    }

    fn follow(&mut self, layout: &Layout) -> Plan {
        self.trial.place(&self.workload.members, |cluster, member| {
            let spot = layout.spot_of(member);
            let mut sets = spot.preferred.iter().chain([&spot.allowed]);
            sets.find_map(|among| (self.place)(cluster, member, among))
        })
    }
}
