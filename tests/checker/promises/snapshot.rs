//! The view at one instant, sorted into what the promises speak of.

use std::collections::BTreeMap;

use super::Memory;
use super::gangs::Gang;
use super::nodes::Host;
use super::workload::{Role, Workload};
use crate::checker::history::Pod;
use crate::checker::view::View;

/// A planned workload that has waited so long may count as having no usage.
const FIRM_AFTER: f64 = 600.0;

pub struct Snapshot<'s, 'a> {
    pub view: &'s View<'a>,
    pub memory: &'s Memory<'a>,
    pub at: f64,
    pub hosts: Vec<Host<'a>>,
    /// The pods that have a node.
    pub bound: Vec<&'a Pod>,
    pub gangs: Vec<Gang<'a>>,
    /// An incomplete gang is not among them.
    pub workloads: Vec<Workload<'a>>,
    pub plans: Vec<Planned<'a>>,
    /// The lost members of running gangs, whose room may be kept.
    pub lost: Vec<&'a Pod>,
    has_fair_share: bool,
}

/// One pod's published plan.
#[derive(Clone, Copy)]
pub struct Planned<'a> {
    pub pod: &'a Pod,
    /// The index of the pod's workload, unless its gang is incomplete.
    pub workload: Option<usize>,
    pub node: &'a str,
    pub start: f64,
}

impl Planned<'_> {
    /// The second of its end counts too.
    pub fn covers(&self, time: f64) -> bool {
        self.start <= time && time <= self.start + self.pod.stay()
    }
}

impl<'s, 'a> Snapshot<'s, 'a> {
    pub fn of(view: &'s View<'a>, memory: &'s Memory<'a>) -> Self {
        let mut bound = Vec::new();
        let mut workloads = Vec::new();
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for &pod in view.pods.values() {
            if pod.node.is_some() {
                bound.push(pod);
            }
            match &pod.gang {
                Some(gang) => members.entry((&pod.namespace, gang)).or_default().push(pod),
                None if pod.node.is_none() => workloads.push(Workload { pods: vec![pod], role: Role::New }),
                None => {}
            }
        }
        let gangs = Vec::from_iter(members.values().map(|pods| Gang::of(view, memory, pods)));
        workloads.extend(gangs.iter().flat_map(Gang::workloads));
        let mut plans = Vec::new();
        for plan in view.plans {
            if let Some(&pod) = view.pods.get(plan.pod.as_str()).filter(|pod| pod.node.is_none()) {
                let has_it = |workload: &Workload| workload.pods.iter().any(|own| std::ptr::eq(*own, pod));
                let workload = workloads.iter().position(has_it);
                plans.push(Planned { pod, workload, node: &plan.node, start: plan.start });
            }
        }
        let lost = Vec::from_iter(gangs.iter().flat_map(|gang| gang.lost.iter().copied()));
        Self {
            view,
            memory,
            at: view.at,
            hosts: view.nodes.keys().map(|name| Host::of(view, name, &bound, &lost)).collect(),
            bound,
            gangs,
            workloads,
            plans,
            lost,
            has_fair_share: view.policies.values().any(|policy| policy.has_fair_share),
        }
    }

    pub fn may_be_ahead(&self, one: &Workload, other: &Workload) -> bool {
        if std::ptr::eq(one, other) {
            return false;
        }
        if one.role != Role::New || one.first().named.is_some() {
            return true;
        }
        if self.may_be_guaranteed(one) || self.may_be_reclaiming(one) {
            return true;
        }
        if one.first().namespace != other.first().namespace && self.sure_guarantee(other).is_some() {
            return false;
        }
        let is_firm = || self.plan_of(one).is_some() && one.first().queued_since + FIRM_AFTER <= self.at;
        let one = one.first();
        let other = other.first();
        let is_of_another = || one.namespace != other.namespace || one.user != other.user;
        one.priority > other.priority
            || (one.priority == other.priority
                && (one.queued_since <= other.queued_since
                    || (self.has_fair_share && (is_of_another() || is_firm()))))
    }

    /// Whether pods have just been evicted for its namespace from a node of its plan. Where there are teams, that puts
    /// it ahead of them.
    fn may_be_reclaiming(&self, workload: &Workload) -> bool {
        let is_own = |plan: &&Planned| workload.pods.iter().any(|pod| std::ptr::eq(*pod, plan.pod));
        let is_cleared = |plan: &Planned| {
            let until = self.memory.cleared_for.get(&(plan.node, plan.pod.namespace.as_str()));
            until.is_some_and(|&until| self.at <= until)
        };
        !self.view.quotas.is_empty() && self.plans.iter().filter(is_own).any(is_cleared)
    }

    /// Whether the workload can run, nothing else that can may be ahead of it, and no pod overstays.
    pub fn is_first(&self, workload: &Workload<'a>) -> bool {
        let is_rival = |other: &Workload<'a>| self.may_be_ahead(other, workload) && !self.is_hopeless(other);
        self.lost.is_empty()
            && !self.workloads.iter().any(is_rival)
            && self.bound.iter().all(|pod| pod.gone_by() >= self.at)
            && self.is_funded(workload, &[])
            && !self.is_hopeless(workload)
    }

    /// The plans of the workloads that may be ahead of this one.
    pub fn plans_ahead(&self, workload: &Workload) -> Vec<Planned<'a>> {
        let is_ahead = |plan: &&Planned| {
            plan.workload.is_none_or(|index| self.may_be_ahead(&self.workloads[index], workload))
        };
        self.plans.iter().filter(is_ahead).copied().collect()
    }

    pub fn plan_of(&self, workload: &Workload) -> Option<&Planned<'a>> {
        self.plans.iter().find(|plan| std::ptr::eq(plan.pod, workload.first()))
    }

    pub fn host(&self, name: &str) -> Option<&Host<'a>> {
        self.hosts.iter().find(|host| host.name == name)
    }

    /// When a plan can count on a pod with a node to be gone. One that is overdue, or on a dead node, may stay.
    pub fn sure_end(&self, pod: &Pod) -> f64 {
        let is_reachable = pod.node.as_deref().is_some_and(|node| self.view.nodes[node].is_ready);
        if is_reachable && pod.gone_by() >= self.at { pod.gone_by() } else { f64::INFINITY }
    }

    /// Whether the checker can tell where the workload fits, and the queue owes it its promises in full.
    pub fn is_owed(&self, workload: &Workload) -> bool {
        let has_unseen = |pod: &&Pod| pod.volume.is_some() || pod.is_shy;
        let is_excused = self.is_doubted(workload) && workload.pods.iter().any(has_unseen);
        !is_excused
            && workload.role != Role::Unclear
            && workload.pods.iter().all(|pod| !pod.asks_for_more && !pod.is_ordinary)
    }

    /// Whether a failed turn may have put the workload's namespace into back-off.
    pub fn is_doubted(&self, workload: &Workload) -> bool {
        let namespace = workload.first().namespace.as_str();
        self.memory.doubted_until.get(namespace).is_some_and(|&until| self.at <= until)
    }

    /// Whether a lost member's node is gone, so that room for its replacement may be kept on any other.
    pub fn may_keep_room_anywhere(&self) -> bool {
        self.lost.iter().any(|pod| pod.node.as_deref().is_some_and(|node| !self.view.nodes[node].is_open))
    }
}
