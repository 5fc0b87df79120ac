//! The methods that change a [`Cluster`]. Each keeps the cluster's indexes up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Cluster;
use crate::model::labels::Labels;
use crate::model::node::{Health, Node};
use crate::model::node_info::{Hold, NodeInfo, PodInfo};
use crate::model::policy::Policy;
use crate::model::policy::combined::{self, EffectivePolicy};
use crate::model::reservation::Flag;
use crate::model::reservation::assignment::ReservationInfo;
use crate::model::reservation::calendar::Calendar;
use crate::model::teams::quota::Quota;
use crate::model::topology::fill::Fills;
use crate::model::topology::location::Location;
use crate::parse::Name;
use crate::parse::time::Time;

impl Cluster {
    /// Stores or removes a policy, and recomputes each node's [`EffectivePolicy`].
    pub fn set_policy(&mut self, name: &str, policy: Option<Policy>) {
        let concerns_nodes =
            self.policy(name).into_iter().chain(&policy).any(|policy| policy.nodes.is_some());
        let policies = Arc::make_mut(&mut self.policies);
        policies.remove(name, &self.namespaces);
        if let Some(policy) = policy {
            policies.insert(policy, &self.namespaces);
        }
        if concerns_nodes {
            self.apply_node_rules();
        }
        self.requeue_on_all();
    }

    /// Stores or removes a quota.
    pub fn set_quota(&mut self, name: &Name, quota: Option<Quota>) {
        if self.teams.quotas.get(name).map(Arc::as_ref) == quota.as_ref() {
            return;
        }
        let quotas = Arc::make_mut(&mut self.teams.quotas);
        match quota {
            Some(quota) => quotas.insert(name.clone(), Arc::new(quota)),
            None => quotas.remove(name),
        };
        self.teams.outdated.tree = true;
        self.teams.outdated.stocks = true;
        self.requeue_on_all();
    }

    /// Works out again all that follows from the policies' rules about nodes.
    fn apply_node_rules(&mut self) {
        self.teams.outdated.stocks = true;
        self.catalog.gres = combined::definitions(self.policies.with_node_rules());
        self.levels = combined::levels(self.policies.with_node_rules());
        self.fills = Fills::default();
        for node_info in self.node_infos.values_mut().map(Arc::make_mut) {
            node_info.effective = EffectivePolicy::of(&node_info.node, self.policies.with_node_rules());
            node_info.location = Location::of(&node_info.node, &self.levels);
            self.fills.add(&node_info.location, node_info.fill(), 1);
        }
        let special = self.node_infos().filter(|node_info| node_info.effective.has_weight_or_headroom());
        self.with_weight_or_headroom = special.map(|node_info| node_info.node.name.clone()).collect();
        let node_rules = self.policies.with_node_rules().filter_map(|policy| policy.nodes.as_ref());
        let templates = node_rules.flat_map(|rules| &rules.templates);
        self.templates = templates.map(|node| self.under_policies(node.clone())).collect();
    }

    /// Stores or removes a namespace.
    pub fn set_namespace(&mut self, name: Name, labels: Option<Labels>) {
        if self.namespaces.get(&name) == labels.as_ref() {
            return;
        }
        self.teams.outdated.tree = true;
        Arc::make_mut(&mut self.policies).set_namespace(&name, labels.as_ref());
        match labels {
            Some(labels) => self.namespaces.insert(name, labels),
            None => self.namespaces.remove(&name),
        };
    }

    /// A template's node as it will be once we have advertised the policies' counts on it.
    fn under_policies(&self, mut node: Node) -> NodeInfo {
        let mut node_info = NodeInfo::default();
        node_info.effective = EffectivePolicy::of(&node, self.policies.with_node_rules());
        node_info.location = Location::of(&node, &self.levels);
        node.installed.raise_to(&node_info.effective.counts);
        node.allocatable.raise_to(&node_info.effective.counts);
        node_info.set_node(node);
        node_info
    }

