//! A pod's GPUs, from its claims.

use gres_operator::api::keys;
use gres_operator::cache::approval::Run;
use gres_operator::model::pod::diagnosis::NO_DEVICES;
use gres_operator::model::pod::pairs::show_pairs;
use gres_operator::sandbox::build::{self, GPU_CLASS, Object, device};
use serde_json::{Value, from_value, json};

use super::{NVIDIA, allocated, partitionable};
use crate::world::{World, annotation, limits, outsider, refused};

fn request(class: &str, selector: &str, count: i64) -> Value {
    let selectors = Vec::from_iter((!selector.is_empty()).then(|| json!({"cel": {"expression": selector}})));
    json!({"name": "gpu", "exactly": {"deviceClassName": class, "selectors": selectors, "count": count}})
}

/// A pod whose claim has this request.
fn asking(world: &mut World, name: &str, request: Value) -> Object {
    world.put(build::claim_template("other", name, request));
    outsider(name).claims_like(name)
}

#[test]
fn the_selectors_of_a_class_and_a_request_say_what_a_claim_counts_as() {
    let mut world = World::with_dra(&[4]);
    let mig = |profile: &str| device(profile, &[("type", "mig"), ("profile", profile)]);
    world.put(build::node("m1"));
    world.put(build::slice("m1", NVIDIA, vec![mig("1g.5gb"), mig("2g.10gb")]));
    let attribute = |name: &str| format!("device.attributes['gpu.nvidia.com'].{name}");
    let (nvidia, is_mig) = ("device.driver == 'gpu.nvidia.com'", attribute("type == 'mig'"));
    let cases = [
        (nvidia.to_owned(), String::new(), "nvidia.com/gpu=2"),
        ("\"gpu.nvidia.com\"\n  == device.driver".into(), String::new(), "nvidia.com/gpu=2"),
        (format!("{nvidia} && {}", attribute("type == 'vfio'")), String::new(), "nvidia.com/gpu=2"),
        (format!("{nvidia} && {is_mig}"), String::new(), "nvidia.com/mig-1g.5gb=2"),
        (format!("({nvidia}) && ({is_mig})"), attribute("profile == '2g.10gb'"), "nvidia.com/mig-2g.10gb=2"),
        (
            nvidia.into(),
            "device.attributes[\"gpu.nvidia.com\"][\"profile\"] == \"2g.10gb\"".into(),
            "nvidia.com/mig-2g.10gb=2",
        ),
        (
            format!("{nvidia} && ({is_mig} || {})", attribute("type == 'gpu'")),
            String::new(),
            "nvidia.com/gpu=2",
        ),
        ("true".into(), attribute("productName.contains('A100')"), "nvidia.com/gpu=2"),
        ("device.driver == 'gpu.amd.com'".into(), String::new(), "amd.com/gpu=2"),
        ("device.driver in ['gpu.intel.com']".into(), String::new(), "gpu.intel.com/i915=2"),
        ("device.driver == 'compute-domain.nvidia.com'".into(), String::new(), ""),
        ("device.driver == 'dra.net'".into(), is_mig.clone(), ""),
        ("device.driver != 'gpu.nvidia.com'".into(), String::new(), ""),
        ("((('\"&&é|".into(), "&&&)".into(), ""),
    ];
    for (class, selector, expected) in cases {
        world.put(build::device_class("c", &class));
        let pod = asking(&mut world, "p", request("c", &selector, 2));
        let record = world.cache.cluster().parse_pod(&from_value(pod.0).unwrap());
        assert_eq!(show_pairs(record.amounts.extended()), expected, "{class} and {selector}");
    }
}

fn either(first: i64, second: i64) -> Value {
    let option = |count| json!({"deviceClassName": GPU_CLASS, "count": count});
    json!({"name": "gpu", "firstAvailable": [option(first), option(second)]})
}

