//! Pods that start together or not at all.

use std::collections::BTreeSet;

use gres_operator::api::keys;
use gres_operator::cache::approval::Run;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use super::{Stream, job};
use crate::world::{World, annotation, at, outsider, refused};

fn member(gang: &str, index: usize, size: usize, limit: i64) -> Object {
    job(&format!("{gang}{index}"), 8, limit)
        .key(keys::GANG, gang)
        .key(keys::GANG_SIZE, &size.to_string())
        .label("app", gang)
}

fn of_job(pod: Object) -> Object {
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "job-uid", "controller": true});
    pod.with(json!({"metadata": {"ownerReferences": [owner], "annotations": {keys::GANG: null}}}))
}

fn four_nodes(limits: Option<Value>) -> Stream {
    let mut world = World::with_gpus(&[8; 4]);
    if let Some(limits) = limits {
        world.policy("b", json!({"pods": {"namespaceSelector": {}, "limits": limits}}));
    }
    Stream::new(world)
}

fn evicted(stream: &mut Stream) -> Vec<String> {
    let mut names: Vec<_> =
        stream.world.cache.queue_evictions().iter().map(|eviction| eviction.pod.name.to_string()).collect();
    names.sort();
    names
}

#[test]
fn a_gang_starts_whole_at_its_plan_while_small_pods_backfill() {
    let mut stream = four_nodes(None);
    (0..32).for_each(|index| stream.submit(job(&format!("old{index}"), 1, 10 + index)));
    (0..4).for_each(|index| stream.submit(member("g", index, 4, 10)));
    (0..200).for_each(|index| stream.submit(job(&format!("small{index}"), 1, 7)));
    assert_eq!(stream.plan_of("g3"), Some(41));
    stream.run_for(41);
    assert_eq!([0, 1, 2, 3].map(|index| stream.start_of(&format!("g{index}"))), [Some(41); 4]);
    assert!(stream.count_started("small") > 30);
}

#[test]
fn an_incomplete_gang_holds_nothing_and_says_what_it_lacks() {
    let mut stream = four_nodes(None);
    (0..3).for_each(|index| stream.submit(member("g", index, 4, 10)));
    assert!(
        annotation(&stream.waiting["g2"], keys::QUEUED)
            .starts_with("GangIncomplete: the gang lacks 1 of its 4 pods")
    );
    (0..4).for_each(|index| stream.submit(job(&format!("other{index}"), 8, 0)));
    assert_eq!((stream.count_started("g"), stream.count_started("other")), (0, 4));
}

#[test]
fn a_gang_is_funded_and_limited_as_one() {
    for (minutes, expected) in [(4, 0), (3, 4)] {
        let mut stream = four_nodes(Some(json!({"grpTresMins": {"gpu": 160}, "whenSpent": "LetFinish"})));
        stream.submit(job("spender", 6, 600));
        stream.run_for(600);
        (0..4).for_each(|index| stream.submit(member("g", index, 4, minutes * 60)));
        assert_eq!(stream.count_started("g"), expected);
    }
    let mut stream = four_nodes(Some(json!({"grpTres": {"gpu": 16}})));
    refused(stream.world.admit(&of_job(member("g", 0, 4, 10))), "the gang alone needs 32");
    (0..2).for_each(|index| stream.submit(member("g", index, 4, 10)));
    refused(stream.world.admit(&member("g", 2, 4, 10)), "the gang alone needs 24");
}

#[test]
fn of_two_interleaved_gangs_the_older_starts_whole() {
    let mut stream = four_nodes(None);
    stream.submit(job("blocker", 8, 5));
    stream.submit(job("blocker2", 8, 5));
    for (gang, index) in [("a", 0), ("b", 0), ("b", 1), ("a", 1), ("b", 2), ("a", 2)] {
        stream.submit(member(gang, index, 3, 10));
    }
    stream.run_for(15);
    assert_eq!(["a0", "a2", "b0", "b2"].map(|name| stream.start_of(name)), [5, 5, 15, 15].map(Some));
}

