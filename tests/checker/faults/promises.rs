//! For each of the queue's promises, a small history that breaks it, and the same history mended.

use gres_operator::sandbox::build::Object;
use serde_json::{Value, json};

use super::{History, START, at, faults_of, node, placed, policy, waiting};
use crate::checker::{PROMISES, Tolerances};

/// A history that breaks the rule, and what mends it.
pub struct Case {
    pub rule: &'static str,
    pub shared: History,
    pub broken: History,
    pub mended: History,
}

pub fn named(kind: &str, name: &str, fields: Value) -> Object {
    Object(json!({"kind": kind, "metadata": {"name": name}})).with(fields)
}

fn plan(pod: &str, node: &str, start: i64) -> Object {
    named("Plans", "plans", json!({"plans": [{"pod": pod, "node": node, "start": START + start}]}))
}

pub fn told(pod: &str, text: &str) -> Object {
    named("Told", pod, json!({"message": text}))
}

pub fn second_node() -> Object {
    node().with(json!({"metadata": {"name": "m"}}))
}

pub fn made_at(pod: Object, second: i64) -> Object {
    pod.with(json!({"metadata": {"creationTimestamp": at(second)}}))
}

/// A pod that was made at second 10 is gone by then.
pub fn until(pod: Object, second: i64) -> Object {
    pod.grace(0).spec(json!({"activeDeadlineSeconds": second - 10}))
}

fn member(pod: Object) -> Object {
    pod.key("gres.dev/gang", "g").key("gres.dev/gang-size", "2")
}

fn in_phase(pod: Object, phase: &str) -> Object {
    pod.with(json!({"status": {"phase": phase}}))
}

pub fn leaving(pod: Object, by: i64) -> Object {
    pod.with(json!({"metadata": {"deletionTimestamp": at(by)}}))
}

pub fn late(name: &str, gpus: i64) -> Object {
    made_at(waiting("lab", name, gpus), 20)
}

pub fn on_n(pod: Object) -> Object {
    pod.spec(json!({"nodeName": "n"}))
}

fn of_room() -> Vec<Case> {
    let half_full = || (10, until(placed("lab", "running", 4), 1000));
    let large = || waiting("lab", "large", 8);
    let volume = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]});
    let cap = |gpus: i64| policy("lab", json!({"limits": {"grpTres": {"gpu": gpus}}}));
    let user_cap = policy("lab", json!({"limits": {"per": "User", "grpTres": {"gpu": 4}}}))
        .with(json!({"metadata": {"name": "users"}}));
    vec![
        Case {
            rule: "idle",
            shared: vec![(20, late("p", 1))],
            broken: vec![(24, on_n(late("p", 1)))],
            mended: vec![(22, on_n(late("p", 1)))],
        },
        // Only a pod that would outlast the start of a plan has to wait for it.
        Case {
            rule: "idle",
            shared: vec![half_full(), (10, until(large(), 5000)), (10, plan("large", "n", 1000))],
            broken: vec![(20, until(late("p", 1), 500))],
            mended: vec![(20, until(late("p", 1), 2000)), (20, plans_of_both())],
        },
        // A workload keeps room in a pool with no plan only if no other pool blocks it.
        Case {
            rule: "idle",
            shared: vec![
                (0, cap(6)),
                (10, placed("lab", "running", 4)),
                (10, waiting("lab", "next", 4)),
                (20, late("p", 1).key("gres.dev/user", "bob")),
            ],
            broken: vec![(0, user_cap)],
            mended: vec![],
        },
        Case {
            rule: "witness",
            shared: vec![
                half_full(),
                (10, large().spec(volume)),
                (10, plan("large", "n", 1000)),
                (20, late("p", 1)),
            ],
            broken: vec![],
            mended: vec![(0, named("PersistentVolumeClaim", "data", json!({})))],
        },
        Case {
            rule: "plan",
            shared: vec![half_full(), (10, large())],
            broken: vec![],
            mended: vec![(11, plan("large", "n", 1000))],
        },
        Case {
            rule: "planned start",
            shared: vec![
                half_full(),
                (10, large()),
                (10, plan("large", "n", 1000)),
                (50, plan("large", "n", 1100)),
            ],
            broken: vec![],
            mended: vec![(50, second_node().spec(json!({"unschedulable": true})))],
        },
        Case {
            rule: "plan's node",
            shared: vec![
                (0, second_node()),
                (0, cap(8)),
                (10, until(placed("lab", "running", 8), 1000)),
                (10, large()),
            ],
            broken: vec![(10, plan("large", "m", 1000))],
            mended: vec![(10, plan("large", "n", 1000))],
        },
    ]
}

fn plans_of_both() -> Object {
    let rows = [("large", 1000), ("p", 5991)]
        .map(|(pod, start)| json!({"pod": pod, "node": "n", "start": START + start}));
    named("Plans", "plans", json!({"plans": rows}))
}

