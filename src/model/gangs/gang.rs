//! One gang: its members, how many it lacks, and whether its run is over.
//!
//! Until the gang is *at work*, it *starts whole*: the missing pods are one workload. From then on each
//! replacement starts by itself and goes first, and until the replacement exists a *vacancy* keeps its room. A
//! gang that uses GPUs is at work only while it holds some, so a launcher that is left alone lets no worker pass
//! the queue.
//!
//! A run is over once the gang lacks a member that reached its time limit. Otherwise the gang could renew itself
//! for ever, one pod at a time and ahead of everybody.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::member::{Member, MemberState, deadline};
use crate::model::gpu::gpu_count;
use crate::model::pod::{Age, Pod};
use crate::parse::Name;
use crate::parse::time::{MINUTE, NEVER, Seconds, Time};

/// How long a gang may lack a pod before its work so far is given up. A Job retries a pod within 10 minutes.
pub const TIME_TO_REPLACE: Seconds = 15 * MINUTE;

/// The facts about a gang that the queue asks for. They are worked out again whenever a member changes.
#[derive(Clone, Debug, Default)]
struct Summary {
    placed: usize,
    holds_gpus: bool,
    is_at_work: bool,
    /// The most GPUs that one member has, or had when it was lost.
    most_gpus: i64,
    missing: usize,
    /// How many pods wait, apart from late launchers and pods with a scheduling gate that is not ours.
    waiting: usize,
    oldest_waiting: Option<Arc<Pod>>,
    /// The age of the oldest waiting pod that the gang can do without.
    first_spare: Option<Age>,
    /// Of the waiting pods that the gang needs, the one with the most GPUs, and the GPUs of them all.
    largest_needed: Option<Arc<Pod>>,
    needed_gpus: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Gang {
    /// By UID.
    members: BTreeMap<Name, Member>,
    /// For each controller, how many of its members have succeeded and were then deleted.
    deleted: HashMap<Name, usize>,
    /// Since when the gang has had no member that waits or runs.
    idle_since: Option<Time>,
    /// When the run of its [`MemberState::Outlasting`] members ended.
    timed_out_at: Option<Time>,
    /// When we last began to evict it.
    evicted_at: Option<Time>,
    summary: Summary,
}

fn controller_of(pod: &Pod) -> Option<&Name> {
    pod.gang.as_ref()?.controller.as_ref()
}

fn has_gpus(pod: &Pod) -> bool {
    gpu_count(&pod.amounts) > 0
}

fn is_marked(pod: &Pod) -> bool {
    pod.gang.as_ref().is_some_and(|membership| membership.is_marked)
}

/// Whether the pod is of the run that we began to evict at this time. Times have only whole seconds, so within that
/// second it takes the pod's own mark to tell it from a pod of the next run.
fn is_of_run_evicted_at(pod: &Pod, at: Time) -> bool {
    pod.bound.is_some_and(|bound| bound < at || (bound == at && is_marked(pod)))
}

impl Gang {
    /// The members that are in this state.
    pub fn in_state(&self, state: MemberState) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.members.values().filter(move |member| member.state == state).map(|member| &member.pod)
    }

    /// The members that must all go if we evict any of them.
    pub fn on_nodes(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.members.values().filter(|member| member.keeps_node()).map(|member| &member.pod)
    }

