//! Tiers that are picked when a pod is created.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object, node};
use gres_operator::sandbox::query::{annotation, is_running};
use gres_operator::sandbox::samples;
use serde_json::json;

use crate::harness::{Cluster, numbered};

pub fn scratch_node(name: &str) -> Object {
    node(name).has("example.com/tmp1", 700).has("example.com/tmp2", 2000).has("example.com/tmp3", 10_000)
}

pub fn scratch(name: &str, amount: i64) -> Object {
    build::pod("lab", name).asks("gres.dev/tmpx", amount)
}

/// How many pods whose names start so are on each tier.
pub async fn split(cluster: &Cluster, prefix: &str) -> [usize; 3] {
    let pods = cluster.pods("lab").await.unwrap();
    let named = || pods.iter().filter(|pod| pod.metadata.name.as_ref().unwrap().starts_with(prefix));
    ["tmp1", "tmp2", "tmp3"]
        .map(|tier| named().filter(|pod| annotation(pod, "gres.dev/tier.tmpx") == tier).count())
}

#[tokio::test]
async fn a_pod_gets_the_best_tier_with_room_even_in_a_burst_over_two_replicas() {
    let cluster = Cluster::start_with([scratch_node("n1")], |options| options.replicas = 2).await;
    cluster.apply(samples::text("tmpx.yaml").unwrap()).await.unwrap();
    for _ in 0..3 {
        assert_eq!(cluster.tier_offered(scratch("dry", 700)).await, "tmp1");
    }
    let asks = [
        (build::pod("lab", "small").key(keys::GRES, "TmpX:190"), "tmp1", "190"),
        (scratch("medium", 900), "tmp2", "900"),
        (scratch("large", 2500), "tmp3", "2500"),
    ];
    for (pod, tier, amount) in asks {
        let container = &cluster.add(pod).await["spec"]["containers"][0];
        assert_eq!(container["resources"]["limits"], json!({format!("example.com/{tier}"): amount}));
        assert_eq!(container["resources"]["requests"], container["resources"]["limits"]);
        assert_eq!(container["env"], json!([{"name": "GRES_TMPX_TIER", "value": tier}]));
    }
    cluster
        .refuses(
            scratch("huge", 10_001),
            "gres.dev/tmpx: 10001 is more than any node has in one tier; the largest has 10000",
        )
        .await;

    cluster.add_all(numbered(20, |name| scratch(name, 250))).await;
    cluster.runs_exactly("lab", 23).await;
    assert_eq!(split(&cluster, "p").await, [2, 4, 14]);
    cluster.shows("get tiered tmpx", "tmp1 690/700, tmp2 1900/2000, tmp3 6000/10000").await;
    assert_eq!(
        annotation(&cluster.pod("lab", "small").await.unwrap(), keys::ALLOC_TRES),
        "gres/tmpx=190,gres/tmpx:tmp1=190"
    );
}

#[tokio::test]
async fn every_pod_runs_on_the_room_that_was_assumed_for_it() {
    let cluster = Cluster::start(["n1", "n2", "n3"].map(scratch_node)).await;
    cluster.apply(samples::text("tmpx.yaml").unwrap()).await.unwrap();
    // Two nodes are assumed for the large pods, which reach the scheduler after the small ones that it would spread.
    let gate = json!({"schedulingGates": [{"name": "example.com/later"}]});
    cluster.add_all(["a", "b"].map(|name| scratch(name, 700).spec(gate.clone()))).await;
    cluster.add_all(numbered(3, |name| scratch(name, 200).asks("cpu", 8))).await;
    for name in ["p0", "p1", "p2"] {
        cluster.pod_when("lab", name, is_running).await;
    }
    for name in ["a", "b"] {
        cluster
            .run(&format!(r#"patch pod -n lab {name} --type=merge -p {{"spec":{{"schedulingGates":null}}}}"#))
            .await;
    }
    cluster.runs_exactly("lab", 5).await;
    assert_eq!(split(&cluster, "").await, [5, 0, 0]);
}
