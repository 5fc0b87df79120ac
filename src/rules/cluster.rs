//! Everything that the rules may look at.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::budget::books::Books;
use super::calendar::Calendar;
use super::catalog::Catalog;
use super::fence::Fence;
use super::gpu::Gpu;
use super::labels::Labels;
use super::node::{Health, Node};
use super::pod::Pod;
use super::policy::Policy;
use super::policy::nodes::{self, Terms};
use super::reservation::{Booking, Flag, Reservation};
use super::schedule::Window;
use super::site::{Site, Tenancy, Tenant};
use super::tiered::Pick;
use super::{Amounts, Settings};
use crate::grammar::time::Time;
use crate::grammar::{Name, listed};

/// Up to so many exclusive pods are each set against a node. Beyond that, one is taken to want it.
const FEW_EXCLUSIVE: usize = 64;

/// A reservation, and its booking if it has one.
#[derive(Clone, Debug)]
pub struct Entry {
    pub reservation: Arc<Reservation>,
    pub booking: Option<Arc<Booking>>,
}

impl Entry {
    /// Whether it has a booking for its present spec.
    pub fn is_booked_as_asked(&self) -> bool {
        self.booking.as_ref().is_some_and(|booking| booking.generation == self.reservation.generation)
    }

    /// The occurrence that is open now or next, as booked or else as asked for.
    pub fn next_window(&self, now: Time) -> Option<Window> {
        match &self.booking {
            Some(booking) => booking.schedule.current(now),
            None => self.reservation.timing.schedule(now).current(now),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub settings: Settings,
    pub catalog: Catalog,
    pub books: Books,
    /// The highest rank first.
    policies: Vec<Policy>,
    /// The Pod maximums of each LimitRange, by namespace and name.
    pub pod_ceilings: BTreeMap<(Name, Name), Amounts>,
    /// Exclusive pods, waiting or running, by UID.
    pub exclusive_pods: HashMap<Name, Arc<Pod>>,
    pub namespaces: HashMap<Name, Labels>,
    /// The DRA driver of each ResourceSlice that serves GPUs.
    pub dra_gpus: BTreeMap<Name, Name>,
    /// What pods that found no tier with room are waiting for, by resource.
    pub backlog: HashMap<Name, i128>,
    /// Shared with snapshots, and copied only when they change.
    sites: HashMap<Name, Arc<Site>>,
    /// The names of `sites`, in order.
    names: BTreeSet<Name>,
    held: BTreeSet<Name>,
    /// Nodes whose loss of GPUs may yet pass.
    pub(super) lapsed: BTreeSet<Name>,
    /// For each reservation, the nodes where its pods run although it no longer holds any of them.
    displaced: BTreeMap<Name, BTreeSet<Name>>,
    /// Nodes with a weight or headroom.
    steered: BTreeSet<Name>,
    /// How many nodes we advertise each resource on.
    advertised: BTreeMap<Name, usize>,
    reservations: BTreeMap<Name, Entry>,
    magnetic: BTreeSet<Name>,
    /// How many nodes have each kind of GPU, and each resource.
    gpus: BTreeMap<Gpu, usize>,
    resources: BTreeMap<Name, usize>,
    changes: u64,
    revision: u64,
    pub fence: Fence,
    /// Earlier fences, and until when the API server may still go by them.
    pub(super) old_fences: Vec<(Fence, Time)>,
}

impl Cluster {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// A cheap copy without the books, for work that is too slow to do under the state's lock.
    pub fn snapshot(&mut self) -> Self {
        let books = std::mem::take(&mut self.books);
        let copy = self.clone();
        self.books = books;
        copy
    }

    /// Whether nothing has changed on this node since the snapshot was taken.
    pub fn is_unchanged_since(&self, snapshot: &Self, node: &str) -> bool {
        self.sites.get(node).map(Arc::as_ptr) == snapshot.sites.get(node).map(Arc::as_ptr)
    }

    pub fn site(&self, node: &str) -> Option<&Site> {
        self.sites.get(node).map(Arc::as_ref)
    }

    /// The nodes that are down or deleted.
    pub fn down_sites(&self) -> impl Iterator<Item = &Site> {
        self.sites.values().map(Arc::as_ref).filter(|site| site.node.is_down())
    }

    /// The nodes where a reservation's pods run although it no longer holds any of them.
    pub fn displaced_from(&self, reservation: &str) -> impl Iterator<Item = &Site> {
        self.displaced.get(reservation).into_iter().flatten().filter_map(|name| self.site(name))
    }

    /// The nodes that exist, by name.
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.names.iter().filter_map(|name| self.site(name)).filter(|site| site.node.health != Health::Absent)
    }

    /// The nodes that a booking has a share of, now or later.
    pub fn held_sites(&self) -> impl Iterator<Item = &Site> {
        self.held.iter().filter_map(|name| self.site(name))
    }

    /// The nodes that one booking has a share of.
    pub fn sites_of<'a>(&'a self, booking: &'a Booking) -> impl Iterator<Item = &'a Site> {
        booking.shares.iter().filter_map(|share| self.site(&share.node))
    }

    pub fn reservation(&self, name: &str) -> Option<&Entry> {
        self.reservations.get(name)
    }

    pub fn reservations(&self) -> impl Iterator<Item = &Entry> {
        self.reservations.values()
    }

    /// Each kind of GPU in the cluster, and how many nodes have it.
    pub fn gpus(&self) -> impl Iterator<Item = (&Gpu, usize)> {
        self.gpus.iter().map(|(gpu, nodes)| (gpu, *nodes))
    }

    /// The names that `gpu:TYPE` can match, for a message.
    pub fn gpu_types(&self) -> String {
        listed(self.gpus.keys().filter_map(|gpu| gpu.kind.as_ref()).collect::<BTreeSet<_>>())
    }

    /// A sentence for an object that lacks GPUs, if there are some that we cannot see.
    pub fn dra_note(&self) -> Option<String> {
        let drivers: BTreeSet<_> = self.dra_gpus.values().collect();
        (!drivers.is_empty())
            .then(|| format!("GPUs served through DRA ({}) are not counted", listed(drivers)))
    }

    /// A resource as nodes spell it, if any has it.
    pub fn resource_named(&self, name: &str) -> Option<&Name> {
        self.resources.keys().find(|resource| resource.eq_ignore_ascii_case(name))
    }

    /// Rises whenever room may have come free.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Rises whenever anything on a node changes.
    pub fn revision(&self) -> u64 {
        self.revision + self.changes
    }

    pub fn asks_for_gres(&self, amounts: &Amounts) -> bool {
        amounts.extended().any(|(resource, _)| self.catalog.is_gres(resource))
    }

    /// Whether a reservation may take pods that do not name it, depending on who submitted them.
    pub fn attracts_by_submitter(&self) -> bool {
        self.magnetic().any(|entry| entry.reservation.access.needs_submitter())
    }

    pub fn magnetic(&self) -> impl Iterator<Item = &Entry> {
        self.magnetic.iter().filter_map(|name| self.reservations.get(name))
    }

    pub fn steered_sites(&self) -> impl Iterator<Item = &Site> {
        self.steered.iter().filter_map(|name| self.site(name))
    }

    /// Whether we advertise, or are to advertise, anything on any node.
    pub fn advertises(&self) -> bool {
        let mut definitions =
            self.policies.iter().flat_map(|policy| &policy.nodes).flat_map(|rules| &rules.gres);
        !self.advertised.is_empty() || definitions.any(|definition| definition.count.is_some())
    }

    /// Whether a node could take this pod if it were empty.
    pub fn could_ever_take(&self, pod: &Pod, node: &Node) -> bool {
        node.installed.covers(&pod.amounts)
            && pod.wishes().needs.iter().all(|need| self.catalog.supplies(need, &pod.amounts, node))
    }

    pub fn has_exclusive_pods(&self) -> bool {
        !self.exclusive_pods.is_empty()
    }

    /// Whether an exclusive pod that still waits may have been given this node by an earlier leader.
    pub fn may_be_given_whole(&self, site: &Site) -> bool {
        self.has_exclusive_pods()
            && !site.tenants().iter().any(|tenant| tenant.pod.governed && tenant.tenancy == Tenancy::Bound)
            && (self.exclusive_pods.len() > FEW_EXCLUSIVE
                || self.exclusive_pods.values().any(|pod| {
                    pod.node.is_none()
                        && self.could_ever_take(pod, &site.node)
                        && pod.wishes().affinity.selects(&site.node)
                }))
    }

    /// Whether the scheduler's count of a resource may be short of ours, or its capacity above ours.
    pub fn is_counted_by_us(&self, resource: &str) -> bool {
        let mut late = self
            .catalog
            .tiered
            .values()
            .filter(|tiered| tiered.pick == Pick::AtPlacement && tiered.shared_resource().is_none());
        self.advertised.contains_key(resource)
            || late.any(|tiered| tiered.tiers.iter().any(|tier| tier.resource == resource))
    }

    /// The highest rank first.
    pub fn policies(&self) -> impl DoubleEndedIterator<Item = &Policy> {
        self.policies.iter()
    }

    pub fn policy(&self, name: &str) -> Option<&Policy> {
        self.policies.iter().find(|policy| policy.name == name)
    }

    /// Stores or removes a policy, and works out again what all of them make of each node.
    pub fn set_policy(&mut self, name: &str, policy: Option<Policy>) {
        let concerns_nodes =
            self.policy(name).into_iter().chain(&policy).any(|policy| policy.nodes.is_some());
        self.policies.retain(|other| other.name != name);
        self.policies.extend(policy);
        self.policies.sort_by(|a, b| b.rank().cmp(&a.rank()));
        if concerns_nodes {
            self.catalog.gres = nodes::definitions(self.policies.iter());
            for site in self.sites.values_mut().map(Arc::make_mut) {
                site.terms = Terms::of(&site.node, self.policies.iter());
            }
            self.steered =
                self.sites().filter(|site| site.terms.steer()).map(|site| site.node.name.clone()).collect();
        }
        self.relieve_all();
    }

    /// Changes one site, which exists for as long as its node does or anything is on it.
    pub fn edit_site(&mut self, name: &Name, edit: impl FnOnce(&mut Site)) {
        let site = self.sites.entry(name.clone()).or_insert_with(|| {
            self.names.insert(name.clone());
            let mut site = Site::default();
            site.set_node(Node { name: name.clone(), ..Node::default() });
            Arc::new(site)
        });
        let site = Arc::make_mut(site);
        let was_displaced = site.displaced();
        edit(site);
        let is_displaced = site.displaced();
        self.revision += 1;
        if site.holds().is_empty() {
            self.held.remove(name);
            if site.node.health == Health::Absent && site.tenants().is_empty() && site.promised.is_empty() {
                self.sites.remove(name);
                self.names.remove(name);
            }
        } else if !self.held.contains(name) {
            self.held.insert(name.clone());
        }
        for reservation in &was_displaced {
            self.leave_displaced(reservation, name);
        }
        for reservation in is_displaced {
            self.displaced.entry(reservation).or_default().insert(name.clone());
        }
    }

    /// What displaced pods give up, the reservation's other pods may have on its present nodes.
    fn leave_displaced(&mut self, reservation: &Name, node: &Name) {
        if self.displaced.get_mut(reservation).is_some_and(|nodes| nodes.remove(node) && nodes.is_empty()) {
            self.displaced.remove(reservation);
        }
        let Some(booking) = self.reservation(reservation).and_then(|entry| entry.booking.clone()) else {
            return;
        };
        if self.sites_of(&booking).next().is_some_and(|site| site.hold(reservation).is_some()) {
            booking.shares.iter().for_each(|share| self.relieve(&share.node));
        }
    }

    /// Notes that pods which were refused on this node may fit now.
    pub fn relieve(&mut self, name: &str) {
        self.changes += 1;
        if let Some(site) = self.sites.get_mut(name) {
            Arc::make_mut(site).relieved = self.changes;
        }
    }

    pub fn relieve_all(&mut self) {
        self.changes += 1;
        self.sites.values_mut().for_each(|site| Arc::make_mut(site).relieved = self.changes);
    }

    /// Stores a node. One that is [`Health::Absent`] is a deletion.
    pub fn set_node(&mut self, mut node: Node) {
        let name = node.name.clone();
        if self.lapsed.remove(&name) {
            self.edit_site(&name, |site| site.lapse = None);
        }
        if !node.advertised.is_empty() {
            // A restarting kubelet may zero what we advertise.
            node.installed.raise_to(&Terms::of(&node, self.policies.iter()).counts);
        }
        let old = self.sites.get(&name).map(|site| site.node.clone()).unwrap_or_default();
        if *old == node {
            return;
        }
        recount(&mut self.gpus, old.gpus.iter(), node.gpus.iter());
        let (before, after) = (old.installed.iter(), node.installed.iter());
        recount(&mut self.resources, before.map(|(name, _)| name), after.map(|(name, _)| name));
        recount(&mut self.advertised, old.advertised.iter(), node.advertised.iter());
        let terms = if node.health == Health::Absent {
            Terms::default()
        } else {
            Terms::of(&node, self.policies.iter())
        };
        if terms.steer() {
            self.steered.insert(name.clone())
        } else {
            self.steered.remove(&name)
        };
        self.edit_site(&name, |site| {
            site.terms = terms;
            site.set_node(node);
        });
        self.relieve(&name);
    }

    /// The GPU vendors' DRA drivers are all named `gpu.VENDOR.com`.
    pub fn set_dra_slice(&mut self, name: Name, driver: Option<&Name>) {
        match driver.filter(|driver| driver.starts_with("gpu.")) {
            Some(driver) => self.dra_gpus.insert(name, driver.clone()),
            None => self.dra_gpus.remove(&name),
        };
        self.changes += 1;
    }

    pub fn set_tenant(&mut self, node: &Name, uid: &str, tenant: Option<Tenant>) {
        let old = self.site(node).and_then(|site| site.tenants().iter().find(|tenant| tenant.pod.uid == uid));
        let eases = match (old, &tenant) {
            (Some(Tenant { pod: old, .. }), Some(Tenant { pod: new, .. })) => {
                !new.amounts.covers(&old.amounts) || new.limit < old.limit || new.leaving_by != old.leaving_by
            }
            (old, _) => old.is_some(),
        };
        self.edit_site(node, |site| site.set_tenant(uid, tenant));
        if eases {
            self.relieve(node);
        }
    }

    /// Stores or removes a reservation, and puts its holds on its nodes.
    pub fn set_reservation(&mut self, name: &Name, entry: Option<Entry>, now: Time) {
        let old = match &entry {
            Some(entry) => self.reservations.insert(name.clone(), entry.clone()),
            None => self.reservations.remove(name),
        };
        let is_magnetic = entry.as_ref().is_some_and(|entry| entry.reservation.has(Flag::Magnetic));
        if is_magnetic {
            self.magnetic.insert(name.clone())
        } else {
            self.magnetic.remove(name)
        };
        let booked = entry.as_ref().and_then(|entry| Some((&entry.reservation, entry.booking.as_ref()?)));
        let booked = booked.filter(|(_, booking)| !booking.is_over(now));
        let old_booking = old.and_then(|old| old.booking);
        let shares =
            old_booking.iter().chain(booked.map(|(_, booking)| booking)).flat_map(|booking| &booking.shares);
        let mut calendar = Calendar::new(now);
        for node in shares.map(|share| &share.node).collect::<BTreeSet<_>>() {
            let hold = booked.filter(|(_, booking)| booking.share_on(node).is_some());
            self.edit_site(node, |site| site.set_hold(name, hold, &mut calendar));
            self.relieve(node);
        }
        self.changes += 1;
    }

    /// Catches up with the clock: drops the holds that are over, and looks ahead again.
    pub fn advance(&mut self, now: Time) {
        self.end_lapses(now);
        let stale: Vec<_> = self
            .held_sites()
            .filter(|site| site.has_stale_moments(now))
            .map(|site| site.node.name.clone())
            .collect();
        let mut calendar = Calendar::new(now);
        for node in stale {
            self.edit_site(&node, |site| {
                let over = site.holds().iter().filter(|hold| hold.booking.is_over(now));
                for name in over.map(|hold| hold.reservation.name.clone()).collect::<Vec<_>>() {
                    site.set_hold(&name, None, &mut calendar);
                }
                site.refresh_moments(&mut calendar);
            });
            self.relieve(&node);
        }
    }
}

fn recount<'a, K: Ord + Clone + 'a>(
    counts: &mut BTreeMap<K, usize>,
    before: impl Iterator<Item = &'a K>,
    after: impl Iterator<Item = &'a K>,
) {
    after.for_each(|key| *counts.entry(key.clone()).or_default() += 1);
    for key in before {
        match counts.get_mut(key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(key)),
        }
    }
}
