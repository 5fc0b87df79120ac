//! Deletes the pods of a ReplicaSet that have failed at a time limit of ours. Its controller makes new ones, and
//! would leave one failed pod for each replica and each limit.

use std::sync::Arc;

use kube::Api;
use kube::api::{DeleteParams, Preconditions};

use super::{Controller, each, succeeded};
use crate::api::objects::PodObject;
use crate::grammar::time::Seconds;
use crate::operator::Operator;

/// By then the ledger has its end.
const KEEP_FOR: Seconds = 3;

#[derive(Default)]
pub struct TimedOut;

impl Controller for TimedOut {
    const EAGER: bool = false;

    async fn pass(&mut self, operator: &Arc<Operator>) {
        let pods: Vec<_> = {
            let state = operator.lock();
            let due =
                state.timed_out.values().filter(|(pod, seen)| pod.governed && seen + KEEP_FOR <= state.now);
            due.map(|(pod, _)| pod.clone()).collect()
        };
        each(pods, |pod| async move {
            let only_it = Preconditions { uid: Some(pod.uid.to_string()), resource_version: None };
            let api = Api::<PodObject>::namespaced(operator.client.clone(), &pod.namespace);
            let deleted = api.delete(&pod.name, &DeleteParams::default().preconditions(only_it)).await;
            let is_gone =
                matches!(&deleted, Err(kube::Error::Api(status)) if [404, 409].contains(&status.code));
            if succeeded("delete a pod that ran out of time", &deleted) || is_gone {
                operator.lock().timed_out.remove(&pod.uid);
            }
        })
        .await;
    }
}
