//! Volumes that only some nodes can reach.

use gres_operator::sandbox::build::Object;
use gres_operator::sandbox::query::eventually;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::Api;
use serde_json::json;

use super::{Cluster, PATIENCE};

pub fn with_volume(pod: Object, claim: &str) -> Object {
    pod.spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

/// Adds a volume on these nodes, and a claim for it.
pub async fn add_local_volume(cluster: &Cluster, namespace: &str, claim: &str, nodes: &[&str]) {
    let on_nodes = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes});
    let spec = json!({
        "accessModes": ["ReadWriteMany"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_nodes]}]}},
    });
    cluster.add(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim}, "spec": spec})).await;
    // A claim that its controller sees before the volume is bound only 15 s later.
    let is_available = async || {
        let volume = Api::<PersistentVolume>::all(cluster.client.clone()).get(claim).await?;
        Ok(volume.status.and_then(|status| status.phase).filter(|phase| phase == "Available"))
    };
    eventually("the volume is available", PATIENCE, is_available).await.unwrap();

    let metadata = json!({"namespace": namespace, "name": claim});
    let spec = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": claim});
    cluster
        .add(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}))
        .await;
}
