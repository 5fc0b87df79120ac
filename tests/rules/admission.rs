use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object, gpu_node, node};
use serde_json::{Value, json};

use crate::world::{World, annotation, limits, outsider, refused};

const GPU: &str = "nvidia.com/gpu";

fn mixed() -> World {
    let amd = node("amd")
        .has("amd.com/gpu", 8)
        .label("amd.com/gpu.product-name", "AMD_Instinct_MI300X")
        .label("vendor", "amd");
    let mig = gpu_node("mig", 0, "A100").has("nvidia.com/mig-1g.5gb", 7);
    World::new([
        gpu_node("a", 4, "NVIDIA-A100"),
        gpu_node("t", 4, "Tesla-T4"),
        gpu_node("s", 16, "Tesla-T4-SHARED"),
        amd,
        mig,
    ])
}

fn with_minimum(minimum: Value) -> World {
    let mut world = mixed();
    world.policy("least", json!({"pods": {"namespaces": ["other"], "minimum": minimum}}));
    world
}

#[test]
fn gres_lists_become_requests_for_the_right_vendor_and_nodes() {
    let cases = [
        (outsider("p").key(keys::GRES, "GRES/gpu:A100:2"), json!({GPU: "2"}), "a"),
        (outsider("p").label(keys::GRES, "gpu"), json!({GPU: "1"}), "a t"),
        (outsider("p").key(keys::GRES, "gpu:shared:3"), json!({GPU: "3"}), "s"),
        (outsider("p").key(keys::GRES, "gpu:1g.5gb"), json!({"nvidia.com/mig-1g.5gb": "1"}), "mig"),
        (outsider("p").key(keys::GRES, "gpu:mi300x:2"), json!({"amd.com/gpu": "2"}), "amd"),
        (
            outsider("p").key(keys::GRES, "gpu").spec(json!({"nodeSelector": {"vendor": "amd"}})),
            json!({"amd.com/gpu": "1"}),
            "amd",
        ),
        (outsider("p").key(keys::GRES, "gpu:t4:2").gpus(2), json!({GPU: "2"}), "t"),
    ];
    let world = mixed();
    for (pod, expected, nodes) in cases {
        let pod = world.admit(&pod).unwrap();
        assert_eq!(limits(&pod, 0), expected);
        assert_eq!(
            ["a", "t", "s", "amd", "mig"]
                .into_iter()
                .filter(|node| world.fit(&pod, node).is_ok())
                .collect::<Vec<_>>()
                .join(" "),
            nodes
        );
    }
}

#[test]
fn a_minimum_raises_a_pod_and_never_lowers_it() {
    let sidecar = json!({"initContainers": [{"name": "s", "restartPolicy": "Always", "resources": {"limits": {GPU: "1"}}}]});
    let cases = [
        (json!({"gpu": 1}), outsider("p"), json!({GPU: "1"})),
        (json!({"gpu": 1}), outsider("p").gpus(0), json!({GPU: "1"})),
        (json!({"gpu": 1}), outsider("p").key(keys::GRES, "gpu:0"), json!({GPU: "1"})),
        (json!({"gpu": 1}), outsider("p").gpus(2), json!({GPU: "2"})),
        (
            json!({"gpu": 1}),
            outsider("p").asks("nvidia.com/mig-1g.5gb", 1),
            json!({"nvidia.com/mig-1g.5gb": "1"}),
        ),
        (json!({"gpu": 2}), outsider("p").asks("amd.com/gpu", 1), json!({"amd.com/gpu": "2"})),
        (json!({"gpu": 3}), outsider("p").spec(sidecar), json!({GPU: "2"})),
        (json!({"gpu": 2, "gpu:t4": 1}), outsider("p"), json!({GPU: "2"})),
        (json!({"cpu": 2}), outsider("p").asks("cpu", "500m"), json!({"cpu": "2"})),
        (json!({"gpu": 1}), build::pod("lab", "p"), json!(null)),
    ];
    for (minimum, pod, expected) in cases {
        let world = with_minimum(minimum);
        let once = world.admit(&pod).unwrap();
        assert_eq!(limits(&once, 0), expected, "{pod:?}");
        let twice = world.admit(&once).unwrap();
        assert_eq!(
            (&twice.0["spec"], annotation(&twice, keys::NEEDS)),
            (&once.0["spec"], annotation(&once, keys::NEEDS))
        );
    }
}

