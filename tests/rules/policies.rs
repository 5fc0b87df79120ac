use gres_operator::api::keys;
use gres_operator::model::policy::Policy;
use gres_operator::parse::time::HOUR;
use gres_operator::sandbox::build::{self, Object, gpu_node, node};
use gres_operator::validation::policy::{policy_warnings, validate_policy};
use serde_json::{Value, json};

use crate::world::{World, annotation, at, limits, outsider, owner, refused};

const WIDGET: &str = "example.com/widget";

fn requests(pod: &Object) -> &Value {
    &pod.0["spec"]["containers"][0]["resources"]["requests"]
}

fn everyone(rules: Value) -> Object {
    Object(json!({"pods": {"namespaceSelector": {}}})).with(json!({"pods": rules}))
}

fn widgets(flags: Value) -> Value {
    json!({"nodes": {"gres": [{"name": "widget", "resource": WIDGET, "typeLabel": "example.com/type", "flags": flags}]}})
}

#[test]
fn defaults_come_from_the_highest_policy_whatever_the_order() {
    let policies = [
        ("low", everyone(json!({"defaults": {"cpuPerGpu": 1, "memoryPerGpu": "1Gi", "time": "1h"}}))),
        ("high", everyone(json!({"defaults": {"cpuPerGpu": 2.5}})).with(json!({"precedence": 5}))),
        ("same", everyone(json!({"defaults": {"cpuPerGpu": 9}})).with(json!({"precedence": 5}))),
    ];
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let mut world = World::with_gpus(&[4]);
        order.into_iter().for_each(|index| world.policy(policies[index].0, policies[index].1.0.clone()));
        let pod = world.admit(&outsider("p").gpus(2)).unwrap();
        assert_eq!(
            (requests(&pod), &pod.0["spec"]["activeDeadlineSeconds"]),
            (&json!({"cpu": "5", "memory": "2Gi"}), &json!(3600))
        );
        assert_eq!(
            annotation(&pod, keys::CHANGES),
            "set the time limit to 1h (GresPolicy low: default time); added 5 cpu to container main (GresPolicy high: cpuPerGpu); \
             added 2Gi memory to container main (GresPolicy low: memoryPerGpu)"
        );
    }
}

#[test]
fn defaults_fill_only_what_was_left_out() {
    let mut world = World::with_gpus(&[4]);
    world.policy("d", everyone(json!({"defaults": {"cpuPerGpu": 4, "time": 60}})).0);
    let served = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "1", "controller": true}]}});
    let cases = [
        (outsider("p").gpus(1).asks("cpu", 1), json!(null), json!(3600)),
        (
            outsider("p").gpus(1).spec(json!({"resources": {"limits": {"cpu": "2"}}})),
            json!(null),
            json!(3600),
        ),
        (outsider("p").spec(json!({"activeDeadlineSeconds": 9000})), json!(null), json!(9000)),
        (outsider("p").key(keys::TIME, "UNLIMITED"), json!(null), json!(null)),
        (outsider("p").gpus(1).with(served), json!("4"), json!(null)),
    ];
    for (pod, cpu, limit) in cases {
        let pod = world.admit(&pod).unwrap();
        assert_eq!((&requests(&pod)["cpu"], &pod.0["spec"]["activeDeadlineSeconds"]), (&cpu, &limit));
    }
}

#[test]
fn a_default_grace_period_replaces_only_that_of_kubernetes() {
    let grace_period = |time: &str| everyone(json!({"defaults": {"gracePeriod": time}}));
    let mut world = World::with_gpus(&[4]);
    world.policy("low", grace_period("2m").0);
    let note = "set the grace period to 2m (GresPolicy low: gracePeriod)";
    for (pod, seconds, changes) in [
        (outsider("p"), 120, note),
        (outsider("p").grace(30), 120, note),
        (outsider("p").grace(0), 0, ""),
        (outsider("p").grace(31), 31, ""),
    ] {
        let pod = world.admit(&pod).unwrap();
        assert_eq!(pod.0["spec"]["terminationGracePeriodSeconds"], seconds);
        assert_eq!(annotation(&pod, keys::CHANGES), changes);
    }

    world.policy("high", grace_period("30s").with(json!({"precedence": 1})).0);
    let pod = world.admit(&outsider("p").grace(30)).unwrap();
    assert_eq!(pod.0["spec"]["terminationGracePeriodSeconds"], 30);
    assert_eq!(annotation(&pod, keys::CHANGES), "");
}

