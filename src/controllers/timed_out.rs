//! Deletes the pods of a ReplicaSet that have failed at a time limit of ours. The ReplicaSet replaces such
//! pods but does not delete them, so one more would be left behind each time a replica reached its limit.

use std::sync::Arc;

use kube::Api;
use kube::api::{DeleteParams, Preconditions};

use super::controller::Controller;
use crate::api::objects::PodObject;
use crate::runtime::context::Context;
use crate::runtime::writes::{each, is_stale, succeeded};

#[derive(Default)]
pub struct TimedOut;

impl Controller for TimedOut {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let pods = ctx.lock().timed_out_pods();
        each(pods, |pod| async move {
            let same_uid = Preconditions { uid: Some(pod.uid.to_string()), resource_version: None };
            let api = Api::<PodObject>::namespaced(ctx.client.clone(), &pod.namespace);
            let deleted = api.delete(&pod.name, &DeleteParams::default().preconditions(same_uid)).await;
            if succeeded("delete a pod that ran out of time", &deleted) || is_stale(&deleted) {
                ctx.lock().remove_pod(&pod.uid);
            }
        })
        .await;
    }
}
