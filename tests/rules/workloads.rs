//! What `kubectl apply` is told about a Job, a Deployment or the like.

use gres_operator::admission::workload::incomplete_gang;
use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

fn member() -> Object {
    build::pod("lab", "").key(keys::GANG_SIZE, "4")
}

fn rolling(replicas: i64, surge: Value, unavailable: Value) -> Value {
    json!({"replicas": replicas, "strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}})
}

/// Checks that there is one warning for each of the `causes`, in order.
#[track_caller]
fn check(kind: &str, spec: &Value, template: &Object, causes: &[&str]) {
    let warnings = incomplete_gang(kind, &json!({"spec": spec}), &template.0);
    let is_right = warnings.len() == causes.len()
        && warnings.iter().zip(causes).all(|(warning, cause)| warning.contains(cause));
    assert!(is_right, "{kind} {spec}: {warnings:?}");
}

#[test]
fn a_workload_that_never_makes_its_whole_gang_is_warned() {
    let cases: &[(&str, Value, &[&str])] = &[
        ("Job", json!({"parallelism": 4}), &[]),
        ("Job", json!({"parallelism": 8, "completions": 4}), &[]),
        ("Job", json!({"parallelism": 0}), &[]),
        ("Job", json!({"parallelism": 3, "completions": 4}), &["spec.parallelism is 3; raise that to 4"]),
        ("Job", json!({"parallelism": 4, "completions": 2}), &["spec.completions is 2"]),
        ("Job", json!({"parallelism": 1, "completions": 1}), &["parallelism", "completions"]),
        ("CronJob", json!({"jobTemplate": {"spec": {}}}), &["spec.jobTemplate.spec.parallelism is 1"]),
        ("CronJob", json!({"jobTemplate": {"spec": {"parallelism": 4}}}), &[]),
        ("ReplicaSet", json!({"replicas": 3}), &["spec.replicas is 3"]),
        ("ReplicaSet", json!({"replicas": 0}), &[]),
        ("DaemonSet", json!({}), &[]),
        ("StatefulSet", json!({"replicas": 4, "podManagementPolicy": "OrderedReady"}), &["Parallel"]),
        ("StatefulSet", json!({"replicas": 2}), &["Parallel", "spec.replicas is 2"]),
        ("StatefulSet", json!({"replicas": 4, "podManagementPolicy": "Parallel"}), &[]),
        ("Deployment", json!({"replicas": 2}), &["spec.replicas is 2"]),
        ("Deployment", json!({"replicas": 4}), &["only 2 new pod(s)"]),
        ("Deployment", json!({"replicas": 7}), &["only 3 new pod(s)"]),
        ("Deployment", json!({"replicas": 8}), &[]),
        ("Deployment", json!({"replicas": 4, "strategy": {"type": "Recreate"}}), &[]),
        ("Deployment", rolling(4, json!("100%"), json!(0)), &[]),
        ("Deployment", rolling(4, json!(1), json!(3)), &[]),
        ("Deployment", rolling(4, json!(0), json!("10%")), &["only 1 new pod(s)"]),
    ];
    for (kind, spec, causes) in cases {
        check(kind, spec, &member(), causes);
        check(kind, spec, &build::pod("lab", ""), &[]);
        check(kind, spec, &member().key(keys::GANG_SIZE, "1"), &[]);
    }
}

#[test]
fn other_workloads_may_supply_the_rest_of_a_gang_that_has_a_name() {
    for named in [member().key(keys::GANG, "train"), member().label("ray.io/cluster", "train")] {
        check("Job", &json!({"parallelism": 1}), &named, &[]);
        check("Deployment", &json!({"replicas": 4}), &named, &[]);
        check("StatefulSet", &json!({"replicas": 1}), &named, &[]);
        check("StatefulSet", &json!({"replicas": 3}), &named, &["Parallel"]);
    }
}
