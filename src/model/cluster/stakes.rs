//! Counts what the teams hold, and keeps that up to date with the nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Cluster;
use super::timed_pod::TimedPod;
use crate::model::node::Health;
use crate::model::node_info::{NodeInfo, PodState};
use crate::model::pod::Pod;
use crate::model::pod::tally::Tally;
use crate::model::reservation::assignment::{Assignment, ReservationInfo};
use crate::model::teams::stake::Stake;
use crate::model::teams::stocks::{StockId, Stocks};
use crate::model::teams::sums::{NodePart, Placed, Sums};
use crate::model::teams::tree::{Quotas, Tree};
use crate::model::teams::{Booked, Outdated, Teams};
use crate::parse::Name;
use crate::parse::time::{NEVER, Time};

/// Whether stakes that were worked out before a count still name the right teams, stocks and horizons.
#[derive(Clone, Copy, PartialEq)]
pub enum Numbering {
    Same,
    New,
}

/// What a team answers for. The pods that run in a GpuBooking are part of that booking.
#[derive(Clone, Copy)]
pub enum Holder<'a> {
    Pod(&'a Pod),
    Booking { entry: &'a ReservationInfo, namespace: &'a Name },
}

impl<'a> Holder<'a> {
    /// `None` for a GpuReservation, which no team answers for.
    fn booking(entry: &'a ReservationInfo) -> Option<Self> {
        Some(Self::Booking { entry, namespace: &entry.reservation.grant.as_ref()?.namespace })
    }

    /// A pod's UID, or a booking's name with its namespace.
    pub fn key(self) -> &'a Name {
        match self {
            Self::Pod(pod) => &pod.uid,
            Self::Booking { entry, .. } => &entry.reservation.name,
        }
    }

    pub fn namespace(self) -> &'a Name {
        match self {
            Self::Pod(pod) => &pod.namespace,
            Self::Booking { namespace, .. } => namespace,
        }
    }

    pub fn is_preemptible(self) -> bool {
        matches!(self, Self::Pod(pod) if pod.traits.preemptible)
    }
}

/// Who has how much of one resource on one node.
pub struct Holders<'a> {
    pub of_teams: Vec<(Holder<'a>, i64)>,
    /// What GpuReservations and ungoverned pods have.
    pub withheld: i64,
}

impl Cluster {
    /// Brings the teams' sums up to date.
    pub fn count_teams(&mut self, now: Time) -> Numbering {
        let Outdated { tree, stocks, mut bookings, mut nodes } = std::mem::take(&mut self.teams.outdated);
        if self.teams.quotas.is_empty() {
            let had_teams = !self.teams.tree.teams.is_empty();
            if had_teams {
                self.teams = Teams::default();
            }
            return if had_teams { Numbering::New } else { Numbering::Same };
        }
        let mut numbering = Numbering::Same;
        let has_other_stocks = stocks && self.find_stocks();
        if (tree || has_other_stocks)
            && let Some(old) = self.grow_tree()
        {
            if !old.is_numbered_like(&self.teams.tree) {
                numbering = Numbering::New;
            }
            bookings = true;
            nodes = self.forget_sums();
        }
        if has_other_stocks {
            numbering = Numbering::New;
            nodes = self.forget_sums();
        }
        if bookings || stocks {
            self.teams.booked = self.reservations().flat_map(|entry| self.booked_by(entry)).collect();
        }
        self.recount_nodes(nodes, now);
        numbering
    }

    /// The stocks that these quotas would have.
    pub fn stocks_of(&self, quotas: &Quotas) -> Stocks {
        let names =
            quotas.values().flat_map(|quota| &quota.guarantee).map(|(name, _)| name.clone()).collect();
        let nodes = self.node_infos().chain(&self.templates).map(|node_info| &*node_info.node);
        Stocks::of(&names, &self.catalog, nodes)
    }

    /// Says whether the list of stocks has changed.
    fn find_stocks(&mut self) -> bool {
        let stocks = self.stocks_of(&self.teams.quotas);
        let has_changed = stocks.list != self.teams.stocks.list;
        self.teams.stocks = Arc::new(stocks);
        has_changed
    }

    /// Returns the old tree, if the new one differs.
    fn grow_tree(&mut self) -> Option<Arc<Tree>> {
        let tree = Tree::of(&self.teams.quotas, &self.teams.stocks, &self.namespaces);
        (tree != *self.teams.tree).then(|| std::mem::replace(&mut self.teams.tree, Arc::new(tree)))
    }