fn of_gangs() -> Vec<Case> {
    let worker = |name: &str| member(until(placed("lab", name, 4), 5000));
    let running = || vec![(10, worker("a")), (10, worker("b"))];
    let with_loss = |more: History| [running(), vec![(15, in_phase(worker("b"), "Failed"))], more].concat();
    let of_run = |pod: Object, uid: &str| pod.with(json!({"metadata": {"ownerReferences": [{"uid": uid}]}}));
    let evicted = json!({"involvedObject": {"name": "a"}, "message": "its budget runs out"});
    let replacement = member(late("c", 8));
    vec![
        Case {
            rule: "whole gang",
            shared: vec![
                (10, of_run(worker("a"), "first")),
                (15, in_phase(of_run(worker("a"), "first"), "Succeeded")),
            ],
            broken: vec![
                (10, of_run(worker("b"), "first")),
                (15, in_phase(of_run(worker("b"), "first"), "Failed")),
                (20, of_run(made_at(worker("c"), 20), "second")),
            ],
            mended: vec![(10, of_run(worker("b"), "first"))],
        },
        Case {
            rule: "lost member",
            shared: with_loss(vec![(20, late("stranger", 1))]),
            broken: vec![(20, on_n(late("stranger", 1)))],
            mended: vec![(20, plan("stranger", "n", 5000))],
        },
        Case {
            rule: "lost member",
            shared: with_loss(vec![
                (0, second_node()),
                (0, policy("lab", json!({"limits": {"grpTres": {"gpu": 8}}}))),
            ]),
            broken: vec![(20, late("stranger", 1).spec(json!({"nodeName": "m"})))],
            mended: vec![(20, made_at(waiting("other", "stranger", 1), 20).spec(json!({"nodeName": "m"})))],
        },
        Case {
            rule: "gang renewal",
            shared: vec![
                (10, worker("a")),
                (10, until(worker("b"), 15)),
                (15, in_phase(until(worker("b"), 15), "Failed")),
                (20, member(late("c", 4))),
            ],
            broken: vec![(21, on_n(member(late("c", 4))))],
            mended: vec![(900, leaving(worker("a"), 1010))],
        },
        Case {
            rule: "gang repair",
            shared: with_loss(vec![(1000, leaving(worker("a"), 1010))]),
            broken: vec![],
            mended: vec![(915, leaving(worker("a"), 1010))],
        },
        Case {
            rule: "gang eviction",
            shared: [running(), vec![(20, leaving(worker("a"), 300)), (20, named("Event", "e", evicted))]]
                .concat(),
            broken: vec![],
            mended: vec![(21, leaving(worker("b"), 300))],
        },
        Case {
            rule: "launcher",
            shared: [running(), vec![(20, member(late("launcher", 0)))]].concat(),
            broken: vec![],
            mended: vec![(21, on_n(member(late("launcher", 0))))],
        },
        Case {
            rule: "replacement's plan",
            shared: with_loss(vec![(20, replacement)]),
            broken: vec![(20, plan("c", "n", 5000))],
            mended: vec![],
        },
    ]
}

/// A pod of 4 GPUs waits beside one of 6, under a cap of 8 and a budget of 100 minutes that has 40 left.
fn of_answers() -> Vec<Case> {
    let cap = "QOSGrpGRES: GresPolicy lab allows 8 gpu at once (grpTres); the pod needs 4 and";
    let budget = "QOSGrpGRESMinutes: GresPolicy lab has a budget of 100 gpu-minutes (grpTresMins); the pod needs 60 and";
    let true_text = format!("{cap} 2 is left");
    let texts = [
        [format!("{cap} 1 is left"), true_text.clone()],
        [format!("{budget} 100 is left"), format!("{budget} 40 is left")],
        [format!("{budget} 30 is left"), format!("{budget} 40 is left")],
        ["Priority: pods ahead of it in the queue wait for the same nodes".into(), true_text.clone()],
        ["GangIncomplete: the gang lacks 1 of its 2 pods".into(), true_text.clone()],
        ["BadConstraints: no node has all that the pod asks for".into(), true_text.clone()],
        ["Reservation: reservation r has ended".into(), true_text],
    ];
    let case = |[wrong, right]: [String; 2]| Case {
        rule: "answer",
        shared: vec![
            (0, policy("lab", json!({"limits": {"grpTres": {"gpu": 8}, "grpTresMins": {"gpu": 100}}}))),
            (10, until(placed("lab", "running", 6), 610)),
            (20, until(late("p", 4), 910)),
        ],
        broken: vec![(20, told("p", &wrong))],
        mended: vec![(20, told("p", &right))],
    };
    let warned = named("Warned", "p", json!({"message": "BadConstraints: the gang can never fit"}));
    let false_warning = Case {
        rule: "warning",
        shared: vec![(20, late("p", 1)), (21, on_n(late("p", 1)))],
        broken: vec![(20, warned.clone())],
        mended: vec![(20, warned), (20, second_node())],
    };
    texts.into_iter().map(case).chain([false_warning]).collect()
}

#[test]
fn each_promise_can_be_broken() {
    let cases = Vec::from_iter(
        [
            of_room(),
            of_gangs(),
            of_answers(),
            super::teams::cases(),
            super::racks::cases(),
            super::moves::cases(),
        ]
        .into_iter()
        .flatten(),
    );
    for rule in PROMISES {
        assert!(cases.iter().any(|case| case.rule == rule), "no case breaks {rule}");
    }
    for Case { rule, shared, broken, mended } in cases {
        let faults = faults_of([shared.clone(), broken].concat(), Tolerances::SIMULATOR);
        assert!(faults.iter().any(|fault| fault.starts_with(&format!("{rule}:"))), "{rule} held: {faults:?}");
        let faults = faults_of([shared, mended].concat(), Tolerances::SIMULATOR);
        assert_eq!(faults, Vec::<String>::new(), "when {rule} is kept");
    }
}
