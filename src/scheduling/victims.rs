//! Which pods go first when some must be evicted: of the lowest class, those that lose the least work.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::timed_pod::TimedPod;
use crate::model::gangs::Gang;
use crate::model::gpu::gpu_count;
use crate::model::pod::Pod;
use crate::model::resource_list::{ALL_SLOTS, PODS, ResourceList};
use crate::model::teams::stake::Stake;
use crate::model::teams::tree::ROOT;
use crate::parse::Name;
use crate::parse::time::{MINUTE, Seconds, Time};

/// The pods whose eviction a PodDisruptionBudget has refused, by UID. Pods that are otherwise equal to them
/// are evicted first.
pub type PdbProtected = HashSet<Name>;

pub const CRITICAL_CLASSES: [&str; 2] = ["system-node-critical", "system-cluster-critical"];

/// Even a pod that has only just started loses this much, since it must start again.
const RESTART: Seconds = MINUTE;
/// Each victim is chosen among at most so many of the cheapest candidates.
const CONSIDERED: usize = 128;

/// The text that we sign to record that an administrator made this DaemonSet.
pub fn vouched_text(namespace: &str, name: &str) -> String {
    format!("DaemonSet {namespace}/{name}")
}

/// The order of eviction. The lowest is evicted first, and the fields are compared in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::struct_excessive_bools, reason = "each is a key of the order")]
pub struct Class {
    /// False for a pod whose own reservation ends by the time that the room is needed.
    stays_anyway: bool,
    is_owner: bool,
    is_not_preemptible: bool,
    /// It would be within a guarantee when it waits again, and would evict another pod in turn.
    pub would_reclaim: bool,
    priority: i32,
    has_disruption_budget: bool,
}

impl Class {
    pub fn of(timed: &TimedPod, at: Time, pdb_protected: &PdbProtected) -> Self {
        Self {
            stays_anyway: timed.due > at,
            is_owner: timed.owner_of.is_some(),
            is_not_preemptible: !timed.pod.traits.preemptible,
            would_reclaim: false,
            priority: timed.pod.priority,
            has_disruption_budget: pdb_protected.contains(&timed.pod.uid),
        }
    }

    /// The class of a pod that is in a reservation's way. No guarantee protects it, but borrowers go before it.
    pub fn before_hold(cluster: &Cluster, timed: &TimedPod, at: Time, pdb_protected: &PdbProtected) -> Self {
        let is_needed = |stake: Stake| {
            let held = cluster.teams.sums.held.get(stake.team(), stake.stock).all;
            stake.team() != ROOT && held <= cluster.teams.tree.teams[stake.team()].guarantee[stake.stock]
        };
        let mut stakes = cluster.stakes_on(timed.pod, timed.pod.node.as_deref().unwrap_or_default(), at);
        let would_reclaim = timed.owner_of.is_none() && stakes.next().is_some_and(is_needed);
        Self { would_reclaim, ..Self::of(timed, at, pdb_protected) }
    }
}

/// The pod, and the other running pods of its gang. They are evicted together.
pub fn with_its_gang<'a>(
    cluster: &'a Cluster,
    pod: &'a Arc<Pod>,
) -> impl Iterator<Item = &'a Arc<Pod>> + Clone {
    let members = cluster.gangs.of(pod).into_iter().flat_map(Gang::on_nodes);
    [pod].into_iter().chain(members.filter(|member| member.uid != pod.uid))
}

/// The GPU-seconds that are lost if this pod and its gang are evicted at this time. A pod without GPUs counts as having
/// one. Each pod costs a little besides, so that one large victim goes rather than several small ones of its age.
pub fn lost_work(cluster: &Cluster, pod: &Arc<Pod>, at: Time) -> i128 {
    let of_one = |pod: &Arc<Pod>| {
        let ran_for = (at - pod.started.unwrap_or(at)).max(0);
        i128::from(gpu_count(&pod.amounts).max(1)) * i128::from(ran_for + RESTART) + i128::from(RESTART)
    };
    with_its_gang(cluster, pod).map(of_one).sum()
}