#[test]
fn alternatives_count_as_the_largest_for_a_limit_the_smallest_for_a_minimum_and_the_first_that_fits_on_a_node()
 {
    let mut world = World::with_dra(&[4, 2]);
    let pod = asking(&mut world, "p", either(4, 1));
    for (node, gpus) in [("d1", 4), ("d2", 1)] {
        assert_eq!(world.fit(&pod, node).unwrap().pod.amounts.get("nvidia.com/gpu"), gpus);
    }
    let mut under = |rules: Value| {
        world.policy("p", Object(json!({"pods": {"namespaces": ["other"]}})).with(json!({"pods": rules})).0);
        world.admit(&pod)
    };
    refused(under(json!({"limits": {"maxTresPerPod": {"gpu": 3}}})), "QOSMaxGRESPerJob");
    refused(under(json!({"minimum": {"gpu": 2}, "whenBelowMinimum": "Deny"})), "the pod asks for 1");
    assert_eq!(limits(&under(json!({"minimum": {"gpu": 2}})).unwrap(), 0), json!({"nvidia.com/gpu": "1"}));
}

#[test]
fn a_claim_for_all_is_judged_by_its_node_and_gains_no_gpu() {
    let mut world = World::with_dra(&[4, 2]);
    world.policy("p", json!({"pods": {"namespaces": ["other"], "minimum": {"gpu": 3}}}));
    world.wait(1);
    let all = json!({"name": "gpu", "exactly": {"deviceClassName": GPU_CLASS, "allocationMode": "All"}});
    world.put(build::claim("other", "all", all.clone()));
    let pod = world.create(&outsider("p").claims("all")).unwrap();
    assert_eq!(limits(&pod, 0), Value::Null);
    assert_eq!(world.fit(&pod, "d1").unwrap().pod.amounts.get("nvidia.com/gpu"), 4);

    world.put(
        allocated("all", "d2", &["gpu-0", "gpu-1"], &["p"]).spec(json!({"devices": {"requests": [all]}})),
    );
    let record = world.cache.pod("p").unwrap().clone();
    assert!(world.cache.approve_binding(record, &"d2".into(), Run::Real).is_err());
    refused(world.fit(&pod, "d2"), "QOSMinGRES");
}

#[test]
fn a_pod_gains_gpus_by_the_name_that_a_class_maps() {
    let mut world = World::new([build::node("i1")]);
    world.cache.note_dra_listed();
    world.put(build::slice("i1", "gpu.intel.com", vec![device("a", &[("driver", "xe")])]));
    let pod = outsider("p").key(keys::GRES, "gpu");
    refused(world.admit(&pod), "no DeviceClass maps gpu.intel.com/xe");
    let class = build::device_class("intel", "device.driver == \"gpu.intel.com\"");
    world.put(class.spec(json!({"extendedResourceName": "intel.com/gpu"})));
    let admitted = world.admit(&pod).unwrap();
    assert_eq!(limits(&admitted, 0), json!({"intel.com/gpu": "1"}));
    assert_eq!(limits(&world.admit(&admitted).unwrap(), 0), limits(&admitted, 0));
    assert_eq!(show_pairs(world.fit(&admitted, "i1").unwrap().pod.amounts.extended()), "gpu.intel.com/xe=1");
}

#[test]
fn what_cannot_be_counted_keeps_a_pod_waiting_only_where_a_rule_bears_on_it() {
    let mut world = World::with_dra(&[4, 4]);
    world.book("r", json!({"tres": {"gpu": 1}, "nodes": "d1"})).unwrap();
    let odd = json!({"name": "gpu", "exactly": {"deviceClassName": GPU_CLASS, "allocationMode": "Some"}});
    let cases = [
        (asking(&mut world, "mode", odd), "has a request \"gpu\" of a form that we do not know"),
        (asking(&mut world, "form", json!({"name": "gpu"})), "of a form that we do not know"),
        (asking(&mut world, "class", request("gone", "", 1)), "DeviceClass gone does not exist"),
        (outsider("claim").claims("gone"), "ResourceClaim other/gone does not exist"),
    ];
    for (pod, cause) in cases {
        refused(world.fit(&pod, "d1"), cause);
        world.fit(&pod, "d2").unwrap();
    }
    refused(world.schedule(outsider("unlisted"), "d1", &["gpu-9"]), "device gpu-9 of gpu.nvidia.com");
    let many =
        Vec::from_iter((0..1001).map(|index| json!({"name": format!("c{index}"), "resourceClaimName": "c"})));
    refused(world.admit(&outsider("many").spec(json!({"resourceClaims": many}))), "has 1001 resource claims");
}

