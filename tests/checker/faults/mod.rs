//! Shows that each rule can fail: a small history that breaks it, and the same history mended.

mod moves;
mod promises;
mod racks;
mod teams;

use gres_operator::parse::time;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use super::history::{Change, GPU, Record};
use super::{RARE_RULES, RULES, Tolerances, judge};

const START: i64 = 1_800_000_000;

/// The second of each change and the object as it then is.
type History = Vec<(i64, Object)>;

fn at(second: i64) -> String {
    time::show(START + second)
}

fn node() -> Object {
    let status = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    build::node("n").has(GPU, 8).has("memory", "256Gi").with(status)
}

fn waiting(namespace: &str, name: &str, gpus: i64) -> Object {
    build::pod(namespace, name).asks(GPU, gpus).with(json!({"metadata": {"creationTimestamp": at(10)}}))
}

fn placed(namespace: &str, name: &str, gpus: i64) -> Object {
    waiting(namespace, name, gpus).spec(json!({"nodeName": "n"}))
}

fn owner(namespace: &str, reservation: &str, gpus: i64) -> Object {
    placed(namespace, "owner", gpus).key("gres.dev/in-reservation", reservation)
}

fn booking(name: &str, gpus: i64, start: i64) -> Object {
    let nodes = json!([{"name": "n", "resources": {GPU: gpus.to_string()}}]);
    let status = json!({"startTime": at(start), "endTime": at(1000), "nodes": nodes});
    let spec = json!({"tresPerNode": {"gpu": gpus}, "access": {"namespaces": ["lab"]}});
    Object(build::reservation(name, spec)).with(json!({"status": status}))
}

/// A GpuBooking of the namespace `other`.
fn own_booking(name: &str, gpus: i64, user: &str) -> Object {
    let booking = booking(name, gpus, 0).key("gres.dev/grant", &json!({"user": user}).to_string());
    booking.with(json!({"kind": "GpuBooking", "metadata": {"namespace": "other"}}))
}

fn charged(namespace: &str, minutes: i64) -> Object {
    let usage = json!([{"namespace": namespace, "tresMins": {"gpu": minutes.to_string()}}]);
    let rules = json!({"namespaceSelector": {}, "limits": {"per": "Namespace"}});
    Object(build::policy("usage", json!({"pods": rules}))).with(json!({"status": {"usage": usage}}))
}

/// A policy for the pods of the namespace of the same name.
fn policy(namespace: &str, rules: Value) -> Object {
    Object(build::policy(namespace, json!({"pods": {"namespaces": [namespace]}})))
        .spec(json!({"pods": rules}))
}

/// One GPU for two minutes.
fn run_in(namespace: &str) -> History {
    let status = |phase: &str| json!({"status": {"phase": phase, "startTime": at(10)}});
    let pod = || placed(namespace, "p", 1).spec(json!({"activeDeadlineSeconds": 120}));
    vec![(10, pod().with(status("Running"))), (130, pod().with(status("Failed")))]
}

/// The pod `victim` is evicted at second 20.
fn eviction(why: &str) -> History {
    let leaving = placed("other", "victim", 4).with(json!({"metadata": {"deletionTimestamp": at(21)}}));
    let event = json!({"kind": "Event", "metadata": {"name": "e"}, "involvedObject": {"name": "victim"}, "message": why});
    vec![(10, placed("other", "victim", 4)), (20, leaving), (20, Object(event))]
}

/// A claim that is allocated these devices.
fn claim(name: &str, devices: std::ops::Range<i64>) -> Object {
    let results =
        Vec::from_iter(devices.map(|number| json!({"pool": "n", "device": format!("gpu-{number}")})));
    build::claim("other", name, json!({}))
        .with(json!({"status": {"allocation": {"devices": {"results": results}}}}))
}

/// A pod that asks for one GPU, and has the claim `NAME-gpu`.
fn claimant(name: &str) -> Object {
    let status = json!({"resourceClaimStatuses": [{"resourceClaimName": format!("{name}-gpu")}]});
    placed("other", name, 0).claims_like("gpus-1").with(json!({"status": status}))
}

