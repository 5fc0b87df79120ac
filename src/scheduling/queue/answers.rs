//! Takes in what the scheduler answers when it tries a pod, and bounds what failed tries cost others.
//!
//! Room may be kept on a node that the scheduler has not listed for the pod. If such a turn fails, the pod's namespace
//! *rests*: its workloads keep room only where the scheduler has listed them. They are still tried, and start if they
//! can. So a thousand pods with a mistyped volume idle GPUs for no longer than one does.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Dispatcher;
use super::line::LineKey;
use super::records::agenda::Task;
use super::records::rests::Resting;
use super::suitable::{Source, Suitable, is_plain};
use super::workload::Workload;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::position::Class;
use crate::model::pod::Pod;
use crate::model::pod::affinity::RequiredAffinity;
use crate::model::settings::Profile;
use crate::parse::Name;
use crate::parse::time::Seconds;

/// Our watch of the pods is taken to be at most so far behind the scheduler's.
const WATCH_LAG: Seconds = 5;
/// A pod that is younger than this has waited for no room, so its turn is worth no patience.
const NEW: Duration = Duration::from_secs(2);

impl Dispatcher<'_> {
    /// Whether the workload may keep room on nodes that the scheduler has not listed.
    pub(super) fn is_trusted(&self, workload: &Workload) -> bool {
        // Its neighbours may well keep it off such a node, and by then others would have the room of its plan.
        let minds_other_pods =
            workload.members.iter().any(|member| member.pod.constraints().minds_other_pods);
        let plan = self.cluster.plans.get(&workload.key);
        if minds_other_pods && plan.is_some_and(|plan| workload.is_sure_of(plan)) {
            return false;
        }
        let namespace = &workload.pod().namespace;
        let rests = &self.queue.rests;
        // The scheduler does not so much as try a pod whose claim is missing.
        let has_doubtful_claim = || {
            workload
                .members
                .iter()
                .any(|member| member.pod.claims.as_ref().is_some_and(|claims| claims.doubt.is_some()))
        };
        let is_doubted = rests.has(namespace, Resting::All)
            || (workload.is_unasked() && (rests.has(namespace, Resting::Unasked) || has_doubtful_claim()));
        let has_waited_for_room = plan.is_some()
            && workload.members.iter().all(|member| member.suitable.is_informed_of(&member.pod));
        !is_doubted || has_waited_for_room || workload.position.class <= Class::Launcher
    }

    pub(super) fn may_ask(&self, workload: &Workload) -> bool {
        self.queue.rests.may_ask(&workload.pod().namespace)
    }

    /// Has the scheduler try the workload's pods, although no room is kept for them.
    pub(super) fn ask(&mut self, workload: &Workload) {
        let is_new = |uid: &&Name| self.queue.waiting.get(*uid).is_some_and(|waiting| !waiting.is_asked);
        let uids: Vec<_> = workload.members.iter().map(|member| &member.pod.uid).filter(is_new).collect();
        if uids.is_empty() || !self.may_ask(workload) {
            return;
        }
        self.queue.rests.note_ask(&workload.pod().namespace);
        for uid in uids {
            self.queue.wake(uid);
            self.recount_shown(uid);
        }
    }

    /// Asks about the workloads that have a plan and were never tried, once kept room holds anyone back. That shows
    /// them to autoscalers even if a limit blocks them, so it is not done sooner.
    pub(super) fn ask_about_plans(&mut self) {
        if self.queue.agenda.unasked.is_empty() {
            return;
        }
        if !self.queue.lines.values().any(|line| line.obstacles.kept_room) {
            return self.queue.agenda.unasked.retain(|key| self.cluster.plans.get(key).is_some());
        }
        for key in self.queue.agenda.unasked.clone() {
            self.ask_about_plan(&key);
        }
    }

    /// The same for the plans that may have taken the room of this one, which has been put off.
    pub(super) fn ask_about_plans_in_way_of(&mut self, put_off: &Plan) {
        let unasked = self.queue.agenda.unasked.iter().filter_map(|key| self.cluster.plans.get(key));
        let in_way = unasked.filter(|plan| plan.position < put_off.position && plan.meets(put_off));
        for key in Vec::from_iter(in_way.map(|plan| plan.key.clone())) {
            self.ask_about_plan(&key);
        }
    }

    /// The same for the plans ahead in the pools of a line that can get none, if their volumes may not exist.
    pub(super) fn ask_about_doubtful_plans_ahead_of(&mut self, key: LineKey) {
        let Some(line) = self.queue.lines.get(&key) else { return };
        let is_doubtful = |pod: &Arc<Pod>| {
            self.queue.get(&pod.uid).is_some_and(|waiting| !waiting.suitable.is_informed_of(pod))
        };
        let is_in_way = |plan: &&Plan| {
            plan.start == Start::Unknown
                && plan.position < line.position
                && plan.needs().iter().any(|need| line.pools.contains(&need.pool))
        };
        let unasked = self.queue.agenda.unasked.iter().filter_map(|key| self.cluster.plans.get(key));
        let doubtful = unasked.filter(is_in_way).filter(|plan| plan.pods().any(is_doubtful));
        for key in Vec::from_iter(doubtful.map(|plan| plan.key.clone())) {
            self.ask_about_plan(&key);
        }
    }

    fn ask_about_plan(&mut self, key: &Name) {
        let pod = self.cluster.plans.get(key).and_then(|plan| plan.pods().next());
        match pod.and_then(|pod| Workload::of(self.queue, self.cluster, &pod.uid, self.now.wall)) {
            Some(workload) if !self.may_ask(&workload) => return,
            Some(workload) if workload.is_unasked() => self.ask(&workload),
            _ => {}
        }
        self.queue.agenda.unasked.remove(key);
    }

    pub(super) fn end_rests(&mut self) {
        let rested = self.queue.rests.advance(self.now.monotonic);
        if rested.is_empty() {
            return;
        }
        // Nothing that we cannot see keeps a plain pod off a node, so it gets another turn.
        let silent = self.queue.pods().filter(|waiting| waiting.suitable.source == Source::Silence);
        let mut plain = Vec::from_iter(silent.map(|waiting| waiting.pod.clone()));
        plain.retain(|pod| is_plain(pod) && rested.contains(&pod.namespace));
        plain.sort_by_key(|pod| pod.age());
        for pod in plain {
            self.set_suitable(&pod.uid, Suitable::by_spec(&pod));
            self.line_up(&pod.uid);
        }
        let lines = self.queue.lines.iter().filter(|(_, line)| rested.contains(&line.samples[0].namespace));
        for key in Vec::from_iter(lines.map(|(key, _)| *key)) {
            self.retry(key);
        }
    }

    /// The scheduler has sent the extender these nodes for a pod, and we have refused them all.
    pub fn note_list(&mut self, uid: &Name, nodes: &BTreeSet<&str>) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let pod = waiting.pod.clone();
        let constraints = pod.constraints();
        // The scheduler tries a nominated node by itself first.
        if constraints
            .nominated
            .as_ref()
            .is_some_and(|node| nodes.len() == 1 && nodes.contains(node.as_str()))
        {
            return;
        }
        waiting.is_asked = false;
        if let Some(turn) = self.cluster.plans.turn_of(uid) {
            if turn.node_of(uid).is_some_and(|node| nodes.contains(node.as_str()))
                || self.has_lost_its_room(uid)
            {
                return self.end_turn_of(uid);
            }
            let is_final = constraints.profile == Profile::Listing
                && !constraints.minds_other_pods
                && pod.claims.is_none();
            let says_nothing = is_plain(&pod) || constraints.profile == Profile::Sampling;
            let is_conclusive =
                !says_nothing && (is_final || self.is_new(uid) || self.note_refusal_of_turn(uid));
            if !is_conclusive {
                self.read_volumes_of(uid);
                return self.shorten_turn(uid);
            }
        }
        let needs_list = !is_plain(&pod) || self.queue.rests.has(&pod.namespace, Resting::All);
        self.learn(
            uid,
            if needs_list { Suitable::by_list(self.cluster, &pod, nodes) } else { Suitable::by_spec(&pod) },
        );
    }

    /// The pod's status has changed. If the scheduler found no node to send us, that is all we hear of it.
    pub(super) fn note_status(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let pod = waiting.pod.clone();
        let diagnosis = pod.constraints().diagnosis;
        let is_failure = diagnosis.is_unschedulable && !diagnosis.quotes_us;
        waiting.is_asked &= !is_failure;
        let was_failure = waiting.suitable.has_failed();
        let may_be_early = diagnosis.lacks_room || diagnosis.has_neighbours_in_way;
        let says_nothing_new = is_plain(&pod) && !diagnosis.is_beyond_us();
        if is_failure && self.has_lost_its_room(uid) {
            self.end_turn_of(uid);
        }
        let has_failed_turn = is_failure && self.cluster.plans.turn_of(uid).is_some();
        if has_failed_turn && (says_nothing_new || (may_be_early && !self.is_new(uid))) {
            self.queue.wake(uid);
            self.read_volumes_of(uid);
            self.shorten_turn(uid);
        } else if is_failure && !says_nothing_new {
            self.learn(uid, Suitable::by_status(self.cluster, &pod));
            if may_be_early {
                self.queue.agenda.to_reread.entry(self.now.wall + WATCH_LAG).or_default().push(uid.clone());
            }
        } else if was_failure && (diagnosis.quotes_us || !diagnosis.is_unschedulable) {
            self.set_suitable(uid, Suitable::by_spec(&pod));
        }
    }

    /// Reads again the statuses that say that other pods were in the way. Which nodes those were on, we can tell only
    /// once our watch has caught up with the scheduler's.
    pub(super) fn reread_statuses(&mut self) {
        let due: Vec<_> = self.queue.agenda.to_reread.extract_if(..=self.now.wall, |_, _| true).collect();
        for uid in due.iter().flat_map(|(_, uids)| uids) {
            self.reread_status(uid);
        }
    }

    pub(super) fn reread_status(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.waiting.get(uid) else { return };
        if waiting.suitable.has_failed() && self.cluster.plans.of(uid).is_none() {
            self.set_suitable(uid, Suitable::by_status(self.cluster, &waiting.pod));
            self.line_up(uid);
        }
    }

    /// The binding webhook has refused a pod a node, which its scheduler had found suitable.
    pub fn note_refused_binding(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.waiting.get(uid) else { return };
        if waiting.suitable.has_failed() {
            self.set_suitable(uid, Suitable::by_spec(&waiting.pod));
        }
        if self.cluster.plans.turn_of(uid).is_none() {
            self.line_up(uid);
        } else if self.has_lost_its_room(uid) {
            self.end_turn_of(uid);
        } else {
            self.shorten_turn(uid);
        }
    }

    /// The scheduler has let the pod's turn pass without a word.
    pub(super) fn note_silence(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let pod = waiting.pod.clone();
        waiting.asked_at = None;
        // Another pod's anti-affinity can keep even a plain pod off a node.
        if !is_plain(&pod) || pod.constraints().diagnosis.unseen.is_some() {
            waiting.failed_turns = waiting.failed_turns.saturating_add(1);
        }
        self.queue.rests.begin(&pod.namespace, Resting::All, self.now.monotonic);
        self.set_suitable(uid, Suitable::by_silence(self.cluster, &pod));
    }

    /// Has the volumes of a workload read, so that its plan is on their nodes before the scheduler has tried it.
    pub(super) fn read_volumes(&mut self, workload: &Workload) {
        for member in &workload.members {
            self.read_volumes_of(&member.pod.uid);
        }
    }

    fn read_volumes_of(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.waiting.get(uid) else { return };
        if waiting.pod.constraints().has_volumes && waiting.suitable.volumes.is_none() {
            self.queue.volumes_to_read.insert(uid.clone());
        }
    }

    /// Takes in the node affinities of a pod's bound volumes.
    pub fn note_volumes(&mut self, uid: &Name, volumes: Vec<RequiredAffinity>) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        waiting.suitable.volumes = Some(volumes.into());
        let node =
            self.cluster.plans.turn_of(uid).and_then(|turn| self.cluster.node_info(turn.node_of(uid)?));
        if node.is_some_and(|node_info| !waiting.suitable.allows(&node_info.node)) {
            self.end_turn_of(uid);
        }
        self.queue.agenda.revision += 1;
        self.line_up(uid);
        if let Some(plan) = self.cluster.plans.of(uid) {
            self.queue.agenda.add_for(plan, Task::Confirm);
        }
        if let Some(key) = self.queue.waiting.get(uid).and_then(|waiting| waiting.line) {
            self.retry(key);
        }
    }

    fn is_new(&self, uid: &str) -> bool {
        self.queue.waiting.get(uid).is_some_and(|waiting| self.now.monotonic.since(waiting.since) < NEW)
    }

    /// Takes in which nodes suit a pod. If room was kept for it on another, that try has failed.
    fn learn(&mut self, uid: &Name, suitable: Suitable) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let plan = self.cluster.plans.of(uid);
        let has_turn = plan.is_some_and(|plan| plan.is_turn());
        let was_in_vain = |plan: &Plan| match plan.node_of(uid) {
            Some(node) => {
                !self.cluster.node_info(node).is_some_and(|node_info| suitable.allows(&node_info.node))
            }
            None => suitable.is_nowhere(),
        };
        if plan.is_some_and(was_in_vain) {
            let resting =
                if waiting.suitable.source == Source::Unasked { Resting::Unasked } else { Resting::All };
            if has_turn || resting == Resting::Unasked {
                self.queue.rests.begin(&waiting.pod.namespace, resting, self.now.monotonic);
            }
            waiting.failed_turns =
                waiting.failed_turns.saturating_add(u8::from(has_turn && resting == Resting::All));
        }
        self.set_suitable(uid, suitable);
        self.end_turn_of(uid);
        self.line_up(uid);
    }

    fn set_suitable(&mut self, uid: &Name, mut suitable: Suitable) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let was_tried = matches!(suitable.source, Source::List | Source::Failure | Source::Silence);
        let is_unclear = suitable.is_in_doubt() || suitable.is_nowhere();
        // A claim may have been bound, or made again, since it was read.
        let mut listed = self.cluster.node_infos().filter(|one| suitable.is_sure_of(&one.node.name));
        let is_outdated = suitable.source == Source::List
            && waiting.suitable.volumes.is_some()
            && listed.any(|one| {
                self.cluster.is_open_to(&waiting.pod, &one.node)
                    && !waiting.suitable.reaches_volumes(&one.node)
            });
        drop(listed);
        suitable.volumes = if is_outdated { None } else { waiting.suitable.volumes.take() };
        let may_be_unbound = suitable.volumes.as_ref().is_none_or(|volumes| volumes.is_empty());
        if was_tried && is_unclear && waiting.pod.constraints().has_volumes && may_be_unbound {
            self.queue.volumes_to_read.insert(uid.clone());
        }
        waiting.suitable = suitable;
        self.queue.agenda.revision += 1;
    }
}
