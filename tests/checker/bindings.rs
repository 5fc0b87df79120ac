//! What must hold when a pod gets its node, and of the bookings on a node.

use super::Report;
use super::history::{Booking, GPU, Pod, amount};
use super::policies::Per;
use super::view::View;

/// The view already has the pod on its node.
pub fn check(view: &View, pod: &Pod, node: &str, report: &mut Report) {
    let fault = |what: &str| format!("{}/{} on {node} at {:.1}: {what}", pod.namespace, pod.name, view.at);
    let has = &view.nodes[node].has;
    let here = view.on(node).filter(|other| !view.slipped_in.contains(other.name.as_str()));
    for resource in pod.resources() {
        let used: i64 = here.clone().map(|other| other.asks(resource)).sum();
        report.check("node capacity", used <= amount(has, resource), || fault(resource));
    }
    if here.clone().any(|other| other.is_exclusive) {
        report.check("exclusive", here.clone().count() == 1, || fault("it is not alone"));
    }
    if pod.asks(GPU) == 0 && pod.inside.is_none() && amount(has, GPU) > 0 && !view.nodes[node].lacks_slice {
        let without_gpus = here.clone().filter(|other| other.asks(GPU) == 0);
        for (resource, kept) in view.policies.values().flat_map(|policy| policy.headroom_on(view.nodes[node]))
        {
            let used: i64 = without_gpus.clone().map(|other| other.asks(&resource)).sum();
            report.check("headroom", pod.asks(&resource) == 0 || used + kept <= has[&resource], || {
                fault(&resource)
            });
        }
    }
    check_policies(view, pod, report);
    if let Some((booking, ..)) = pod.inside.as_deref().and_then(|name| view.bookings.get(name)) {
        let is_admitted = booking.admits.is_empty() || booking.admits.contains(&pod.namespace);
        report.check("access", is_admitted, || fault("it runs in a reservation"));
    }

    let bookings = view.sure_of(node);
    let mut active: Vec<_> = bookings
        .iter()
        .filter(|(_, booking)| booking.is_open(view.at - 1.0) && booking.is_open(view.at + 1.0))
        .collect();
    // A borrower may have what is lent, and nothing of the others.
    active.retain(|(_, booking)| !(booking.lends && pod.is_preemptible && pod.inside.is_none()));
    let lends = active.iter().any(|(_, booking)| booking.lends);
    let own = active.iter().find(|(name, _)| pod.inside.as_deref() == Some(name));
    for resource in [GPU, "cpu", "memory"].into_iter().filter(|resource| pod.asks(resource) > 0) {
        let used_in = |name: &str| {
            here.clone()
                .filter(|other| other.inside.as_deref() == Some(name))
                .map(|other| other.asks(resource))
                .sum::<i64>()
        };
        let is_within = own.is_some_and(|(name, booking)| {
            booking.is_whole || used_in(name) <= booking.holds(node, resource)
        });
        if own.is_some_and(|(_, booking)| resource == GPU && !booking.has("Flex")) {
            report.check("owners' cap", is_within, || fault("its reservation is used up"));
        }
        // The owner of a booking that we cannot be sure of may be within it.
        let is_known = pod.inside.is_none() || own.is_some_and(|(_, booking)| !booking.has("Maint"));

        if !active.is_empty() && is_known && !is_within {
            let is_outside =
                |other: &&Pod| !active.iter().any(|(name, _)| other.inside.as_deref() == Some(name));
            let outside: i64 = here
                .clone()
                .filter(is_outside)
                .filter(|other| !(lends && other.is_preemptible))
                .map(|other| other.asks(resource))
                .sum();
            let held: i64 =
                active.iter().map(|(name, booking)| booking.holds(node, resource).max(used_in(name))).sum();
            report.check("reserved capacity", outside + held <= has[resource], || fault(resource));
        }
        // A booking that was made on busy GPUs waits for them itself, and takes none from the others.
        let may_wait = |booking: &Booking| {
            booking.hold_before.is_some()
                || ["IgnoreJobs", "Preempt", "Maint"].iter().any(|flag| booking.has(flag))
        };
        let strict = Vec::from_iter(active.iter().filter(|(_, booking)| !may_wait(booking)));
        if is_within
            && is_known
            && resource == GPU
            && own.is_some_and(|(_, own)| may_wait(own))
            && !strict.is_empty()
        {
            let others = here.clone().filter(|other| !other.is_preemptible);
            let others =
                others.filter(|other| !strict.iter().any(|(name, _)| other.inside.as_deref() == Some(name)));
            let taken: i64 = others.map(|other| other.asks(GPU)).sum();
            let held: i64 = strict.iter().map(|(_, booking)| booking.holds(node, GPU)).sum();
            report.check("a neighbour's booking", taken + held <= has[GPU], || fault(GPU));
        }
        let is_let_in = |booking: &Booking| {
            pod.limit.is_none()
                && booking.hold_before.is_some_and(|before| view.at - 1.0 + before < booking.start)
        };
        let binds = |booking: &Booking| !booking.has("Preempt") && !is_let_in(booking);
        for (_, later) in
            bookings.iter().filter(|(_, booking)| binds(booking) && booking.start > view.at + 1.0)
        {
            let stays = |other: &&Pod| {
                other.inside.is_none()
                    && !other.is_preemptible
                    && other.leaving_by.is_none()
                    && other.limit.is_none_or(|limit| other.bound_at + limit > later.start + 1.0)
            };
            if stays(&pod) {
                let staying: i64 = here.clone().filter(stays).map(|other| other.asks(resource)).sum();
                let then =
                    bookings.iter().filter(|(_, booking)| binds(booking) && booking.is_open(later.start));
                let held: i64 = then.map(|(_, booking)| booking.holds(node, resource)).sum();
                report.check("backfill", staying + held <= has[resource], || fault(resource));
            }
        }
    }
}

