use gres_operator::api::keys;
use gres_operator::model::tiered::Tiered;
use gres_operator::parse::time::HOUR;
use gres_operator::sandbox::build::{self, Object, gpu_node, node};
use serde_json::{Value, json};

use crate::world::{World, annotation, at, limits, outsider, owner, refused};

fn two_tiers() -> Object {
    Object(
        json!({"tiers": [{"name": "tmp1", "resource": "a.io/t1"}, {"name": "tmp2", "resource": "a.io/t2"}]}),
    )
}

fn with_tiers(nodes: impl IntoIterator<Item = Object>) -> World {
    let mut world = World::new(nodes);
    world.tiered("tmpx", two_tiers().0);
    world
}

fn scratch_node() -> Object {
    gpu_node("n1", 4, "A100").has("a.io/t1", 700).has("a.io/t2", 2000)
}

fn tier_on_n1(world: &World, pod: &Object) -> String {
    let pod = world.admit(pod).unwrap();
    let annotations = world.fit(&pod, "n1").unwrap().annotations(world.cache.cluster(), "n1");
    annotations
        .into_iter()
        .find(|(key, _)| key == "gres.dev/tier.tmpx")
        .map_or(annotation(&pod, "gres.dev/tier.tmpx").into(), |(_, tier)| tier)
}

#[test]
fn a_tier_needs_one_node_with_room_for_the_whole_pod() {
    let tiers = |name: &str| node(name).has("a.io/t1", 700).has("a.io/t2", 2000);
    let tainted = tiers("n1").spec(json!({"taints": [{"key": "k", "effect": "NoSchedule"}]}));
    let slow = || node("n2").has("a.io/t2", 2000);
    let ask = |name: &str, amount: i64| outsider(name).asks("gres.dev/tmpx", amount);
    let cases = [
        (vec![tiers("n1"), tiers("n2")], ask("p", 701), "tmp2"),
        (vec![tiers("n1").has("cpu", 1), slow()], ask("p", 10).asks("cpu", 2), "tmp2"),
        (vec![tainted.clone(), slow()], ask("p", 10), "tmp2"),
        (vec![tainted, slow()], ask("p", 10).spec(json!({"tolerations": [{"operator": "Exists"}]})), "tmp1"),
        (
            vec![tiers("n1"), slow().label("a", "b")],
            ask("p", 10).spec(json!({"nodeSelector": {"a": "b"}})),
            "tmp2",
        ),
        (vec![tiers("n1")], outsider("p").key(keys::GRES, "tmpx:TMP2:10"), "tmp2"),
    ];
    for (nodes, pod, tier) in cases {
        assert_eq!(
            annotation(&with_tiers(nodes).admit(&pod).unwrap(), "gres.dev/tier.tmpx"),
            tier,
            "{pod:?}"
        );
    }
}

#[test]
fn assumed_capacity_counts_and_a_copy_is_picked_for_afresh() {
    let mut world = with_tiers([node("n1").has("a.io/t1", 700).has("a.io/t2", 2000)]);
    let first = world.create(&outsider("first").asks("gres.dev/tmpx", 600)).unwrap();
    assert_eq!(limits(&first, 0), json!({"a.io/t1": "600"}));
    let copy = world.admit(&first.clone().with(json!({"metadata": {"name": "copy", "uid": null}}))).unwrap();
    assert_eq!(limits(&copy, 0), json!({"a.io/t2": "600"}));
    assert_eq!(copy.0["spec"]["containers"][0]["env"], json!([{"name": "GRES_TMPX_TIER", "value": "tmp2"}]));
    world.remove("first");
    assert_eq!(limits(&world.admit(&copy).unwrap(), 0), json!({"a.io/t1": "600"}));
}

