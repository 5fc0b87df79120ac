//! What an object's status should say.

use std::collections::BTreeMap;
use std::fmt;

use super::booking::Unmet;
use super::budget::spending;
use super::cluster::Entry;
use super::evictions::excess;
use super::load::{left, load};
use super::policy::Policy;
use super::reservation::{Booking, Flag, Reservation, Share};
use super::schedule::Window;
use super::site::{Hold, Tenancy};
use super::tiered::Tiered;
use super::{Cluster, gpu, maintenance, repair};
use crate::api::reservation::Phase;
use crate::api::tiered::TierUse;
use crate::grammar::time::{self, Time};
use crate::grammar::tres::{self, Tres};
use crate::grammar::{Invalid, duration, listed};

/// A condition, without its times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: true, reason, message: message.into() }
    }

    pub fn no(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: false, reason, message: message.into() }
    }

    pub fn invalid(invalid: &Invalid) -> Self {
        Self::no("Invalid", invalid.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub phase: Phase,
    pub window: Option<Window>,
    pub booked: Verdict,
    pub ready: Verdict,
    /// The maintenance that takes part of it, if any does.
    pub maintenance: Option<Verdict>,
}

/// `unmet` is why the present spec could not be booked, if that is so.
pub fn of_reservation(cluster: &Cluster, entry: &Entry, unmet: Option<&Unmet>, now: Time) -> Standing {
    let unmet = unmet.map(|unmet| Verdict::no(unmet.reason, unmet.message.clone()));
    let Some(booking) = &entry.booking else {
        let (phase, booked) = match entry.next_window(now) {
            Some(_) => {
                (Phase::Pending, unmet.unwrap_or(Verdict::no("Waiting", "it has not been considered yet")))
            }
            None => (Phase::Completed, Verdict::no("Expired", "its time passed before it could be booked")),
        };
        return Standing { phase, window: None, ready: booked.clone(), booked, maintenance: None };
    };
    let booked = match unmet {
        Some(unmet) => {
            Verdict::no("EditNotMet", format!("the earlier booking stands, since {}", unmet.message))
        }
        None => Verdict::yes("Booked", format!("booked on {} node(s)", booking.shares.len())),
    };
    let Some(window) = booking.schedule.current(now) else {
        let window = booking.schedule.last_window(booking.booked_at, now);
        let is_purged = window.is_some_and(|window| booking.schedule.purged == Some(window.end));
        let message = if is_purged { "it was ended by purgeAfterIdle" } else { "it has ended" };
        return Standing {
            phase: Phase::Completed,
            window,
            booked,
            ready: Verdict::no("Completed", message),
            maintenance: None,
        };
    };
    let phase = if window.is_open(now) { Phase::Active } else { Phase::Scheduled };
    let reservation = &entry.reservation;
    let clashes = if reservation.has(Flag::Maint) {
        BTreeMap::new()
    } else {
        maintenance::clashes(cluster, reservation, booking, now)
    };
    let message = format!(
        "its pods cannot start on some or all of its nodes during maintenance {}",
        maintenance::show(&clashes, now)
    );
    let ready = match missing_nodes(cluster, reservation, booking, now) {
        Some(verdict) => verdict,
        None if reservation.has(Flag::Maint) => {
            maintenance_readiness(cluster, reservation, booking, window, now)
        }
        None if clashes.values().any(|&at| at <= window.start.max(now)) => {
            Verdict::no("Maintenance", &message)
        }
        None => readiness(cluster, reservation, booking, window, now),
    };
    let maintenance = (!clashes.is_empty()).then(|| Verdict::yes("Maintenance", message));
    Standing { phase, window: Some(window), booked, ready, maintenance }
}

fn missing_nodes(
    cluster: &Cluster,
    reservation: &Reservation,
    booking: &Booking,
    now: Time,
) -> Option<Verdict> {
    let fault =
        |share: &Share| Some((share.node.clone(), repair::fault(cluster, reservation, booking, share, now)?));
    let faults: Vec<_> = booking.shares.iter().filter_map(fault).collect();
    let why = if faults.is_empty() {
        return None;
    } else if reservation.is_static() {
        "its flags forbid a replacement".into()
    } else if faults.iter().all(|(_, fault)| fault.may_pass()) {
        let delay = duration::show(cluster.settings.repair_delay);
        format!("once that has lasted {delay} (repairDelay), it moves if another node can replace it")
    } else {
        "no node can replace it".into()
    };
    Some(Verdict::no(
        "NodesMissing",
        format!("{}; {why}", listed(faults.iter().map(|(node, fault)| format!("{node} {fault}")))),
    ))
}

fn all_there(window: Window, now: Time) -> Verdict {
    if window.is_open(now) {
        Verdict::yes("Available", "all of it is there for its owners")
    } else {
        Verdict::yes("Held", format!("held from {}", time::show(window.start)))
    }
}

fn maintenance_readiness(
    cluster: &Cluster,
    reservation: &Reservation,
    booking: &Booking,
    window: Window,
    now: Time,
) -> Verdict {
    let held = cluster.sites_of(booking).filter_map(|site| Some((site, site.hold(&reservation.name)?)));
    let mut pods: Vec<_> =
        held.flat_map(|(site, own)| maintenance::outlasting(cluster, site, own, window.start, now)).collect();
    if pods.is_empty() {
        return all_there(window, now);
    }
    pods.sort_unstable_by_key(|pod| (&pod.namespace, &pod.name));
    let pods =
        listed(pods.iter().map(|pod| fmt::from_fn(move |f| write!(f, "{}/{}", pod.namespace, pod.name))));
    let verb = if window.is_open(now) { "still run on its nodes" } else { "will outlast its start" };
    Verdict::no("StillOccupied", format!("these pods {verb}: {pods}"))
}

fn readiness(
    cluster: &Cluster,
    reservation: &Reservation,
    booking: &Booking,
    window: Window,
    now: Time,
) -> Verdict {
    if !window.is_open(now) {
        return all_there(window, now);
    }
    let mut occupied = Vec::new();
    for site in cluster.sites_of(booking) {
        let Some(own) = site.hold(&reservation.name).filter(|_| !site.has_room_for_all()) else { continue };
        let is_active = |hold: &&Hold| {
            hold.booking.schedule.windows(now).next().is_some_and(|window| window.start <= now)
        };
        let holds: Vec<_> = site.holds().iter().filter(is_active).collect();
        let seats: Vec<_> = cluster.seats(site, now).filter(|seat| seat.tenancy == Tenancy::Bound).collect();
        let over = excess(site, seats.iter(), &holds);
        // Owners that have all that was booked are short of nothing.
        let unused = |resource: &str| {
            let members = seats.iter().filter(|seat| seat.is_in(&reservation.name));
            left(own.amounts.get(resource), load(resource, members, &[]))
        };
        let missing = over
            .extended()
            .chain(over.iter())
            .map(|(resource, amount)| (resource, amount.min(unused(resource))));
        if let Some((resource, amount)) = missing.into_iter().find(|&(_, amount)| amount > 0) {
            occupied.push(format!("{} {resource} on {}", tres::show(resource, amount), site.node.name));
        }
    }
    if occupied.is_empty() {
        return all_there(window, now);
    }
    Verdict::no("StillOccupied", format!("other pods still hold {}", listed(occupied)))
}

pub fn of_policy(cluster: &Cluster, policy: &Policy) -> Verdict {
    if let Some(trouble) = cluster.books.trouble(&policy.name) {
        return Verdict::no("LedgerUnusable", trouble);
    }
    if let Err(invalid) = policy.check_against(cluster) {
        return Verdict::no("Conflict", invalid.to_string());
    }
    if policy.nodes.is_some() && !cluster.sites().any(|site| policy.has_node(&site.node)) {
        return Verdict::no("NoNode", "spec.nodes.selector matches no node");
    }
    let mut named: Vec<_> =
        policy.pods.iter().flat_map(|rules| &rules.minimum).map(|(tres, _)| tres.clone()).collect();
    named.extend(
        policy.nodes.iter().flat_map(|rules| &rules.gres).map(|definition| Tres::new(&definition.name, None)),
    );
    named.extend(policy.nodes.iter().filter(|rules| rules.has_headroom()).map(|_| Tres::new("gpu", None)));
    named.extend(policy.limits().into_iter().flat_map(|limits| limits.named()).map(|(tres, _)| tres.clone()));
    if let Some(verdict) = named.iter().find_map(|tres| absence(cluster, tres)) {
        return verdict;
    }
    let mut governed = cluster.namespaces.iter().filter(|(name, _)| !cluster.settings.exempts(name));
    if policy
        .pods
        .as_ref()
        .is_some_and(|rules| !governed.any(|(name, labels)| rules.selects_namespace(name, labels)))
    {
        return Verdict::no("NoNamespace", "it selects no governed namespace");
    }
    let notes = spending::summary(cluster, policy)
        .into_iter()
        .chain(cluster.dra_note().filter(|_| named.iter().any(Tres::is_gpu)));
    Verdict::yes(
        "InForce",
        std::iter::once("in force".to_owned()).chain(notes).collect::<Vec<_>>().join("; "),
    )
}

/// Why a TRES cannot be had anywhere, if it cannot.
fn absence(cluster: &Cluster, tres: &Tres) -> Option<Verdict> {
    if let Err(cause) = cluster.catalog.check(tres) {
        return Some(Verdict::no("UnknownGres", cause));
    }
    let counts_slices = tres.is_gpu() && tres.kind.is_none() && cluster.gpus().next().is_some();
    if counts_slices || cluster.sites().any(|site| !cluster.catalog.offers(tres, &site.node).is_empty()) {
        return None;
    }
    Some(match cluster.dra_note().filter(|_| tres.is_gpu()) {
        Some(note) => Verdict::no("DraNotSupported", format!("no node advertises {tres}; {note}")),
        None => Verdict::no("GresOnNoNode", format!("no node has {tres}")),
    })
}

pub fn of_tiered(cluster: &Cluster, tiered: &Tiered) -> (Vec<TierUse>, Verdict) {
    let (mut tiers, mut absent) = (Vec::new(), Vec::new());
    for tier in &tiered.tiers {
        let (mut capacity, mut used) = (0i128, 0i128);
        for site in cluster.sites().filter(|site| tiered.tier_on(&tier.resource, &site.node) == Some(tier)) {
            capacity += i128::from(tier.capacity(&site.node));
            used += i128::from(site.used().get(&tier.resource));
        }
        absent.extend((capacity == 0).then(|| format!("{} ({})", tier.name, tier.resource)));
        tiers.push(TierUse {
            name: tier.name.to_string(),
            capacity: capacity.to_string(),
            used: used.to_string(),
        });
    }
    if absent.is_empty() {
        let fill = tiers.iter().map(|tier| format!("{} {}/{}", tier.name, tier.used, tier.capacity));
        let verdict = Verdict::yes("AllTiersFound", listed(fill));
        return (tiers, verdict);
    }
    let note = cluster.dra_note().filter(|_| tiered.tiers.iter().any(|tier| gpu::is_gpu(&tier.resource)));
    let note = note.map(|note| format!("; {note}")).unwrap_or_default();
    (tiers, Verdict::no("TierOnNoNode", format!("no node has tier {}{note}", listed(absent))))
}