#[test]
fn slices_that_are_cut_on_demand_take_their_card_once() {
    let mut world = World::with_dra(&[]);
    world.put(build::node("d1"));
    world.put(build::slice("d1", NVIDIA, [partitionable(0), partitionable(1)].concat()));
    world.put(build::device_class("mig", "device.attributes['gpu.nvidia.com'].type == 'mig'"));
    world.book("r", json!({"tres": {"gpu": 1}})).unwrap();
    world.schedule(outsider("first"), "d1", &["gpu-0-mig-0"]).unwrap();
    let slice = asking(&mut world, "slice", request("mig", "", 2));
    world.fit(&slice, "d1").unwrap();
    refused(world.schedule(outsider("astray"), "d1", &["gpu-1-mig-0"]), "Reserved");
    world.schedule(outsider("second"), "d1", &["gpu-0-mig-1"]).unwrap();
    assert_eq!(world.used("d1"), 1);
}

#[test]
fn of_two_schedulers_that_allocate_one_device_only_the_first_binds() {
    let mut world = World::with_dra(&[4]);
    world.schedule(outsider("first"), "d1", &["gpu-0"]).unwrap();
    refused(world.schedule(outsider("second"), "d1", &["gpu-0"]), "gpu-0 has just been given to another pod");
    assert_eq!(world.used("d1"), 1);
}

#[test]
fn a_bound_pod_says_what_it_has_and_cannot_be_allocated_more_unseen() {
    let mut world = World::with_dra(&[4]);
    world.put(allocated("c", "d1", &["gpu-0"], &["p"]));
    let pod = world.create(&outsider("p").claims("c")).unwrap();
    let record = world.cache.pod("p").unwrap().clone();
    let placement = world.cache.approve_binding(record, &"d1".into(), Run::Real).unwrap();
    let bound = world.bind(pod, "d1", &placement);
    assert_eq!(
        annotation(&bound, keys::CLAIMED),
        r#"{"devices":{"nvidia.com/gpu":["gpu-0"]},"gpus":{"nvidia.com/gpu":1}}"#
    );
    world.cache.remove_claim(&"other/c".into());
    assert_eq!(world.used("d1"), 1);
    world.put(allocated("c", "d1", &["gpu-0", "gpu-1", "gpu-2"], &["p"]));
    assert_eq!(world.used("d1"), 3);
}

#[test]
fn a_new_leader_counts_the_same_in_whichever_order_its_watches_list() {
    let bound =
        |name: &str| outsider(name).with(json!({"metadata": {"uid": name}, "spec": {"nodeName": "d1"}}));
    let mappings = json!([{"resourceName": "nvidia.com/gpu"}]);
    let extended = |claim| json!({"status": {"extendedResourceClaimStatus": {"resourceClaimName": claim, "requestMappings": mappings}}});
    let mut objects = vec![
        build::node("d1"),
        build::gpu_class(),
        build::slice("d1", NVIDIA, (0..8).flat_map(partitionable).collect()),
        allocated("shared", "d1", &["gpu-0-mig-0", "gpu-0-mig-1", "gpu-1"], &["a", "b"]),
        bound("a").claims("shared"),
        bound("b").claims("shared"),
        allocated("made", "d1", &["gpu-2", "gpu-3"], &["c"]),
        bound("c").gpus(1).with(extended("made")),
        bound("d").gpus(1).with(extended("deleted")),
        bound("e").asks("deviceclass.resource.kubernetes.io/gpu.nvidia.com", 2),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        random.shuffle(&mut objects);
        let mut world = World::new([]);
        let listed_after = random.usize(..objects.len());
        for (index, object) in objects.iter().enumerate() {
            world.put(object.clone());
            if index == listed_after {
                world.cache.note_dra_listed();
            }
        }
        assert_eq!(world.used("d1"), 7, "{objects:#?}");
    }
}

