//! The one order of waiting workloads: for nodes, for limits and inside a reservation.

use std::cmp::Reverse;

use super::Cluster;
use super::entitlement::Entitlement;
use super::plans::Plan;
use super::position::{Class, Position};
use crate::model::gpu::gpu_count;
use crate::model::pod::Pod;
use crate::parse::Name;
use crate::parse::time::Time;

impl Cluster {
    /// A waiting pod's place in the queue. The pods of a gang that starts whole all have the place of its oldest pod.
    pub fn position(&self, pod: &Pod, now: Time) -> Position {
        let lead = self.gangs.of(pod).and_then(|gang| gang.lead());
        let (key, pod) = match lead.zip(pod.gang.as_ref()) {
            Some((lead, membership)) => (&membership.key, &**lead),
            None => (&pod.uid, pod),
        };
        let is_front = self.plans.front.as_ref() == Some(key);
        let standing = if is_front { None } else { self.standings.get(&pod.namespace) };
        Position {
            class: self.class_of(key, pod, now),
            priority: Reverse(pod.priority),
            usage: standing.map_or(0, |standing| standing.per_share),
            user_usage: standing.and_then(|standing| standing.users.get(&pod.user)).copied().unwrap_or(0),
            age: pod.age(),
        }
    }

    /// A pod that has no turn, as it contends for one node. Evictions give it no right to room that is kept elsewhere.
    pub fn contender_on(&self, node: &str, pod: &Pod, mut position: Position) -> Contender {
        if position.class == Class::Reclaiming
            && let Some(promotion) = self.plans.reclaiming.get(self.workload_key(pod))
            && !promotion.nodes.contains(node)
        {
            position.class = promotion.elsewhere;
        }
        Contender { position, has_turn: false }
    }

    /// The key of a waiting pod's workload: that of its gang if the gang starts whole, and otherwise its own UID.
    pub fn workload_key<'a>(&self, pod: &'a Pod) -> &'a Name {
        match &pod.gang {
            Some(membership) if self.gangs.starts_whole(pod) => &membership.key,
            _ => &pod.uid,
        }
    }

    fn class_of(&self, key: &Name, pod: &Pod, now: Time) -> Class {
        if let Some(class) = self.class_in_gang(pod) {
            return class;
        }
        let named = pod.constraints().reservation.as_ref().and_then(|name| self.reservation(name));
        let is_owner = named.is_some_and(|entry| {
            entry.assignment.as_ref().is_some_and(|assignment| assignment.schedule.is_open(now))
                && entry.reservation.access.objection(pod).is_none()
        });
        if is_owner {
            return Class::Owner;
        }
        if self.plans.reclaiming.contains_key(key) {
            return Class::Reclaiming;
        }
        let class_by =
            |entitlement: &Entitlement| if entitlement.is_own() { Class::Guaranteed } else { Class::Shared };
        self.entitlements(pod, now).iter().map(class_by).min().unwrap_or(Class::Other)
    }

    /// The class of a pod that replaces a missing member of a running gang, or is such a gang's late launcher.
    pub fn class_in_gang(&self, pod: &Pod) -> Option<Class> {
        let key = pod.gang.as_ref().map(|membership| &membership.key);
        let gang = self.gangs.get(key.or(pod.constraints().grouped_with.as_ref())?)?;
        if pod.constraints().is_vacancy || (pod.gang.is_some() && gang.is_replacement(pod)) {
            return Some(Class::Completing);
        }
        (gang.holds_gpus() && gpu_count(&pod.amounts) == 0).then_some(Class::Launcher)
    }
}

/// A waiting pod, as far as it matters for whether the pod may take room that a plan keeps for others.
#[derive(Clone, Copy)]
pub struct Contender {
    pub position: Position,
    pub has_turn: bool,
}

impl Contender {
    /// Whether the pod must leave this plan its room.
    ///
    /// A turn has been given already, so it yields only to a pod that outranks it. Any other plan yields to a pod
    /// that is ahead of it or has its turn.
    pub fn is_behind(&self, plan: &Plan) -> bool {
        if plan.is_turn() {
            if self.has_turn {
                return plan.position.outranks(&self.position);
            }
            return !self.position.outranks(&plan.position);
        }
        !self.has_turn && (plan.position <= self.position || plan.position.reclaims_beside(&self.position))
    }
}