#[test]
fn what_a_minimum_adds_is_a_whole_gpu_of_its_type() {
    let world = with_minimum(json!({"gpu": 1}));
    refused(world.fit(&world.admit(&outsider("p")).unwrap(), "s"), "BadConstraints: the node has no gpu");
    assert!(world.fit(&world.admit(&outsider("p").gpus(1)).unwrap(), "s").is_ok());
    let world = with_minimum(json!({"gpu:a100": 1}));
    refused(world.fit(&world.admit(&outsider("p").gpus(1)).unwrap(), "t"), "no gpu:a100");
    refused(world.admit(&outsider("p").key(keys::GRES, "gpu:t4")), "no node has both gpu:a100 and gpu:t4");
}

#[test]
fn the_named_or_default_container_gets_what_is_added() {
    let two = outsider("p").spec(json!({"containers": [{"name": "proxy"}, {"name": "work"}]}));
    let world = with_minimum(json!({"gpu": 1}));
    for (pod, target) in [
        (two.clone(), 0),
        (two.clone().key("kubectl.kubernetes.io/default-container", "work"), 1),
        (two.label(keys::CONTAINER, "work"), 1),
    ] {
        let pod = world.admit(&pod).unwrap();
        assert_eq!((limits(&pod, target), limits(&pod, 1 - target)), (json!({GPU: "1"}), json!(null)));
    }
}

#[test]
fn only_real_daemons_and_mirrors_are_left_alone() {
    let world = with_minimum(json!({"gpu": 1}));
    let owner =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true}]);
    let daemon = outsider("p").with(json!({"metadata": {"ownerReferences": owner}}));
    let mirror = outsider("p").key("kubernetes.io/config.mirror", "x");
    for (pod, maker) in
        [(daemon, "system:serviceaccount:kube-system:daemon-set-controller"), (mirror, "system:node:a")]
    {
        assert_eq!(world.admit_as(maker, &pod).unwrap().0, pod.0);
        assert_eq!(limits(&world.admit_as("mallory", &pod).unwrap(), 0), json!({GPU: "1"}));
    }
}

#[test]
fn an_edited_copy_gets_the_time_that_it_asks_for_and_never_more_gpus() {
    let world = with_minimum(json!({"gpu": 2}));
    let original = |gres| world.admit(&outsider("p").key(keys::GRES, gres).key(keys::TIME, "1h")).unwrap();
    let deadline = |copy: Object| world.admit(&copy).unwrap().0["spec"]["activeDeadlineSeconds"].clone();
    for (time, seconds) in
        [("1h", json!(3600)), ("30m", json!(1800)), ("4h", json!(14400)), ("0", json!(null))]
    {
        assert_eq!(deadline(original("gpu:a100:4").key(keys::TIME, time)), seconds, "{time}");
    }
    let with_own_deadline = original("gpu:a100:4").spec(json!({"activeDeadlineSeconds": 600}));
    assert_eq!(deadline(with_own_deadline.key(keys::TIME, "4h")), 600);

    let fewer = world.admit(&original("gpu:a100:4").key(keys::GRES, "gpu:a100:3"));
    refused(fewer, "asks for 3 nvidia.com/gpu, but the containers ask for 4");
    let raised_by_minimum = world.admit(&original("gpu:a100:1")).unwrap();
    assert_eq!(limits(&raised_by_minimum, 0), json!({GPU: "2"}));
}

#[test]
fn a_daemon_with_our_keys_is_judged_as_the_governed_pod_that_it_will_be() {
    let world = mixed();
    let owner =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true}]);
    let daemon = outsider("p").with(json!({"metadata": {"ownerReferences": owner}}));
    let daemon = daemon.key(keys::PREEMPTIBLE, "true").spec(json!({"priority": 2_000_000_000}));
    let parse = |pod: &Object| serde_json::from_value(pod.0.clone()).unwrap();
    let at_admission = world.cache.cluster().parse_new_pod(&parse(&daemon));
    let once_stored = world.cache.cluster().parse_pod(&parse(&world.admit(&daemon).unwrap()));
    for pod in [at_admission, once_stored] {
        assert_eq!((pod.governed, pod.traits.preemptible, pod.priority), (true, true, 0));
    }
}

#[test]
fn pods_go_to_our_scheduler_only_if_a_rule_could_bear_on_them() {
    let mut world = World::new([gpu_node("a", 4, "A100"), node("c").label("pool", "cpu")]);
    let scheduler =
        |world: &World, pod: Object| world.admit(&pod).unwrap().0["spec"]["schedulerName"].clone();
    let with = |name: &str| outsider("p").gpus(1).spec(json!({"schedulerName": name}));
    assert_eq!(scheduler(&world, outsider("p")), json!(null));
    assert_eq!(
        ["default-scheduler", "hub", "volcano"].map(|name| scheduler(&world, with(name))),
        ["gres-scheduler", "gres-scheduler", "volcano"]
    );
    world.book("r", json!({"tres": {"gpu": 1}})).unwrap();
    assert_eq!(scheduler(&world, outsider("p")), "gres-scheduler");
    assert_eq!(scheduler(&world, outsider("p").spec(json!({"nodeSelector": {"pool": "cpu"}}))), json!(null));
}

