//! The histories that break the promises about bookings that float.

use gres_operator::sandbox::build::Object;
use serde_json::json;

use super::promises::{Case, late, on_n, second_node, until};
use super::{GPU, booking, placed, waiting};

/// The booking `r`, which starts at second 500, with so many GPUs on `m`.
fn on_m(gpus: i64) -> Object {
    let nodes = json!([{"name": "m", "resources": {GPU: gpus.to_string()}}]);
    booking("r", 8, 500).with(json!({"status": {"nodes": nodes}}))
}

pub fn cases() -> Vec<Case> {
    let before = || vec![(0, second_node()), (1, booking("r", 8, 500))];
    let running_on_m = |gpus| waiting("other", "running", gpus).spec(json!({"nodeName": "m"}));
    let preempting = |booking: Object| booking.spec(json!({"flags": ["Preempt"]}));
    let by_default = |gpus| booking("r", gpus, 10).key("gres.dev/grant", r#"{"holdsByLength": true}"#);
    vec![
        Case { rule: "move", shared: before(), broken: vec![(20, on_m(7))], mended: vec![(20, on_m(8))] },
        Case { rule: "move", shared: before(), broken: vec![(501, on_m(8))], mended: vec![(499, on_m(8))] },
        Case {
            rule: "short after a move",
            shared: [before(), vec![(20, on_m(8))]].concat(),
            broken: vec![(10, until(running_on_m(1), 501))],
            mended: vec![(10, until(running_on_m(1), 499))],
        },
        Case {
            rule: "floating",
            shared: vec![
                (0, second_node()),
                (1, preempting(booking("r", 8, 500))),
                (10, placed("other", "p", 1)),
            ],
            broken: Vec::new(),
            mended: vec![(11, preempting(on_m(8)))],
        },
        Case {
            rule: "latecomer",
            shared: vec![(0, placed("other", "p", 1))],
            broken: vec![(1, by_default(8))],
            mended: vec![(1, by_default(7))],
        },
        Case {
            rule: "making way",
            shared: [before(), vec![(10, until(running_on_m(8), 400)), (20, late("p", 1))]].concat(),
            broken: Vec::new(),
            mended: vec![(20, on_m(8)), (21, on_n(late("p", 1)))],
        },
    ]
}
