//! Which pods wait behind our scheduling gate.
//!
//! A kube-scheduler tries every waiting pod again whenever any pod ends, so a job array that waits
//! for its limit or its reservation would hold up everyone else. Behind a gate it costs nothing.
//! A pod that waits only for free nodes is not gated, since autoscalers must see it.

use std::sync::Arc;

use super::fit::{Applicant, Pools};
use super::pod::Pod;
use super::refusal::Refusal;
use super::site::Site;
use super::{Cluster, victims};
use crate::grammar::time::Time;

/// Until so many pods wait, retrying them costs less than a gate's extra write.
pub const DEPTH: usize = 32;

/// The pod as the gate judges it. On a full cluster a pool's first pods step aside, and without
/// counting them a whole array would pass its limit in turn, and all be left to the scheduler.
pub fn applicant<'a>(cluster: &'a Cluster, pod: &'a Arc<Pod>, now: Time) -> Result<Applicant<'a>, Refusal> {
    Applicant::with(cluster, pod, now, Pools::CountedWithItsLike)
}

/// What keeps a new pod waiting, if the scheduler could do nothing about it.
pub fn reason(cluster: &Cluster, pod: &Arc<Pod>, now: Time) -> Option<Refusal> {
    match applicant(cluster, pod, now) {
        Ok(applicant) => {
            let homes = applicant.confined_to()?;
            applicant.refusal_at_home().filter(|_| !needs_scheduler(cluster, &applicant, homes, now))
        }
        Err(refusal) => Some(refusal),
    }
}

/// Whether the scheduler should see the pod even if no node has room: it is not confined to a
/// reservation, can use none of that one's nodes, or might preempt on one of these `sites`.
pub fn needs_scheduler<'a>(
    cluster: &Cluster,
    applicant: &Applicant,
    mut sites: impl Iterator<Item = &'a Site>,
    now: Time,
) -> bool {
    let might_preempt = |site| {
        applicant.fit(site).is_err_and(|refusal| refusal.is_about_room())
            && victims::is_any_on(cluster, applicant.pod(), site, now)
    };
    applicant.confined_to().is_none_or(|mut homes| homes.next().is_none()) || sites.any(might_preempt)
}