#[test]
fn a_partition_keeps_its_pods_and_its_reservations_to_its_nodes() {
    let mut world = World::new([gpu_node("n1", 4, "A100"), gpu_node("n2", 4, "A100").label("pool", "debug")]);
    let pods = json!({"optIn": true, "namespaces": ["other"], "defaults": {"cpuPerGpu": 2, "memoryPerGpu": "100Gi"}});
    world.policy("debug", json!({"nodes": {"selector": {"matchLabels": {"pool": "debug"}}}, "pods": pods}));
    refused(
        world.run(outsider("p").key(keys::PARTITION, "debug"), "n1"),
        "the node is not in partition debug",
    );
    assert!(world.run(outsider("free").gpus(1), "n1").is_ok());
    refused(
        world.admit(&outsider("p").key(keys::PARTITION, "debgu")),
        "there is no partition \"debgu\"; partitions open to it: debug",
    );
    refused(
        world.admit(&build::pod("lab", "p").key(keys::PARTITION, "debug")),
        "partition debug is closed to this pod",
    );

    assert_eq!(world.book("r", json!({"partition": "debug", "tres": {"gpu": 2}})).unwrap(), "n2=2");
    assert_eq!(
        json!(world.assignment("r").allocations[0].to_status().tres),
        json!({"gpu": "2", "cpu": "4", "memory": "200Gi"})
    );
    assert_eq!(world.book("all", json!({"partition": "debug", "startTime": at(HOUR)})).unwrap(), "n2=4");

    let waiting = world.create(&outsider("p").key(keys::PARTITION, "debug")).unwrap();
    world.cache.remove_policy(&"debug".into());
    refused(world.fit(&waiting, "n1"), "PartitionDown");
}

#[test]
fn protected_pods_are_no_victims_and_editing_a_policy_evicts_nobody() {
    let mut world = World::with_gpus(&[2]);
    world.run(build::pod("lab", "older-than-the-policy").gpus(1), "n1").unwrap();
    world.policy("safe", json!({"pods": {"namespaces": ["lab"], "protected": true}}));
    world.run(outsider("plain").gpus(1), "n1").unwrap();
    assert!(world.book("r", json!({"tres": {"gpu": 2}, "flags": ["Preempt"]})).is_err());
    world.book("r", json!({"tres": {"gpu": 2}, "flags": ["IgnoreJobs"]})).unwrap();
    world.policy("soft", json!({"pods": {"namespaces": ["other"], "preemptible": true}}));
    assert!(world.evictions("n1").is_empty());
    assert_eq!(annotation(&world.admit(&outsider("new")).unwrap(), keys::TRAITS), "preemptible");
}

#[test]
fn headroom_caps_the_sum_of_pods_without_a_gpu() {
    let fitting = |headroom: Value, reservation: Option<Value>| {
        let mut world = World::new([gpu_node("n1", 4, "A100").has("memory", "192Gi"), node("cpu")]);
        world.policy("h", json!({"nodes": {"headroom": headroom}}));
        reservation.into_iter().for_each(|spec| drop(world.book("r", spec).unwrap()));
        assert!(world.run(outsider("elsewhere").asks("memory", "256Gi"), "cpu").is_ok());
        (0..20)
            .filter(|index| world.run(outsider(&format!("p{index}")).asks("memory", "16Gi"), "n1").is_ok())
            .count()
    };
    let per_gpu = json!({"perGpu": {"memory": "32Gi"}});
    assert_eq!(fitting(per_gpu.clone(), None), 4);
    assert_eq!(fitting(json!({"perNode": {"memory": "75 %"}}), None), 3);
    assert_eq!(fitting(json!({"perGpu": {"memory": "32Gi"}, "perNode": {"memory": "10Gi"}}), None), 4);
    assert_eq!(
        fitting(per_gpu.clone(), Some(json!({"tres": {"gpu": 2, "memory": "64Gi"}}))),
        4,
        "not kept twice"
    );
    assert_eq!(fitting(per_gpu.clone(), Some(json!({"tres": {"gpu": 2, "memory": "16Gi"}}))), 4);
    assert_eq!(
        fitting(per_gpu, Some(json!({"tres": {"gpu": 2, "memory": "96Gi"}}))),
        2,
        "the other two GPUs keep theirs"
    );
}