#[test]
fn pods_that_must_wait_spread_over_the_tiers_by_their_size() {
    let mut world = with_tiers([node("n1").has("a.io/t1", 700).has("a.io/t2", 2000)]);
    let tiers: String = (0..12)
        .map(|index| world.create(&outsider(&format!("p{index}")).asks("gres.dev/tmpx", 600)).unwrap())
        .map(|pod| annotation(&pod, "gres.dev/tier.tmpx")[3..].to_owned())
        .collect();
    assert_eq!(tiers, "122212221222");
}

#[test]
fn room_is_what_this_pod_may_really_use_with_either_pick() {
    type Setup = fn(&mut World);
    let cases: [(Setup, &str); 4] = [
        (|_| {}, "tmp1"),
        (|world| drop(world.book("r", json!({"tres": {"tmpx:tmp1": 600}})).unwrap()), "tmp2"),
        (|world| drop(world.run(outsider("direct").asks("a.io/t1", 600), "n1").unwrap()), "tmp2"),
        (
            |world| {
                world.policy(
                    "cap",
                    json!({"pods": {"selector": {}, "limits": {"grpTres": {"tmpx:tmp1": 100}}}}),
                )
            },
            "tmp2",
        ),
    ];
    for pick in ["AtCreation", "AtPlacement"] {
        for (index, (setup, tier)) in cases.iter().enumerate() {
            let mut world = World::new([scratch_node()]);
            world.tiered("tmpx", two_tiers().with(json!({"pick": pick})).0);
            setup(&mut world);
            assert_eq!(
                tier_on_n1(&world, &outsider("p").asks("gres.dev/tmpx", 190)),
                *tier,
                "{pick} {index}"
            );
        }
    }
}

#[test]
fn an_early_owner_gets_the_tier_that_its_reservation_holds() {
    let mut world = with_tiers([scratch_node()]);
    world.run(outsider("hog").asks("a.io/t1", 700), "n1").unwrap();
    world.book("r", json!({"startTime": at(HOUR), "tres": {"gpu": 2, "tmpx": 500}})).unwrap();
    assert_eq!(
        annotation(&world.admit(&owner("p", "r").asks("gres.dev/tmpx", 190)).unwrap(), "gres.dev/tier.tmpx"),
        "tmp2"
    );
}

#[test]
fn two_tiered_resources_come_from_one_node() {
    for pick in ["AtCreation", "AtPlacement"] {
        let mut world =
            World::new([node("n0").has("a.io/t1", 700), node("n1").has("a.io/t2", 700).has("a.io/slow", 5)]);
        world.tiered("tmpx", two_tiers().with(json!({"pick": pick})).0);
        world.tiered("net", json!({"pick": pick, "tiers": [{"name": "fast", "resource": "a.io/fast"}, {"name": "slow", "resource": "a.io/slow"}]}));
        let pod = outsider("p").key(keys::GRES, "tmpx:10,net:1");
        assert_eq!(tier_on_n1(&world, &pod), "tmp2");
        let (cluster, pod) = (world.cache.cluster(), world.admit(&pod).unwrap());
        assert!(
            !world.fit(&pod, "n0").is_ok_and(|placement| cluster
                .node_info("n0")
                .unwrap()
                .lacks(&placement.pod)
                .is_none())
        );
    }
}

#[test]
fn a_late_pick_survives_a_copy_and_says_when_its_tiers_are_gone() {
    let mut world = World::new([scratch_node()]);
    world.tiered("tmpx", two_tiers().with(json!({"pick": "AtPlacement"})).0);
    let pod = world.admit(&outsider("p").asks("gres.dev/tmpx", 190)).unwrap();
    let copy =
        world.admit(&pod.clone().key("gres.dev/tier.tmpx", "tmp1").key(keys::HOLDS, "a.io/t1=190")).unwrap();
    assert_eq!(
        (limits(&copy, 0), annotation(&copy, keys::WANTS), annotation(&copy, keys::HOLDS)),
        (json!({}), "tmpx=190", "")
    );
    world.cache.remove_tiered(&"tmpx".into());
    refused(world.fit(&pod, "n1"), "TieredResource tmpx no longer exists");
}

