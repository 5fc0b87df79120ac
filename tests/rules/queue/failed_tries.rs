//! The scheduler does not use the room that is kept for a pod, and others pay little for that.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use super::job;
use crate::world::{World, refused};

fn unschedulable(pod: Object, message: &str) -> Object {
    let said =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
    pod.with(json!({"status": {"conditions": [said]}}))
}

/// The pod has an anti-affinity to the pods with the label `app: web`. `term` is merged into that.
fn shunning(pod: Object, term: Value) -> Object {
    let web =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": [Object(web).with(term).0]});
    pod.spec(json!({"affinity": {"podAntiAffinity": required}}))
}

fn has_turn(world: &mut World, pod: &str) -> bool {
    world.woken();
    world.cache.cluster().plans.turn_of(pod).is_some()
}

#[test]
fn offers_that_never_lead_to_a_binding_do_not_keep_a_turn_alive() {
    for size in [1, 2] {
        let mut world = World::with_gpus(&[8]);
        let names = &["a", "b"][..size];
        for name in names {
            let pod = job(name, 4, 600);
            world
                .create(&if size > 1 { pod.key(keys::GANG, "g").key(keys::GANG_SIZE, "2") } else { pod })
                .unwrap();
        }
        world.create(&build::pod("lab", "stranger").gpus(8)).unwrap();
        assert!(has_turn(&mut world, "a"));
        let gets_turn = (0..40).any(|_| {
            for name in names {
                let pod = world.cache.pod(name).unwrap().clone();
                world.cache.filter(&pod, ["n1"].into_iter());
            }
            world.wait(2);
            has_turn(&mut world, "stranger")
        });
        assert!(gets_turn, "with {size} pods");
    }
}

#[test]
fn a_pod_that_another_pods_anti_affinity_keeps_off_a_node_evicts_there_only_twice() {
    let mut world = World::with_gpus(&[8]);
    world.run(build::pod("lab", "victim0").gpus(8).grace(0), "n1").unwrap();
    let urgent = world.create(&job("urgent", 8, 600).spec(json!({"priority": 10}))).unwrap();
    let said = "1 Insufficient nvidia.com/gpu, 1 node(s) didn't satisfy existing pods anti-affinity rules";
    world.store(&unschedulable(urgent, said));
    let mut evicted = 0;
    let mut is_full = true;
    for _ in 0..1000 {
        for victim in world.victims() {
            world.remove(&victim);
            evicted += 1;
            is_full = false;
        }
        if !is_full {
            is_full =
                world.run(build::pod("lab", &format!("victim{evicted}")).gpus(8).grace(0), "n1").is_ok();
        }
    }
    assert_eq!((evicted, is_full), (2, true));
}

#[test]
fn a_nominated_node_that_has_no_room_is_taken_back() {
    let mut world = World::with_gpus(&[8]);
    world.run(job("running", 8, 600), "n1").unwrap();
    let pod = world.create(&job("waiting", 8, 600)).unwrap();
    world.store(&pod.with(json!({"status": {"nominatedNodeName": "n1"}})));
    world.wait(1);
    let nominations = world.cache.tick().nominations;
    assert_eq!(Vec::from_iter(nominations.iter().map(|one| (&*one.pod.name, &*one.node))), [("waiting", "")]);
}

#[test]
fn a_reason_that_could_not_be_written_is_told_again() {
    let mut world = World::with_gpus(&[8]);
    world.run(job("running", 8, 600), "n1").unwrap();
    world.create(&job("waiting", 8, 600)).unwrap();
    world.wait(1);
    assert_eq!([world.cache.notices().len(), world.cache.notices().len()], [1, 0]);
    world.cache.forget_notice("waiting");
    assert_eq!(world.cache.notices().len(), 1);
}

#[test]
fn a_turn_lasts_longer_by_as_much_as_the_scheduler_is_behind() {
    for (behind, keeps_turn) in [(0, false), (12, true)] {
        let mut world = World::with_gpus(&[8]);
        world.run(job("running", 8, 600), "n1").unwrap();
        let first = world.create(&job("first", 8, 600)).unwrap();
        world.store(&unschedulable(first, "1 Insufficient nvidia.com/gpu"));
        world.create(&job("probe", 4, 600)).unwrap();
        world.wait(1);
        world.create(&job("later", 2, 600)).unwrap();
        world.wait(behind);
        world.remove("running");
        assert!(has_turn(&mut world, "first"));
        for name in ["probe", "later"] {
            let tried = world.cache.pod(name).unwrap().clone();
            world.cache.filter(&tried, ["n1"].into_iter());
            world.wait(if name == "probe" { 2 } else { 4 });
        }
        assert_eq!(has_turn(&mut world, "first"), keeps_turn, "{behind} s behind");
        world.wait(2);
        assert!(!has_turn(&mut world, "first"), "the scheduler has been idle since");
    }
}