#[test]
fn a_gres_that_is_not_used_up_is_needed_but_never_requested_or_billed() {
    let mut world = World::new([node("n1").has(WIDGET, 2), node("n2")]);
    world.policy("w", widgets(json!(["no_consume"])));
    for (index, pod) in
        [outsider("a").key(keys::GRES, "Widget:2"), outsider("b").asks(WIDGET, 2)].into_iter().enumerate()
    {
        let copy = world.admit(&world.admit(&pod).unwrap()).unwrap();
        assert!(limits(&copy, 0)[WIDGET].is_null(), "{index}");
        refused(world.fit(&copy, "n2"), "the node has no widget");
        assert_eq!(
            world.fit(&copy, "n1").unwrap().annotations(world.cache.cluster(), "n1"),
            [(keys::ALLOC_TRES.into(), String::new())]
        );
        world.run(pod, "n1").unwrap();
    }
    refused(world.run(outsider("c").key(keys::GRES, "widget:3"), "n1"), "the node has no widget");
}

#[test]
fn an_exclusive_pod_gets_all_gres_but_explicit_ones_of_any_type() {
    let typed =
        |name, kind, count| gpu_node(name, 4, "A100").has(WIDGET, count).label("example.com/type", kind);
    let cases = [
        (json!(["Explicit"]), "", json!({"nvidia.com/gpu": "4"})),
        (json!(["Explicit"]), "widget:blue:3", json!({"nvidia.com/gpu": "4", WIDGET: "3"})),
        (json!([]), "gpu:1", json!({"nvidia.com/gpu": "4", WIDGET: "10"})),
        (json!([]), "widget:15", json!({"nvidia.com/gpu": "4", WIDGET: "20"})),
    ];
    for (flags, gres, expected) in cases {
        let mut world = World::new([typed("n1", "red", 10), typed("n2", "blue", 20)]);
        world.policy("w", widgets(flags));
        assert_eq!(
            limits(
                &world.admit(&outsider("p").key(keys::EXCLUSIVE, "true").key(keys::GRES, gres)).unwrap(),
                0
            ),
            expected
        );
    }
}

#[test]
fn exclusive_pods_take_free_shapes_first_and_keep_off_reservations_of_others() {
    let mut world = World::with_gpus(&[8, 2, 4]);
    world.book("r", json!({"nodes": "n3", "startTime": at(HOUR), "tres": {"cpu": 1}})).unwrap();
    let exclusive = |name: &str| outsider(name).gpus(1).key(keys::EXCLUSIVE, "true");
    let pods: Vec<_> =
        ["a", "b", "c", "d"].iter().map(|name| world.create(&exclusive(name)).unwrap()).collect();
    assert_eq!(
        pods.iter().map(|pod| limits(pod, 0)["nvidia.com/gpu"].clone()).collect::<Vec<_>>(),
        ["2", "8", "2", "8"]
    );
    refused(world.fit(&pods[0], "n1"), "was sized for nodes with other GRES");
    refused(world.run(exclusive("long").gpus(4), "n3"), "reservation r holds");
    assert!(world.run(exclusive("short").gpus(4).key(keys::TIME, "10m"), "n3").is_ok());
    refused(world.book("now", json!({"nodes": "n3", "duration": "5m", "tres": {"cpu": 1}})), "running pod");

    world.book("half", json!({"nodes": "n1", "tres": {"gpu": 4}})).unwrap();
    refused(
        world.admit(&owner("p", "half").key(keys::EXCLUSIVE, "true")),
        "reservation half holds no node whole",
    );
}