#[test]
fn members_that_shun_each_other_get_a_node_each() {
    let term =
        |app, topology| json!([{"topologyKey": topology, "labelSelector": {"matchLabels": {"app": app}}}]);
    let host = "kubernetes.io/hostname";
    for (shunned, topology, nodes, started, used) in [
        ("g", host, 3, 0, 0),
        ("g", host, 4, 4, 4),
        ("other", host, 4, 4, 1),
        ("g", "no-node-has-it", 2, 4, 1),
    ] {
        let mut stream = Stream::new(World::with_gpus(&vec![8; nodes]));
        let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": term(shunned, topology)}});
        (0..4).for_each(|index| {
            stream.submit(member("g", index, 4, 0).gpus(1).spec(json!({"affinity": affinity})))
        });
        let nodes = BTreeSet::from_iter(stream.started.values().map(|(node, _)| node));
        assert_eq!((stream.count_started("g"), nodes.len()), (started, used));
    }
}

#[test]
fn a_bad_gang_is_refused_with_the_cause() {
    let mut stream = four_nodes(None);
    stream.submit(member("g", 0, 4, 0));
    let cases = [
        (member("h", 0, 0, 0), "\"0\" is not a number of pods from 1 to 2048"),
        (member("h", 0, 2049, 0), "from 1 to 2048"),
        (member("g", 1, 3, 0), "is 3, but pod g0 of the same gang has 4"),
        (outsider("p").key(keys::GANG, "h"), "is needed with gres.dev/gang"),
        (outsider("p").key(keys::GANG_SIZE, "2"), "needs gres.dev/gang too"),
        (member("h", 0, 2, 0).spec(json!({"nodeName": "n1"})), "nodeName"),
        (member("h", 0, 2, 0).spec(json!({"schedulerName": "volcano"})), "only our scheduler"),
    ];
    for (pod, cause) in cases {
        refused(stream.world.admit(&pod), cause);
    }
    let named = |pod: Object| {
        annotation(&stream.world.admit(&pod.key(keys::GANG_SIZE, " 2 ")).unwrap(), keys::IN_GANG).to_owned()
    };
    assert_eq!(named(of_job(outsider("p"))), "job-uid");
    assert_eq!(
        named(
            of_job(outsider("p"))
                .label("jobset.sigs.k8s.io/jobset-uid", "u")
                .label("jobset.sigs.k8s.io/restart-attempt", "1")
        ),
        "u.1"
    );
}

#[test]
fn a_replacement_goes_first_and_its_gang_is_evicted_only_after_a_quarter_of_an_hour() {
    for (is_replaced, expected) in [(true, vec![]), (false, vec!["g1"])] {
        let mut stream = Stream::new(World::with_gpus(&[8, 8]));
        (0..2).for_each(|index| stream.submit(member("g", index, 2, 0)));
        stream.submit(job("older", 8, 0));
        stream.run_for(1);
        assert_eq!(evicted(&mut stream), [""; 0]);
        stream.world.remove("g0");
        stream.run_for(100);
        if is_replaced {
            stream.submit(member("g", 2, 2, 0));
        }
        for _ in 0..8 {
            assert_eq!(evicted(&mut stream), [""; 0]);
            stream.run_for(100);
        }
        assert_eq!(evicted(&mut stream), expected);
        assert_eq!((stream.start_of("g2"), stream.start_of("older")), (is_replaced.then_some(101), None));
    }
}

#[test]
fn a_gang_that_was_never_whole_is_evicted_after_a_minute_and_one_eviction_takes_all() {
    let mut stream = Stream::new(World::with_gpus(&[8]));
    let first = stream.world.create(&member("g", 0, 2, 0)).unwrap();
    stream.world.create(&member("g", 1, 2, 0)).unwrap();
    let placement = stream.world.fit(&first, "n1").unwrap();
    stream.world.bind(first, "n1", &placement);
    assert_eq!(evicted(&mut stream), [""; 0]);
    stream.run_for(60);
    assert_eq!(evicted(&mut stream), ["g0"]);

    let mut stream = four_nodes(None);
    (0..3).for_each(|index| stream.submit(member("g", index, 3, 0)));
    stream.world.cache.note_evicted(&"g1".into(), 30);
    assert_eq!(evicted(&mut stream), ["g0", "g2"]);
}

