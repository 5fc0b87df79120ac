use gres_operator::api::keys;
use gres_operator::parse::time::HOUR;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::scheduling::gate::DEPTH;
use serde_json::json;

use crate::world::{World, annotation, at, outsider, owner};

/// The reservation `full` and the pool of the policy `cap` are used up, and so many pods wait.
fn busy(waiting: usize) -> World {
    let mut world = World::with_gpus(&[2, 2, 2]);
    world.book("full", json!({"nodes": "n1"})).unwrap();
    world.book("later", json!({"nodes": "n2", "startTime": at(HOUR)})).unwrap();
    world.book("open", json!({"nodes": "n3"})).unwrap();
    world.policy(
        "cap",
        json!({"pods": {"selector": {"matchLabels": {"pool": "a"}}, "limits": {"grpTres": {"gpu": 2}}}}),
    );
    world.run(owner("running", "full").gpus(2).label("pool", "a"), "n1").unwrap();
    (0..waiting).for_each(|index| _ = world.create(&outsider(&format!("w{index}")).gpus(1)).unwrap());
    world
}

fn gates(pod: &Object) -> Vec<&str> {
    let gates = pod.0["spec"]["schedulingGates"].as_array().into_iter().flatten();
    gates.map(|gate| gate["name"].as_str().unwrap()).collect()
}

#[test]
fn in_a_long_queue_a_pod_is_gated_only_if_the_scheduler_could_do_nothing_for_it() {
    let capped = || outsider("p").gpus(1).label("pool", "a");
    let cases = [
        (capped(), "QOSGrpGRES: GresPolicy cap allows 2 gpu at once"),
        (owner("p", "later").gpus(1), "Reservation: reservation later starts at"),
        (owner("p", "full").gpus(1), "Reservation: reservation full has 2"),
        (owner("p", "open").gpus(1), ""),
        // It could preempt, an autoscaler could help it, or only the scheduler can say what is wrong.
        (owner("p", "full").gpus(1).spec(json!({"priority": 1})), ""),
        (outsider("p").gpus(2), ""),
        (owner("p", "full").gpus(1).spec(json!({"nodeSelector": {"no": "where"}})), ""),
        (capped().spec(json!({"schedulerName": "volcano"})), ""),
    ];
    let (short, long) = (busy(DEPTH - 1), busy(DEPTH));
    for (pod, reason) in cases {
        assert_eq!(gates(&short.admit(&pod).unwrap()), [""; 0]);
        let admitted = long.admit(&pod).unwrap();
        let said = annotation(&admitted, keys::QUEUED);
        assert!(said.starts_with(reason) && said.is_empty() == reason.is_empty(), "{said:?} for {pod:?}");
        assert_eq!(gates(&admitted), Vec::from_iter((!reason.is_empty()).then_some(keys::QUEUED)));
    }
}

#[test]
fn a_copy_is_gated_afresh_and_other_gates_stay() {
    let pod = owner("p", "full").gpus(1).spec(json!({"schedulingGates": [{"name": "example.com/first"}]}));
    let world = busy(DEPTH);
    let copy = world.admit(&world.admit(&pod).unwrap()).unwrap();
    assert_eq!(gates(&copy), ["example.com/first", keys::QUEUED]);
    let restored = busy(0).admit(&copy).unwrap();
    assert_eq!((gates(&restored), annotation(&restored, keys::QUEUED)), (vec!["example.com/first"], ""));
}

#[test]
fn a_pod_behind_our_gate_keeps_its_place_in_its_pools_queue() {
    let mut world = busy(DEPTH);
    let pod = |name, gpus| build::pod("other", name).gpus(gpus).label("pool", "a").key(keys::TIME, "5");
    assert_eq!(gates(&world.create(&pod("large", 2)).unwrap()), [keys::QUEUED]);
    world.remove("running");
    let said = world.admit(&pod("small", 1)).unwrap();
    assert!(annotation(&said, keys::QUEUED).ends_with("pods ahead of it in the queue need that"));
}
