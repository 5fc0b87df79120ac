//! Makes the final decision on each way in which a pod comes to use part of a node: a binding, a `nodeName`
//! and a resize.
//!
//! Each is checked and counted in one step, so that two cannot both take the same room.

use std::sync::Arc;

use super::Cache;
use super::assumed::pods::Purpose;
use super::denial::Denial;
use crate::admission::exemptions::is_let_alone;
use crate::admission::pod::was_missed;
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::pod::Pod;
use crate::model::pod::submitter::Submitter;
use crate::parse::{Invalid, Name};
use crate::scheduling::fit::placement::Placement;
use crate::scheduling::fit::{self, PreFilterState};
use crate::scheduling::refusal::Refusal;

/// Whether the API server will store what we approve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Run {
    Real,
    /// The request is judged, and nothing is assumed.
    Dry,
}

impl Cache {
    /// Judges a binding from any scheduler, and assumes the pod on the node if it is approved. `pod` is the
    /// pod as the API server has stored it.
    pub fn approve_binding(&mut self, pod: Arc<Pod>, node: &Name, run: Run) -> Result<Placement, Denial> {
        match run {
            Run::Dry => self.approve_dry_binding(pod, node),
            Run::Real => self.approve_real_binding(pod, node),
        }
    }

    /// Says whether a binding would be approved. It neither assumes the pod nor notes a refusal.
    pub(super) fn approve_dry_binding(&mut self, pod: Arc<Pod>, node: &Name) -> Result<Placement, Denial> {
        self.order_queue();
        let pod = self.as_allocated(self.newest_record(pod), node)?;
        self.check_devices_unused(&pod, node)?;
        let placement = self.fit_on(&pod, node)?;
        self.check_advised_tier(&pod, &placement)?;
        self.grant(&placement, node, Run::Dry)?;
        Ok(placement)
    }

    fn approve_real_binding(&mut self, pod: Arc<Pod>, node: &Name) -> Result<Placement, Denial> {
        self.order_queue();
        let pod = self.newest_record(pod);
        let pod = match self.as_allocated(pod.clone(), node) {
            Ok(allocated) => allocated,
            Err(denial) => {
                self.release_claims(&pod);
                return Err(denial);
            }
        };
        self.forget_strays_of(&pod);
        let outcome = self.check_and_assume_binding(&pod, node);
        match &outcome {
            Ok(_) => self.broken_gangs.note_approved(&self.cluster, &pod),
            Err(denial) => self.note_refused_binding(&pod, node, denial),
        }
        outcome
    }

    /// The watch may have brought a newer record since the caller read the pod, and we may have approved a resize.
    fn newest_record(&self, pod: Arc<Pod>) -> Arc<Pod> {
        let pod = self.stored_as_waiting(&pod.uid).cloned().unwrap_or(pod);
        self.assumed_pods.as_resized(pod, self.now.monotonic)
    }

    fn check_and_assume_binding(&mut self, pod: &Arc<Pod>, node: &Name) -> Result<Placement, Denial> {
        self.check_devices_unused(pod, node)?;
        self.check_barrier(pod)?;
        let placement = match self.fit_on(pod, node) {
            Ok(placement) => placement,
            Err(refusal) => {
                // The scheduler will try the pod again. Unless it is ours, it needs a better node nominated.
                self.note_refusal(pod, refusal.reason()).needs_redirect |= !pod.constraints().ours;
                self.dispatcher().note_refused_binding(&pod.uid);
                return Err(refusal.into());
            }
        };
        self.check_advised_tier(pod, &placement)?;
        self.grant(&placement, node, Run::Real)?;
        Ok(placement)
    }

