//! The simulated kubelets, with nothing of ours installed.

use gres_operator::sandbox::build;
use gres_operator::sandbox::query::phase;
use serde_json::json;

use crate::harness::{Cluster, gpu_nodes, mentions, outsider};

#[tokio::test]
async fn without_the_operator_pods_live_as_on_a_kubelet() {
    let cluster = Cluster::start_with(gpu_nodes(&[1]), |options| options.replicas = 0).await;
    assert_eq!(
        cluster.run("get crds,mutatingwebhookconfigurations,validatingadmissionpolicies -o name").await,
        ""
    );
    cluster.start_pod(outsider("slow").grace(3).key("sandbox.gres.dev/stop-after", "1h")).await;
    let ends = [
        (outsider("too-many").spec(json!({"nodeName": "n1"})), "Failed", Some("OutOfnvidia.com/gpu")),
        (
            build::pod("other", "late").spec(json!({"activeDeadlineSeconds": 1})),
            "Failed",
            Some("DeadlineExceeded"),
        ),
        (build::pod("other", "done").key("sandbox.gres.dev/run-for", "1s"), "Succeeded", None),
    ];
    for (pod, end, reason) in ends {
        let name = cluster.add(pod).await["metadata"]["name"].as_str().unwrap().to_owned();
        assert_eq!(
            cluster.pod_when("other", &name, |pod| phase(pod) == end).await.status.unwrap().reason.as_deref(),
            reason
        );
    }
    let began = std::time::Instant::now();
    cluster.run("delete pod -n other slow").await;
    assert!(began.elapsed().as_secs() >= 3);
    cluster.run("label node n1 sandbox.gres.dev/down=true").await;
    cluster.shows("get node n1", "NotReady").await;
    cluster.shows("describe node n1", "node.kubernetes.io/not-ready:NoSchedule").await;
    cluster.run("label node n1 sandbox.gres.dev/down-").await;
    cluster.start_pod(outsider("again")).await;
}

#[tokio::test]
async fn pods_end_as_untidily_as_on_a_real_node() {
    let cluster = Cluster::start_with(gpu_nodes(&[2]), |options| options.replicas = 0).await;
    let end_of =
        async |name| json!(cluster.pod_when("other", name, |pod| phase(pod) == "Failed").await.status);
    let init =
        json!([{"name": "init", "image": "i"}, {"name": "sidecar", "image": "i", "restartPolicy": "Always"}]);
    let status =
        json!(cluster.start_pod(outsider("rebooted").spec(json!({"initContainers": init}))).await.status);
    let states = [0, 1].map(|index| &status["initContainerStatuses"][index]["state"]);
    assert!(
        states[0]["terminated"]["finishedAt"].is_string()
            && states[1]["running"].is_object()
            && status["podIP"].is_string()
    );

    cluster
        .add_all(
            ["Error", "Evicted", "Lost", "Crash"]
                .map(|end| build::pod("other", &end.to_lowercase()).key("sandbox.gres.dev/end", end)),
        )
        .await;
    assert_eq!(end_of("error").await["containerStatuses"][0]["state"]["terminated"]["exitCode"], 1);
    mentions(end_of("crash").await["message"].as_str().unwrap(), "is not one of Error, Evicted");
    assert_eq!(end_of("evicted").await["reason"], "Evicted");
    let lost = &end_of("lost").await["containerStatuses"][0]["state"]["terminated"];
    assert!(lost["reason"] == "ContainerStatusUnknown" && lost["finishedAt"].is_null());

    let gpus =
        r"get node n1 -o jsonpath={.status.allocatable.nvidia\.com/gpu}/{.status.capacity.nvidia\.com/gpu}";
    cluster.run("label node n1 sandbox.gres.dev/device-plugin-down=true").await;
    cluster.shows(gpus, "0/2").await;
    cluster.run("label node n1 sandbox.gres.dev/device-plugin-down- sandbox.gres.dev/boot=2").await;
    cluster.shows(gpus, "2/2").await;
    let rejected = end_of("rebooted").await;
    assert!(rejected["reason"] == "UnexpectedAdmissionError" && rejected["containerStatuses"].is_null());
}