#[test]
fn bad_keys_are_refused_with_the_choices() {
    let mut world = mixed();
    world.book("open", json!({"tres": {"gpu:t4": 1}, "access": {"namespaces": ["other"]}})).unwrap();
    world.book("closed", json!({"tres": {"gpu:t4": 1}})).unwrap();
    let cases = [
        (
            outsider("p").key("gres.dev/reservaton", "r"),
            "unknown key; the keys are gres.dev/reservation, gres.dev/gres",
        ),
        (
            outsider("p").inside("nope"),
            "there is no reservation \"nope\"; reservations open to this pod: open",
        ),
        (outsider("p").inside("closed"), "access denied to reservation closed"),
        (
            outsider("p").inside("open").label(keys::RESERVATION, "closed"),
            "the annotation and the label differ",
        ),
        (
            outsider("p").key(keys::GRES, "fpga:1"),
            "gres.dev/gres: unknown GRES \"fpga\"; use one of cpu, memory, gpu",
        ),
        (outsider("p").key(keys::GRES, "gpu:a10"), "the types are 1g.5gb, AMD_Instinct_MI300X, NVIDIA-A100"),
        (outsider("p").key(keys::GRES, "gpu:2080"), "write gpu:2080:1"),
        (outsider("p").key(keys::GRES, "gpu:2").gpus(1), "but the containers ask for 1"),
        (outsider("p").key(keys::CONTAINER, "x"), "there is no container \"x\"; the pod has main"),
        (outsider("p").key(keys::TIME, "soon"), "gres.dev/time: \"soon\" is not a duration"),
        (outsider("p").key(keys::PREEMPTIBLE, "maybe"), "gres.dev/preemptible"),
        (outsider("p").asks("gres.dev/nothing", 1), "there is no such TieredResource"),
        (
            outsider("p").asks(GPU, "1e30"),
            "spec.containers[0].resources[\"nvidia.com/gpu\"]: \"1e30\" is too large",
        ),
        (outsider("p").asks(GPU, "-1"), "is negative"),
    ];
    for (pod, cause) in cases {
        refused(world.admit(&pod), cause);
    }
    assert!(
        world
            .admit(&outsider("p").key("GRES.dev/Reservation", " OPEN ").label(keys::RESERVATION, "open"))
            .is_ok()
    );
}

#[test]
fn what_the_api_server_has_yet_to_refuse_does_no_harm() {
    let mut world = World::new([build::gpu_node("n1", 8, "A100").has("example.com/tmp1", 9)]);
    world.book("r", json!({"tres": {"gpu": 1}})).unwrap();
    refused(
        world.admit(&outsider("p").asks("a.io/\u{1b}[2J", 1).spec(json!({"nodeName": "n1"}))),
        r"a.io/\u{1b}[2J",
    );

    world.tiered("tmpx", json!({"tiers": [{"name": "a", "resource": "example.com/tmp1"}]}));
    world.policy("p", json!({"pods": {"namespaces": ["other"], "limits": {"grpTres": {"gpu": 8}}}}));
    let endless = outsider("p").asks("gres.dev/tmpx", 1).spec(json!({"activeDeadlineSeconds": i64::MAX - 1}));
    assert_eq!(annotation(&world.admit(&endless).unwrap(), "gres.dev/tier.tmpx"), "a");
}

#[test]
fn the_via_label_asks_for_a_last_look_at_a_pod_that_a_hold_or_a_limit_could_refuse() {
    let mark = |world: &World| {
        world.admit(&outsider("p").gpus(1)).unwrap().0["metadata"]["labels"][keys::VIA].clone()
    };
    let (mut held, mut limited) = (World::with_gpus(&[4]), World::with_gpus(&[4]));
    assert_eq!(mark(&held), "scheduler");
    held.book("r", json!({"tres": {"gpu": 1}})).unwrap();
    limited.policy("b", json!({"pods": {"namespaces": ["other"], "limits": {"grpTres": {"gpu": 2}}}}));
    assert_eq!([mark(&held), mark(&limited)], ["either", "either"]);
}
