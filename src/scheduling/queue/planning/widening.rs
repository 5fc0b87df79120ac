//! Ends the wait of a gang that wants one domain only for a time, as with `rack@30m`.
//!
//! It takes a wider domain when that time is up. It does so at once if its plan shows that the wait would be in vain.

use crate::model::cluster::plans::Plan;
use crate::scheduling::queue::Dispatcher;
use crate::scheduling::queue::line::LineKey;
use crate::scheduling::queue::records::agenda::Task;
use crate::scheduling::queue::workload::Workload;
use crate::scheduling::topology::constraint::Tie;
use crate::scheduling::unschedulable::never_fits_domains;

impl Dispatcher<'_> {
    pub(in crate::scheduling::queue) fn widen_overdue_lines(&mut self) {
        let now = self.now.wall;
        for key in self.queue.line_keys_where(|line| line.widens_at().is_some_and(|at| at <= now)) {
            self.widen(key);
        }
    }

    /// Call it after a search for the workload's plan. If that found no start, pods without a time limit are in the way,
    /// and they may yet end in time.
    pub(in crate::scheduling::queue) fn widen_if_waiting_in_vain(
        &mut self,
        key: LineKey,
        workload: &Workload,
    ) {
        let Some(line) = self.queue.lines.get(&key) else { return };
        let Some(deadline) = line.widens_at() else { return };
        let is_in_vain = match self.cluster.plans.get(&workload.key).and_then(Plan::later) {
            // A search for victims that was put off by a second may yet find an earlier start.
            Some(start) => start > deadline && !line.obstacles.needs_polling,
            None => never_fits_domains(self.cluster, &workload.pods(), Tie::wanted, &|_| true).is_some(),
        };
        if is_in_vain {
            self.widen(key);
        }
    }

    pub(in crate::scheduling::queue) fn widen(&mut self, key: LineKey) {
        let Some(line) = self.queue.lines.get_mut(&key) else { return };
        line.is_widened = true;
        if let Some(plan) = line.uids().next().and_then(|uid| self.cluster.plans.of(uid)) {
            self.queue.agenda.add_for(plan, Task::Plan);
        }
        self.queue.agenda.revision += 1;
        self.retry(key);
    }
}