#[test]
fn a_lone_retry_starts_if_its_fellows_have_succeeded() {
    let mut stream = four_nodes(None);
    let pods = [0, 1].map(|index| of_job(member("g", index, 2, 0)));
    let done = stream
        .world
        .admit(&pods[0])
        .unwrap()
        .with(json!({"metadata": {"uid": "g0"}, "status": {"phase": "Succeeded"}}));
    pods.into_iter().for_each(|pod| stream.submit(pod));
    stream.world.store(&done);
    stream.world.remove("g1");
    stream.submit(of_job(member("g", 2, 2, 0)));
    assert_eq!(stream.count_started("g"), 3);
}

#[test]
fn a_success_outlives_its_pod_and_belongs_to_its_own_run() {
    let run = |pod: Object, job: &str| {
        let owner =
            json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": true});
        pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
    };
    let succeed = |stream: &mut Stream, index: usize| {
        let done = stream.world.admit(&run(member("g", index, 2, 0), "first")).unwrap();
        stream.world.store(
            &done.with(json!({"metadata": {"uid": format!("g{index}")}, "status": {"phase": "Succeeded"}})),
        );
    };
    let mut stream = four_nodes(None);
    (0..2).for_each(|index| stream.submit(run(member("g", index, 2, 0), "first")));
    succeed(&mut stream, 0);
    ["g0", "g1"].into_iter().for_each(|name| stream.world.remove(name));
    stream.submit(run(member("g", 2, 2, 0), "first"));
    assert_eq!(stream.count_started("g"), 3, "the retry starts alone");

    let mut stream = four_nodes(None);
    (0..2).for_each(|index| stream.submit(run(member("g", index, 2, 0), "first")));
    (0..2).for_each(|index| succeed(&mut stream, index));
    stream.submit(run(member("g", 2, 2, 0), "second"));
    assert_eq!(stream.count_started("g"), 2, "the next run waits until it is complete");
}

#[test]
fn a_replacement_is_not_evicted_with_the_rest_of_its_gang() {
    let mut stream = four_nodes(None);
    (0..2).for_each(|index| stream.submit(member("g", index, 2, 0)));
    stream.world.cache.note_evicted(&"g0".into(), 30);
    stream.submit(member("g", 2, 2, 0));
    assert_eq!(evicted(&mut stream), ["g1"]);
    assert_eq!(stream.start_of("g2"), None, "it waits for a replacement of g1");
    stream.world.cache.note_evicted(&"g1".into(), 30);
    assert_eq!(evicted(&mut stream), [""; 0]);
}

/// A member as a list shows it, which got its node so many seconds after the start.
fn listed(index: usize, bound: i64) -> Object {
    let conditions = json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": at(bound)}]);
    member("g", index, 3, 0)
        .key(keys::IN_GANG, "g")
        .spec(json!({"nodeName": format!("n{}", index + 1)}))
        .with(json!({"metadata": {"uid": format!("g{index}")}, "status": {"conditions": conditions}}))
}

#[test]
fn a_new_leader_evicts_the_rest_of_a_victims_run_in_whatever_order_they_are_listed() {
    let terminating = json!({"metadata": {"deletionTimestamp": at(20)}});
    let ends =
        [terminating, json!({"status": {"phase": "Failed"}}), json!({"status": {"phase": "Succeeded"}})];
    for end in ends {
        let victim = listed(0, -60).key(keys::EVICTED_AT, &at(-10)).with(end);
        let bound_with_the_mark = listed(2, -10).key(keys::EVICTED_AT, &at(-10));
        let of_the_next_run = listed(3, -10);
        let mut pods = [victim, listed(1, -60), bound_with_the_mark, of_the_next_run];
        for _ in 0..pods.len() {
            pods.rotate_left(1);
            let mut stream = four_nodes(None);
            pods.iter().for_each(|pod| stream.world.store(pod));
            assert_eq!(evicted(&mut stream), ["g1", "g2"]);
            assert!(stream.world.cache.pods_to_unmark().is_empty());
        }
    }
}