    /// Edits one node's [`NodeInfo`], and creates it if needed. The record is kept for as long as the node
    /// exists, or has a pod, a hold or assumed capacity on it.
    pub fn edit_node(&mut self, name: &Name, edit: impl FnOnce(&mut NodeInfo)) {
        let index = match self.node_infos.get_index_of(name) {
            Some(index) => index,
            None => self.insert_absent_node(name),
        };
        let node_info = Arc::make_mut(&mut self.node_infos[index]);
        let displaced_before = node_info.displaced();
        self.fills.add(&node_info.location, node_info.fill(), -1);
        edit(node_info);
        self.fills.add(&node_info.location, node_info.fill(), 1);
        let displaced_after = node_info.displaced();
        self.revision += 1;
        self.teams.note_change_on(name);
        if node_info.holds().is_empty() {
            self.held.remove(name);
            if node_info.node.health == Health::Absent
                && node_info.pods().is_empty()
                && node_info.assumed_capacity.is_empty()
            {
                self.node_infos.shift_remove_index(index);
            }
        } else if !self.held.contains(name) {
            self.held.insert(name.clone());
        }
        for reservation in &displaced_before {
            self.leave_displaced(reservation, name);
        }
        for reservation in displaced_after {
            self.displaced.entry(reservation).or_default().insert(name.clone());
        }
    }

    /// Adds a record for a node that the API server has not shown, and returns its index.
    fn insert_absent_node(&mut self, name: &Name) -> usize {
        let mut node_info = NodeInfo::default();
        node_info.set_node(Node { name: name.clone(), ..Node::default() });
        let (index, _) = self.node_infos.insert_sorted(name.clone(), Arc::new(node_info));
        index
    }

    /// Removes a node from the reservation's entry in `displaced`, and requeues on the nodes that the
    /// reservation holds now. What its displaced pods give up, its other pods may use there.
    fn leave_displaced(&mut self, reservation: &Name, node: &Name) {
        if let Some(nodes) = self.displaced.get_mut(reservation) {
            nodes.remove(node);
            if nodes.is_empty() {
                self.displaced.remove(reservation);
            }
        }
        let Some(assignment) = self.reservation(reservation).and_then(|entry| entry.assignment.clone())
        else {
            return;
        };
        if self.nodes_of(&assignment).next().is_some_and(|node_info| node_info.hold(reservation).is_some()) {
            for allocation in &assignment.allocations {
                self.requeue_on(&allocation.node);
            }
        }
    }

    /// Notes that pods which were refused on this node may fit now.
    pub fn requeue_on(&mut self, name: &Name) {
        self.changes += 1;
        self.changed.freed.nodes.insert(name.clone());
    }

    pub fn requeue_on_all(&mut self) {
        self.changes += 1;
        self.changed.everything = true;
    }

    /// Stores a node. One that is [`Health::Absent`] is a deletion.
    pub fn set_node(&mut self, mut node: Node) {
        let name = node.name.clone();
        if self.device_loss_nodes.remove(&name) {
            self.edit_node(&name, |node_info| node_info.device_loss = None);
        }
        if !node.advertised.is_empty() {
            // A restarting kubelet may set what we advertise to zero, so go by the policies' counts.
            node.installed.raise_to(&EffectivePolicy::of(&node, self.policies.with_node_rules()).counts);
        }
        let old = self.node_infos.get(&name).map(|node_info| node_info.node.clone()).unwrap_or_default();
        if *old == node {
            return;
        }
        self.teams.outdated.stocks = true;
        recount(&mut self.gpus, old.gpus.iter(), node.gpus.iter());
        recount(&mut self.gpu_labels, old.gpu_labels().iter(), node.gpu_labels().iter());
        let old_resources = old.installed.iter().map(|(resource, _)| resource);
        let new_resources = node.installed.iter().map(|(resource, _)| resource);
        recount(&mut self.resources, old_resources, new_resources);
        recount(&mut self.advertised, old.advertised.iter(), node.advertised.iter());
        let effective = if node.health == Health::Absent {
            EffectivePolicy::default()
        } else {
            EffectivePolicy::of(&node, self.policies.with_node_rules())
        };
        if effective.has_weight_or_headroom() {
            self.with_weight_or_headroom.insert(name.clone());
        } else {
            self.with_weight_or_headroom.remove(&name);
        }
        let location = Location::of(&node, &self.levels);
        self.edit_node(&name, |node_info| {
            node_info.effective = effective;
            node_info.location = location;
            node_info.set_node(node);
        });
        self.requeue_on(&name);
    }

