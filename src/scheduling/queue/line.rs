//! A line has the waiting pods that differ at most in their time limit, oldest first. A gang that starts whole is a
//! line too.
//!
//! Whatever refuses a pod also refuses the younger pods of its line, except those with a shorter time limit.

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
use crate::scheduling::refusal::Refusal;

/// A digest of what the pods of a line have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LineKey(pub u64);

/// A digest of all that the rules read from a waiting pod, so pods of the same shape are treated alike. Two things
/// are left out: the length of the time limit, and the labels that only the anti-affinity of another pod reads.
pub fn shape(cluster: &Cluster, pod: &Pod) -> u64 {
    let constraints = pod.constraints();
    let policies: Vec<_> = cluster.policies_for(pod).collect();
    // A pod that is older than a policy is spared its minimums.
    let spared = policies.iter().map(|(policy, rules)| {
        (&policy.name, !rules.minimum.is_empty() && (1..=policy.since).contains(&pod.created))
    });
    let does_user_matter = policies.iter().any(|(_, rules)| tells_users_apart(rules));
    let user = if does_user_matter { Some(&pod.user) } else { None };
    let named = constraints.reservation.as_ref().and_then(|name| cluster.reservation(name));
    let joinable = named.into_iter().chain(cluster.magnetic());
    let objections = joinable.map(|entry| entry.reservation.access.objection(pod));
    let claims =
        pod.claims.as_ref().map(|claims| format!("{:?}", (&claims.estimate, &claims.why_uncountable)));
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
            objections.collect::<Vec<_>>(),
            claims,
            &pod.singletons,
            &pod.anti_affinity,
            constraints.diagnosis.has_neighbours_in_way,
            pod.gang.as_ref().map(|membership| (&membership.locality, &membership.shared_labels)),
        ),
    ))
}

fn tells_users_apart(rules: &PodRules) -> bool {
    let limits = rules.limits.as_ref();
    rules.fair_share.is_some()
        || limits.is_some_and(|limits| limits.per == Per::User || !limits.top_ups.is_empty())
}

/// What kept a line's pods from starting when they were last tried. It says which changes are worth another try.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "any of the obstacles can come together")]
pub struct Obstacles {
    /// No node had room.
    pub room: bool,
    /// A limit of `grpTres`.
    pub limit: bool,
    /// The guarantees of other teams.
    pub guarantee: bool,
    /// Any other obstacle, such as a budget or a reservation that has not started. No event tells us when it ends, so
    /// the line is tried again each second.
    pub needs_polling: bool,
    /// Room that is kept for a workload ahead.
    pub kept_room: bool,
    /// A node has room now, but a reservation holds it for later.
    pub later_hold: bool,
}

impl Obstacles {
    /// The obstacles that a refusal stands for, if it is the same on every node.
    pub fn of(refusal: &Refusal) -> Self {
        match refusal {
            Refusal::Limit(exceeded) => {
                let limit = exceeded.is_at_once();
                Self { limit, needs_polling: !limit, kept_room: exceeded.is_behind(), ..Self::default() }
            }
            Refusal::Guarantee(beyond) => {
                Self { guarantee: true, kept_room: beyond.is_behind, ..Self::default() }
            }
            _ => Self { needs_polling: true, ..Self::default() },
        }
    }
}

impl BitOrAssign for Obstacles {
    fn bitor_assign(&mut self, more: Self) {
        self.room |= more.room;
        self.limit |= more.limit;
        self.guarantee |= more.guarantee;
        self.needs_polling |= more.needs_polling;
        self.kept_room |= more.kept_room;
        self.later_hold |= more.later_hold;
    }
}

/// How far a try of a line's pods has got.
#[derive(Clone, Debug, Default)]
pub struct Retry {
    /// This pod and all older pods of the line must wait, so the retry goes on after it.
    pub after: Option<Age>,
    /// Only pods with a shorter time limit than this can start.
    pub shorter_than: Option<Seconds>,
    /// The only nodes that have changed since the last try, or `None` to try all.
    pub nodes: Option<Vec<Name>>,
}

/// Why some of a line's pods have no plan.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Unplanned {
    #[default]
    NotSought,
    /// Too many workloads ahead have a plan.
    OutOfReach,
    /// The search at this time found no witness. Another search `is_due` if something has changed since.
    NoWitness { at: Time, is_due: bool },
}

/// A pod in a line.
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
    /// The shape of the first sample.
    pub shape: u64,
    /// The pools that the samples count in.
    pub pools: Vec<PoolKey>,
    /// The position of the line's oldest pod.
    pub position: Position,
    pub obstacles: Obstacles,
    /// The try of the line's pods that is under way, if any.
    pub retry: Option<Retry>,
    pub unplanned: Unplanned,
    /// The line's next gated pod must stay behind the gate, because of a limit or its reservation.
    pub is_held_at_gate: bool,
    /// The cluster's revision when the line was last reviewed for the guarantees.
    pub reviewed_revision: u64,
    /// Its gang has given up the domain that it wanted for a time.
    pub is_widened: bool,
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
            reviewed_revision: 0,
            is_widened: false,
        }
    }

    pub fn len(&self) -> usize {
        self.pods.len()
    }

    pub fn uids(&self) -> impl DoubleEndedIterator<Item = &Name> {
        self.pods.values().map(|entry| &entry.uid)
    }

    /// One of the line's pods, to stand for all of them.
    pub fn sample(&self) -> &Arc<Pod> {
        &self.samples[0]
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
            _ => {
                self.limits.remove(&limit);
            }
        }
    }

    pub fn shortest_limit(&self) -> Seconds {
        self.limits.keys().next().copied().unwrap_or(NEVER)
    }

    pub fn has_one_limit(&self) -> bool {
        self.limits.len() <= 1
    }

    /// When its gang gives up the domain that it wants for a time, if it has yet to.
    pub fn widens_at(&self) -> Option<Time> {
        if !self.is_gang || self.is_widened {
            return None;
        }
        let locality = self.samples.iter().find_map(|pod| pod.locality())?;
        let at = self.position.age.created.saturating_add(locality.patience());
        if at == NEVER { None } else { Some(at) }
    }

    pub fn takes_wider_domain(&self, now: Time) -> bool {
        self.is_widened || self.widens_at().is_some_and(|at| at <= now)
    }

    /// Whether a search for a plan has been put off.
    pub fn is_search_due(&self) -> bool {
        matches!(self.unplanned, Unplanned::NoWitness { is_due: true, .. })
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
        let retry = self.retry.as_ref()?;
        let is_short_enough = |entry: &&Entry| retry.shorter_than.is_none_or(|limit| entry.limit < limit);
        let entry = self.after(retry.after).find(is_short_enough)?;
        Some(&entry.uid)
    }
}