/// What it costs to evict some pods. Where several nodes would do, those of least cost are cleared. The fields are
/// compared in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    owners: usize,
    with_disruption_budget: usize,
    has_unpreemptible: bool,
    has_reclaimer: bool,
    highest_priority: Option<i32>,
    work: i128,
}

impl Cost {
    pub fn with(self, class: Class, work: i128) -> Self {
        self.plus(Self {
            owners: class.is_owner.into(),
            with_disruption_budget: class.has_disruption_budget.into(),
            has_unpreemptible: class.is_not_preemptible,
            has_reclaimer: class.would_reclaim,
            highest_priority: Some(class.priority),
            work,
        })
    }

    /// The cost of two sets of victims together.
    pub fn plus(self, other: Self) -> Self {
        Self {
            owners: self.owners + other.owners,
            with_disruption_budget: self.with_disruption_budget + other.with_disruption_budget,
            has_unpreemptible: self.has_unpreemptible || other.has_unpreemptible,
            has_reclaimer: self.has_reclaimer || other.has_reclaimer,
            highest_priority: self.highest_priority.max(other.highest_priority),
            work: self.work + other.work,
        }
    }

    /// What has been added to an `earlier` cost.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            owners: self.owners - earlier.owners,
            with_disruption_budget: self.with_disruption_budget - earlier.with_disruption_budget,
            work: self.work - earlier.work,
            ..self
        }
    }

    /// The same with so many `times` the lost work.
    pub fn with_work_times(self, times: i128) -> Self {
        Self { work: self.work * times, ..self }
    }
}

/// A pod or a gang that may be evicted.
pub struct Candidate<T> {
    pub victim: T,
    pub class: Class,
    pub work: i128,
    /// What its eviction frees of each amount that is needed.
    pub frees: Vec<i64>,
}

/// The candidates to evict, or `None` if all of them together are too few. They must free what is `needed`, and be
/// `enough` in any other way.
///
/// A class is used up before the next is touched. Within a class, the candidates that free the most for their work are
/// taken one by one, unless a single other one would finish the job for less. Nobody is chosen who could be spared.
pub fn choose<T: Copy>(
    mut candidates: Vec<Candidate<T>>,
    needed: &[i64],
    enough: impl Fn(&[T]) -> bool,
) -> Option<Vec<T>> {
    candidates.sort_by_key(|candidate| (candidate.class, candidate.work));
    let chooser = Chooser { candidates: &candidates, needed, enough: &enough };
    let mut untried: Vec<_> = (0..candidates.len()).collect();
    if !chooser.suffices(&untried, &chooser.lacking_after(&untried)) {
        return None;
    }
    let mut chosen = Vec::new();
    let mut lacking = needed.to_vec();
    if chooser.suffices(&chosen, &lacking) {
        return Some(Vec::new());
    }
    let mut solutions = Vec::new();
    while let Some(&first) = untried.first() {
        let class = candidates[first].class;
        let mut equals =
            untried.iter().take(CONSIDERED).take_while(|&&index| candidates[index].class == class).count();
        if let Some(finisher) =
            untried[..equals].iter().position(|&index| chooser.finishes(&chosen, &lacking, index))
        {
            solutions.push(chooser.spare_needless([&chosen[..], &[untried[finisher]]].concat()));
            // Only cheaper candidates could still do better together.
            untried.truncate(finisher);
            equals = finisher;
        }
        let Some(best) = (0..equals).min_by_key(|&at| Reverse(chooser.value(untried[at], &lacking))) else {
            break;
        };
        let index = untried.remove(best);
        chooser.take_off(&mut lacking, index, 1);
        chosen.push(index);
    }
    let work = |solution: &Vec<usize>| solution.iter().map(|&index| candidates[index].work).sum::<i128>();
    let cheapest = solutions.into_iter().min_by_key(work)?;
    Some(chooser.victims(&cheapest))
}

