//! Turns a number of units on one node into amounts of that node's resources.

use super::part::{Part, portion};
use crate::model::catalog::Offer;
use crate::model::gpu::gpu_count;
use crate::model::node_info::{capped_pro_rata, pro_rata};
use crate::model::reservation::assignment::NodeAllocation;
use crate::model::resource_list::{PODS, ResourceList};
use crate::model::tres_list::add_tres;
use crate::parse::tres::Tres;
use crate::reservation::search::Search;
use crate::reservation::survey::Candidate;

/// Allocates units of one part on one candidate.
pub(super) struct Allocator<'a> {
    pub search: &'a Search<'a>,
    pub part: &'a Part,
    pub candidate: &'a Candidate<'a>,
    /// What an allocation must fit in: the candidate's `free` or its `idle`.
    pub available: &'a ResourceList,
    /// The only variety of the leading TRES that may be used. `None` allows any.
    pub variety: Option<&'a Offer>,
}

impl Allocator<'_> {
    /// How many units would fit if only the counted TRES mattered.
    pub fn upper_bound(&self) -> i64 {
        let Some(counted) = self.part.counted_tres() else { return 1 };
        let offers = self.search.cluster.catalog.offers(counted, &self.candidate.node_info.node);
        offers.iter().map(|offer| self.available.get(&offer.resource)).max().unwrap_or(0)
    }

    /// How many of the part's units fit, found by binary search. It tries the upper bound first, and stops if that
    /// fits.
    pub fn most_units(&self, upper_bound: i64) -> i64 {
        let mut low = 0;
        let mut high = upper_bound.min(self.part.units);
        let mut probe = high;
        while low < high {
            if self.allocate(0, probe).is_some() {
                low = probe;
            } else {
                high = probe - 1;
            }
            probe = low + (high - low + 1) / 2;
        }
        low
    }

    /// The allocation for `units` units, if there is room for it. `placed` units of the part are on other nodes
    /// already, which decides how amounts are rounded.
    pub fn allocate(&self, placed: i64, units: i64) -> Option<NodeAllocation> {
        let node = &self.candidate.node_info.node;
        let mut allocation = NodeAllocation { node: node.name.clone(), ..NodeAllocation::default() };
        if self.part.amounts.is_empty() {
            self.add_whole_node(&mut allocation);
        } else {
            self.add_requested(&mut allocation, placed, units)?;
            self.add_what_goes_with_gpus(&mut allocation);
        }
        allocation.gpu_type = node.gpu_type(&allocation.amounts);
        let fits = !allocation.amounts.is_empty() && self.available.covers(&allocation.amounts);
        fits.then_some(allocation)
    }

    fn add_whole_node(&self, allocation: &mut NodeAllocation) {
        allocation.amounts = self.candidate.usable.clone();
        let named =
            self.search.cluster.catalog.name_amounts(&allocation.amounts, &self.candidate.node_info.node);
        let untyped: Vec<_> = named.into_iter().filter(|(tres, _)| tres.kind.is_none()).collect();
        add_tres(&mut allocation.tres, &untyped);
    }

    /// Adds the units' portion of each TRES that the demand names. Returns `None` if some TRES does not fit.
    fn add_requested(&self, allocation: &mut NodeAllocation, placed: i64, units: i64) -> Option<()> {
        for (position, (tres, amount)) in self.part.amounts.iter().enumerate() {
            let amount = portion(*amount, placed, units, self.part.per);
            let is_leading = position == 0;
            let variety = if is_leading { self.variety } else { None };
            let suits = |offer: &Offer| {
                variety.is_none_or(|variety| variety == offer)
                    && self.available.get(&offer.resource) - allocation.amounts.get(&offer.resource) >= amount
            };
            let offers = self.search.cluster.catalog.offers(tres, &self.candidate.node_info.node);
            let offer = offers.into_iter().find(suits)?;
            allocation.amounts.add_one(&offer.resource, amount);
            if amount > 0 {
                allocation.tres.push((tres.clone(), amount));
            }
        }
        Some(())
    }

    /// Adds pod slots, and the CPU and memory that go with the allocation's GPUs unless the demand gives those
    /// itself. The amounts are the partition's defaults for each GPU, or else the GPUs' share of the node.
    fn add_what_goes_with_gpus(&self, allocation: &mut NodeAllocation) {
        let Search { cluster, demand, .. } = *self.search;
        let node = &self.candidate.node_info.node;
        let usable = &self.candidate.usable;
        let gpus = gpu_count(&allocation.amounts);
        let partition = demand.partition.as_ref().and_then(|name| cluster.policy(name)?.pods.as_ref());
        for (resource, share_of_node) in pro_rata(node, usable, gpus).iter() {
            if demand.gives(resource) {
                continue;
            }
            let default = partition.map_or(0, |rules| rules.per_gpu.get(resource).saturating_mul(gpus));
            let amount = if default > 0 {
                capped_pro_rata(node, usable, gpus, resource, default)
            } else {
                share_of_node
            };
            allocation.amounts.set(resource, amount);
            allocation.tres.push((Tres::new(resource, None), amount));
        }
        // A pod slot for each GPU, so that pods with no requests cannot crowd owners out.
        allocation.amounts.set(PODS, gpus.max(1).min(usable.get(PODS)));
    }
}
