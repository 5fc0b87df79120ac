//! The histories that break the promises to teams.

use gres_operator::sandbox::build::{self, Object};
use serde_json::json;

use super::promises::{Case, late, leaving, made_at, named, on_n, told, until};
use super::{History, at, placed, waiting};

fn quota(namespace: &str, gpus: i64) -> (i64, Object) {
    let spec = json!({"namespaces": [namespace], "guarantee": {"gpu": gpus}, "reclaimWithin": "1m"});
    (0, Object(build::quota(namespace, spec)))
}

fn borrower(name: &str, gpus: i64) -> Object {
    placed("other", name, gpus).key("gres.dev/preemptible", "true").grace(0)
}

/// The pod is evicted for `lab`, and is gone at once.
fn reclaim(pod: &Object, second: i64) -> History {
    let why = "a pod of GpuQuota lab needs the room to reach that guarantee";
    let event = named("Event", "e", json!({"involvedObject": pod.0["metadata"], "message": why}));
    let gone = leaving(pod.clone(), second).with(json!({"status": {"phase": "Failed"}}));
    vec![(second, event), (second, gone)]
}

/// A pod of `lab` asks for 4 GPUs at second 20, and gets them by evicting this pod.
fn takes_from(victim: &Object) -> History {
    let started = vec![(21, on_n(late("p", 4)))];
    [vec![(10, victim.clone()), (20, late("p", 4))], reclaim(victim, 20), started].concat()
}

/// One task of a Job starts and is evicted so many times.
fn evictions_in_a_row(times: i64) -> History {
    let round = |round: i64| {
        let pod = made_at(borrower(&format!("job-0-r{round}"), 8), 20 + round);
        let pod = pod.key("gres.dev/queued-since", &at(10));
        [vec![(20 + round, pod.clone())], reclaim(&pod, 20 + round)].concat()
    };
    (0..times).flat_map(round).collect()
}

pub fn cases() -> Vec<Case> {
    let broken_up = "Resources: the pod is within the guarantee of GpuQuota lab, but pods that cannot be evicted break \
        up the nodes. ";
    let young = |seconds: i64| borrower("b", 8).key("gres.dev/traits", &format!("min-runtime={seconds}"));
    vec![
        Case {
            rule: "guarantee",
            shared: vec![quota("lab", 4)],
            broken: vec![(10, borrower("b", 8)), (20, late("p", 4))],
            mended: takes_from(&borrower("b", 8)),
        },
        Case {
            rule: "broken up",
            shared: vec![(10, placed("other", "firm", 8)), (15, quota("lab", 4).1), (20, late("p", 4))],
            broken: vec![(20, told("p", "Resources: every node is taken. "))],
            mended: vec![(20, told("p", broken_up))],
        },
        Case {
            rule: "borrowing",
            shared: vec![quota("lab", 4)],
            broken: vec![(10, until(placed("other", "p", 5), 71))],
            mended: vec![(10, until(placed("other", "p", 5), 70))],
        },
        Case {
            rule: "guaranteed pod",
            shared: [vec![quota("lab", 4), (10, borrower("kept", 4))], takes_from(&borrower("b", 4))]
                .concat(),
            broken: vec![quota("other", 8)],
            mended: vec![quota("other", 4)],
        },
        Case {
            rule: "minimum runtime",
            shared: vec![quota("lab", 4)],
            broken: takes_from(&young(11)),
            mended: takes_from(&young(10)),
        },
        Case {
            rule: "needless victim",
            shared: [vec![quota("lab", 4)], takes_from(&borrower("b", 4))].concat(),
            broken: Vec::new(),
            mended: vec![(10, borrower("kept", 4))],
        },
        Case {
            rule: "eviction loop",
            shared: vec![quota("lab", 8), (19, waiting("lab", "p", 8)), (23, placed("lab", "p", 8))],
            broken: evictions_in_a_row(3),
            mended: evictions_in_a_row(2),
        },
    ]
}
