//! Who leaves for a waiting pod, and how long a deleted pod may stay.

use gres_operator::api::keys;
use gres_operator::parse::time::{DAY, HOUR};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::scheduling::evictions;
use serde_json::json;

use crate::world::{World, at, outsider, owner, refused};

const NO_GPU: &str = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu.";
const NO_CPU: &str = "0/2 nodes are available: 2 Insufficient cpu.";

fn borrower(name: &str, gpus: i64) -> Object {
    outsider(name).gpus(gpus).key(keys::PREEMPTIBLE, "true")
}

/// Who is evicted for a pod of which its scheduler has said this.
fn victims(world: &mut World, pod: Object, said: &str) -> Vec<String> {
    let condition =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": said});
    let pod = world.create(&pod).unwrap().with(json!({"status": {"conditions": [condition]}}));
    world.store(&pod);
    let victims = world.victims();
    world.remove(pod.0["metadata"]["name"].as_str().unwrap());
    victims
}

#[test]
fn a_pod_that_no_rule_bears_on_still_needs_room() {
    let mut world = World::with_gpus(&[4]);
    world.run(outsider("gpu").gpus(1).asks("cpu", 40), "n1").unwrap();
    refused(world.run(outsider("plain").asks("cpu", 40), "n1"), "Resources");
    world.run(outsider("of-an-extender").asks("example.com/unlisted", 1), "n1").unwrap();
}

#[test]
fn a_borrower_goes_only_for_an_owner_that_lacks_nothing_but_room() {
    let mut world = World::with_gpus(&[4]);
    world.book("r", json!({"tres": {"gpu": 4}, "maxStartDelay": "1m"})).unwrap();
    world.run(borrower("borrower", 4), "n1").unwrap();
    assert_eq!(victims(&mut world, owner("waiting", "r").gpus(4), NO_GPU), ["borrower"]);
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let cases: [(_, Vec<&str>); _] = [
        ("0/2 nodes are available: persistentvolumeclaim \"data\" not found.", vec![]),
        ("0/2 nodes are available: 2 node(s) didn't match pod affinity rules.", vec![]),
        ("0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had volume node affinity conflict.", vec![]),
        ("", vec![]),
    ];
    for (said, expected) in cases {
        let pod = owner("waiting", "r").gpus(4).spec(json!({"volumes": [volume]}));
        assert_eq!(victims(&mut world, pod, said), expected, "{said}");
    }
}