#[test]
fn a_mark_alone_evicts_nobody_but_gates_a_new_member() {
    let mut stream = four_nodes(None);
    (0..3).for_each(|index| stream.world.store(&listed(index, -60).key(keys::EVICTED_AT, &at(0))));
    assert_eq!(evicted(&mut stream), [""; 0]);
    assert_eq!(stream.world.cache.pods_to_unmark().len(), 3);
    let early = stream.world.admit(&member("g", 3, 3, 0)).unwrap();
    assert!(annotation(&early, keys::QUEUED).contains("the gang lacks 2 of its 3 pods"));

    // With no grace period, the watch may show nothing of a victim but that it is gone.
    stream.world.remove("g0");
    assert_eq!(evicted(&mut stream), ["g1", "g2"]);
}

#[test]
fn only_the_jobs_controller_can_make_a_pod_with_a_victims_age() {
    let mut world = World::with_gpus(&[8]);
    let created = json!({"metadata": {"creationTimestamp": at(-90)}});
    world.store(&of_job(listed(0, -60)).with(created).key(keys::EVICTED_AT, &at(0)));
    world.remove("g0");
    let copy = of_job(member("g", 1, 3, 0)).key(keys::QUEUED_SINCE, &at(-999));
    let age_from = |user: &str, pod: &Object| {
        world.admit_as(user, pod).unwrap().0["metadata"]["annotations"][keys::QUEUED_SINCE].clone()
    };
    let controller = "system:serviceaccount:kube-system:job-controller";
    assert_eq!(age_from(controller, &copy), at(-90));
    assert_eq!(age_from("alice", &copy), Value::Null);
    assert_eq!(age_from(controller, &copy.with(json!({"metadata": {"namespace": "lab"}}))), Value::Null);
}

#[test]
fn the_member_with_the_fewest_nodes_chooses_first() {
    let mut stream =
        Stream::new(World::new([build::gpu_node("a", 8, "A100"), build::gpu_node("b", 8, "V100")]));
    stream.submit(member("g", 0, 2, 0));
    stream.submit(member("g", 1, 2, 0).key(keys::GRES, "gpu:a100:8"));
    assert_eq!(stream.count_started("g"), 2);
}

#[test]
fn nobody_passes_the_barrier_if_a_member_goes_or_would_be_refused() {
    let upsets: [fn(&mut World); 2] = [
        |world| world.remove("g2"),
        |world| {
            world.store(
                &outsider("ordinary")
                    .gpus(1)
                    .with(json!({"metadata": {"uid": "ordinary"}, "spec": {"nodeName": "n3"}})),
            )
        },
    ];
    for upset in upsets {
        let mut world = World::with_gpus(&[8; 3]);
        let pods = [0, 1, 2].map(|index| world.create_record(member("g", index, 3, 0)));
        world.woken();
        let nodes = ["n1", "n2", "n3"].map(Into::into);
        assert!(!world.cache.reach_barrier(&pods[0], &nodes[0]));
        assert!(world.cache.approve_binding(pods[0].clone(), &nodes[0], Run::Real).is_err());
        upset(&mut world);
        for (pod, node) in pods.iter().zip(&nodes).rev() {
            world.cache.reach_barrier(pod, node);
        }
        assert!(world.cache.approve_binding(pods[0].clone(), &nodes[0], Run::Real).is_err());
    }
}

#[test]
fn a_gang_that_needs_more_zones_than_there_are_is_warned_and_keeps_no_room() {
    let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "g"}}});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let apart = |index| member("g", index, 2, 600).spec(json!({"affinity": affinity}));
    for (second_zone, fits) in [("east", false), ("west", true)] {
        let node = |name, zone| build::gpu_node(name, 8, "A100").label("zone", zone);
        let mut stream = Stream::new(World::new([node("n1", "east"), node("n2", second_zone)]));
        stream.submit(job("first", 8, 100));
        stream.submit(apart(0));
        let warnings = stream.world.warnings(&apart(1));
        assert_eq!(warnings.iter().any(|warning| warning.contains("room for 1 of its 2 pods")), !fits);
        stream.submit(apart(1));
        stream.submit(job("long", 8, 900));
        assert_eq!(stream.start_of("long").is_some(), !fits);
    }
}