    /// The members in this state that count towards the gang's size.
    fn counted(&self, state: MemberState) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.in_state(state).filter(|pod| !self.is_late_launcher(pod))
    }

    /// Whether this member has no GPUs, and came when the gang already had all of its pods.
    pub fn is_late_launcher(&self, pod: &Pod) -> bool {
        self.members.get(&pod.uid).is_some_and(|member| member.is_late_launcher)
    }

    /// Whether a new pod is a late launcher, and not the replacement of a member that had no GPUs either.
    fn joins_as_late_launcher(&self, pod: &Pod, state: MemberState) -> bool {
        if has_gpus(pod) {
            return false;
        }
        let waiting_workers = self.in_state(MemberState::Waiting).filter(|member| has_gpus(member)).count();
        // While a new leader lists the pods, a pod that has its node may be the one that fills a seeming vacancy.
        let to_be_replaced = if state == MemberState::Waiting { self.vacancies().count() } else { 0 };
        let has_all_workers =
            (self.holds_gpus() || waiting_workers > 0) && waiting_workers + to_be_replaced >= self.missing();
        has_all_workers && self.lost().iter().all(|(_, lost)| has_gpus(lost))
    }

    /// The members that wait or run.
    pub fn live(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.in_state(MemberState::Waiting).chain(self.in_state(MemberState::Placed))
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

    /// Whether this waiting pod takes the place of a missing member. A pod with more GPUs than any member has
    /// had does not.
    pub fn is_replacement(&self, pod: &Pod) -> bool {
        self.is_at_work() && self.needs(pod) && gpu_count(&pod.amounts) <= self.summary.most_gpus
    }

    /// How many more pods must get a node for the gang to be whole.
    pub fn missing(&self) -> usize {
        self.summary.missing
    }

    /// If the gang starts whole, its oldest waiting pod.
    pub fn lead(&self) -> Option<&Arc<Pod>> {
        if self.is_at_work() || self.missing() == 0 { None } else { self.summary.oldest_waiting.as_ref() }
    }

    pub fn largest_needed(&self) -> Option<&Arc<Pod>> {
        self.summary.largest_needed.as_ref()
    }

    pub fn needed_gpus(&self) -> i64 {
        self.summary.needed_gpus
    }

    /// The age of the oldest waiting pod that the gang can do without.
    pub fn first_spare(&self) -> Option<Age> {
        self.summary.first_spare
    }

    /// Whether this waiting pod is among the oldest, which together would make the gang whole.
    pub fn needs(&self, pod: &Pod) -> bool {
        self.missing() > 0
            && !self.is_late_launcher(pod)
            && self.summary.first_spare.is_none_or(|spare| pod.age() < spare)
    }

    /// The waiting pods that the gang needs.
    pub fn needed(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.in_state(MemberState::Waiting).filter(|pod| !pod.constraints().gated && self.needs(pod))
    }

    /// [`Self::missing`], with this pod among the waiting ones.
    ///
    /// A gang's name may be used again while the pods of an earlier run are still there. So a pod that has
    /// succeeded counts only if it has the controller of a live pod, or got its node after the present run began.
    pub fn missing_with(&self, pod: &Pod) -> usize {
        let live = self.live().map(Arc::as_ref).chain([pod]);
        let controllers: HashSet<_> = live.clone().filter_map(controller_of).collect();
        let has_live_controller = |pod: &Pod| controller_of(pod).is_some_and(|uid| controllers.contains(uid));
        let siblings =
            self.members.values().map(|member| &*member.pod).filter(|pod| has_live_controller(pod));
        let run_began = live.chain(siblings).map(|pod| pod.age().created).min().unwrap_or(NEVER);
        let is_of_this_run =
            |pod: &Pod| has_live_controller(pod) || pod.bound.is_some_and(|bound| bound >= run_began);

        let succeeded = self.counted(MemberState::Succeeded).filter(|pod| is_of_this_run(pod)).count();
        let deleted: usize = controllers.iter().filter_map(|&uid| self.deleted.get(uid)).sum();
        let placed = self.counted(MemberState::Placed).count();
        let size = pod.gang.as_ref().map_or(0, |membership| membership.size);
        size.saturating_sub(succeeded + deleted + placed)
    }

    /// The members that this run has lost and not yet replaced on a node, the latest first. Each comes with
    /// the time of its loss.
    pub fn losses(&self) -> Vec<(Time, &Arc<Pod>)> {
        let run_began = self.in_state(MemberState::Placed).filter_map(|pod| pod.bound).min().unwrap_or(NEVER);
        let mut losses = self.lost();
        // A pod whose time limit and grace period were over when this run began is of an earlier run, however
        // late we heard of its end.
        losses.retain(|&(lost_at, pod)| {
            run_began <= lost_at && run_began < deadline(pod).saturating_add(pod.grace)
        });
        losses.truncate(self.missing());
        losses
    }

    /// The lost members for which no replacement waits yet.
    pub fn vacancies(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let unfilled =
            if self.is_at_work() { self.missing().saturating_sub(self.summary.waiting) } else { 0 };
        self.losses().into_iter().take(unfilled).map(|(_, pod)| pod)
    }

    /// The time from which a replacement would come too late: another member has reached its time limit, or
    /// the gang has been given up.
    pub fn replacement_deadline(&self) -> Time {
        let ends = self.in_state(MemberState::Placed).map(|pod| deadline(pod));
        let given_up = self.losses().into_iter().map(|(lost_at, _)| lost_at + TIME_TO_REPLACE);
        ends.chain(given_up).min().unwrap_or(NEVER)
    }

    /// When the members that outlast their run are evicted, unless their own time limit ends them first.
    pub fn outlasting_until(&self) -> Option<Time> {
        Some(self.timed_out_at? + TIME_TO_REPLACE)
    }

    /// All the lost members that we remember, the latest first. Each comes with the time of its loss.
    fn lost(&self) -> Vec<(Time, &Arc<Pod>)> {
        let mut lost = Vec::new();
        for Member { pod, state, .. } in self.members.values().filter(|member| !member.is_late_launcher) {
            if let MemberState::Lost(at) = state {
                lost.push((*at, pod));
            }
        }
        lost.sort_by_key(|&(at, _)| Reverse(at));
        lost
    }

    pub(super) fn member(&self, uid: &str) -> Option<&Member> {
        self.members.get(uid)
    }

    /// Whether there is nothing left to remember about the gang.
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty() && self.deleted.is_empty() && self.evicted_at.is_none()
    }

    /// Adds a member or changes its state. Returns the UIDs of the lost members that this makes us forget: a
    /// gang that fails again and again remembers no more losses than its `size`.
    pub(super) fn set_member(&mut self, pod: &Arc<Pod>, state: MemberState, size: usize) -> Vec<Name> {
        let is_late_launcher = match self.members.get(&pod.uid) {
            Some(member) => member.is_late_launcher,
            None => self.joins_as_late_launcher(pod, state),
        };
        self.members.insert(pod.uid.clone(), Member { pod: pod.clone(), state, is_late_launcher });
        let forgotten: Vec<_> = self.lost().iter().skip(size).map(|(_, pod)| pod.uid.clone()).collect();
        for uid in &forgotten {
            self.members.remove(uid);
        }
        self.refresh();
        forgotten
    }

    pub(super) fn remove_member(&mut self, uid: &str) {
        self.members.remove(uid);
        self.refresh();
    }

    /// Notes that a member which has succeeded is being deleted. Its controller will not replace it, so the
    /// success must outlive the pod.
    pub(super) fn remember_success(&mut self, pod: &Pod) {
        if let Some(controller) = controller_of(pod) {
            *self.deleted.entry(controller.clone()).or_default() += 1;
        }
    }

    /// Notes that we are evicting every member that has a node.
    pub(super) fn begin_eviction(&mut self, at: Time) {
        self.evict_members(at, |_| true);
    }

    /// Notes that a leader began to evict the gang at this time, which may be before its present run.
    pub(super) fn learn_of_eviction(&mut self, at: Time) {
        if self.evicted_at < Some(at) {
            self.evict_members(at, |pod| is_of_run_evicted_at(pod, at));
        }
    }

    fn evict_members(&mut self, at: Time, must_go: impl Fn(&Pod) -> bool) {
        self.evicted_at = self.evicted_at.max(Some(at));
        for member in self.members.values_mut().filter(|member| member.keeps_node() && must_go(&member.pod)) {
            member.state = MemberState::BeingEvicted;
        }
        self.refresh();
    }

    pub(super) fn evicted_at(&self) -> Option<Time> {
        self.evicted_at
    }

    /// Whether this pod, which has a node, is of a run that was evicted.
    pub(super) fn is_of_evicted_run(&self, pod: &Pod) -> bool {
        self.evicted_at.is_some_and(|at| is_of_run_evicted_at(pod, at))
    }

    /// Whether the watch has yet to show this pod, and perhaps also the eviction that made its controller create it.
    pub fn may_replace_a_victim(&self, pod: &Pod) -> bool {
        !self.members.contains_key(&pod.uid) && self.on_nodes().any(|member| is_marked(member))
    }

    /// Forgets the last eviction and the lost and deleted members, once no member has waited or run for
    /// [`TIME_TO_REPLACE`]. Returns the UIDs of the lost ones.
    pub(super) fn forget_if_idle(&mut self, now: Time) -> Vec<Name> {
        let is_idle = self.on_nodes().next().is_none() && self.summary.waiting == 0;
        if !is_idle {
            self.idle_since = None;
            return Vec::new();
        }
        let idle_since = *self.idle_since.get_or_insert(now);
        if now <= idle_since + TIME_TO_REPLACE {
            return Vec::new();
        }
        self.idle_since = None;
        self.evicted_at = None;
        self.deleted.clear();
        let lost = self.members.extract_if(.., |_, member| matches!(member.state, MemberState::Lost(_)));
        lost.map(|(uid, _)| uid).collect()
    }

    /// Works out the summary, and whether the run is over. It starts afresh each time, so that the order in
    /// which a new leader lists the pods does not matter.
    fn refresh(&mut self) {
        for member in self.members.values_mut().filter(|member| member.state == MemberState::Outlasting) {
            member.state = MemberState::Placed;
        }
        self.summary = self.summarise();
        let time_outs = self.time_outs();
        self.timed_out_at = time_outs.iter().min().copied();
        if let Some(&latest) = time_outs.iter().max() {
            self.mark_outlasting(latest);
            self.summary = self.summarise();
        }
    }

    /// Marks the workers that got their nodes before the latest time-out.
    fn mark_outlasting(&mut self, latest_time_out: Time) {
        let has_run_on_gpus = self.summary.most_gpus > 0;
        for member in self.members.values_mut().filter(|member| member.state == MemberState::Placed) {
            // A launcher lets no worker pass the queue, so it may stay for the next run.
            let is_worker = !has_run_on_gpus || has_gpus(&member.pod);
            if is_worker && member.pod.bound.is_some_and(|bound| bound < latest_time_out) {
                member.state = MemberState::Outlasting;
            }
        }
    }

    /// The times of the losses that came once a time limit was reached: the lost pod's own, or that of another
    /// member that is slow to stop.
    fn time_outs(&self) -> Vec<Time> {
        let first_deadline =
            self.counted(MemberState::Placed).map(|pod| deadline(pod)).min().unwrap_or(NEVER);
        let mut time_outs = Vec::new();
        for (lost_at, pod) in self.losses() {
            if deadline(pod).min(first_deadline) <= lost_at {
                time_outs.push(lost_at);
            }
        }
        time_outs
    }

    fn summarise(&self) -> Summary {
        let missing = self.live().next().map_or(0, |pod| self.missing_with(pod));
        let ungated = self.in_state(MemberState::Waiting).filter(|pod| !pod.constraints().gated);
        let mut waiting: Vec<_> = ungated.clone().filter(|pod| !self.is_late_launcher(pod)).collect();
        let first_spare = if missing > 0 && waiting.len() > missing {
            let (_needed, spare, _younger) = waiting.select_nth_unstable_by_key(missing, |pod| pod.age());
            Some(spare.age())
        } else {
            None
        };
        let needed: Vec<_> =
            waiting.iter().take(missing).map(|&pod| (gpu_count(&pod.amounts), pod)).collect();
        let placed = self.in_state(MemberState::Placed).count();
        let holds_gpus = self.in_state(MemberState::Placed).any(|pod| has_gpus(pod));
        let uses_gpus = self.members.values().any(|member| has_gpus(&member.pod));
        let have_run = self.members.values().filter(|member| member.state != MemberState::Waiting);
        Summary {
            placed,
            holds_gpus,
            is_at_work: holds_gpus || (placed > 0 && !uses_gpus),
            most_gpus: have_run.map(|member| gpu_count(&member.pod.amounts)).max().unwrap_or(0),
            missing,
            waiting: waiting.len(),
            first_spare,
            largest_needed: needed.iter().max_by_key(|(gpus, _)| gpus).map(|&(_, pod)| pod.clone()),
            needed_gpus: needed.iter().map(|&(gpus, _)| gpus).fold(0, i64::saturating_add),
            oldest_waiting: ungated.min_by_key(|pod| pod.age()).cloned(),
        }
    }
}