    /// Judges a new pod after every mutating webhook has run.
    pub fn approve_creation(&mut self, object: &PodObject, user: &Submitter, run: Run) -> Result<(), Denial> {
        if is_let_alone(&self.cluster, object, user) {
            return Ok(());
        }
        if was_missed(&self.cluster, object) {
            return Err(Denial::Unavailable(
                "gres-operator's pod webhook did not answer in time; try again".into(),
            ));
        }
        let Some(node) = object.node().map(Name::from) else { return Ok(()) };
        if object.metadata.uid.is_none() {
            return Err(Invalid::new("request.object.metadata.uid", "is missing").into());
        }
        let pod = Arc::new(self.cluster.parse_unplaced_pod(object));
        // An assumed pod must never take the place of one that the API server has shown.
        if self.pod(&pod.uid).is_some() {
            return Err(Invalid::new("request.object.metadata.uid", "is not new").into());
        }
        self.count_teams();
        // No scheduler will try this pod again, so there is no point in noting a refusal.
        let placement = self.fit_on(&pod, &node)?;
        self.check_advised_tier(&pod, &placement)?;
        // It is too late to edit the pod, so the annotations that the pod webhook wrote must match this
        // placement.
        let annotations = placement.annotations(&self.cluster, &node);
        let expected =
            |key: &str| annotations.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str());
        if [keys::IN_RESERVATION, keys::HOLDS].iter().any(|key| object.annotation(key) != expected(key)) {
            return Err(Denial::Unavailable(
                "the node's room changed while the pod was being admitted; try again".into(),
            ));
        }
        self.grant(&placement, &node, run)
    }

    /// Judges an in-place resize, and assumes the larger size if it is approved. Shrinking is always allowed.
    pub fn approve_resize(
        &mut self,
        namespace: &str,
        old: &PodObject,
        new: &PodObject,
        run: Run,
    ) -> Result<(), Denial> {
        let old = self.cluster.parse_pod(old);
        let asked = self.cluster.parse_pod(new);
        if old.amounts.covers(&asked.amounts) {
            return Ok(());
        }
        let Some(new) = self.with_new_size(namespace, &asked) else {
            return Err(Denial::Unavailable(
                "gres-operator has not seen the pod as it is yet; try again".into(),
            ));
        };
        let Some(node) = &new.node else {
            if self.assumed_pods.approved(&new.uid).is_some() || !self.leadership.leads() {
                return Err(Denial::Unavailable("the pod is being given a node; try again".into()));
            }
            if run == Run::Real {
                self.assumed_pods.note_resize(&new, self.now.monotonic);
            }
            return Ok(());
        };
        let mut is_contested = new.charge.is_some();
        if let Some(node_info) = self.cluster.node_info(node) {
            fit::resize(&self.cluster, &self.usage, node_info, &old, &Arc::new(new.clone()), self.now())?;
            is_contested |= new.governed && node_info.is_contested_for(&new);
        }
        self.check_may_assume(&new, is_contested, run)?;
        if run == Run::Real {
            self.assume_for(new, Purpose::Resize);
        }
        Ok(())
    }

    /// Our own record of the pod, with the larger of its old and new request for each resource. Until the
    /// resize is written, the pod may have either size.
    fn with_new_size(&self, namespace: &str, asked: &Pod) -> Option<Pod> {
        let assumed = self.assumed_pods.of(&asked.uid).iter().map(|assumed| &assumed.pod);
        let records: Vec<_> =
            assumed.chain(self.pod(&asked.uid)).filter(|record| record.namespace == namespace).collect();
        let mut amounts = asked.amounts.clone();
        for record in &records {
            amounts.raise_to(&record.amounts);
        }
        let on_same_node = records.into_iter().find(|record| record.node == asked.node)?;
        Some(Pod { amounts, ..Pod::clone(on_same_node) })
    }

    /// Checks the pod against its gang, the node and its limits.
    fn fit_on(&self, pod: &Arc<Pod>, node: &Name) -> Result<Placement, Refusal> {
        if let Some(refusal) = self.held_for_gang(pod) {
            return Err(refusal);
        }
        PreFilterState::new(&self.cluster, &self.usage, pod, self.now())?.fit_named(node)
    }

    /// Refuses a node that the extender offered for a better tier than it still has room for. Another node may
    /// still have that tier.
    fn check_advised_tier(&self, pod: &Pod, placement: &Placement) -> Result<(), Denial> {
        let advised = self.queue.get(&pod.uid).and_then(|waiting| waiting.advised_tiers);
        if advised.is_some_and(|advised| advised < placement.tier_rank) {
            return Err(Denial::Unavailable(
                "the tier that the node was chosen for has just been taken; try again".into(),
            ));
        }
        Ok(())
    }

    /// Assumes a pod that fits, if this replica may.
    fn grant(&mut self, placement: &Placement, node: &Name, run: Run) -> Result<(), Denial> {
        let pod = placement.on(&self.cluster, node, self.now());
        self.check_may_assume(&pod, placement.is_contested, run)?;
        if run == Run::Real {
            self.assume_for(pod, Purpose::Placement);
        }
        Ok(())
    }

    /// Refuses what this replica may not approve just now.
    ///
    /// A replica that does not lead approves only pods that no rule applies to. It assumes those pods too, so
    /// that the next binding that it is asked about does not get the same room.
    #[expect(clippy::fn_params_excessive_bools, reason = "the callers pass on a fact of the same name")]
    fn check_may_assume(&self, pod: &Pod, is_contested: bool, run: Run) -> Result<(), Denial> {
        let may_act_as_leader = match run {
            Run::Real => self.leadership.may_assume(),
            // Nothing will be assumed, so the Lease needs no flag.
            Run::Dry => self.leadership.leads(),
        };
        if !may_act_as_leader && (is_contested || self.cluster.asks_for_gres(pod)) {
            return Err(Denial::no_leader());
        }
        if is_contested && !self.leadership.is_settled() {
            return Err(Denial::Unavailable(Refusal::Handover.to_string()));
        }
        if run == Run::Real && !self.can_assume(&pod.uid) {
            return Err(Denial::busy());
        }
        Ok(())
    }
}
