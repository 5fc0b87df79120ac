//! Runs admission on a workload's pod template, so that the user hears at `kubectl apply` why its pods would
//! be refused.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::pod::admit;
use super::request::{Pass, Refused, Request};
use crate::api::objects::PodObject;
use crate::model::cluster::Cluster;
use crate::model::pod::Pod;
use crate::model::pod::submitter::Submitter;
use crate::parse::time::NEVER;
use crate::quota::check::{Pools, QuotaCheck};
use crate::quota::exceeded::{self, Exceeded};

/// The warnings that a pod from this template would get, or its refusal. `surge` is how many pods must run at
/// once for a rolling update to get anywhere.
pub fn try_template(
    cluster: &Cluster,
    kind: &str,
    namespace: &str,
    template: &PodObject,
    surge: Option<usize>,
    request: &Request,
) -> Result<Vec<String>, Refused> {
    let mut pod = pod_of(kind, namespace, template);
    // Ignore `nodeName`, since whether that node has room now says nothing about when the pods are created.
    pod.spec.node_name = None;
    let user = Submitter { username: "system:kube-controller-manager".into(), ..Submitter::default() };
    let admitted = admit(cluster, &mut pod, &Request { user: &user, pass: Pass::First, ..*request })?;
    let too_many = surge.and_then(|pods| {
        // With no time limit, no budget objects.
        let pod = Arc::new(Pod { limit: NEVER, ..cluster.parse_unplaced_pod(&pod) });
        QuotaCheck::together(cluster, &vec![pod; pods], Pools::Ignored, request.now).err()
    });
    let hangs = too_many.and_then(|exceeded| match *exceeded {
        Exceeded::Amount { policy, tres, limit, .. } => Some(format!(
            "a rolling update will hang: it starts a new pod before it stops an old one, and GresPolicy {policy} allows \
             only {} {tres} at once (grpTres); set spec.strategy.rollingUpdate.maxUnavailable to 1",
            exceeded::amount(&tres, limit)
        )),
        _ => None,
    });
    Ok(admitted.warnings.into_iter().chain(hangs).collect())
}

/// Whether a policy would count the pods of this template, and so wants to know whose they are.
pub fn is_counted(cluster: &Cluster, kind: &str, namespace: &str, template: &PodObject) -> bool {
    let pod = cluster.parse_unplaced_pod(&pod_of(kind, namespace, template));
    cluster.policies_for(&pod).any(|(_, rules)| rules.limits.is_some())
}

/// A pod as the workload's controller would make it.
fn pod_of(kind: &str, namespace: &str, template: &PodObject) -> PodObject {
    let maker = match kind {
        "CronJob" => "Job",
        "Deployment" => "ReplicaSet",
        kind => kind,
    };
    let mut pod = template.clone();
    pod.metadata.namespace = Some(namespace.into());
    pod.metadata.owner_references = Some(vec![OwnerReference {
        kind: maker.into(),
        controller: Some(true),
        ..OwnerReference::default()
    }]);
    pod
}
