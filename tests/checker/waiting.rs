//! No pod is left waiting for a node that surely has room for it, or behind a gate for an idle pool.
//! One that can never start excuses no such wait, is never bound, and is told why it waits.

use std::collections::BTreeMap;

use super::Report;
use super::history::{GPU, Pod, amount};
use super::timeline::Gap;
use super::view::View;

#[derive(Default)]
pub struct Waiting {
    /// Since when each pod has fitted on each node.
    fitting: BTreeMap<(String, String), f64>,
    /// Since when all pods that could run have been gated, by policy and pool.
    all_gated: BTreeMap<(String, String), f64>,
}

impl Waiting {
    pub fn sample(&mut self, view: &View, gaps: &[Gap], report: &mut Report) {
        let Self { fitting: earlier, all_gated } = std::mem::take(self);
        if gaps.iter().any(|gap| gap.is_near(view.at, 0.0, gap.handover)) {
            return;
        }
        let longest_wait = view.tolerances.longest_wait;
        for policy in view.policies.values().filter(|policy| !policy.caps.is_empty()) {
            let mut pools = BTreeMap::<&str, Vec<&Pod>>::new();
            for pod in view.pods.values().filter(|pod| !pod.is_stuck && (pod.gang.is_none() || !pod.is_gated))
            {
                if let Some(pool) = policy.pool_of(pod) {
                    pools.entry(pool).or_default().push(pod);
                }
            }
            for (pool, pods) in pools.iter().filter(|(_, pods)| pods.iter().any(|pod| pod.is_gated)) {
                let key = (policy.name.clone(), pool.to_string());
                let mut since = view.at;
                if pods.iter().all(|pod| pod.is_gated) {
                    since = all_gated.get(&key).copied().unwrap_or(view.at);
                    self.all_gated.insert(key, since);
                }
                report.check("gate", view.at - since <= longest_wait, || {
                    format!("the idle pool {pool:?} of {} is gated at {}", policy.name, view.at)
                });
            }
        }
        for pod in view.pods.values().filter(|pod| pod.is_stuck && !pod.is_forced) {
            report.check("careless user", pod.node.is_none(), || {
                format!("{} is bound at {}", pod.name, view.at)
            });
            report.check("careless user", pod.has_reason || view.at - pod.created <= longest_wait, || {
                format!("{} has no reason for waiting at {}", pod.name, view.at)
            });
        }
        for pod in view.pods.values().filter(|pod| pod.is_plain && !pod.is_forced && pod.node.is_none()) {
            let mut longest = (0.0, "");
            for node in
                view.nodes.keys().filter(|node| fits(view, pod, node) && !may_be_kept(view, pod, node))
            {
                let key = (pod.name.clone(), node.to_string());
                let since =
                    *self.fitting.entry(key.clone()).or_insert(earlier.get(&key).copied().unwrap_or(view.at));
                longest = if view.at - since > longest.0 { (view.at - since, node) } else { longest };
            }
            let fault =
                || format!("{} has fitted on {} for {} s at {}", pod.name, longest.1, longest.0, view.at);
            report.check("waiting", longest.0 <= longest_wait, fault);
        }
    }
}

/// Whether a pod that may be ahead of this one cannot start on the node yet, but could be planned there.
fn may_be_kept(view: &View, pod: &Pod, node: &str) -> bool {
    let has_room_beside = |other: &Pod, beside: Vec<&Pod>| {
        let has_room = |resource: &str| {
            beside.iter().map(|there| there.asks(resource)).sum::<i64>() + other.asks(resource)
                <= amount(&view.nodes[node].has, resource)
        };
        other.resources().all(has_room)
    };
    let staying = || {
        view.on(node)
            .filter(|there| there.due() == f64::MAX && there.limit.is_none() && there.inside.is_none())
    };
    view.pods.values().any(|other| {
        // Between namespaces, fair share decides.
        let may_be_ahead = other.named.is_some()
            || other.priority > pod.priority
            || (other.priority == pod.priority
                && (other.namespace != pod.namespace || other.queued_since <= pod.queued_since));
        other.node.is_none()
            && other.name != pod.name
            && !other.is_stuck
            && may_be_ahead
            && has_room_beside(other, staying().collect())
            && (other.gang.is_some() || other.is_exclusive || !fits(view, other, node))
    })
}

/// Beside every pod that is there, and every other booking, whenever that is.
fn fits(view: &View, pod: &Pod, node: &str) -> bool {
    let (own, others): (Vec<_>, Vec<_>) =
        view.bookings.iter().partition(|(name, _)| pod.named.as_deref() == Some(name));
    let has_room = |resource: &str| {
        let held: i64 = others.iter().map(|(_, (booking, ..))| booking.holds(node, resource)).sum();
        view.on(node).map(|other| other.asks(resource)).sum::<i64>() + held + pod.asks(resource)
            <= amount(&view.nodes[node].has, resource)
    };
    let is_admitted = pod.named.is_none()
        || own.first().is_some_and(|(_, (booking, ..))| {
            let used: i64 =
                view.on(node).filter(|other| other.inside == pod.named).map(|other| other.asks(GPU)).sum();
            booking.is_open(view.at) && used + pod.asks(GPU) <= booking.holds(node, GPU)
        });
    view.nodes[node].is_open
        && (view.nodes[node].has_dra || !pod.needs_dra)
        && is_admitted
        && !view.on(node).any(|other| other.is_exclusive)
        && pod.resources().all(has_room)
}
