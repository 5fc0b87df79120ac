//! The gangs that there are, and what has become of their members.
//!
//! Until the gang is *at work*, it *starts whole*: the missing pods are one workload. From then on each replacement
//! starts by itself and goes first, and until that exists a *vacancy* keeps its room. A gang that uses GPUs is at
//! work only while it holds some, so a launcher that is left alone lets no worker pass the queue.
//!
//! A run is over once the gang lacks a member that reached its time limit. Otherwise it could renew itself for ever,
//! one pod at a time and ahead of everybody.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::gpu::gpu_count;
use super::pod::{Age, Pod};
use crate::parse::Name;
use crate::parse::time::{MINUTE, NEVER, Seconds, Time};

/// How long a gang may lack a pod before its work so far is given up. A Job retries a pod within 10 minutes.
pub const TO_MEND: Seconds = 15 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    Waiting,
    /// It has a node, or we have approved one.
    Placed,
    Succeeded,
    /// It had a node, and failed or was deleted at this time.
    Lost(Time),
    /// It still has its node, but we are evicting the gang.
    Doomed,
    /// It still has its node, but its run is over.
    Outlasting,
}

#[derive(Clone, Debug)]
struct Member {
    pod: Arc<Pod>,
    state: MemberState,
    /// It has no GPUs and came when the gang had all of its pods, so it never stands in for a member that has some.
    is_late_launcher: bool,
}

impl Member {
    fn keeps_node(&self) -> bool {
        matches!(self.state, MemberState::Placed | MemberState::Outlasting)
    }
}

/// What the queue goes by. It is worked out again whenever a member changes.
#[derive(Clone, Debug, Default)]
struct Summary {
    placed: usize,
    holds_gpus: bool,
    is_at_work: bool,
    /// The most GPUs that one member has, or had when it was lost.
    largest: i64,
    missing: usize,
    /// How many pods wait, apart from those with another's scheduling gate.
    waiting: usize,
    oldest_waiting: Option<Arc<Pod>>,
    /// The age of the oldest waiting pod that the gang can do without.
    first_spare: Option<Age>,
}

/// When a pod that has a node reaches its time limit. A node's clock may be ahead of ours, so the binding counts too.
pub fn deadline(pod: &Pod) -> Time {
    let began = pod.started.into_iter().chain(pod.bound).min();
    began.unwrap_or(NEVER).saturating_add(pod.limit)
}

#[derive(Clone, Debug, Default)]
pub struct Gang {
    /// By UID.
    members: BTreeMap<Name, Member>,
    /// For each controller, how many of its members have succeeded and were then deleted.
    deleted: HashMap<Name, usize>,
    /// Since when it has had no member that waits or runs.
    idle_since: Option<Time>,
    /// When the run of its [`MemberState::Outlasting`] members ended.
    timed_out_at: Option<Time>,
    summary: Summary,
}

fn controller_of(pod: &Pod) -> Option<&Name> {
    pod.gang.as_ref()?.controller.as_ref()
}

