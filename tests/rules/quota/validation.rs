//! What `kubectl apply` is told about a GpuQuota.

use gres_operator::api::{GpuQuota, keys};
use gres_operator::model::labels::Labels;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::validation::quota::{Proposal, validate_quota};
use serde_json::{Value, from_value, json};

use crate::world::{World, refused};

/// 8 A100s and 8 H100s. The namespace `lab` has the label `team: a`.
fn world() -> World {
    let mut world = World::new([build::gpu_node("n1", 8, "A100"), build::gpu_node("n2", 8, "H100")]);
    label(&mut world, "lab", "a");
    world
}

fn label(world: &mut World, namespace: &str, team: &str) {
    let labels = Labels::new(Some(&[("team".into(), team.into())].into()));
    world.cache.set_namespace(namespace.into(), Some(labels));
}

/// Stores a quota that no webhook has seen.
fn store(world: &mut World, name: &str, spec: Value) {
    world.cache.apply_quota(&from_value(build::quota(name, spec)).unwrap());
}

/// Applies a quota as the webhooks would. Returns it as it is stored, and its warnings.
fn admit(world: &mut World, mut object: Object) -> Result<(Object, String), String> {
    let parse = |object: &Object| from_value::<GpuQuota>(object.0.clone()).unwrap();
    let proposal = |object: &Object| Proposal::parse(&parse(object)).map_err(|invalid| invalid.to_string());
    let first = proposal(&object)?;
    if first.finds_references(world.cache.cluster()) {
        object = object.key(keys::SEEN, &first.references());
    }
    let warnings =
        validate_quota(world.cache.cluster(), &proposal(&object)?).map_err(|invalid| invalid.to_string())?;
    world.cache.apply_quota(&parse(&object));
    Ok((object, warnings.join("\n")))
}

fn apply(world: &mut World, name: &str, spec: Value) -> Result<String, String> {
    admit(world, Object(build::quota(name, spec))).map(|(_, warnings)| warnings)
}

fn a100(count: i64, parent: Option<&str>) -> Value {
    json!({"guarantee": {"gpu:a100": count}, "parent": parent})
}

fn of_team(team: &str) -> Value {
    json!({"namespaceSelector": {"matchLabels": {"team": team}}})
}

#[test]
fn each_fault_is_refused_with_its_cause() {
    let mut world = world();
    apply(&mut world, "top", a100(6, None)).unwrap();
    apply(&mut world, "mid", a100(4, Some("top"))).unwrap();
    apply(&mut world, "leaf", Object(a100(4, Some("mid"))).with(json!({"namespaces": ["lab", "later"]})).0)
        .unwrap();
    for (name, spec, cause) in [
        ("x", a100(1, Some("nobody")), "spec.parent: its parent, GpuQuota nobody, does not exist"),
        ("x", a100(1, Some("x")), "spec.parent: the parents form a circle: x -> x"),
        ("top", a100(6, Some("leaf")), "spec.parent: the parents form a circle: top -> leaf -> mid -> top"),
        ("x", json!({"namespaces": ["lab"]}), "spec.namespaces: namespace lab is in GpuQuota leaf too"),
        ("a", json!({"namespaces": ["later"]}), "spec.namespaces: namespace later is in GpuQuota leaf too"),
        ("x", of_team("a"), "spec.namespaceSelector: namespace lab is in GpuQuota leaf too"),
        ("x", json!({"namespaceSelector": {}}), "namespace lab is in GpuQuota leaf too"),
        (
            "x",
            a100(3, Some("top")),
            "GpuQuota top: its children are guaranteed 7 gpu:a100 in all, which exceeds its own 6",
        ),
        ("leaf", a100(5, Some("mid")), "GpuQuota mid: its children are guaranteed 5 gpu:a100"),
        ("mid", a100(3, Some("top")), "spec.guarantee: its children are guaranteed 4 gpu:a100"),
        (
            "x",
            json!({"parent": "top", "guarantee": {"gpu:h100": 1}}),
            "1 gpu:h100 in all, which exceeds its own 0",
        ),
        ("x", json!({"guarantee": {"gpu": 1}}), "gpu includes devices that are guaranteed as gpu:a100"),
        ("x", json!({"guarantee": {"widget": 1}}), "spec.guarantee: unknown GRES"),
        ("x", json!({"guarantee": {"cpu": 1}}), "only GPUs and other GRES"),
    ] {
        refused(apply(&mut world, name, spec), cause);
    }
    assert_eq!(apply(&mut world, "x", a100(2, Some("top"))), Ok(String::new()));
}

