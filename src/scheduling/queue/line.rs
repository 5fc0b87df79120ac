//! Waiting pods that differ at most in their time limit, oldest first. A gang that starts whole is a line too.
//!
//! Whatever refuses a pod also refuses a younger one of its line, unless that has a shorter time limit.

use std::collections::BTreeMap;
use std::ops::BitOrAssign;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::position::Position;
use crate::model::pod::{Age, Pod};
use crate::model::policy::pods::PodRules;
use crate::model::policy::pools::{Per, PoolKey};
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::{Name, digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineKey(pub u64);

/// A digest of all that the rules read from a waiting pod, apart from the length of its time limit, and the labels that
/// only the anti-affinity of another pod reads.
pub fn shape(cluster: &Cluster, pod: &Pod) -> u64 {
    let constraints = pod.constraints();
    let policies: Vec<_> = cluster.policies_for(pod).collect();
    // A pod that is older than a policy is spared its minimums.
    let spared = policies.iter().map(|(policy, rules)| {
        (&policy.name, !rules.minimum.is_empty() && (1..=policy.since).contains(&pod.created))
    });
    let tells_users_apart = |rules: &PodRules| {
        rules.fair_share.is_some()
            || rules
                .limits
                .as_ref()
                .is_some_and(|limits| limits.per == Per::User || !limits.top_ups.is_empty())
    };
    let user = policies.iter().any(|(_, rules)| tells_users_apart(rules)).then_some(&pod.user);
    let named = constraints.reservation.as_ref().and_then(|name| cluster.reservation(name));
    let admitted =
        named.into_iter().chain(cluster.magnetic()).map(|entry| entry.reservation.access.objection(pod));
    let claims = pod.claims.as_ref().map(|claims| format!("{:?}", (&claims.estimate, &claims.doubt)));
    digest((
        (
            &pod.namespace,
            &pod.amounts,
            pod.priority,
            pod.limit == NEVER,
            pod.grace,
            pod.traits,
            &pod.opt_ins,
            user,
        ),
        (&constraints.reservation, &constraints.needs, &constraints.wants, &constraints.tiers),
        (&constraints.affinity, constraints.ours, constraints.may_preempt, constraints.needs_unused_card),
        (
            spared.collect::<Vec<_>>(),
            admitted.collect::<Vec<_>>(),
            claims,
            &pod.host_ports,
            &pod.anti_affinity,
            constraints.diagnosis.has_neighbours_in_way,
        ),
    ))
}

/// What kept a line's pods from starting when they were last tried. It says which changes are worth another try.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Obstacles {
    /// No node had room.
    pub room: bool,
    /// A limit of `grpTres`.
    pub limit: bool,
    /// Something that can pass with time alone, such as a budget or the start of a reservation.
    pub other: bool,
    /// Room that is kept for a workload ahead.
    pub kept_room: bool,
}

impl BitOrAssign for Obstacles {
    fn bitor_assign(&mut self, more: Self) {
        self.room |= more.room;
        self.limit |= more.limit;
        self.other |= more.other;
        self.kept_room |= more.kept_room;
    }
}

/// How far a try of a line's pods has got.
#[derive(Clone, Debug, Default)]
pub struct Retry {
    /// The last pod that must wait.
    pub after: Option<Age>,
    /// Only pods with a shorter time limit than this can start.
    pub refused: Option<Seconds>,
    /// The only nodes that have changed since the last try, or `None` to try all.
    pub nodes: Option<Vec<Name>>,
}

/// Why some of a line's pods have no plan.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Unplanned {
    #[default]
    NotSought,
    /// Too many workloads ahead have one.
    OutOfReach,
    /// The search at this time found no witness. It `is_due` again if something has changed since.
    NoWitness { at: Time, is_due: bool },
}

#[derive(Debug)]
pub struct Entry {
    pub uid: Name,
    pub limit: Seconds,
}

#[derive(Debug)]
pub struct Line {
    pods: BTreeMap<Age, Entry>,
    /// How many of its pods have each time limit.
    limits: BTreeMap<Seconds, usize>,
    /// Its pods are one workload.
    pub is_gang: bool,
    /// One pod of each shape.
    pub samples: Vec<Arc<Pod>>,
    /// That of the first sample.
    pub shape: u64,
    pub pools: Vec<PoolKey>,
    /// That of its first pod.
    pub position: Position,
    pub obstacles: Obstacles,
    pub retry: Option<Retry>,
    pub unplanned: Unplanned,
    /// A limit or its reservation keeps its next gated pod from being shown.
    pub is_held_at_gate: bool,
}

impl Line {
    pub fn new(shape: u64, position: Position) -> Self {
        Self {
            pods: BTreeMap::new(),
            limits: BTreeMap::new(),
            is_gang: false,
            samples: Vec::new(),
            shape,
            pools: Vec::new(),
            position,
            obstacles: Obstacles::default(),
            retry: None,
            unplanned: Unplanned::NotSought,
            is_held_at_gate: false,
        }
    }

    pub fn len(&self) -> usize {
        self.pods.len()
    }

    pub fn uids(&self) -> impl DoubleEndedIterator<Item = &Name> {
        self.pods.values().map(|entry| &entry.uid)
    }

    pub fn has(&self, pod: &Pod) -> bool {
        self.pods.get(&pod.age()).is_some_and(|entry| entry.uid == pod.uid)
    }

    pub fn insert(&mut self, pod: &Pod) {
        self.pods.insert(pod.age(), Entry { uid: pod.uid.clone(), limit: pod.limit });
        *self.limits.entry(pod.limit).or_default() += 1;
    }

    pub fn remove(&mut self, age: Age) {
        let Some(Entry { limit, .. }) = self.pods.remove(&age) else { return };
        match self.limits.get_mut(&limit) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.limits.remove(&limit),
        }
    }

    pub fn shortest(&self) -> Seconds {
        self.limits.keys().next().copied().unwrap_or(NEVER)
    }

    pub fn has_one_limit(&self) -> bool {
        self.limits.len() <= 1
    }

    /// The pods that are younger than this age, or with `None` all.
    pub fn after(&self, age: Option<Age>) -> impl Iterator<Item = &Entry> {
        self.pods.range((age.map_or(Unbounded, Excluded), Unbounded)).map(|(_, entry)| entry)
    }

    /// The pods that are older than this age, the nearest first.
    pub fn before(&self, age: Age) -> impl Iterator<Item = (&Age, &Entry)> {
        self.pods.range(..age).rev()
    }

    /// The next pod that a retry has to look at.
    pub fn next_to_try(&self) -> Option<&Name> {
        let Retry { after, refused, .. } = self.retry.as_ref()?;
        let entry = self.after(*after).find(|entry| refused.is_none_or(|refused| entry.limit < refused))?;
        Some(&entry.uid)
    }
}
