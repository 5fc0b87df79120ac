//! Divides a demand into parts, each of which is placed by itself.

use crate::model::reservation::demand::{Amount, Hosts};
use crate::model::tres_list::TresList;
use crate::parse::Name;
use crate::parse::tres::Tres;
use crate::reservation::search::Search;

/// What one unit of a part is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    /// One of the leading TRES, such as one GPU. The demand is a total.
    LeadingTres,
    Node,
}

/// A piece of a demand that is placed by itself. A total has one part for each GPU entry in its list.
pub(super) struct Part {
    /// The amounts that go with `per` units. The first is the *leading* TRES: nodes are grouped by which type
    /// of it they have. The list is empty for whole nodes.
    pub amounts: TresList,
    pub per: i64,
    pub units: i64,
    pub unit: Unit,
}

impl Part {
    pub fn leading_tres(&self) -> Option<&Tres> {
        self.amounts.first().map(|(tres, _)| tres)
    }

    /// The TRES whose units are placed, or `None` if the units are nodes.
    pub fn counted_tres(&self) -> Option<&Tres> {
        match self.unit {
            Unit::LeadingTres => self.leading_tres(),
            Unit::Node => None,
        }
    }
}

/// The parts of the search's demand. `candidates` is the number of nodes that the search may choose from.
pub(super) fn divide(search: &Search, candidates: usize) -> Vec<Part> {
    let demand = search.demand;
    if let Amount::Total(total) = &demand.amount {
        return divide_total(total);
    }
    let nodes = demand.node_count.unwrap_or_else(|| implied_node_count(search, candidates));
    vec![Part { amounts: demand.tres().to_vec(), per: 1, units: nodes.max(1) as i64, unit: Unit::Node }]
}

/// How many nodes a demand without a `nodeCount` asks for.
fn implied_node_count(search: &Search, candidates: usize) -> usize {
    let Search { cluster, demand, .. } = *search;
    match &demand.hosts {
        Hosts::Any => 1,
        Hosts::All => candidates,
        Hosts::Named(names) if !demand.narrows() => names.len(),
        Hosts::Named(names) => {
            // A named node that is missing or down is still required, unless it is known not to match.
            let is_required = |name: &&Name| {
                cluster.node_info(name).is_none_or(|node_info| cluster.may_book(demand, &node_info.node))
            };
            names.iter().filter(is_required).count()
        }
    }
}

/// Each GPU entry leads a part, or the first entry does if there are no GPUs. The other entries are divided among
/// the parts. So 3 A100s, 1 T4 and 8 CPUs become 3 A100s with 6 CPUs, and 1 T4 with 2 CPUs.
fn divide_total(total: &TresList) -> Vec<Part> {
    let gpu_entries = total.iter().filter(|(tres, _)| tres.is_gpu()).count();
    let (leads, others) = total.split_at(gpu_entries.max(1));
    let all_units: i64 = leads.iter().map(|(_, count)| count).sum();
    let mut parts = Vec::new();
    let mut placed = 0;
    for (lead, units) in leads.iter().cloned() {
        let mut amounts = vec![(lead, units)];
        for (tres, amount) in others {
            amounts.push((tres.clone(), portion(*amount, placed, units, all_units)));
        }
        parts.push(Part { amounts, per: units, units, unit: Unit::LeadingTres });
        placed += units;
    }
    parts
}

/// The portion of `amount` that goes with the next `units` out of `all`, when `placed` units are placed already.
/// The portions add up exactly, and none is larger than it would be if it came first. For example, 10 over three
/// single units gives 4, 3 and 3.
pub(super) fn portion(amount: i64, placed: i64, units: i64, all: i64) -> i64 {
    let up_to = |units: i64| (amount as u128 * units as u128).div_ceil(all as u128);
    (up_to(placed + units) - up_to(placed)) as i64
}
