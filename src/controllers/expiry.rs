//! Forgets assumed pods and assumed capacity that the API server never came to show. This runs on every
//! replica, since a replica that has stopped leading may still have assumed pods.

use std::time::Duration;

use kube::Api;

use crate::api::objects::PodObject;
use crate::cache::assumed::pods::{AssumedPod, Purpose};
use crate::runtime::context::Context;
use crate::runtime::writes::each;

pub async fn run(ctx: &Context) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let overdue = ctx.lock().sweep();
        each(overdue, |assumed| async move {
            if assumed.purpose == Purpose::Nomination || is_unwritten_or_ended(ctx, &assumed).await {
                ctx.lock().expire(&assumed);
            }
        })
        .await;
    }
}

/// Whether the approved write never happened, or the pod has ended since. This asks the API server, because
/// the watch may only be behind.
async fn is_unwritten_or_ended(ctx: &Context, assumed: &AssumedPod) -> bool {
    let api = Api::<PodObject>::namespaced(ctx.client.clone(), &assumed.pod.namespace);
    match api.get_opt(&assumed.pod.name).await {
        Ok(Some(object)) => {
            let pod = ctx.lock().cluster().parse_pod(&object);
            object.is_finished()
                || pod.uid != assumed.pod.uid
                || pod.node != assumed.pod.node
                || !pod.amounts.covers(&assumed.pod.amounts)
        }
        Ok(None) => true,
        Err(_) => false,
    }
}