#[test]
fn two_names_for_the_same_devices_are_refused() {
    let spec = json!({"guarantee": {"gpu": 1, "nvidia.com/gpu": 1}});
    refused(apply(&mut world(), "x", spec), "gpu and nvidia.com/gpu are the same devices");
}

#[test]
fn a_narrower_name_is_refused_for_the_quota_that_has_the_wider_one() {
    let mut world = world();
    apply(&mut world, "any", json!({"guarantee": {"gpu": 4}})).unwrap();
    refused(apply(&mut world, "x", a100(1, None)), "it does not fit with GpuQuota any: gpu includes");
}

#[test]
fn an_edit_may_mend_a_fault_or_leave_it_but_not_add_to_it() {
    let both = json!({"namespaces": ["lab", "other"]});
    let cases = [
        ("orphan", a100(2, Some("gone")), None),
        ("orphan", a100(1, None), None),
        ("orphan", a100(1, Some("lost")), Some("GpuQuota lost, does not exist")),
        ("small", a100(1, None), None),
        ("small", a100(2, None), None),
        ("small", a100(0, None), Some("exceeds its own 0")),
        ("large", a100(2, Some("small")), None),
        ("large", a100(4, Some("small")), Some("guaranteed 4 gpu:a100")),
        ("ring1", json!({"parent": "ring2", "reclaimWithin": "1h"}), None),
        ("ring1", json!({}), None),
        ("second", both.clone(), None),
        ("second", json!({"namespaces": ["other"]}), None),
        (
            "second",
            json!({"namespaces": ["lab", "other", "third"]}),
            Some("namespace third is in GpuQuota first"),
        ),
        ("odd", json!({"guarantee": {"widget": 2}}), None),
        ("odd", json!({"guarantee": {"widget": 1, "gadget": 1}}), Some("unknown GRES")),
        ("bystander", a100(1, None), None),
    ];
    for (name, spec, cause) in cases {
        let mut world = world();
        store(&mut world, "orphan", a100(1, Some("gone")));
        store(&mut world, "small", a100(1, None));
        store(&mut world, "large", a100(3, Some("small")));
        store(&mut world, "ring1", json!({"parent": "ring2"}));
        store(&mut world, "ring2", json!({"parent": "ring1"}));
        store(&mut world, "first", json!({"namespaces": ["lab", "other", "third"]}));
        store(&mut world, "second", both.clone());
        store(&mut world, "odd", json!({"guarantee": {"widget": 1}}));
        let result = apply(&mut world, name, spec.clone());
        match cause {
            Some(cause) => refused(result, cause),
            None => assert!(result.is_ok(), "{name} {spec}: {result:?}"),
        }
    }
}

#[test]
fn a_namespace_that_is_relabelled_into_two_quotas_leaves_both_editable() {
    let mut world = world();
    apply(&mut world, "named", json!({"namespaces": ["other"]})).unwrap();
    apply(&mut world, "selecting", of_team("b")).unwrap();
    label(&mut world, "other", "b");
    let warning = apply(&mut world, "selecting", Object(of_team("b")).with(a100(1, None)).0).unwrap();
    assert!(warning.contains("namespace other is in GpuQuota named too"), "{warning}");
    apply(&mut world, "named", json!({"namespaces": ["other", "new"]})).unwrap();
}