#[test]
fn an_owner_goes_for_a_critical_system_pod_only_if_nobody_else_would_do() {
    let mut world = World::with_gpus(&[4, 4]);
    world.book("r", json!({"nodes": "n1"})).unwrap();
    world.run(owner("owner", "r").gpus(1).asks("cpu", 64), "n1").unwrap();
    world.run(outsider("outsider").asks("cpu", 64).spec(json!({"priority": 1000})), "n2").unwrap();
    let critical = |namespace| {
        let class = json!({"priorityClassName": "system-node-critical", "priority": 2_000_001_000});
        build::pod(namespace, "agent").asks("cpu", 1).spec(class)
    };
    assert_eq!(victims(&mut world, critical("kube-system"), NO_CPU), ["outsider"]);

    world.node(build::gpu_node("n2", 4, "A100").label("other", "yes"));
    let term = json!({"matchExpressions": [{"key": "other", "operator": "DoesNotExist"}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let on_n1 = |namespace| critical(namespace).spec(json!({"affinity": {"nodeAffinity": required}}));
    let in_vain = format!(
        "{NO_CPU} preemption: 0/2 nodes are available: 1 node(s) didn't match pod anti-affinity rules."
    );
    let ordinary = on_n1("kube-system").spec(json!({"priorityClassName": "high", "priority": 1_000_000}));
    assert_eq!(victims(&mut world, on_n1("kube-system"), NO_CPU), ["owner"]);
    for (pod, said) in [(on_n1("other"), NO_CPU), (ordinary, NO_CPU), (on_n1("kube-system"), &in_vain)] {
        assert_eq!(victims(&mut world, pod, said), [""; 0], "{said}");
    }
}

#[test]
fn a_node_that_waits_for_its_network_plugin_makes_room_for_it_and_a_dead_one_does_not() {
    for (taint, expected) in [("not-ready", vec!["owner"]), ("unreachable", vec![])] {
        let mut world = World::with_gpus(&[4]);
        world.book("r", json!({"nodes": "n1"})).unwrap();
        world.run(owner("owner", "r").gpus(1).asks("cpu", 64), "n1").unwrap();
        let taints = ["NoSchedule", "NoExecute"]
            .map(|effect| json!({"key": format!("node.kubernetes.io/{taint}"), "effect": effect}));
        let status = json!({"conditions": [{"type": "Ready", "status": "False"}]});
        world.node(
            build::gpu_node("n1", 4, "A100").with(json!({"spec": {"taints": taints}, "status": status})),
        );
        let tolerations = json!([{"operator": "Exists", "effect": "NoSchedule"}]);
        let spec = json!({"priority": 2_000_001_000, "hostNetwork": true, "tolerations": tolerations});
        let plugin = build::pod("kube-system", "network").asks("cpu", 1).spec(spec);
        assert_eq!(victims(&mut world, plugin, NO_CPU), expected, "{taint}");
    }
}

#[test]
fn a_deleted_pod_is_gone_by_the_next_start_but_has_at_least_the_cap() {
    let grace_of = |world: &World, name: &str| {
        evictions::shorter_grace(
            world.cache.cluster(),
            world.cache.usage(),
            world.cache.pod(name).unwrap(),
            DAY,
            world.now,
        )
    };
    let mut world = World::with_gpus(&[8]);
    for name in ["older", "younger"] {
        world.run(borrower(name, 4).grace(DAY), "n1").unwrap();
        assert_eq!(grace_of(&world, name), None);
        world.wait(1);
    }
    world.book("next", json!({"tres": {"gpu": 4}, "startTime": at(HOUR)})).unwrap();
    for name in ["older", "younger"] {
        assert!((HOUR - 60..HOUR).contains(&grace_of(&world, name).unwrap()), "{name}");
    }
    world.wait(HOUR - 100);
    assert_eq!(grace_of(&world, "younger"), Some(600));

    let mut world = World::with_gpus(&[8]);
    world.book("r", json!({"tres": {"gpu": 8}})).unwrap();
    world.book("next", json!({"tres": {"gpu": 8}, "startTime": at(HOUR)})).unwrap();
    world.run(owner("owner", "r").gpus(8).grace(DAY), "n1").unwrap();
    assert!((HOUR - 60..=HOUR).contains(&grace_of(&world, "owner").unwrap()));
}

#[test]
fn a_deleted_pod_cannot_keep_what_it_borrows_of_a_guarantee() {
    let mut world = World::with_gpus(&[8]);
    let spec = json!({"namespaces": ["lab"], "guarantee": {"gpu": 8}});
    world.cache.apply_quota(&serde_json::from_value(build::quota("lab", spec)).unwrap());
    let short = build::pod("other", "short").gpus(2).key("gres.dev/time", "14m").grace(30);
    for (pod, grace) in [
        (borrower("guest", 2), Some(600)),
        (short, Some(14 * 60 + 30)),
        (build::pod("lab", "own").gpus(2), None),
    ] {
        let name = pod.0["metadata"]["name"].as_str().unwrap().to_owned();
        world.run(pod, "n1").unwrap();
        let cache = &world.cache;
        let pod = cache.pod(&name).unwrap();
        assert_eq!(
            evictions::shorter_grace(cache.cluster(), cache.usage(), pod, DAY, world.now),
            grace,
            "{name}"
        );
    }
}