fn check_policies(view: &View, pod: &Pod, report: &mut Report) {
    for policy in view.policies_of(pod) {
        let fault = |what: String| format!("{} under {} at {:.1}: {what}", pod.name, policy.name, view.at);
        for (resource, &minimum) in &policy.minimum {
            // A gang meets a minimum if its total is the minimum times its pods.
            let gang = view.pods.values().filter(|other| other.is_fellow_of(pod));
            let surplus: i64 = gang.map(|member| member.asks(resource) - minimum).sum();
            let is_met = pod.asks(resource) >= minimum || (pod.gang.is_some() && surplus >= 0);
            report.check("minimum", is_met, || fault(format!("it has too little {resource}")));
        }
        for (resource, &most) in &policy.most_per_pod {
            report.check("grpTres", pod.asks(resource) <= most, || {
                fault(format!("it has too much {resource}"))
            });
        }
        for (resource, &cap) in policy.caps.iter().filter(|(resource, _)| pod.counts_for(resource) > 0) {
            let pool =
                view.pods.values().filter(|other| other.node.is_some() && policy.share_a_pool(pod, other));
            let counted = pool.filter(|other| !view.may_be_written_off(other));
            let held: i64 = counted.map(|other| other.counts_for(resource)).sum();
            let rule = if policy.per == Per::User { "a user's cap" } else { "grpTres" };
            report.check(rule, held <= cap, || fault(format!("the pool holds {held} of {cap}")));
        }
    }
}

/// A kubelet has room for each pod that it is sent, unless one was placed there unasked.
pub fn check_admission(view: &View, pod: &Pod, node: &str, report: &mut Report) {
    if !view.on(node).any(|other| view.slipped_in.contains(other.name.as_str())) {
        let fault = || format!("{node} had no room for {} at {:.1}", pod.name, view.at);
        report.check("kubelet", !pod.is_rejected, fault);
    }
}

/// A booking holds what its spec asks, and no GPU is booked twice for the same time, except by maintenance.
pub fn check_bookings(view: &View, report: &mut Report) {
    if view.bookings.values().all(|(booking, ..)| booking.shares.is_empty()) {
        return;
    }
    for (name, (booking, ..)) in &view.bookings {
        if let Some(asked) = booking.asked
            && booking.is_settled
            && !booking.shares.is_empty()
        {
            let held = booking.gpus();
            report.check("booked amount", held == asked, || {
                format!("{name} holds {held} of {asked} at {}", view.at)
            });
        }
    }
    for (name, node) in &view.nodes {
        let mut bookings = view.sure_of(name);
        bookings.retain(|(_, booking)| !booking.has("Maint") && booking.end > view.at);
        let overlapping = if bookings.len() > 1 { &bookings[..] } else { &[] };
        for (_, booking) in overlapping {
            let together = bookings.iter().filter(|(_, other)| other.is_open(booking.start.max(view.at)));
            let held: i64 = together.clone().map(|(_, other)| other.holds(name, GPU)).sum();
            let fault = || {
                format!("{name} at {:.0}, by {:?}", view.at, Vec::from_iter(together.map(|(name, _)| name)))
            };
            report.check("double booking", held <= amount(&node.has, GPU), fault);
        }
    }
}