#[test]
fn a_tree_is_restored_in_any_order_and_a_late_parent_is_checked() {
    let widgets = json!({"nodes": {"gres": [{"name": "widget", "resource": "example.com/widget"}]}});
    let mut original = world();
    original.policy("widgets", widgets);
    let tree = [
        ("top", a100(8, None)),
        ("mid", a100(6, Some("top"))),
        ("left", a100(3, Some("mid"))),
        ("right", a100(3, Some("mid"))),
        ("widgets", json!({"guarantee": {"widget": 1}})),
    ];
    let mut backup =
        tree.map(|(name, spec)| admit(&mut original, Object(build::quota(name, spec))).unwrap().0);
    assert_eq!(backup[1].0["metadata"]["annotations"][keys::SEEN], "parent=top");
    assert_eq!(backup[4].0["metadata"]["annotations"][keys::SEEN], "gres=widget");
    let left = backup[2].clone();
    for seed in 0..100 {
        fastrand::Rng::with_seed(seed).shuffle(&mut backup);
        let mut world = world();
        for object in &backup {
            admit(&mut world, object.clone()).unwrap();
        }
        world.cache.count_teams();
        assert!(world.cache.cluster().teams.tree.faults.is_empty());
    }

    let mut world = world();
    refused(admit(&mut world, left.clone().spec(json!({"parent": "typo"}))), "GpuQuota typo, does not exist");
    let (_, warning) = admit(&mut world, left).unwrap();
    assert!(warning.contains("the quota counts as having no parent"), "{warning}");
    refused(apply(&mut world, "mid", a100(2, None)), "its children are guaranteed 3");
    refused(apply(&mut world, "mid", a100(3, Some("left"))), "circle");
}

#[test]
fn a_tree_that_names_its_gpus_in_two_ways_is_restored_before_the_nodes() {
    let mut world = World::new([]);
    apply(&mut world, "top", json!({"guarantee": {"gpu": 8}})).unwrap();
    apply(&mut world, "leaf", a100(8, Some("top"))).unwrap();
    refused(apply(&mut world, "twig", a100(9, Some("leaf"))), "its children are guaranteed 9");
    world.cache.apply_node(&from_value(build::gpu_node("n1", 8, "A100").0).unwrap());
    world.cache.count_teams();
    assert!(world.cache.cluster().teams.tree.faults.is_empty());
}

#[test]
fn what_cannot_be_guaranteed_gets_a_warning() {
    let mut world = world();
    for (name, spec, warning) in [
        ("a", a100(8, None), ""),
        ("b", a100(1, None), "guaranteed 9 gpu:a100 in all, and the cluster has 8"),
        ("c", json!({"guarantee": {"gpu:h100": 8}}), ""),
        ("d", json!({"guarantee": {"gpu:b200": 1}}), "no node has gpu:b200"),
        ("e", json!({"namespaces": ["kube-system"]}), "exempt namespaces: kube-system"),
        (
            "f",
            json!({"namespaces": ["lab", "labb"]}),
            "do not exist yet, but the guarantee is kept for them: labb",
        ),
    ] {
        let warnings = apply(&mut world, name, spec).unwrap();
        assert!(
            warnings.contains(warning) && warnings.is_empty() == warning.is_empty(),
            "{name}: {warnings}"
        );
    }
}

#[test]
fn each_limit_takes_its_last_value_and_refuses_the_next() {
    type Spec = fn(usize) -> Value;
    let limits: [(usize, Spec, &str); 4] = [
        (5000, |_| json!({}), "at most 5000 GpuQuotas"),
        (16, |index| json!({"reclaimWithin": format!("{index}m")}), "at most 16 different values"),
        (
            64,
            |index| json!({"guarantee": {format!("example.com/a{index}"): 1}}),
            "at most 64 different names",
        ),
        (8, |index| json!({"parent": (index > 1).then(|| format!("q{}", index - 1))}), "at most 8 deep"),
    ];
    for (most, spec, cause) in limits {
        let mut world = world();
        (1..most).for_each(|index| store(&mut world, &format!("q{index}"), spec(index)));
        apply(&mut world, &format!("q{most}"), spec(most)).unwrap();
        refused(apply(&mut world, "next", spec(most + 1)), cause);
        // A cluster that is past the limit can still edit its quotas.
        store(&mut world, "next", spec(most + 1));
        apply(&mut world, "q1", Object(spec(1)).with(json!({"namespaces": ["lab"]})).0).unwrap();
    }
}
