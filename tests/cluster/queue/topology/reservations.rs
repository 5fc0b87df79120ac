//! A booked rack, and its repair.

use serde_json::json;

use super::racks;
use crate::harness::{Cluster, condition, mentions, reservation};

#[tokio::test]
async fn a_booked_rack_s_failed_node_is_replaced_within_it_or_ready_says_why_not() {
    let cluster = Cluster::start(racks(2, 3)).await;
    cluster
        .refuses(reservation("row", json!({"nodeCount": 2, "topology": "row"})), "the levels are: rack")
        .await;
    cluster.refuses(reservation("odd", json!({"nodeCount": 3, "segment": 2})), "does not divide").await;
    let large = cluster.book("large", json!({"nodeCount": 4, "topology": "rack"})).await;
    mentions(&condition(&large, "Booked"), "only 3 are among the nodes that it may use in any one rack");

    let booked = cluster.book("r", json!({"nodeCount": 2, "topology": "rack"})).await;
    assert_eq!(booked.node_list.as_deref(), Some("r0-[0-1]"));
    cluster.run("delete node r0-0").await;
    cluster.status_when("r", |status| status.node_list.as_deref() == Some("r0-[1-2]")).await;
    cluster.run("cordon r0-1").await;
    let why = "r0-1 is cordoned; no node in rack r0 can replace it";
    let status = cluster.status_when("r", |status| condition(status, "Ready").contains(why)).await;
    assert_eq!(status.node_list.as_deref(), Some("r0-[1-2]"));
}