#[test]
fn pods_are_evicted_only_from_a_node_whose_gpus_the_claim_surely_selects() {
    let mut world = World::with_dra(&[1]);
    world.put(build::node("t1"));
    world.put(build::gpu_slice("t1", 0..1, "Tesla T4"));
    world.schedule(outsider("on-a100").spec(json!({"priority": 2})), "d1", &["gpu-0"]).unwrap();
    world.schedule(outsider("on-t4").spec(json!({"priority": 1})), "t1", &["gpu-0"]).unwrap();
    let product = "device.attributes['gpu.nvidia.com'].productName";
    let cases = [
        (String::new(), vec!["on-t4"]),
        (format!("{product} == 'NVIDIA A100'"), vec!["on-a100"]),
        (format!("{product}.lowerAscii().matches('^.*a100.*$')"), vec!["on-a100"]),
        (format!("{product} == 'NVIDIA H100'"), vec![]),
        (format!("{product} != 'Tesla T4'"), vec![]),
        ("device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('20Gi'))".into(), vec![]),
    ];
    for (selector, expected) in cases {
        let pod = asking(&mut world, "urgent", request(GPU_CLASS, &selector, 1));
        wait_for_devices(&mut world, pod);
        let victims = world.victims();
        world.remove("urgent");
        assert_eq!(victims, expected, "{selector}");
    }
}

#[test]
fn room_under_a_limit_is_not_made_on_a_node_whose_gpus_the_claim_may_not_select() {
    let mut world = World::with_dra(&[1]);
    world.put(build::node("t1"));
    world.put(build::gpu_slice("t1", 0..1, "Tesla T4"));
    world.policy("cap", json!({"pods": {"namespaces": ["other"], "limits": {"grpTres": {"gpu": 2}}}}));
    for (name, node) in [("on-a100", "d1"), ("on-t4", "t1")] {
        world.schedule(outsider(name).key(keys::PREEMPTIBLE, "true"), node, &["gpu-0"]).unwrap();
    }
    let by_memory = "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('20Gi'))";
    let by_product = "device.attributes['gpu.nvidia.com'].productName == 'NVIDIA A100'";
    for (selector, expected) in [(by_memory, vec![]), (by_product, vec!["on-a100"])] {
        let pod = asking(&mut world, "urgent", request(GPU_CLASS, selector, 1));
        wait_for_devices(&mut world, pod);
        assert_eq!(world.victims(), expected, "{selector}");
        world.remove("urgent");
    }
}

#[test]
fn a_request_that_no_class_maps_gets_no_node_that_has_its_gpus_only_through_dra() {
    let mut world = World::with_dra(&[4]);
    world.put(build::device_class(GPU_CLASS, "device.driver == 'gpu.nvidia.com'"));
    world.node(build::gpu_node("plugin", 4, "A100"));
    let unmapped = "only through a ResourceClaim";
    refused(world.admit(&outsider("named").gpus(1).spec(json!({"nodeName": "d1"}))), unmapped);
    world.create(&outsider("p").gpus(1)).unwrap();
    let pod = world.cache.pod("p").unwrap().clone();
    let mut bind_to = |node: &str| world.cache.approve_binding(pod.clone(), &node.into(), Run::Dry);
    assert!(format!("{:?}", bind_to("d1").unwrap_err()).contains("Unmapped"));
    bind_to("plugin").unwrap();
}

#[test]
fn a_pod_that_names_its_node_may_have_only_claims_that_are_allocated() {
    let mut world = World::with_dra(&[4]);
    world.put(build::device_class("nic", "device.driver == 'dra.net'"));
    world.put(build::claim("other", "nic", request("nic", "", 1)));
    world.put(allocated("shared", "d1", &["gpu-0"], &["another"]));
    let named = || outsider("p").spec(json!({"nodeName": "d1"}));
    for pod in [named().gpus(1), named().claims("nic"), named().claims("missing"), named().claims_like("one")]
    {
        refused(world.admit(&pod), "only a scheduler can allocate");
    }
    world.admit(&named().claims("shared")).unwrap();
}

