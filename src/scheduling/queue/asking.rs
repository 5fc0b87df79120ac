//! When we ask the scheduler which nodes suit a pod, and where room may be kept until it has answered.
//!
//! Room may normally be kept on a node that the scheduler has not listed for the pod. If such a turn fails, the pod's
//! namespace goes into *back-off*: its workloads keep room only on the nodes that the scheduler has listed for them.
//! They are still tried, and start if they can. So a thousand pods with a mistyped volume leave GPUs idle for no
//! longer than one such pod does.

use std::sync::Arc;

use super::Dispatcher;
use super::line::LineKey;
use super::records::backoff::BackoffScope;
use super::workload::{Member, Workload};
use crate::model::cluster::plans::{Plan, Start};
use crate::model::cluster::position::Class;
use crate::model::pod::Pod;
use crate::parse::Name;

impl Dispatcher<'_> {
    /// Whether the workload may keep room on nodes that the scheduler has not listed.
    pub(super) fn may_use_unlisted_nodes(&self, workload: &Workload) -> bool {
        let plan = self.cluster.plans.get(&workload.key);
        // A pod whose placement depends on other pods does not give up a plan on listed nodes. The pods on an
        // unlisted node
        // may well keep it off, and by then others would have taken the room of its plan.
        let minds_other_pods =
            workload.members.iter().any(|member| member.pod.constraints().minds_other_pods);
        if minds_other_pods && plan.is_some_and(|plan| workload.has_listed_nodes_in(plan)) {
            return false;
        }
        let has_waited_for_room = plan.is_some()
            && workload.members.iter().all(|member| member.suitable.is_tried_or_has_its_volumes(&member.pod));
        !self.is_likely_to_fail(workload) || has_waited_for_room || workload.position.class <= Class::Launcher
    }

    /// Whether the workload is in back-off, or is untried and has a claim that we cannot make sense of.
    fn is_likely_to_fail(&self, workload: &Workload) -> bool {
        let namespace = &workload.pod().namespace;
        if self.queue.backoffs.has(namespace, BackoffScope::All) {
            return true;
        }
        // The scheduler does not even try a pod whose claim is missing, so no answer would end its turn.
        let has_unclear_claim = |member: &Member| {
            member.pod.claims.as_ref().is_some_and(|claims| claims.why_uncountable.is_some())
        };
        workload.is_untried()
            && (self.queue.backoffs.has(namespace, BackoffScope::Untried)
                || workload.members.iter().any(has_unclear_claim))
    }

    /// Whether the workload's namespace has any asks left in this second.
    pub(super) fn may_ask(&self, workload: &Workload) -> bool {
        self.queue.backoffs.may_ask(&workload.pod().namespace)
    }

    /// Has the scheduler try the workload's pods, although they have no turn.
    pub(super) fn ask(&mut self, workload: &Workload) {
        let needs_waking = |uid: &&Name| self.queue.get(uid).is_some_and(|waiting| !waiting.awaits_answer);
        let uids: Vec<_> =
            workload.members.iter().map(|member| &member.pod.uid).filter(needs_waking).collect();
        if uids.is_empty() || !self.may_ask(workload) {
            return;
        }
        self.queue.backoffs.note_ask(&workload.pod().namespace);
        for uid in uids {
            self.queue.wake(uid);
            self.recount_visible(uid);
        }
    }

    /// Asks about the workloads that have a plan and were never tried, once kept room holds anyone back. Asking shows
    /// their pods to autoscalers even if a limit blocks them, so it is not done sooner.
    pub(super) fn ask_about_plans(&mut self) {
        if self.queue.agenda.untried_plans.is_empty() {
            return;
        }
        if !self.queue.lines.values().any(|line| line.obstacles.kept_room) {
            self.queue.agenda.untried_plans.retain(|key| self.cluster.plans.get(key).is_some());
            return;
        }
        for key in self.queue.agenda.untried_plans.clone() {
            self.ask_about_plan(&key);
        }
    }

    /// Asks about the untried workloads whose plans may have taken the room of a plan that has been put off.
    pub(super) fn ask_about_plans_in_way_of(&mut self, put_off: &Plan) {
        let in_way =
            self.plans_of_untried().filter(|plan| plan.position < put_off.position && plan.meets(put_off));
        let keys: Vec<_> = in_way.map(|plan| plan.key.clone()).collect();
        for key in keys {
            self.ask_about_plan(&key);
        }
    }

    /// Asks about the untried workloads that block the pools of a line that can get no plan, if their volumes may not
    /// exist.
    pub(super) fn ask_about_plans_blocking_pools_of(&mut self, key: LineKey) {
        let Some(line) = self.queue.lines.get(&key) else { return };
        let may_lack_volumes = |pod: &Arc<Pod>| {
            self.queue.get(&pod.uid).is_some_and(|waiting| !waiting.suitable.is_tried_or_has_its_volumes(pod))
        };
        let blocks_pool = |plan: &Plan| {
            plan.start == Start::Unknown
                && plan.position < line.position
                && plan.needs().iter().any(|need| line.pools.contains(&need.pool))
        };
        let blocking =
            self.plans_of_untried().filter(|plan| blocks_pool(plan) && plan.pods().any(may_lack_volumes));
        let keys: Vec<_> = blocking.map(|plan| plan.key.clone()).collect();
        for key in keys {
            self.ask_about_plan(&key);
        }
    }

    fn plans_of_untried(&self) -> impl Iterator<Item = &Plan> {
        self.queue.agenda.untried_plans.iter().filter_map(|key| self.cluster.plans.get(key))
    }

    /// If the namespace has used up its asks, the plan stays on the agenda for a later second.
    fn ask_about_plan(&mut self, key: &Name) {
        let pod = self.cluster.plans.get(key).and_then(|plan| plan.pods().next());
        let workload = pod.and_then(|pod| Workload::of(self.queue, self.cluster, &pod.uid, self.now.wall));
        if let Some(workload) = workload {
            if !self.may_ask(&workload) {
                return;
            }
            if workload.is_untried() {
                self.ask(&workload);
            }
        }
        self.queue.agenda.untried_plans.remove(key);
    }
}
