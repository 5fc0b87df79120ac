//! Puts into words what would let a waiting pod start. A pod's keys and requests cannot change, so advice about them
//! says to create it again. Its time limit can be shortened, so advice about that gives the command.

use super::remedies::Remedy;
use crate::api::booking;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::parse::time::{self, MINUTE, NEVER, Seconds, Time};
use crate::parse::{Name, duration};
use crate::quota::exceeded::{Exceeded, Kind};
use crate::quota::guarantee::Beyond;
use crate::scheduling::refusal::Refusal;

/// The advice to shorten the pod's time limit to `limit`, if that is shorter and at least a minute.
fn shorten(pod: &Pod, limit: Seconds, purpose: &str) -> Option<String> {
    if !(MINUTE..pod.limit).contains(&limit) {
        return None;
    }
    let Pod { name, namespace, .. } = pod;
    let command = format!(
        r#"kubectl patch pod {name} -n {namespace} -p '{{"spec":{{"activeDeadlineSeconds":{limit}}}}}'"#
    );
    Some(format!("a time limit of {} or less, {purpose}: {command}", duration::show(limit)))
}

pub fn for_remedy(pod: &Pod, remedy: &Remedy, now: Time) -> Option<String> {
    match remedy {
        Remedy::GoneBy { end, inside } => {
            let minutes_left = end.saturating_sub(now).saturating_sub(pod.grace) / MINUTE;
            // This leaves the user a minute to type the command.
            let limit = (minutes_left - 1).saturating_mul(MINUTE);
            let purpose = match inside {
                Some(name) => format!("to run in reservation {name}"),
                None => "to be gone in time".into(),
            };
            shorten(pod, limit, &purpose)
        }
        Remedy::FundedFor(limit) => shorten(pod, *limit, "which the budget can fund"),
        Remedy::Borrow { grace: None } => {
            Some("create the pod again with gres.dev/preemptible: \"true\", to borrow".into())
        }
        Remedy::Borrow { grace: Some(grace) } => {
            let key = if pod.traits.preemptible { "" } else { " and gres.dev/preemptible: \"true\"" };
            Some(format!(
                "its grace period is too long to borrow, so create the pod again with terminationGracePeriodSeconds: {grace} or less{key}"
            ))
        }
        Remedy::Join(name) => {
            let (_, short_name) = booking::split(name);
            Some(format!("create the pod again with gres.dev/reservation: {short_name}"))
        }
    }
}

fn for_limit(cluster: &Cluster, exceeded: &Exceeded, now: Time) -> String {
    match exceeded {
        Exceeded::Ledger { .. } => {
            "if this lasts, an administrator must see to the ledger: kubectl get grespolicies".into()
        }
        Exceeded::Amount { kind: Kind::AtOnce, rest: Some(_), .. } => {
            "the end of other pods in its pool, or a higher grpTres".into()
        }
        Exceeded::Amount { kind: Kind::AtOnce, .. } => {
            "create the pod again, smaller, or a higher grpTres".into()
        }
        Exceeded::Amount { kind: Kind::Budget, rest: None, .. } => "a top-up of the budget".into(),
        Exceeded::Amount { kind: Kind::Budget, policy, .. } => {
            let limits = cluster.policy(policy).and_then(|policy| policy.limits());
            let reset = limits.map(|limits| limits.periods.around(now).end).filter(|&reset| reset != NEVER);
            let reset =
                reset.map(|reset| format!(", or its reset at {}", time::show(reset))).unwrap_or_default();
            format!("a top-up of the budget, or an early end of pods that it is promised to{reset}")
        }
        Exceeded::Amount { kind: Kind::PerPod, .. } | Exceeded::Wall { .. } => {
            "create the pod again, smaller or shorter".into()
        }
    }
}

/// The two ways to borrow.
fn for_guarantee(pod: &Pod, beyond: &Beyond) -> Option<String> {
    if beyond.is_behind {
        return None;
    }
    let within = duration::show(beyond.within);
    let mut ways = Vec::new();
    if pod.time_to_yield() > beyond.within {
        ways.push(format!("a minimum runtime and a grace period that fit in {within}, as a preemptible pod"));
    } else {
        ways.push("create the pod again with gres.dev/preemptible: \"true\", to borrow".into());
    }
    if pod.gang.is_none() {
        ways.extend(shorten(pod, beyond.within - pod.grace, "to borrow and never be evicted for it"));
    }
    Some(ways.join("; or "))
}

/// `kind` is what the advice calls the reservation.
fn for_reserved_node(
    cluster: &Cluster,
    pod: &Pod,
    reservation: &Name,
    kind: &str,
    now: Time,
) -> Option<String> {
    let entry = cluster.reservation(reservation)?;
    let window = entry.next_window(now)?;
    let will_draw_it =
        entry.reservation.draws(pod) && now < window.start && pod.gone_by(window.start) <= window.end;
    if will_draw_it {
        return Some(format!("the start of reservation {reservation}, which the pod may join"));
    }
    if window.released == NEVER {
        return None;
    }
    Some(format!("the end of {kind} {reservation}"))
}

