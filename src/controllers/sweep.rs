//! Lets go of what was granted and never happened. It runs on every replica, since one that has
//! stopped leading may still hold claims.

use std::time::Duration;

use kube::Api;

use super::each;
use crate::api::objects::PodObject;
use crate::operator::{Operator, now};
use crate::rules::pod::Pod;
use crate::rules::site::Tenancy;
use crate::state::authority::WRITE_WINDOW;
use crate::state::claims::Claim;

pub async fn run(operator: &Operator) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let overdue = {
            let mut state = operator.lock();
            state.cluster.advance(now());
            state.expire_promises();
            state.forget_old_ends();
            // The extender may have been asked about a pod that was already deleted.
            let unseen = state.waiting.iter().filter(|(uid, waiting)| {
                waiting.since.elapsed() > WRITE_WINDOW && state.pod(uid).is_none_or(|pod| pod.node.is_some())
            });
            for uid in unseen.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
                state.waiting.remove(&uid);
            }
            state.overdue_claims()
        };
        each(overdue, |claim| async move {
            if claim.tenancy == Tenancy::Nominated || never_landed(operator, &claim).await {
                operator.lock().expire(&claim);
            }
        })
        .await;
    }
}

/// Asks the API server, because the watch may only be behind.
async fn never_landed(operator: &Operator, claim: &Claim) -> bool {
    match Api::<PodObject>::namespaced(operator.client.clone(), &claim.pod.namespace)
        .get_opt(&claim.pod.name)
        .await
    {
        Ok(Some(object)) => {
            let pod = Pod::parse(&object, &operator.lock().cluster);
            object.is_finished()
                || pod.uid != claim.pod.uid
                || pod.node != claim.pod.node
                || !pod.amounts.covers(&claim.pod.amounts)
        }
        Ok(None) => true,
        Err(_) => false,
    }
}