#[test]
fn nobody_is_evicted_while_a_pod_of_lower_priority_is_about_to_fill_the_urgent_pods_pool() {
    for (cap, expected) in [(8, vec![]), (9, vec!["victim"])] {
        let mut world = World::with_gpus(&[8, 1]);
        let limits = json!({"grpTres": {"gpu": cap}});
        world.policy("cap", json!({"pods": {"namespaces": ["other"], "limits": limits}}));
        world.run(build::pod("lab", "victim").gpus(8).grace(0), "n1").unwrap();
        world.create(&job("small", 1, 600)).unwrap();
        assert!(has_turn(&mut world, "small"));
        world.create(&job("urgent", 8, 600).spec(json!({"priority": 10}))).unwrap();
        assert_eq!(world.victims(), expected, "under a cap of {cap}");
    }
}

#[test]
fn a_pod_is_planned_beside_no_pod_that_an_anti_affinity_keeps_it_from() {
    let by_name =
        |name: &str| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let not_course = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["course"]});
    let anywhere = || Object(json!({"namespaceSelector": {}}));
    for (term, is_planned) in [
        (json!({}), true),
        (anywhere().0, false),
        (json!({"namespaces": ["lab", "other"]}), false),
        (json!({"namespaces": ["course"]}), true),
        (by_name("course"), true),
        (json!({"namespaceSelector": {"matchExpressions": [not_course]}}), false),
        (anywhere().with(json!({"topologyKey": "rack"})).0, true),
        (anywhere().with(json!({"labelSelector": {"matchLabels": {"app": "db"}}})).0, true),
    ] {
        for is_its_own in [true, false] {
            let mut world = World::with_gpus(&[8]);
            let mut neighbour = build::pod("lab", "neighbour").label("app", "web");
            let mut large = job("large", 8, 600).label("app", "web");
            if is_its_own {
                large = shunning(large, term.clone());
            } else {
                neighbour = shunning(neighbour, term.clone());
            }
            world.run(neighbour, "n1").unwrap();
            world.run(job("busy", 1, 600), "n1").unwrap();
            let large = world.create(&large).unwrap();
            world.store(&unschedulable(large, "1 node(s) didn't match pod anti-affinity rules"));
            world.woken();
            let plan = world.cache.cluster().plans.of("large");
            assert_eq!(plan.is_some(), is_planned, "{term}, its own: {is_its_own}");
        }
    }
}

#[test]
fn a_pod_does_not_backfill_where_the_planned_pod_would_shun_it() {
    let mut world = World::with_gpus(&[8]);
    world.run(job("busy", 1, 600), "n1").unwrap();
    world.create(&shunning(job("large", 8, 600), json!({}))).unwrap();
    refused(world.run(job("long", 0, 900).label("app", "web"), "n1"), "Priority");
    world.run(job("short", 0, 300).label("app", "web"), "n1").unwrap();
    world.run(job("other", 0, 900), "n1").unwrap();
}

#[test]
fn nobody_is_evicted_where_only_an_anti_affinity_is_in_the_way() {
    let mut world = World::with_gpus(&[8, 8]);
    world.run(shunning(job("shy", 1, 600), json!({})), "n1").unwrap();
    world.run(job("equal", 8, 600).spec(json!({"priority": 10})), "n2").unwrap();
    let urgent =
        world.create(&job("urgent", 1, 600).label("app", "web").spec(json!({"priority": 10}))).unwrap();
    let said = "1 Insufficient nvidia.com/gpu, 1 node(s) didn't satisfy existing pods anti-affinity rules";
    world.store(&unschedulable(urgent, said));
    assert_eq!(world.victims(), [""; 0]);
    assert!(world.cache.cluster().plans.of("urgent").is_some_and(|plan| !plan.is_turn()));
}

#[test]
fn a_pod_that_a_planned_one_shuns_does_not_hold_up_those_that_differ_only_in_their_labels() {
    let mut world = World::with_gpus(&[8]);
    world.run(job("web", 4, 600).label("app", "web"), "n1").unwrap();
    world.run(job("busy", 4, 600), "n1").unwrap();
    world.create(&shunning(job("shy", 1, 600), json!({}))).unwrap();
    world.create(&job("older", 4, 900).label("app", "web")).unwrap();
    world.create(&job("younger", 4, 900).label("app", "db")).unwrap();
    assert!(!has_turn(&mut world, "younger"));
    world.remove("busy");
    assert_eq!(["older", "younger"].map(|pod| has_turn(&mut world, pod)), [false, true]);
}

#[test]
fn no_node_is_drained_for_a_pod_that_shuns_even_the_systems_pods() {
    let mut world = World::with_gpus(&[8]);
    world.run(build::pod("kube-system", "agent"), "n1").unwrap();
    world.run(job("busy", 1, 600), "n1").unwrap();
    let everyone = json!({"labelSelector": {"matchLabels": null}, "namespaceSelector": {}});
    let hermit = world.create(&shunning(job("hermit", 0, 600), everyone)).unwrap();
    world.store(&unschedulable(hermit, "1 node(s) didn't match pod anti-affinity rules"));
    world.run(job("long", 1, 900), "n1").unwrap();
}