    /// Stores a pod on a node, or with `None` removes it. Notes for the queue where that frees or takes room.
    pub fn set_pod(&mut self, node: &Name, uid: &str, pod_info: Option<PodInfo>) {
        let on_node = self.node_infos.get(node).map_or(&[][..], |node_info| node_info.pods());
        let old = on_node.iter().find(|pod_info| pod_info.pod.uid == uid);
        let frees_room = old.is_some_and(|old| frees_room(old, pod_info.as_ref()));
        if frees_room
            && let Some(old) = old
            && old.pod.governed
        {
            self.changed.freed.accounts.insert(old.pod.account());
        }
        if let Some(new) = &pod_info
            && takes_more_room(old, new)
        {
            self.changed.taken.nodes.insert(node.clone());
            if new.pod.charge.is_some() {
                self.changed.taken.accounts.insert(new.pod.account());
            }
        }
        self.edit_node(node, |node_info| node_info.set_pod(uid, pod_info));
        if frees_room {
            self.requeue_on(node);
        }
    }

    /// Stores or removes a reservation, and puts its holds on its nodes.
    pub fn set_reservation(&mut self, name: &Name, entry: Option<ReservationInfo>, now: Time) {
        let old = match &entry {
            Some(entry) => self.reservations.insert(name.clone(), entry.clone()),
            None => self.reservations.remove(name),
        };
        if entry.as_ref().is_some_and(|entry| entry.reservation.has(Flag::Magnetic)) {
            self.magnetic.insert(name.clone());
        } else {
            self.magnetic.remove(name);
        }
        self.teams.outdated.bookings = true;
        let old_assignment = old.and_then(|old| old.assignment);
        let new_hold = entry.as_ref().and_then(|entry| hold_of(entry, now));
        let mut nodes = BTreeSet::new();
        if let Some(assignment) = &old_assignment {
            nodes.extend(assignment.node_names());
        }
        if let Some(hold) = &new_hold {
            nodes.extend(hold.assignment.node_names());
        }
        let mut calendar = Calendar::new(now);
        for node in nodes {
            let hold = new_hold.as_ref().filter(|hold| hold.assignment.allocation_on(node).is_some());
            self.edit_node(node, |node_info| node_info.set_hold(name, hold.cloned(), &mut calendar));
            self.requeue_on(node);
        }
        self.changes += 1;
        if new_hold.is_none() {
            self.end_moves(name, now);
        }
    }

    /// Catches up with the clock. It accepts the device losses that have lasted, drops the holds that are
    /// over, and recomputes the moments that are out of date.
    pub fn advance(&mut self, now: Time) {
        self.accept_lasting_losses(now);
        let stale: Vec<_> = self
            .held_nodes()
            .filter(|node_info| node_info.has_stale_moments(now))
            .map(|node_info| node_info.node.name.clone())
            .collect();
        let mut calendar = Calendar::new(now);
        for node in stale {
            self.edit_node(&node, |node_info| {
                let over = node_info.holds().iter().filter(|hold| hold.assignment.is_over(now));
                let over: Vec<_> = over.map(|hold| hold.reservation.name.clone()).collect();
                for name in over {
                    node_info.set_hold(&name, None, &mut calendar);
                }
                node_info.refresh_moments(&mut calendar);
            });
            self.requeue_on(&node);
        }
    }
}

/// The hold that a reservation puts on each of its nodes, unless it has no assignment or is over.
fn hold_of(entry: &ReservationInfo, now: Time) -> Option<Hold> {
    let assignment = entry.assignment.as_ref()?;
    if assignment.is_over(now) { None } else { Some(Hold::new(&entry.reservation, assignment)) }
}

/// Whether a pod's new record, or its removal, may free room now or sooner than before.
fn frees_room(old: &PodInfo, new: Option<&PodInfo>) -> bool {
    let Some(new) = new else { return true };
    !new.pod.amounts.covers(&old.pod.amounts)
        || new.pod.limit < old.pod.limit
        || new.pod.deletion_timestamp != old.pod.deletion_timestamp
}

/// Whether a pod is new on its node, has changed its state there, or has grown.
fn takes_more_room(old: Option<&PodInfo>, new: &PodInfo) -> bool {
    old.is_none_or(|old| old.state != new.state || !old.pod.amounts.covers(&new.pod.amounts))
}

/// Updates the number of nodes that have each key, for a node that had the keys `before` and has those `after`.
fn recount<'a, K: Ord + Clone + 'a>(
    counts: &mut BTreeMap<K, usize>,
    before: impl Iterator<Item = &'a K>,
    after: impl Iterator<Item = &'a K>,
) {
    for key in after {
        *counts.entry(key.clone()).or_default() += 1;
    }
    for key in before {
        match counts.get_mut(key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                counts.remove(key);
            }
        }
    }
}
