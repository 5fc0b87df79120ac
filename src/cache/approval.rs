//! Makes the final decision on each way in which a pod comes to use part of a node: a binding, a `nodeName`
//! and a resize.
//!
//! Each is checked and counted in one step, so that two cannot both take the same room.

use std::sync::Arc;

use super::Cache;
use super::denial::Denial;
use crate::admission::pod::{is_let_alone, was_missed};
use crate::api::keys;
use crate::api::objects::PodObject;
use crate::model::pod::Pod;
use crate::model::pod::submitter::Submitter;
use crate::parse::{Invalid, Name};
use crate::scheduling::fit::placement::Placement;
use crate::scheduling::fit::{self, PreFilterState};
use crate::scheduling::refusal::Refusal;

impl Cache {
    /// Judges a binding from any scheduler, and assumes the pod on the node if it is approved. `pod` is the
    /// pod as the API server has stored it.
    pub fn approve_binding(
        &mut self,
        pod: Arc<Pod>,
        node: &Name,
        dry_run: bool,
    ) -> Result<Placement, Denial> {
        self.order_queue();
        // The watch may have brought a newer record since the caller read this one.
        let pod = self.stored_as_waiting(&pod.uid).cloned().unwrap_or(pod);
        let pod = self.assumed_pods.as_resized(pod, self.now.monotonic);
        let pod = self.as_allocated(pod.clone(), node).inspect_err(|_| {
            if !dry_run {
                self.release_claims(&pod);
            }
        })?;
        if !dry_run {
            self.forget_strays_of(&pod);
        }
        let outcome = self
            .check_devices_unused(&pod, node)
            .and_then(|()| if dry_run { Ok(()) } else { self.check_barrier(&pod) })
            .and_then(|()| self.judge(&pod, node, dry_run))
            .and_then(|placement| self.grant(&placement, node, dry_run).map(|()| placement));
        match &outcome {
            _ if dry_run => {}
            Ok(_) => self.broken_gangs.note_approved(&self.cluster, &pod),
            Err(denial) => self.note_refused_binding(&pod, node, denial),
        }
        outcome
    }

    /// Judges a new pod after every mutating webhook has run.
    pub fn approve_creation(
        &mut self,
        object: &PodObject,
        user: &Submitter,
        dry_run: bool,
    ) -> Result<(), Denial> {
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
        let placement = self.judge(&pod, &node, true)?;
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
        self.grant(&placement, &node, dry_run)
    }

    /// Judges an in-place resize, and assumes the larger size if it is approved. Shrinking is always allowed.
    pub fn approve_resize(
        &mut self,
        namespace: &str,
        old: &PodObject,
        new: &PodObject,
        dry_run: bool,
    ) -> Result<(), Denial> {
        let (old, asked) = (self.cluster.parse_pod(old), self.cluster.parse_pod(new));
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
            if !dry_run {
                self.assumed_pods.note_resize(&new, self.now.monotonic);
            }
            return Ok(());
        };
        let mut is_contested = new.charge.is_some();
        if let Some(node_info) = self.cluster.node_info(node) {
            fit::resize(&self.cluster, &self.usage, node_info, &old, &Arc::new(new.clone()), self.now())?;
            is_contested |= new.governed && node_info.is_contested_for(&new);
        }
        self.check_may_assume(&new, is_contested, dry_run)?;
        if !dry_run {
            self.assume(new, true);
        }
        Ok(())
    }

    /// Our own record of the pod, with the larger of its old and new request for each resource. Until the
    /// resize is written, the pod may have either size.
    fn with_new_size(&self, namespace: &str, asked: &Pod) -> Option<Pod> {
        let assumed = self.assumed_pods.of(&asked.uid).iter().map(|assumed| &assumed.pod);
        let known: Vec<_> =
            assumed.chain(self.pod(&asked.uid)).filter(|known| known.namespace == namespace).collect();
        let mut amounts = asked.amounts.clone();
        for known in &known {
            amounts.raise_to(&known.amounts);
        }
        known
            .into_iter()
            .find(|known| known.node == asked.node)
            .map(|known| Pod { amounts, ..Pod::clone(known) })
    }

    /// Checks the pod against the node and its limits. `is_final` says that no scheduler will try the pod
    /// again, so there is no point in nominating a better node for it.
    fn judge(&mut self, pod: &Arc<Pod>, node: &Name, is_final: bool) -> Result<Placement, Denial> {
        let fit = || PreFilterState::new(&self.cluster, &self.usage, pod, self.now())?.fit_named(node);
        let outcome = self.held_for_gang(pod).map_or_else(fit, Err);
        if let (Err(refusal), false) = (&outcome, is_final) {
            self.note_refusal(pod, refusal.reason()).needs_redirect |= !pod.constraints().ours;
            self.dispatcher().note_refused_binding(&pod.uid);
        }
        let placement = outcome?;
        // The node was offered for a better tier than it has room for now. Another node may still have that
        // tier.
        let advised = self.queue.get_mut(&pod.uid).and_then(|waiting| waiting.advised_tiers);
        if advised.is_some_and(|advised| advised < placement.tier_rank) {
            return Err(Denial::Unavailable(
                "the tier that the node was chosen for has just been taken; try again".into(),
            ));
        }
        Ok(placement)
    }

    fn grant(&mut self, placement: &Placement, node: &Name, dry_run: bool) -> Result<(), Denial> {
        let pod = placement.on(&self.cluster, node, self.now());
        self.check_may_assume(&pod, placement.is_contested, dry_run)?;
        if !dry_run {
            self.assume(pod, false);
        }
        Ok(())
    }

    /// Refuses what this replica may not approve just now.
    ///
    /// A replica that does not lead approves only pods that no rule applies to. It assumes those too, so that
    /// the next binding that it is asked about does not get the same room.
    fn check_may_assume(&self, pod: &Pod, is_contested: bool, dry_run: bool) -> Result<(), Denial> {
        let has_the_say = if dry_run { self.leadership.leads() } else { self.leadership.may_assume() };
        if !has_the_say
            && (is_contested || self.cluster.catalog.asks_for_gres(&pod.amounts) || pod.may_claim_gpus())
        {
            return Err(Denial::no_leader());
        }
        if is_contested && !self.leadership.is_settled() {
            return Err(Denial::Unavailable(Refusal::Handover.to_string()));
        }
        if !dry_run && !self.can_assume(&pod.uid) {
            return Err(Denial::busy());
        }
        Ok(())
    }
}
