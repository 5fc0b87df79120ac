//! When a pod stops being charged, however untidily it ends.

use gres_operator::model::labels::Labels;
use gres_operator::parse::time::{DAY, HOUR, MINUTE};
use gres_operator::sandbox::build::{self, gpu_node};
use gres_operator::simulation::offline;
use serde_json::{Value, json};

use crate::lab::{Lab, spec};
use crate::world::{START, World, at, outsider, refused};

fn total(lab: &Lab) -> i128 {
    lab.charged(0)[1]
}

fn set_status(lab: &mut Lab, name: &str, status: Value) {
    let pod = lab.pods[name].clone().with(json!({"status": status}));
    lab.world.store(&pod);
    lab.pods.insert(name.into(), pod);
}

fn down(gpus: i64) -> build::Object {
    gpu_node("n1", gpus, "A100")
        .with(json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}))
}

#[test]
fn a_pod_is_charged_once_for_what_it_was_seen_to_run_whatever_its_last_status_says() {
    let state = |state: Value| json!([{"name": "main", "state": state}]);
    let ends = [
        // Its container was lost.
        json!({"containerStatuses": state(json!({"terminated": {"reason": "ContainerStatusUnknown"}}))}),
        // The pod collector failed it, and only an init container has an end.
        json!({
            "initContainerStatuses": state(json!({"terminated": {"finishedAt": at(3)}})),
            "containerStatuses": state(json!({"running": {"startedAt": at(3)}})),
        }),
        // Its kubelet rejected it after a reboot.
        json!({"reason": "UnexpectedAdmissionError", "message": "Pod was rejected: no healthy devices"}),
        // Its node's clock is behind.
        json!({"containerStatuses": state(json!({"terminated": {"finishedAt": at(-HOUR)}}))}),
        json!({}),
    ];
    for mut end in ends {
        let mut lab = Lab::new(START);
        lab.start("p", "lab", 4);
        lab.wait(40);
        end["phase"] = "Failed".into();
        set_status(&mut lab, "p", end.clone());
        for later in [1, 30, 2 * MINUTE, HOUR] {
            lab.wait(later);
            lab.world.store(&lab.pods["p"].clone().label("looked", "again"));
            assert_eq!(total(&lab), 160, "{end}, {later} s on");
            lab.restart();
            assert_eq!(total(&lab), 160, "{end}, after a restart");
        }
    }
}

#[test]
fn on_a_node_that_is_down_a_pod_stops_counting_when_its_time_is_up() {
    let deleted = json!({"metadata": {"deletionTimestamp": at(30)}});
    for overdue in [deleted, json!({"spec": {"activeDeadlineSeconds": 30}})] {
        let mut lab = Lab::new(START);
        lab.world.node(gpu_node("n2", 1000, "A100"));
        lab.start("p", "lab", 1000);
        lab.pods.insert("p".into(), lab.pods["p"].clone().with(overdue));
        lab.world.store(&lab.pods["p"].clone());
        lab.world.node(down(1000));
        lab.wait(29);
        refused(lab.world.run(outsider("retry").gpus(1), "n2"), "QOSGrpGRES");
        lab.wait(1);
        lab.wait(HOUR);
        lab.restart();
        assert_eq!(total(&lab), 30_000);
        lab.world.run(outsider("retry").gpus(1), "n2").unwrap();
    }
}

#[test]
fn on_a_node_that_is_up_only_the_kubelet_ends_a_charge() {
    let mut lab = Lab::new(START);
    lab.start("p", "lab", 1);
    lab.world.store(&lab.pods["p"].clone().with(json!({"metadata": {"deletionTimestamp": at(1)}})));
    lab.wait(100);
    assert_eq!(total(&lab), 100);
}

#[test]
fn the_pods_of_a_namespace_count_as_soon_as_it_is_labelled_into_a_policy() {
    let mut world = World::with_gpus(&[16]);
    let rules =
        json!({"namespaceSelector": {"matchLabels": {"capped": "yes"}}, "limits": {"grpTres": {"gpu": 4}}});
    world.policy("b", json!({"pods": rules}));
    world.run(outsider("before").gpus(4), "n1").unwrap();
    let label = |world: &mut World, value: &str| {
        let labels = Labels::new(Some(&[("capped".into(), value.into())].into()));
        world.cache.set_namespace("other".into(), Some(labels));
    };
    label(&mut world, "yes");
    refused(world.run(outsider("after").gpus(4), "n1"), "QOSGrpGRES");
    let waiting = world.create(&outsider("waiting").gpus(4)).unwrap();
    let changes = world.cache.cluster().changes();
    label(&mut world, "no");
    assert!(world.cache.cluster().changes() > changes && world.fit(&waiting, "n1").is_ok());
}

#[test]
fn usage_stays_in_its_own_period_while_its_policy_is_deleted() {
    let reset = START - 8 * HOUR + DAY;
    let mut lab = Lab::new(reset - 300);
    lab.start("p", "lab", 1);
    lab.wait(100);
    lab.end("p", true);
    lab.wait(100);

    // A new process, which has never seen the policy.
    lab.world = World::with_gpus(&[1000]);
    lab.world.wait(reset - 50 - START);
    offline::begin_term(&mut lab.world.cache);
    for (name, text) in &lab.ledger {
        lab.world.cache.apply_ledger(name, Some("1".into()), text);
    }
    lab.wait(0);
    lab.wait(HOUR);
    lab.world.policy("b", spec());
    lab.wait(1);
    assert_eq!(lab.charged(reset), [100, 0]);
}
