//! Finds pods that were placed while the guard could not be asked, and that it would have refused.
//! They are reported, and left to run.

use std::collections::HashSet;
use std::sync::Arc;

use super::events::Notice;
use super::{Controller, each};
use crate::grammar::Name;
use crate::grammar::time::{MINUTE, Time};
use crate::operator::Operator;
use crate::rules::Cluster;
use crate::rules::fit::{Applicant, Pools};
use crate::rules::pod::Pod;
use crate::rules::refusal::Refusal;
use crate::rules::site::Site;

#[derive(Default)]
pub struct Slipped {
    next_look: Time,
    reported: HashSet<Name>,
}

impl Controller for Slipped {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let found: Vec<_> = {
            let state = operator.lock();
            if state.now < self.next_look {
                return;
            }
            self.next_look = state.now + MINUTE;
            let cluster = &state.cluster;
            let pods =
                cluster.sites().flat_map(|site| site.tenants().iter().map(move |tenant| (site, &tenant.pod)));
            let unguarded = pods.filter(|(site, pod)| {
                pod.governed && !pod.guarded && (site.is_contested_for(pod) || cluster.has_exclusive_pods())
            });
            unguarded
                .filter_map(|(site, pod)| Some((pod.clone(), objection(cluster, site, pod, state.now)?)))
                .collect()
        };
        let earlier =
            std::mem::replace(&mut self.reported, found.iter().map(|(pod, _)| pod.uid.clone()).collect());
        each(found.into_iter().filter(|(pod, _)| !earlier.contains(&pod.uid)).collect(), |(pod, refusal)| async move {
            tracing::warn!(namespace = %pod.namespace, pod = %pod.name, %refusal, "a pod slipped in");
            operator.metrics.slipped_in.inc();
            let message = format!("the pod was placed while gres-operator could not be asked, and would have been refused: {refusal}");
            Notice::to_pod(&pod, true, "SlippedIn", message).publish(&operator.client).await;
        })
        .await;
    }
}

/// Only a rule that is older than the pod's binding counts against it.
fn objection(cluster: &Cluster, site: &Site, pod: &Arc<Pod>, now: Time) -> Option<Refusal> {
    let refusal = Applicant::with(cluster, pod, now, Pools::Ignored).ok()?.fit(site).err()?;
    let since = match &refusal {
        Refusal::Reserved { reservation, .. } => site.hold(reservation)?.booking.booked_at,
        Refusal::Headroom { policy, .. } => cluster.policy(policy)?.since,
        Refusal::Taken => site.tenants().iter().find(|tenant| tenant.pod.traits.exclusive)?.pod.bound?,
        _ => return None,
    };
    (pod.bound? > since).then_some(refusal)
}