#[expect(clippy::too_many_lines, reason = "a table with the advice for each refusal")]
pub fn for_refusal(cluster: &Cluster, pod: &Pod, refusal: &Refusal, now: Time) -> Option<String> {
    Some(match refusal {
        Refusal::Reserved { reservation, maintenance, .. } => {
            let kind = if *maintenance { "maintenance" } else { "reservation" };
            for_reserved_node(cluster, pod, reservation, kind, now)?
        }
        Refusal::NotBooked { reservation } => format!("see why: kubectl gres show reservation {reservation}"),
        Refusal::NotStarted { .. } => "wait, or create the pod again without gres.dev/reservation".into(),
        Refusal::Full { reservation, .. } | Refusal::Displaced { reservation, .. } => {
            format!("the end of another pod in {reservation}, or a larger reservation")
        }
        Refusal::Ended { .. } | Refusal::Deleted { .. } | Refusal::AccessDenied { .. } => {
            "create the pod again with another gres.dev/reservation, or none".into()
        }
        Refusal::NoRoom(_) if pod.traits.exclusive => {
            "the end of the pods on one node, or create the pod again without gres.dev/exclusive".into()
        }
        Refusal::NoRoom(short) | Refusal::Headroom { short, .. } if short.left > 0 => {
            format!("the end of other pods, or create the pod again with less {}", short.resource)
        }
        Refusal::PortTaken(_) if !pod.singletons.is_empty() => "the end of other pods, or create the pod again with another host port".into(),
        Refusal::NoRoom(_) | Refusal::Headroom { .. } | Refusal::PortTaken(_) | Refusal::ChannelTaken | Refusal::Neighbours => "the end of other pods".into(),
        Refusal::NoSuchNode { .. }
            if !cluster.nodes_and_templates().any(|node_info| pod.constraints().affinity.selects(&node_info.node)) =>
        {
            "create the pod again with a nodeSelector, node affinity and tolerations that some node meets"
                .into()
        }
        Refusal::NoSuchNode { partition: None } => {
            "create the pod again, asking for what one node has".into()
        }
        Refusal::NoSuchNode { .. } => "create the pod again, asking for what its partition has".into(),
        Refusal::GangTooLarge { .. } if pod.constraints().reservation.is_some() => {
            "create the gang again with fewer or smaller pods, or enlarge its reservation".into()
        }
        Refusal::GangTooLarge { .. } if pod.may_exclude_its_like() => {
            "create the gang again with fewer pods, or add nodes: a host port, IMEX channel or anti-affinity allows one pod a node or zone".into()
        }
        Refusal::GangTooLarge { .. } if pod.constraints().has_volumes => {
            "create the gang again with fewer or smaller pods, or add nodes that can reach its volumes".into()
        }
        Refusal::GangTooLarge { .. } => {
            "create the gang again with fewer or smaller pods, or add nodes".into()
        }
        Refusal::DomainsTooSmall(shortage) if shortage.is_on_no_node() => {
            "label the nodes, or create the gang again with a level or label that they have".into()
        }
        Refusal::DomainsTooSmall(_) => {
            "create the gang again with fewer pods, a wider gres.dev/topology or a smaller gres.dev/segment".into()
        }
        Refusal::Unschedulable { fellow } => {
            let name = fellow.as_ref().unwrap_or(&pod.name);
            format!("mend what the scheduler names: kubectl describe pod {name} -n {}", pod.namespace)
        }
        Refusal::NoMemoryRequest { .. } => "create the pod again with a memory request".into(),
        Refusal::Taken | Refusal::NotEmpty => "the end of the pods on one node".into(),
        Refusal::Limit(exceeded) => for_limit(cluster, exceeded, now),
        Refusal::Guarantee(beyond) => for_guarantee(pod, beyond)?,
        Refusal::BrokenUp { reservation: Some(name), .. } => {
            format!("the end of reservation {name} or of those pods, or create the pod again, smaller or shorter")
        }
        Refusal::BrokenUp { .. } => "the end of those pods, or create the pod again, smaller".into(),
        Refusal::BelowMinimum { .. } | Refusal::TierGone(_) | Refusal::PolicyGone { .. } => {
            "create the pod again, so that the present rules apply".into()
        }
        Refusal::Planned { .. }
        | Refusal::Reclaims { .. }
        | Refusal::KeptForReplacement
        | Refusal::Queued
        | Refusal::GangIncomplete { .. }
        | Refusal::GangWaits { .. }
        | Refusal::NoFreeDomain(_)
        | Refusal::OutsideDomain { .. }
        | Refusal::Outside { .. }
        | Refusal::Lacks(_)
        | Refusal::Claim(_)
        | Refusal::OutsidePartition { .. }
        | Refusal::OtherShape
        | Refusal::NoOpenNode
        | Refusal::Handover => return None,
    })
}
