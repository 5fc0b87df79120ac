//! A ComputeDomain gives each pod a claim for its node's one IMEX channel, and says nothing of racks.

use gres_operator::sandbox::build::{self, Object};
use serde_json::json;

use super::{filler, in_one_rack, job, racks, racks_of_running, worker};
use crate::harness::Cluster;

const DRIVER: &str = "compute-domain.nvidia.com";
const CLASS: &str = "compute-domain-default-channel.nvidia.com";

/// Of the racks `r0`, `r1` and `r2`, only `r1` is idle.
async fn with_channels() -> Cluster {
    let mut objects = racks(3, 3);
    let channel = |node: &Object| {
        let device = build::device("channel-0", &[("type", "channel")]);
        build::slice(node.0["metadata"]["name"].as_str().unwrap(), DRIVER, vec![device])
    };
    objects.extend(Vec::from_iter(objects.iter().map(channel)));
    let expression =
        format!("device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'channel'");
    objects.push(build::device_class(CLASS, &expression));
    let cluster = Cluster::start(objects).await;
    let request = json!({"name": "channel", "exactly": {"deviceClassName": CLASS}});
    cluster.add(build::claim_template("lab", "imex", request)).await;
    cluster.add_all(["r0-0", "r2-0"].map(filler)).await;
    cluster.runs_exactly("other", 2).await;
    cluster
}

/// KAI#1217 and dra-driver-nvidia-gpu#804.
#[tokio::test]
async fn a_gang_with_a_channel_on_each_node_starts_in_the_idle_rack() {
    let cluster = with_channels().await;
    // The last kind of pod would fit twice on a node, but for the channel.
    for template in [in_one_rack(), worker(), in_one_rack().gpus(2)] {
        cluster.add(job("train", 3, template.claims_like("imex"))).await;
        assert_eq!(racks_of_running(&cluster, 3).await, ["r1"; 3]);
        cluster.run("delete job -n lab train --cascade=foreground").await;
    }
}
