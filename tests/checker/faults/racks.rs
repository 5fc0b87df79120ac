//! The histories that break the promises about racks.

use gres_operator::sandbox::build::Object;
use serde_json::json;

use super::promises::Case;
use super::{History, booking, node, waiting};

/// The nodes `a1` and `a2` are in the rack `a`, and `b1` is in `b`.
fn racks() -> History {
    let in_rack = |name: &str| {
        let labelled = node().label("rack", &name[..1]).label("nvidia.com/gpu.clique", &name[..1]);
        (0, labelled.with(json!({"metadata": {"name": name}})))
    };
    ["a1", "a2", "b1"].map(in_rack).into()
}

/// A gang of two, on `a1` and on this node.
fn gang(second_node: &str, with_keys: fn(Object) -> Object) -> History {
    let member = |node: &str| {
        let pod =
            waiting("lab", &format!("on-{node}"), 8).key("gres.dev/gang", "g").key("gres.dev/gang-size", "2");
        (10, with_keys(pod).spec(json!({"nodeName": node})))
    };
    vec![member("a1"), member(second_node)]
}

fn booked_with(second_node: &str) -> History {
    let nodes = json!([{"name": "a1"}, {"name": second_node}]);
    vec![(1, booking("r", 0, 0).with(json!({"spec": {"topology": "rack"}, "status": {"nodes": nodes}})))]
}

pub fn cases() -> Vec<Case> {
    let tied = |pod: Object| pod.key("gres.dev/topology", "rack");
    vec![
        Case { rule: "rack", shared: racks(), broken: gang("b1", tied), mended: gang("a2", tied) },
        Case {
            rule: "fewest racks",
            shared: racks(),
            broken: gang("b1", |pod| pod),
            mended: gang("a2", |pod| pod),
        },
        Case { rule: "booked rack", shared: racks(), broken: booked_with("b1"), mended: booked_with("a2") },
    ]
}