impl Gang {
    pub fn those(&self, state: MemberState) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.members.values().filter(move |member| member.state == state).map(|member| &member.pod)
    }

    /// Those that must go if we evict one.
    pub fn on_nodes(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.members.values().filter(|member| member.keeps_node()).map(|member| &member.pod)
    }

    /// Those that count towards the gang's size.
    fn counted(&self, state: MemberState) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.those(state).filter(|pod| !self.is_late_launcher(pod))
    }

    pub fn is_late_launcher(&self, pod: &Pod) -> bool {
        self.members.get(&pod.uid).is_some_and(|member| member.is_late_launcher)
    }

    /// Whether a new pod is a late launcher, and not the replacement of a member that had no GPUs either.
    fn takes_as_launcher(&self, pod: &Pod, state: MemberState) -> bool {
        let has_gpus = |pod: &Pod| gpu_count(&pod.amounts) > 0;
        if has_gpus(pod) {
            return false;
        }
        let coming = self.those(MemberState::Waiting).filter(|fellow| has_gpus(fellow)).count();
        // While a new leader lists the pods, one that has its node may be what fills a seeming vacancy.
        let to_be_replaced = if state == MemberState::Waiting { self.vacancies().count() } else { 0 };
        let has_all_workers = (self.holds_gpus() || coming > 0) && coming + to_be_replaced >= self.missing();
        has_all_workers && self.lost().iter().all(|(_, lost)| has_gpus(lost))
    }

    /// The members that wait or run.
    pub fn live(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.those(MemberState::Waiting).chain(self.those(MemberState::Placed))
    }

    pub fn placed(&self) -> usize {
        self.summary.placed
    }

    pub fn is_running(&self) -> bool {
        self.summary.placed > 0
    }

    pub fn holds_gpus(&self) -> bool {
        self.summary.holds_gpus
    }

    pub fn is_at_work(&self) -> bool {
        self.summary.is_at_work
    }

    /// Whether this waiting pod takes the place of a missing member. One that is larger than every member does not.
    pub fn is_mended_by(&self, pod: &Pod) -> bool {
        self.is_at_work() && self.needs(pod) && gpu_count(&pod.amounts) <= self.summary.largest
    }

    /// How many more pods must get a node for the gang to be whole.
    pub fn missing(&self) -> usize {
        self.summary.missing
    }

    /// If the gang starts whole, its oldest waiting pod.
    pub fn lead(&self) -> Option<&Arc<Pod>> {
        if self.is_at_work() || self.missing() == 0 { None } else { self.summary.oldest_waiting.as_ref() }
    }

    pub fn first_spare(&self) -> Option<Age> {
        self.summary.first_spare
    }

    /// Whether this waiting pod is among the oldest, which together would make the gang whole.
    pub fn needs(&self, pod: &Pod) -> bool {
        self.missing() > 0
            && !self.is_late_launcher(pod)
            && self.summary.first_spare.is_none_or(|spare| pod.age() < spare)
    }

    /// The waiting pods that it needs.
    pub fn needed(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.those(MemberState::Waiting).filter(|pod| !pod.constraints().gated && self.needs(pod))
    }

    /// [`Self::missing`], with this pod among the waiting ones.
    ///
    /// A gang's name may be used again while the pods of an earlier run are still there. So a success counts only
    /// if the pod has the controller of a live one, or got its node after the present run began.
    pub fn missing_with(&self, pod: &Pod) -> usize {
        let live = self.live().map(Arc::as_ref).chain([pod]);
        let controllers: HashSet<_> = live.clone().filter_map(controller_of).collect();
        let is_of_this_run = |pod: &Pod| controller_of(pod).is_some_and(|uid| controllers.contains(uid));
        let siblings = self.members.values().map(|member| &*member.pod).filter(|pod| is_of_this_run(pod));
        let began = live.chain(siblings).map(|pod| pod.age().created).min().unwrap_or(NEVER);
        let counts = |pod: &&Arc<Pod>| is_of_this_run(pod) || pod.bound.is_some_and(|bound| bound >= began);
        let succeeded = self.counted(MemberState::Succeeded).filter(counts).count();
        let deleted: usize = controllers.iter().filter_map(|&uid| self.deleted.get(uid)).sum();
        let size = pod.gang.as_ref().map_or(0, |membership| membership.size);
        size.saturating_sub(succeeded + deleted + self.counted(MemberState::Placed).count())
    }

    /// The members that this run has lost and not yet replaced on a node, the latest first, each with the time.
    pub fn losses(&self) -> Vec<(Time, &Arc<Pod>)> {
        let began = self.those(MemberState::Placed).filter_map(|pod| pod.bound).min().unwrap_or(NEVER);
        let mut losses = self.lost();
        // A pod whose time limit and grace period were over by then is of an earlier run, however late we heard of its end.
        losses.retain(|&(at, pod)| began <= at && began < deadline(pod).saturating_add(pod.grace));
        losses.truncate(self.missing());
        losses
    }

    /// The lost members for which no replacement waits yet.
    pub fn vacancies(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let unfilled =
            if self.is_at_work() { self.missing().saturating_sub(self.summary.waiting) } else { 0 };
        self.losses().into_iter().take(unfilled).map(|(_, pod)| pod)
    }

    /// The time from which a replacement would come too late: a fellow has ended, or the gang has been given up.
    pub fn too_late_at(&self) -> Time {
        let ends = self.those(MemberState::Placed).map(|pod| deadline(pod));
        let given_up = self.losses().into_iter().map(|(at, _)| at + TO_MEND);
        ends.chain(given_up).min().unwrap_or(NEVER)
    }

    /// When the members that outlast their run are evicted, unless their own time limit ends them first.
    pub fn outlasting_until(&self) -> Option<Time> {
        Some(self.timed_out_at? + TO_MEND)
    }

    /// The latest first.
    fn lost(&self) -> Vec<(Time, &Arc<Pod>)> {
        let mut lost = Vec::new();
        for Member { pod, state, .. } in self.members.values().filter(|member| !member.is_late_launcher) {
            if let MemberState::Lost(at) = state {
                lost.push((*at, pod));
            }
        }
        lost.sort_by_key(|&(at, _)| std::cmp::Reverse(at));
        lost
    }

    /// Works out afresh whether the run is over, so that the order in which a new leader lists the pods does not matter.
    fn review(&mut self) {
        for member in self.members.values_mut().filter(|member| member.state == MemberState::Outlasting) {
            member.state = MemberState::Placed;
        }
        self.summarise();
        let time_outs = self.time_outs();
        self.timed_out_at = time_outs.iter().min().copied();
        let Some(&latest) = time_outs.iter().max() else { return };
        let has_run_on_gpus = self.summary.largest > 0;
        for member in self.members.values_mut().filter(|member| member.state == MemberState::Placed) {
            // A launcher lets no worker pass the queue, so it may stay for the next run.
            let is_worker = !has_run_on_gpus || gpu_count(&member.pod.amounts) > 0;
            if is_worker && member.pod.bound.is_some_and(|bound| bound < latest) {
                member.state = MemberState::Outlasting;
            }
        }
        self.summarise();
    }

    /// The times of the losses that came once a time limit was reached: the lost pod's own, or that of a fellow that
    /// is slow to stop.
    fn time_outs(&self) -> Vec<Time> {
        let first_deadline =
            self.counted(MemberState::Placed).map(|pod| deadline(pod)).min().unwrap_or(NEVER);
        let losses = self.losses().into_iter();
        losses.filter(|(at, pod)| deadline(pod).min(first_deadline) <= *at).map(|(at, _)| at).collect()
    }

    fn summarise(&mut self) {
        let missing = self.live().next().map_or(0, |pod| self.missing_with(pod));
        let ungated = self.those(MemberState::Waiting).filter(|pod| !pod.constraints().gated);
        let mut waiting: Vec<_> = ungated.clone().filter(|pod| !self.is_late_launcher(pod)).collect();
        let has_spare = missing > 0 && waiting.len() > missing;
        let placed = self.those(MemberState::Placed).count();
        let holds_gpus = self.those(MemberState::Placed).any(|pod| gpu_count(&pod.amounts) > 0);
        let uses_gpus = self.members.values().any(|member| gpu_count(&member.pod.amounts) > 0);
        let have_run = self.members.values().filter(|member| member.state != MemberState::Waiting);
        let summary = Summary {
            placed,
            holds_gpus,
            is_at_work: holds_gpus || (placed > 0 && !uses_gpus),
            largest: have_run.map(|member| gpu_count(&member.pod.amounts)).max().unwrap_or(0),
            missing,
            waiting: waiting.len(),
            first_spare: has_spare
                .then(|| waiting.select_nth_unstable_by_key(missing, |pod| pod.age()).1.age()),
            oldest_waiting: ungated.min_by_key(|pod| pod.age()).cloned(),
        };
        self.summary = summary;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Gangs {
    /// By [`Membership::key`](super::pod::gang::Membership::key).
    by_key: BTreeMap<Name, Gang>,
    /// Each member's gang, by UID.
    keys: HashMap<Name, Name>,
    /// The keys of the gangs that have changed since the queue last looked.
    pub changed: BTreeSet<Name>,
}

impl Gangs {
    pub fn get(&self, key: &str) -> Option<&Gang> {
        self.by_key.get(key)
    }

    pub fn of(&self, pod: &Pod) -> Option<&Gang> {
        self.get(&pod.gang.as_ref()?.key)
    }

    /// Whether the pod can start only together with its fellows.
    pub fn starts_whole(&self, pod: &Pod) -> bool {
        self.of(pod).is_some_and(|gang| gang.lead().is_some())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Gang)> {
        self.by_key.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    pub fn member_uids(&self) -> impl Iterator<Item = &Name> {
        self.keys.keys()
    }

    fn member(&self, uid: &str) -> Option<&Member> {
        self.by_key.get(self.keys.get(uid)?)?.members.get(uid)
    }

    /// Notes what has become of a pod, if it belongs to a gang.
    pub fn set(&mut self, pod: &Arc<Pod>, state: MemberState) {
        let Some(membership) = &pod.gang else { return };
        let state = match (self.member(&pod.uid).map(|member| member.state), state) {
            (Some(MemberState::Doomed), MemberState::Placed) => MemberState::Doomed,
            (Some(MemberState::Doomed), MemberState::Lost(_)) => return self.remove(&pod.uid),
            (Some(MemberState::Lost(_)), MemberState::Lost(_)) => return,
            // A loss on a dead node dates from the node's failure, but a fellow that has joined since is of its run.
            (Some(MemberState::Placed), MemberState::Lost(at)) => {
                let fellows = self.of(pod).into_iter().flat_map(|gang| gang.those(MemberState::Placed));
                MemberState::Lost(fellows.filter_map(|fellow| fellow.bound).fold(at, Time::max))
            }
            _ => state,
        };
        self.keys.insert(pod.uid.clone(), membership.key.clone());
        let gang = self.by_key.entry(membership.key.clone()).or_default();
        let is_late_launcher = match gang.members.get(&pod.uid) {
            Some(member) => member.is_late_launcher,
            None => gang.takes_as_launcher(pod, state),
        };
        gang.members.insert(pod.uid.clone(), Member { pod: pod.clone(), state, is_late_launcher });
        // A gang that fails again and again remembers no more losses than it has pods.
        let forgotten =
            Vec::from_iter(gang.lost().iter().skip(membership.size).map(|(_, pod)| pod.uid.clone()));
        for uid in forgotten {
            gang.members.remove(&uid);
            self.keys.remove(&uid);
        }
        gang.review();
        self.changed.insert(membership.key.clone());
    }

    /// Notes that a pod is being deleted or is gone, as of the time `at`.
    pub fn note_gone(&mut self, uid: &str, at: Time) {
        let Some(Member { pod, state, is_late_launcher }) = self.member(uid).cloned() else { return };
        match state {
            MemberState::Placed | MemberState::Outlasting => self.set(&pod, MemberState::Lost(at)),
            // A launcher is known as one while it runs and once it has ended, but leaves no loss or success behind.
            _ if is_late_launcher => self.remove(uid),
            MemberState::Lost(_) => {}
            MemberState::Waiting | MemberState::Doomed => self.remove(uid),
            // Its controller will not replace it, so its success must outlive the pod.
            MemberState::Succeeded => {
                let gang = self.keys.get(uid).and_then(|key| self.by_key.get_mut(key));
                if let Some((gang, controller)) = gang.zip(controller_of(&pod)) {
                    *gang.deleted.entry(controller.clone()).or_default() += 1;
                }
                self.remove(uid);
            }
        }
    }

    /// Notes that we have evicted this pod. A gang goes whole, so the others that have nodes must follow.
    pub fn note_evicted(&mut self, uid: &str) {
        let is_first = self.member(uid).is_some_and(|member| member.state != MemberState::Doomed);
        let gang = self.keys.get(uid).and_then(|key| self.by_key.get_mut(key));
        // By the time that the others follow, the first may have a replacement, which is not to go too.
        if is_first && let Some(gang) = gang {
            for member in gang.members.values_mut().filter(|member| member.keeps_node()) {
                member.state = MemberState::Doomed;
            }
        }
        self.remove(uid);
    }

    fn remove(&mut self, uid: &str) {
        let Some(key) = self.keys.remove(uid) else { return };
        if let Some(gang) = self.by_key.get_mut(&key) {
            gang.members.remove(uid);
            gang.review();
            if gang.members.is_empty() && gang.deleted.is_empty() {
                self.by_key.remove(&key);
            }
        }
        self.changed.insert(key);
    }

    /// Forgets the lost and the deleted members of the gangs that are over.
    pub fn forget_idle(&mut self, now: Time) {
        self.by_key.retain(|_, gang| {
            let is_idle = gang.on_nodes().next().is_none() && gang.summary.waiting == 0;
            gang.idle_since = is_idle.then(|| gang.idle_since.unwrap_or(now));
            if gang.idle_since.take_if(|since| *since + TO_MEND < now).is_some() {
                gang.deleted.clear();
                let is_lost = |_: &Name, member: &mut Member| matches!(member.state, MemberState::Lost(_));
                for (uid, _) in gang.members.extract_if(.., is_lost) {
                    self.keys.remove(&uid);
                }
            }
            !(gang.members.is_empty() && gang.deleted.is_empty())
        });
    }
}