#[test]
fn a_volume_follows_the_tier_and_never_takes_a_path_in_use() {
    let mut world = World::new([scratch_node()]);
    let mut spec = two_tiers().with(json!({"mountPath": "/scratch", "unit": "1Mi"})).0;
    spec["tiers"][0]["storageClassName"] = "nvme".into();
    world.tiered("tmpx", spec);
    let own = json!({"volumes": [{"name": "data", "nfs": {"server": "a"}}]});
    let first = world.create(&outsider("p").asks("gres.dev/tmpx", 600).spec(own.clone())).unwrap();
    let claim = &first.0["spec"]["volumes"][1]["ephemeral"]["volumeClaimTemplate"]["spec"];
    assert_eq!(
        (&claim["storageClassName"], &claim["resources"]["requests"]["storage"]),
        (&json!("nvme"), &json!("600Mi"))
    );
    let copy = world.admit(&first.with(json!({"metadata": {"name": "copy"}}))).unwrap();
    assert_eq!(copy.0["spec"]["volumes"], json!([own["volumes"][0], {"name": "gres-tmpx", "emptyDir": {}}]));

    let mut clash = outsider("q").asks("gres.dev/tmpx", 1).spec(own);
    clash.0["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/scratch/"}]);
    refused(world.admit(&clash), "container main already mounts data at /scratch");
}

#[test]
fn specs_that_make_no_sense_name_the_field() {
    let tier = |name: &str, resource: &str, class: Value| json!({"name": name, "resource": resource, "storageClassName": class});
    let cases = [
        (json!({"pick": "Later"}), "spec.pick"),
        (
            json!({"tiers": [tier("a", "a.io/a", json!(null)), tier("A", "a.io/b", json!(null))]}),
            "two tiers are named a",
        ),
        (
            json!({"tiers": [tier("a", "a.io/a", json!(null)), tier("b", "a.io/a", json!(null))]}),
            "give each a nodeSelector",
        ),
        (
            json!({"pick": "AtPlacement", "mountPath": "/s", "tiers": [tier("a", "a.io/a", json!("c"))]}),
            "AtPlacement cannot give volumes",
        ),
        (
            json!({"pick": "AtPlacement", "tiers": [tier("a", "nvidia.com/gpu", json!(null)), tier("b", "amd.com/gpu", json!(null))]}),
            "between device plugins",
        ),
        (json!({"tiers": [tier("a", "a.io/a", json!("c"))]}), "spec.mountPath: is needed"),
        (json!({"mountPath": "/s"}), "spec.mountPath: needs a tier"),
        (json!({"mountPath": "s", "tiers": [tier("a", "a.io/a", json!("c"))]}), "not an absolute path"),
        (json!({"unit": "-1Gi"}), "spec.unit"),
    ];
    for (spec, cause) in cases {
        let object = serde_json::from_value(build::tiered("tmpx", two_tiers().with(spec).0)).unwrap();
        refused(Tiered::parse(&object).map_err(|invalid| invalid.to_string()), cause);
    }
}

#[test]
fn a_pod_that_takes_the_room_assumed_for_another_hands_over_its_own() {
    let node = |name| build::node(name).has("example.com/fast", 1).has("example.com/slow", 9);
    let mut world = World::new([node("n1"), node("n2")]);
    let tiers = ["fast", "slow"].map(|name| json!({"name": name, "resource": format!("example.com/{name}")}));
    world.tiered("tmpx", json!({"tiers": tiers}));
    let asks = |name| outsider(name).asks("gres.dev/tmpx", 1);
    let [first, second] = ["first", "second"].map(|name| world.create(&asks(name)).unwrap());
    let node = annotation(&second, "gres.dev/promised-node");
    let placed = world.fit(&first, node).unwrap().on(world.cache.cluster(), &node.into(), world.cache.now());
    world.cache.assume(placed);
    world.store(&second);
    assert_eq!(annotation(&world.create(&asks("third")).unwrap(), "gres.dev/tier.tmpx"), "slow");
}