    /// Starts the sums afresh, and returns the nodes to count.
    fn forget_sums(&mut self) -> BTreeSet<Name> {
        let mut sums = Sums::new(self.teams.stocks.list.len());
        sums.apportion(&self.teams.tree);
        self.teams.sums = Arc::new(sums);
        self.requeue_on_all();
        self.node_infos.keys().cloned().collect()
    }

    fn recount_nodes(&mut self, mut nodes: BTreeSet<Name>, now: Time) {
        nodes.extend(self.teams.sums.expired(now).cloned());
        if nodes.is_empty() {
            return;
        }
        self.revision += 1;
        for node in &nodes {
            let node_info = self.node_info(node).filter(|node_info| !node_info.node.is_down());
            let part = node_info.map(|node_info| self.part_of(node_info, now));
            Arc::make_mut(&mut self.teams.sums).set_part(node, part);
        }
        Arc::make_mut(&mut self.teams.sums).apportion(&self.teams.tree);
    }

    /// The pods that are on a node or approved for it, in the order that [`Self::holders`] needs.
    pub fn pods_that_hold<'a>(&'a self, node_info: &'a NodeInfo, now: Time) -> Vec<TimedPod<'a>> {
        let mut pods: Vec<_> =
            self.timed_pods(node_info, now).filter(|timed| timed.state != PodState::Nominated).collect();
        // A GPU that pods share counts for the first of them, which should be one that stays.
        pods.sort_by_key(|timed| timed.pod.traits.preemptible);
        pods
    }