#[test]
fn a_pod_that_names_a_node_whose_slice_is_away_does_not_run_without_its_gpu() {
    let mut world = World::with_dra(&[4]);
    world.node(build::node("sliceless"));
    world.node(build::gpu_node("plugin", 4, "A100"));
    let on = |node: &str| outsider("p").spec(json!({"nodeName": node}));
    refused(world.admit(&on("sliceless").gpus(1)), "only a scheduler can allocate");
    world.admit(&on("sliceless")).unwrap();
    world.admit(&on("plugin").gpus(1)).unwrap();
}

#[test]
fn a_claim_that_cannot_be_read_yet_stops_gpus_being_added_only_where_dra_serves_some() {
    let pod = outsider("p").claims_like("late").key(keys::GRES, "gpu:2");
    let mut world = World::with_gpus(&[4]);
    world.cache.note_dra_listed();
    assert_eq!(limits(&world.admit(&pod).unwrap(), 0), json!({"nvidia.com/gpu": "2"}));

    let mut world = World::with_dra(&[1, 4]);
    refused(
        world.admit(&pod),
        "cannot tell how many GPUs to add, as ResourceClaimTemplate other/late does not",
    );
    let all = json!({"name": "gpu", "exactly": {"deviceClassName": GPU_CLASS, "allocationMode": "All"}});
    world.put(build::claim_template("other", "late", all));
    let admitted = world.admit(&pod).unwrap();
    assert_eq!(limits(&admitted, 0), Value::Null);
    refused(world.fit(&admitted, "d1"), "BadConstraints");
    world.fit(&admitted, "d2").unwrap();
}

#[test]
fn an_owner_that_claims_any_slice_is_admitted_to_a_reservation_of_some_slices() {
    let mut world = World::with_dra(&[]);
    for (node, profile) in [("small", "1g.5gb"), ("large", "3g.20gb")] {
        world.put(build::node(node));
        world.put(build::slice(node, NVIDIA, vec![device("a", &[("type", "mig"), ("profile", profile)])]));
    }
    world.put(build::device_class("mig", "device.attributes['gpu.nvidia.com'].type == 'mig'"));
    world.book("r", json!({"tres": {"gpu:3g.20gb": 1}, "access": {"namespaces": ["other"]}})).unwrap();
    let (one, two) =
        (asking(&mut world, "one", request("mig", "", 1)), asking(&mut world, "two", request("mig", "", 2)));
    assert_eq!(world.run(one.inside("r"), "large").unwrap().as_deref(), Some("r"));
    refused(world.admit(&two.inside("r")), "has at most 1 on a node");
}

/// Stores a pod of high priority, for which the scheduler has found no devices.
fn wait_for_devices(world: &mut World, pod: Object) {
    let said = json!({"type": "PodScheduled", "reason": "Unschedulable", "message": format!("0/2 nodes are available: 2 {NO_DEVICES}.")});
    let pod = world.create(&pod.spec(json!({"priority": 9}))).unwrap();
    world.store(&pod.with(json!({"status": {"conditions": [said]}})));
}

#[test]
fn a_card_that_is_cut_on_demand_is_cleared_for_a_slice_that_it_has_no_room_for() {
    let mut world = World::with_dra(&[]);
    world.put(build::node("d1"));
    world.put(build::slice("d1", NVIDIA, partitionable(0)));
    world.put(build::device_class("mig", "device.attributes['gpu.nvidia.com'].type == 'mig'"));
    world.schedule(outsider("low"), "d1", &["gpu-0-mig-0", "gpu-0-mig-1"]).unwrap();
    let pod = asking(&mut world, "urgent", request("mig", "", 1));
    wait_for_devices(&mut world, pod);
    assert_eq!(world.victims(), ["low"]);
}

#[test]
fn a_long_queue_that_has_no_victims_keeps_no_pod_from_preempting() {
    let mut world = World::with_dra(&[1]);
    world.schedule(outsider("low"), "d1", &["gpu-0"]).unwrap();
    world.put(build::claim_template("other", "large", build::gpu_request(8)));
    for index in 0..300 {
        wait_for_devices(&mut world, outsider(&format!("large-{index}")).claims_like("large"));
    }
    world.skip(1);
    wait_for_devices(&mut world, outsider("small").gpus(1));
    assert_eq!(world.victims(), ["low"]);
}