/// Each rule with a history that breaks it if `bad`.
fn cases(bad: bool) -> Vec<(&'static str, History)> {
    let (extra, pick) = (i64::from(bad), |wrong: &'static str, right| if bad { wrong } else { right });
    let budget = policy("grant", json!({"limits": {"grpTresMins": {"gpu": 2 - extra}}}));
    let headroom =
        Object(build::policy("headroom", json!({"nodes": {"headroom": {"perGpu": {"memory": "24Gi"}}}})));
    let capped = || policy("capped", json!({"limits": {"grpTres": {"gpu": 5}}}));
    let per_user = policy("lab", json!({"limits": {"per": "User", "grpTres": {"gpu": 1}}}));
    let of_user = |name: &str, user: &str| placed("lab", name, 1).key("gres.dev/user", user);
    let allowance = |field: &str| policy("other", json!({"bookings": {field: {"gpu": 4}}}));
    let stuck = |pod: Object| pod.label("stuck", "true");
    let in_vain = || stuck(waiting("other", "p", 1)).key("queue.gres.dev/reason", "{}");
    let two_minutes = || own_booking("r", 4, "alice").with(json!({"status": {"endTime": at(121)}}));
    let gated = waiting("capped", "p", 1).spec(json!({"schedulingGates": []}));
    let failed = json!({"status": {"phase": "Failed", "reason": pick("OutOfcpu", "Evicted")}});
    let pending = || waiting("lab", "owner", 1).key("gres.dev/reservation", "r");
    let urgent = |pod: Object| pod.spec(json!({"priority": 1}));
    let member = |pod: Object| pod.key("gres.dev/gang", "g").key("gres.dev/gang-size", "2");
    let start = format!("reservation r needs its resources from {}", at(25));
    let recall = || eviction("an owner of reservation r needs what it borrowed");
    vec![
        ("node capacity", vec![(10, placed("other", "p", 8 + extra))]),
        (
            "reserved capacity",
            vec![
                (0, build::gpu_slice("n", 0..6, "A100")),
                (1, booking("r", 4, 0)),
                (9, claim("p-gpu", 0..2 + extra)),
                (10, claimant("p")),
            ],
        ),
        (
            "a pod's devices",
            vec![
                (9, claim("p-gpu", 0..1)),
                (9, claim("q-gpu", 1 - extra..2)),
                (10, claimant("p")),
                (10, claimant("q")),
            ],
        ),
        (
            "a pod's devices",
            vec![(9, claim("p-gpu", 0..1)), (10, claimant("p")), (20, claim("p-gpu", extra..1))],
        ),
        ("stray devices", vec![(10, claim("c", 0..1)), (21 + 10 * extra, claim("c", 0..0))]),
        ("kubelet", vec![(10, placed("other", "p", 1)), (11, placed("other", "p", 1).with(failed))]),
        ("double booking", vec![(1, booking("r", 4, 0)), (1, booking("s", 4 + extra, 0))]),
        ("booked amount", vec![(1, booking("r", 2, 0).spec(json!({"tres": {"gpu": 2 + extra}})))]),
        ("reserved capacity", vec![(1, booking("r", 4, 0)), (10, placed("other", "p", 4 + extra))]),
        ("backfill", vec![(1, booking("r", 4, 100)), (10, placed("other", "p", 4 + extra))]),
        ("owners' cap", vec![(1, booking("r", 4, 0)), (10, owner("lab", "r", 4 + extra))]),
        ("access", vec![(1, booking("r", 4, 0)), (10, owner(pick("other", "lab"), "r", 1))]),
        ("access", vec![(1, own_booking("r", 4, "alice")), (10, owner(pick("lab", "other"), "r", 1))]),
        ("headroom", vec![(0, headroom), (10, placed("other", "p", 0).asks("memory", pick("65Gi", "64Gi")))]),
        (
            "minimum",
            vec![
                (0, policy("course", json!({"minimum": {"gpu": 1}}))),
                (10, placed("course", "p", 1 - extra)),
            ],
        ),
        (
            "a user's cap",
            vec![(0, per_user), (10, of_user("p", "alice")), (10, of_user("q", pick("alice", "bob")))],
        ),
        (
            "grpTres",
            vec![(0, capped()), (10, placed("capped", "p", 4)), (10, placed("capped", "q", 1 + extra))],
        ),
        (
            "exclusive",
            vec![
                (10, placed("other", "p", 1).key("gres.dev/exclusive", "true")),
                (10, placed("other", pick("q", "p"), 1)),
            ],
        ),
        (
            "a neighbour's booking",
            vec![
                (0, placed("other", "p", 3 + extra)),
                (1, booking("strict", 4, 0)),
                (1, booking("r", 4, 0).spec(json!({"flags": ["IgnoreJobs"]}))),
                (10, owner("lab", "r", 1)),
            ],
        ),
        ("waiting", vec![(10, waiting("other", "p", 9 - extra).label("plain", "true"))]),
        (
            "order",
            vec![
                (10, placed("other", "full", 7)),
                (10, urgent(waiting("other", "first", 2 - extra)).label("plain", "true")),
                (15, placed("other", "second", 1).label("plain", "true")),
            ],
        ),
        (
            "gang",
            vec![
                (9 + 2 * extra, member(waiting("other", "q", 1))),
                (10, member(placed("other", "p", 1))),
                (12, member(placed("other", "q", 1))),
            ],
        ),
        (
            "gang",
            vec![
                (9, member(waiting("other", "q", 1))),
                (10, member(placed("other", "p", 1))),
                (12 + 60 * extra, member(placed("other", "q", 1))),
            ],
        ),
        ("gate", vec![(0, capped()), (10, gated), (10, placed(pick("other", "capped"), "q", 1))]),
        ("usage", [run_in("lab"), vec![(131, charged("lab", 2 + extra))]].concat()),
        ("budget", [run_in("grant"), vec![(131, charged("grant", 2)), (131, budget)]].concat()),
        (
            "allowance",
            vec![
                (0, allowance("maxTres")),
                (1, own_booking("r", 2, "alice")),
                (1, own_booking("s", 2 + extra, "bob")),
            ],
        ),
        (
            "allowance",
            vec![
                (0, allowance("maxTresPerUser")),
                (1, own_booking("r", 3, "alice")),
                (1, own_booking("s", 3, pick("alice", "bob"))),
            ],
        ),
        ("booked time", vec![(1, two_minutes()), (131, charged("other", 8 + extra))]),
        ("booked time", vec![(1, two_minutes()), (131, charged("other", 8 - extra))]),
        (
            "careless user",
            vec![(10, in_vain()), (20, if bad { stuck(placed("other", "p", 1)) } else { in_vain() })],
        ),
        ("careless user", vec![(10, stuck(waiting("other", "p", 1))), (20 + 60 * extra, in_vain())]),
        ("rising charge", vec![(10, charged("lab", 2)), (20, charged("lab", 2 - extra))]),
        (
            "useful eviction",
            [
                recall(),
                vec![
                    (1, booking("r", 1, 0)),
                    (15, pending().label(pick("stuck", "free"), "true")),
                    (22, owner("lab", "r", 1)),
                ],
            ]
            .concat(),
        ),
        (
            "useful eviction",
            [
                recall(),
                vec![(1, booking("r", 1, 0)), (15, pending()), (22 + 60 * extra, owner("lab", "r", 1))],
            ]
            .concat(),
        ),
        (
            "useful eviction",
            [
                eviction("needs its place"),
                vec![
                    (15, urgent(waiting("other", "p", 4))),
                    (22 + 60 * extra, urgent(placed("other", "p", 4))),
                ],
            ]
            .concat(),
        ),
        (
            "useful eviction",
            [eviction(&start), vec![(15, booking("r", 5 - extra, 25)), (30, owner("lab", "r", 4))]].concat(),
        ),
    ]
}

/// The history ends at second 200, or just after its last change.
fn faults_of(history: History, tolerances: Tolerances) -> Vec<String> {
    let end = history.iter().map(|(second, _)| second + 1).fold(200, i64::max);
    let mut history = [vec![(0, node())], history, vec![(end, node())]].concat();
    history.sort_by_key(|(second, _)| *second);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let change = |(second, Object(object))| Change {
        at: (START + second) as f64 + if tolerances.promises.is_some() { 0.0 } else { 0.5 },
        name: text(&object["metadata"]["name"]),
        is_gone: false,
        record: Record::read(&text(&object["kind"]), &object),
    };
    judge(history.into_iter().map(change).collect(), &[], tolerances).faults
}

#[test]
fn each_rule_of_the_checker_can_fail() {
    for rule in RULES.iter().chain(&RARE_RULES) {
        assert!(cases(true).iter().any(|(name, _)| name == rule), "no case breaks {rule}");
    }
    for ((rule, broken), (_, mended)) in cases(true).into_iter().zip(cases(false)) {
        let faults = faults_of(broken, Tolerances::SOAK);
        assert!(faults.iter().any(|fault| fault.starts_with(rule)), "{rule} held: {faults:?}");
        assert_eq!(faults_of(mended, Tolerances::SOAK), Vec::<String>::new(), "when {rule} is kept");
    }
}