    pub fn holders<'a>(
        &'a self,
        node_info: &'a NodeInfo,
        pods: &[TimedPod<'a>],
        resource: &'a Name,
        now: Time,
    ) -> Holders<'a> {
        let mut holders = Holders { of_teams: Vec::new(), withheld: 0 };
        let mut tally = Tally::new(resource);
        let mut reserved = BTreeMap::<&Name, i64>::new();
        for timed in pods {
            let amount = tally.add(timed.pod);
            if let Some(entry) = timed.owner_of {
                *reserved.entry(&entry.reservation.name).or_default() += amount;
            } else if !timed.pod.governed {
                holders.withheld += amount;
            } else if amount > 0 {
                holders.of_teams.push((Holder::Pod(timed.pod), amount));
            }
        }
        for hold in node_info.holds().iter().filter(|hold| hold.is_open(now)) {
            let amount = reserved.entry(&hold.reservation.name).or_default();
            *amount = hold.amounts.get(resource).max(*amount);
        }
        for (name, amount) in reserved {
            match self.reservation(name).and_then(Holder::booking) {
                Some(holder) => holders.of_teams.push((holder, amount)),
                None => holders.withheld += amount,
            }
        }
        holders
    }

    fn part_of(&self, node_info: &NodeInfo, now: Time) -> NodePart {
        let pods = self.pods_that_hold(node_info, now);
        let mut part = NodePart { capacity: Vec::new(), placed: Vec::new(), valid_until: NEVER };
        for (stock, resource) in self.teams.stocks.on(&node_info.node.name) {
            self.count_stock(&mut part, node_info, &pods, (*stock, resource), now);
        }
        let windows =
            node_info.holds().iter().filter_map(|hold| hold.assignment.schedule.windows(now).next());
        let of_holds = windows.flat_map(|window| [window.start, window.end, window.released]);
        let of_pods =
            pods.iter().filter(|timed| timed.is_borrower()).map(|timed| timed.pod.evictable_from(now));
        part.valid_until = of_holds.chain(of_pods).filter(|&at| at > now).min().unwrap_or(NEVER);
        part
    }

    fn count_stock(
        &self,
        part: &mut NodePart,
        node_info: &NodeInfo,
        pods: &[TimedPod],
        (stock, resource): (StockId, &Name),
        now: Time,
    ) {
        let first_placed = part.placed.len();
        let Holders { of_teams, withheld } = self.holders(node_info, pods, resource, now);
        for (holder, amount) in of_teams {
            part.placed.push(match holder {
                Holder::Pod(pod) => self.placed(pod, node_info, stock, amount, now),
                Holder::Booking { entry, namespace } => Placed {
                    stake: self.firm_stake(namespace, stock, amount),
                    until: entry.next_window(now).map_or(now, |window| window.released),
                    is_leaving: is_being_cleared(entry, pods, now),
                },
            });
        }
        // What is closed to new pods still serves the pods that are there for good.
        let open =
            if node_info.node.health == Health::Up { node_info.lasting(resource) - withheld } else { 0 };
        let firm = part.placed[first_placed..].iter().filter(|placed| placed.stake.is_firm);
        let firm: i64 = firm.map(|placed| placed.stake.amount).sum();
        part.capacity.push((stock, open.max(firm.min(node_info.lasting(resource)))));
    }

    fn placed(&self, pod: &Pod, node_info: &NodeInfo, stock: StockId, amount: i64, now: Time) -> Placed {
        let mut stakes = self.stakes_on(pod, &node_info.node.name, now);
        let stake = stakes.find(|stake| stake.stock == stock);
        let stake =
            Stake { amount, ..stake.unwrap_or_else(|| self.firm_stake(&pod.namespace, stock, amount)) };
        let evictable_from = pod.evictable_from(now);
        let is_spared = !stake.is_firm && evictable_from > now;
        let until = if is_spared { evictable_from.min(pod.gone_by(now)) } else { pod.gone_by(now) };
        Placed { stake, until, is_leaving: pod.deletion_timestamp.is_some() }
    }

    /// A stake that nobody can get back.
    fn firm_stake(&self, namespace: &str, stock: StockId, amount: i64) -> Stake {
        let tree = &self.teams.tree;
        let path = tree.team_of(namespace).path.clone();
        Stake { path, stock, amount, is_firm: true, horizons: tree.horizons.len(), stay: NEVER }
    }

    fn booked_by(&self, entry: &ReservationInfo) -> Vec<Booked> {
        let (Some(grant), Some(assignment)) = (&entry.reservation.grant, &entry.assignment) else {
            return Vec::new();
        };
        let stakes = self.stakes_of_booking(&grant.namespace, assignment).into_iter();
        let name = &entry.reservation.name;
        stakes
            .map(|stake| Booked { name: name.clone(), stake, schedule: assignment.schedule.clone() })
            .collect()
    }

    /// What a GpuBooking of this namespace holds while it is open.
    pub fn stakes_of_booking(&self, namespace: &str, assignment: &Assignment) -> Vec<Stake> {
        let mut amounts = BTreeMap::<StockId, i64>::new();
        for allocation in &assignment.allocations {
            let Some(node_info) = self.node_info(&allocation.node) else { continue };
            let counted = allocation.counted_on(&node_info.node);
            for (stock, resource) in self.teams.stocks.on(&allocation.node) {
                *amounts.entry(*stock).or_default() += counted.get(resource);
            }
        }
        amounts.retain(|_, amount| *amount > 0);
        amounts.into_iter().map(|(stock, amount)| self.firm_stake(namespace, stock, amount)).collect()
    }

    /// The stakes of a pod that is on this node outside any reservation. The stake in its leading stock comes first.
    pub fn stakes_on<'a>(
        &'a self,
        pod: &'a Pod,
        node: &str,
        now: Time,
    ) -> impl Iterator<Item = Stake> + use<'a> {
        let used = self.teams.stocks.on(node).iter().filter(|(_, resource)| pod.amounts.has(resource));
        used.enumerate().map(move |(index, (stock, resource))| {
            let stake = self.leading_stake(pod, *stock, pod.amounts.get(resource), now);
            // A pod is evicted only for what it borrows of its leading stock, so it keeps the others to its end.
            if index == 0 {
                return stake;
            }
            Stake { is_firm: true, horizons: self.teams.tree.horizons_below(stake.stay), ..stake }
        })
    }

    /// A pod's stake in a stock that is, or would be, its leading stock.
    pub fn leading_stake(&self, pod: &Pod, stock: StockId, amount: i64, now: Time) -> Stake {
        let tree = &self.teams.tree;
        let mut keeps_for = pod.stay();
        if pod.traits.preemptible {
            // The whole minimum runtime counts until it is over, so that the stake stays as the sums have it.
            let protected_for = if pod.evictable_from(now) > now { pod.traits.min_runtime.into() } else { 0 };
            keeps_for = keeps_for.min(pod.grace.saturating_add(protected_for));
        }
        Stake {
            path: tree.team_of(&pod.namespace).path.clone(),
            stock,
            amount,
            is_firm: !pod.traits.preemptible,
            horizons: tree.horizons_below(keeps_for),
            stay: pod.stay(),
        }
    }
}

/// Whether the booking has ended, and all its owners among these pods must leave.
fn is_being_cleared(entry: &ReservationInfo, pods: &[TimedPod], now: Time) -> bool {
    let mut owners = pods.iter().filter(|timed| timed.is_in(&entry.reservation.name));
    !entry.next_window(now).is_some_and(|window| window.is_open(now))
        && owners.all(|timed| timed.due <= now || timed.pod.deletion_timestamp.is_some())
}