#[test]
fn a_policy_that_contradicts_itself_or_another_names_the_field() {
    let mut world = World::new([node("n1").has("example.com/fpga", 1)]);
    world.policy("w", widgets(json!([])));
    world.tiered("tmpx", json!({"tiers": [{"name": "a", "resource": "a.io/a"}]}));
    let gres = |entry: Value| json!({"nodes": {"gres": [entry]}});
    let limited = |limits: Value| everyone(json!({"limits": limits})).0;
    let cases = [
        (
            gres(json!({"name": "Widget", "resource": "example.com/other"})),
            "gres[0].resource: widget already stands for example.com/widget in GresPolicy w",
        ),
        (
            gres(json!({"name": "gadget", "resource": WIDGET})),
            "gres[0].name: example.com/widget is already named widget",
        ),
        (gres(json!({"name": "widget", "resource": WIDGET, "typeLabel": "x"})), "gres[0].typeLabel"),
        (gres(json!({"name": "tmpx", "resource": "a.io/b"})), "is the name of a TieredResource"),
        (
            gres(json!({"name": "gpu", "resource": "nvidia.com/gpu", "count": 8})),
            "gres[0].count: nvidia.com/gpu belongs to a device plugin",
        ),
        (
            gres(json!({"name": "fpga", "resource": "example.com/fpga", "count": 8})),
            "already advertises example.com/fpga on n1",
        ),
        (gres(json!({"name": "x", "resource": "a.io/x", "count": -1})), "gres[0].count: \"-1\" is negative"),
        (gres(json!({"name": "x", "resource": "a.io/x", "flags": ["CountOnly"]})), "gres[0].flags"),
        (
            json!({"nodes": {"headroom": {"perNode": {"memory": "101%"}}}}),
            "perNode[memory]: \"101%\" is more than 100%",
        ),
        (json!({"nodes": {"headroom": {"perGpu": {"gpu": 1}}}}), "headroom is kept of cpu, memory"),
        (everyone(json!({"preemptible": true, "protected": true})).0, "spec.pods.protected"),
        (
            everyone(json!({"defaults": {"gracePeriod": "UNLIMITED"}})).0,
            "spec.pods.defaults.gracePeriod: must have an end",
        ),
        (
            everyone(json!({"defaults": {"time": "2h"}, "limits": {"maxWall": "1h"}})).0,
            "is longer than maxWall",
        ),
        (
            everyone(json!({"minimum": {"gpu": 2}, "limits": {"maxTresPerPod": {"gpu": 1}}})).0,
            "than maxTresPerPod allows",
        ),
        (everyone(json!({"billingWeights": {"cpu": "heavy"}})).0, "billingWeights[cpu]"),
        (limited(json!({"grpTresMins": {"gpu": 10}})), "whenSpent: is required with grpTresMins"),
        (limited(json!({"grpTres": {"gpus": 1}})), "spec.pods.limits.grpTres: unknown GRES"),
        (limited(json!({"periodStart": "2027-01-01"})), "periodStart: needs resetPeriod"),
        (limited(json!({"extra": [{"tresMins": {"gpu": 1}}]})), "no budget of gpu to top up"),
    ];
    for (spec, cause) in cases {
        let cluster = world.cache.cluster();
        let policy = Policy::parse(&serde_json::from_value(build::policy("new", spec)).unwrap(), world.now);
        refused(
            policy
                .and_then(|policy| validate_policy(cluster, &policy))
                .map_err(|invalid| invalid.to_string()),
            cause,
        );
    }
}

#[test]
fn a_policy_that_removes_a_level_in_use_gets_a_warning() {
    let levels = |name: &str| json!({"nodes": {"topology": [{"name": name, "label": "row"}]}});
    let mut world = World::new([gpu_node("n1", 8, "A100").label("row", "a")]);
    world.policy("network", levels("row"));
    let warnings = |world: &World, spec: Value| {
        let object = serde_json::from_value(build::policy("network", spec)).unwrap();
        let policy = Policy::parse(&object, world.now).unwrap();
        policy_warnings(world.cache.cluster(), world.cache.usage(), &policy, world.now).concat()
    };
    assert_eq!(warnings(&world, levels("aisle")), "");
    world.book("r", json!({"nodeCount": 1, "topology": "row"})).unwrap();
    assert_eq!(warnings(&world, levels("row")), "");
    for spec in [levels("aisle"), json!({"nodes": {"spread": true}})] {
        assert!(warnings(&world, spec).starts_with("this removes the level row"));
    }
}
