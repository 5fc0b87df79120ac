//! Tries a workload's pods out on the cluster, and leaves the cluster as it was.

use super::{Member, Workload};
use crate::model::cluster::Cluster;
use crate::model::cluster::plans::{Plan, Start};
use crate::model::pod::Pod;
use crate::parse::time::Time;
use crate::quota::waiting;

impl Workload {
    /// Builds a plan by having `place` find each member a node, in a [`Trial`].
    pub fn place_all(
        &self,
        cluster: &mut Cluster,
        start: Start,
        now: Time,
        place: impl FnMut(&Cluster, &Member) -> Option<Pod>,
    ) -> Option<Plan> {
        if !self.has_enough_domains(cluster) {
            return None;
        }
        let plan = Trial::new(cluster, self, start, now).place(&self.members, place);
        if plan.pods().len() == self.members.len() { Some(plan) } else { None }
    }
}

/// While it exists, the workload's own plan is set aside.
pub struct Trial<'a> {
    pub cluster: &'a mut Cluster,
    empty: Plan,
    begins: Time,
    set_aside: Option<Plan>,
}

impl<'a> Trial<'a> {
    pub fn new(cluster: &'a mut Cluster, workload: &Workload, start: Start, now: Time) -> Self {
        let set_aside = cluster.plans.remove(&workload.key);
        let empty = Plan::new(workload.key.clone(), workload.position, start);
        Self { cluster, begins: empty.begins(now), empty, set_aside }
    }

    /// Has `place` find a node for one member after another, until it finds none. For each member, the room of the
    /// members before it counts as kept. Returns the plan of those that were placed.
    pub fn place<'m>(
        &mut self,
        members: impl IntoIterator<Item = &'m Member>,
        mut place: impl FnMut(&Cluster, &Member) -> Option<Pod>,
    ) -> Plan {
        let key = &self.empty.key;
        self.cluster.plans.insert(self.empty.clone());
        for member in members {
            let Some(placed) = place(self.cluster, member) else { break };
            let planned = waiting::planned(self.cluster, placed, self.begins);
            self.cluster.plans.add_member(key, planned);
        }
        self.cluster.plans.remove(key).unwrap_or_else(|| self.empty.clone())
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Some(plan) = self.set_aside.take() {
            self.cluster.plans.insert(plan);
        }
    }
}
