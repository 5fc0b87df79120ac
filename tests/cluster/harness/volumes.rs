//! Volumes that only some nodes can reach.

use gres_operator::sandbox::build::Object;
use gres_operator::sandbox::query::eventually;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Cluster, PATIENCE};

pub fn with_volume(pod: Object, claim: &str) -> Object {
    pod.spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

/// Adds a volume on these nodes, and a claim that is bound to it.
pub async fn add_local_volume(cluster: &Cluster, namespace: &str, claim: &str, nodes: &[&str]) {
    let on_nodes = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
    let spec = json!({
        "accessModes": ["ReadWriteMany"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_nodes]}]}},
    });
    cluster.add(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim}, "spec": spec})).await;

    let metadata = json!({"namespace": namespace, "name": claim});
    let spec = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": claim});
    cluster
        .add(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}))
        .await;

    // The binder's two workers race each other, and the loser tries again only after 15 s, or when the claim changes.
    let claims = Api::<PersistentVolumeClaim>::namespaced(cluster.client.clone(), namespace);
    let is_bound = async || {
        let change = Patch::Merge(json!({"metadata": {"annotations": {"touched": jiff::Timestamp::now()}}}));
        let changed = claims.patch(claim, &PatchParams::default(), &change).await?;
        Ok(changed.status.and_then(|status| status.phase).filter(|phase| phase == "Bound"))
    };
    eventually("the claim is bound", PATIENCE, is_bound).await.unwrap();
}
