//! Takes in what the scheduler answers when it tries a pod: a list of nodes, a failure in the pod's status, or
//! silence. Each answer tells us which nodes are [`suitable`](super::suitable).
//!
//! An answer may show that room was kept in vain. The pod's namespace then goes into back-off, which
//! [`asking`](super::asking) explains.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Dispatcher;
use super::records::agenda::Task;
use super::records::backoff::BackoffScope;
use super::suitable::{Source, Suitable, is_plain};
use super::workload::Workload;
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Plan;
use crate::model::pod::Pod;
use crate::model::pod::affinity::RequiredAffinity;
use crate::model::settings::Profile;
use crate::parse::Name;
use crate::parse::time::Seconds;

/// Our watch of the pods is taken to be at most so far behind the scheduler's.
const WATCH_LAG: Seconds = 5;
/// A pod that is younger than this has not waited for room to come free. So if the scheduler refuses it, a second try
/// would not help.
const NEW_POD_AGE: Duration = Duration::from_secs(2);

impl Dispatcher<'_> {
    /// Ends the back-offs whose time is up, and has the lines of those namespaces tried again.
    pub(super) fn end_backoffs(&mut self) {
        let namespaces = self.queue.backoffs.advance(self.now.monotonic);
        if namespaces.is_empty() {
            return;
        }
        // A plain pod has no hidden constraints, so after a turn that lapsed it may try all nodes again.
        let lapsed = self.queue.pods().filter(|waiting| waiting.suitable.source == Source::Silence);
        let mut plain: Vec<_> = lapsed.map(|waiting| waiting.pod.clone()).collect();
        plain.retain(|pod| is_plain(pod) && namespaces.contains(&pod.namespace));
        plain.sort_by_key(|pod| pod.age());
        for pod in plain {
            self.set_suitable(&pod.uid, Suitable::by_spec(&pod));
            self.line_up(&pod.uid);
        }
        for key in self.queue.line_keys_where(|line| namespaces.contains(&line.sample().namespace)) {
            self.retry(key);
        }
    }

    /// The scheduler has sent the extender these nodes for a pod, and we have refused them all.
    pub fn note_list(&mut self, uid: &Name, nodes: &BTreeSet<&str>) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let pod = waiting.pod.clone();
        let is_listed = |node: &Name| nodes.contains(node.as_str());
        // The scheduler tries a nominated node by itself first, so such a list says nothing about the other nodes.
        if nodes.len() == 1 && pod.constraints().nominated.as_ref().is_some_and(is_listed) {
            return;
        }
        waiting.awaits_answer = false;
        if let Some(turn) = self.cluster.plans.turn_of(uid) {
            // If it is our own rules that refuse the turn's node, there is nothing to learn from the scheduler.
            if turn.node_of(uid).is_some_and(is_listed) || self.has_lost_its_room(uid) {
                return self.end_turn_of(uid);
            }
            let is_conclusive = self.note_unlisted_turn(&pod);
            if !is_conclusive {
                self.read_volumes_of(uid);
                return self.shorten_turn(uid);
            }
        }
        let needs_list = !is_plain(&pod) || self.queue.backoffs.has(&pod.namespace, BackoffScope::All);
        let suitable =
            if needs_list { Suitable::by_list(self.cluster, &pod, nodes) } else { Suitable::by_spec(&pod) };
        self.learn(uid, suitable);
    }

    /// The scheduler's list lacks the node of the pod's turn. Says whether that proves that the node does not suit the
    /// pod. The list may instead be a sample, or the scheduler may not have seen the node's room come free.
    fn note_unlisted_turn(&mut self, pod: &Pod) -> bool {
        let constraints = pod.constraints();
        if is_plain(pod) || constraints.profile == Profile::Sampling {
            return false;
        }
        let lists_full_nodes =
            constraints.profile == Profile::Listing && !constraints.minds_other_pods && pod.claims.is_none();
        if lists_full_nodes || self.is_new(&pod.uid) {
            return true;
        }
        self.note_refusal_of_turn(&pod.uid)
    }

    /// The scheduler has changed the pod's status. If it found no node to send to the extender, the status is its
    /// only answer.
    pub(super) fn note_status(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let pod = waiting.pod.clone();
        let diagnosis = pod.constraints().diagnosis;
        let is_failure = diagnosis.is_unschedulable && !diagnosis.quotes_extender;
        if is_failure {
            waiting.awaits_answer = false;
        }
        let was_failure = waiting.suitable.has_failed();
        // The scheduler may not have seen the pods go that it says are in the way.
        let may_be_early = diagnosis.lacks_room || diagnosis.has_neighbours_in_way;
        let says_nothing_new = is_plain(&pod) && !diagnosis.has_only_unseen_obstacles();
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
        } else if was_failure && (diagnosis.quotes_extender || !diagnosis.is_unschedulable) {
            self.set_suitable(uid, Suitable::by_spec(&pod));
        }
    }

    /// Reads again the statuses that say that other pods were in the way. We can tell which nodes those pods were on
    /// only once our watch has caught up with the scheduler's.
    pub(super) fn reread_statuses(&mut self) {
        let due: Vec<_> = self.queue.agenda.to_reread.extract_if(..=self.now.wall, |_, _| true).collect();
        for uid in due.iter().flat_map(|(_, uids)| uids) {
            // If no node is full any more, those pods have gone since, and the status rules out no more than it did.
            let pod = self.queue.pod(uid);
            if pod.is_some_and(|pod| !Suitable::by_status(self.cluster, pod).is_nowhere()) {
                self.reread_status(uid);
            }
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

    /// The scheduler has let the pod's turn lapse without any answer.
    pub(super) fn note_silence(&mut self, uid: &Name) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let pod = waiting.pod.clone();
        waiting.sent_at = None;
        // Another pod's anti-affinity can keep even a plain pod off a node.
        if !is_plain(&pod) || pod.constraints().diagnosis.unseen.is_some() {
            waiting.failed_turns = waiting.failed_turns.saturating_add(1);
        }
        self.queue.backoffs.begin(&pod.namespace, BackoffScope::All, self.now.monotonic);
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
        let turn_node = self.cluster.plans.turn_of(uid).and_then(|turn| turn.node_of(uid));
        let node_info = turn_node.and_then(|node| self.cluster.node_info(node));
        if node_info.is_some_and(|node_info| !waiting.suitable.allows(&node_info.node)) {
            self.end_turn_of(uid);
        }
        self.queue.agenda.revision += 1;
        self.line_up(uid);
        if let Some(plan) = self.cluster.plans.of(uid) {
            self.queue.agenda.add_for(plan, Task::Confirm);
        }
        if let Some(key) = self.queue.line_key_of(uid) {
            self.retry(key);
        }
    }

    fn is_new(&self, uid: &str) -> bool {
        self.queue
            .waiting
            .get(uid)
            .is_some_and(|waiting| self.now.monotonic.since(waiting.since) < NEW_POD_AGE)
    }

    /// Takes in which nodes suit a pod, and lines the pod up again.
    fn learn(&mut self, uid: &Name, suitable: Suitable) {
        if !self.queue.waiting.contains_key(uid) {
            return;
        }
        self.back_off_if_kept_in_vain(uid, &suitable);
        self.set_suitable(uid, suitable);
        self.end_turn_of(uid);
        self.line_up(uid);
    }

    /// Begins a back-off if room was kept for the pod on a node that turns out not to be `suitable`. Once the
    /// scheduler has tried a pod, only a failed turn counts, and not a failed plan.
    fn back_off_if_kept_in_vain(&mut self, uid: &Name, suitable: &Suitable) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let Some(plan) = self.cluster.plans.of(uid) else { return };
        if !is_kept_in_vain(self.cluster, plan, uid, suitable) {
            return;
        }
        let namespace = &waiting.pod.namespace;
        if waiting.suitable.source == Source::Untried {
            self.queue.backoffs.begin(namespace, BackoffScope::Untried, self.now.monotonic);
        } else if plan.is_turn() {
            self.queue.backoffs.begin(namespace, BackoffScope::All, self.now.monotonic);
            waiting.failed_turns = waiting.failed_turns.saturating_add(1);
        }
    }

    /// Stores which nodes suit a pod. What was read of its volumes is kept, unless the scheduler's answer contradicts
    /// it.
    fn set_suitable(&mut self, uid: &Name, mut suitable: Suitable) {
        let Some(waiting) = self.queue.waiting.get_mut(uid) else { return };
        let are_volumes_outdated =
            contradicts_volumes(self.cluster, &waiting.pod, &waiting.suitable, &suitable);
        suitable.volumes = if are_volumes_outdated { None } else { waiting.suitable.volumes.take() };
        let was_tried = matches!(suitable.source, Source::List | Source::Failure | Source::Silence);
        let is_unclear = suitable.may_suit_unlisted_nodes() || suitable.is_nowhere();
        let may_be_unbound = suitable.volumes.as_ref().is_none_or(|volumes| volumes.is_empty());
        if was_tried && is_unclear && waiting.pod.constraints().has_volumes && may_be_unbound {
            self.queue.volumes_to_read.insert(uid.clone());
        }
        waiting.suitable = suitable;
        self.queue.agenda.revision += 1;
    }
}

/// Whether the plan keeps room for this pod that the pod cannot use.
fn is_kept_in_vain(cluster: &Cluster, plan: &Plan, uid: &str, suitable: &Suitable) -> bool {
    match plan.node_of(uid) {
        Some(node) => !cluster.node_info(node).is_some_and(|node_info| suitable.allows(&node_info.node)),
        None => suitable.is_nowhere(),
    }
}

/// Whether the scheduler's `new` list has a node that cannot reach the volumes as we last read them. A claim may have
/// been bound, or made again, since it was read.
fn contradicts_volumes(cluster: &Cluster, pod: &Pod, old: &Suitable, new: &Suitable) -> bool {
    if new.source != Source::List || old.volumes.is_none() {
        return false;
    }
    let nodes = cluster.node_infos().map(|node_info| &node_info.node);
    let mut listed = nodes.filter(|node| new.is_listed(&node.name));
    listed.any(|node| cluster.is_open_to(pod, node) && !old.reaches_volumes(node))
}