/// The arithmetic of [`choose`], which knows the candidates by their indexes.
struct Chooser<'a, T> {
    candidates: &'a [Candidate<T>],
    needed: &'a [i64],
    enough: &'a dyn Fn(&[T]) -> bool,
}

impl<T: Copy> Chooser<'_, T> {
    fn victims(&self, chosen: &[usize]) -> Vec<T> {
        chosen.iter().map(|&index| self.candidates[index].victim).collect()
    }

    /// Takes what a candidate frees off what is lacking, or with a `sign` of -1 puts it back.
    fn take_off(&self, lacking: &mut [i64], index: usize, sign: i64) {
        for (lacking, freed) in lacking.iter_mut().zip(&self.candidates[index].frees) {
            *lacking = lacking.saturating_sub(sign * freed);
        }
    }

    fn lacking_after(&self, chosen: &[usize]) -> Vec<i64> {
        let mut lacking = self.needed.to_vec();
        for &index in chosen {
            self.take_off(&mut lacking, index, 1);
        }
        lacking
    }

    fn suffices(&self, chosen: &[usize], lacking: &[i64]) -> bool {
        lacking.iter().all(|&amount| amount <= 0) && (self.enough)(&self.victims(chosen))
    }

    fn finishes(&self, chosen: &[usize], lacking: &[i64], index: usize) -> bool {
        lacking.iter().zip(&self.candidates[index].frees).all(|(lacking, freed)| freed >= lacking)
            && (self.enough)(&self.victims(&[chosen, &[index]].concat()))
    }

    /// The part of what is lacking that a candidate frees, for each GPU-second that it loses.
    fn value(&self, index: usize, lacking: &[i64]) -> i128 {
        const PRECISION: i128 = 1 << 60;
        let Candidate { frees, work, .. } = &self.candidates[index];
        let short = lacking.iter().zip(frees).filter(|(lacking, _)| **lacking > 0);
        let parts =
            short.map(|(lacking, freed)| i128::from(*freed.min(lacking)) * PRECISION / i128::from(*lacking));
        parts.sum::<i128>() / (work + 1)
    }

    /// Leaves out each victim that the others make needless, the dearest first.
    fn spare_needless(&self, mut chosen: Vec<usize>) -> Vec<usize> {
        chosen.sort_unstable();
        let mut lacking = self.lacking_after(&chosen);
        for at in (0..chosen.len()).rev() {
            let spared = chosen.remove(at);
            self.take_off(&mut lacking, spared, -1);
            if !self.suffices(&chosen, &lacking) {
                self.take_off(&mut lacking, spared, 1);
                chosen.insert(at, spared);
            }
        }
        chosen
    }
}

/// [`choose`] for pods that must have left by the time `at`.
pub fn choose_pods<'a>(
    cluster: &Cluster,
    mut pods: Vec<TimedPod<'a>>,
    at: Time,
    needed: &ResourceList,
    pdb_protected: &PdbProtected,
    enough: impl Fn(&[TimedPod<'a>]) -> bool,
) -> Option<Vec<TimedPod<'a>>> {
    pods.sort_by_key(|timed| youngest_first(timed.pod));
    let candidate = |timed: TimedPod<'a>| {
        let pod = timed.pod;
        let freed = |resource: &str| {
            if pod.traits.exclusive && resource == PODS { ALL_SLOTS } else { pod.amounts.get(resource) }
        };
        Candidate {
            victim: timed,
            class: Class::before_hold(cluster, &timed, at, pdb_protected),
            work: lost_work(cluster, pod, at),
            frees: needed.iter().map(|(resource, _)| freed(resource)).collect(),
        }
    };
    let amounts: Vec<_> = needed.iter().map(|(_, amount)| amount).collect();
    choose(pods.into_iter().map(candidate).collect(), &amounts, enough)
}

/// A sort key that decides between victims that lose equally much.
pub fn youngest_first(pod: &Pod) -> impl Ord + use<'_> {
    Reverse((pod.started, pod.created, &pod.name))
}
