//! Each limit in docs/reference/limits.md that the rules enforce takes its last value, and refuses the next.

use gres_operator::api::keys;
use gres_operator::model::gres::gres_name;
use gres_operator::model::labels::Labels;
use gres_operator::model::pod::Pod;
use gres_operator::model::pod::account::Account;
use gres_operator::model::pod::constraints::Assumption;
use gres_operator::model::policy::Policy;
use gres_operator::parse::time::{self, DAY};
use gres_operator::parse::tres::{self, Tres};
use gres_operator::parse::{duration, hostlist};
use gres_operator::quota::decay::Decay;
use gres_operator::quota::ledger::{Run, Shard};
use gres_operator::quota::spending;
use gres_operator::sandbox::build;
use serde_json::{Map, Value, from_value, json};

use crate::world::{START, World, at, outsider, refused};

#[track_caller]
fn ends_at<T: std::fmt::Debug>(most: i64, cause: &str, mut attempt: impl FnMut(i64) -> Result<T, String>) {
    attempt(most).unwrap();
    refused(attempt(most + 1), cause);
}

fn letters(count: i64) -> String {
    "a".repeat(count as usize)
}

fn policy(name: &str, pods: Value) -> Result<(), String> {
    let object = from_value(build::policy(name, json!({"pods": pods}))).unwrap();
    Policy::parse(&object, START).map(drop).map_err(|invalid| invalid.to_string())
}

#[test]
fn amounts_times_and_names() {
    for (name, most) in [("memory", 1 << 60), ("gpu", 1_000_000), ("cpu", 1_000_000)] {
        ends_at(most, "too large", |count| Tres::parse(name)?.amount(&count.to_string()));
    }
    ends_at(1_000_000, "more than 1000000", |weight| policy("p", json!({"billingWeights": {"gpu": weight}})));
    ends_at(36_500 * DAY, "100 years", |seconds| duration::parse(&format!("{seconds}s")));
    let world = World::with_gpus(&[]);
    let reservation = |spec| world.parse("r", spec).map(drop);
    ends_at(3660 * DAY, "10 years", |ahead| reservation(json!({"nodes": "n", "startTime": at(ahead)})));
    let date = |days| time::show(START + days * DAY)[..10].to_owned();
    ends_at(3660, "10 years", |days| {
        reservation(json!({"nodes": "n", "repeat": "Daily", "skip": [date(days)]}))
    });
    ends_at(5000, "at most 5000", |count| reservation(json!({"nodes": format!("n[1-{count}]")})));
    ends_at(65_536, "more than 65536", |count| hostlist::expand(&format!("n[1-{count}]")).map(drop));
    ends_at(253, "at most 253", |count| hostlist::expand(&letters(count)));
    ends_at(317, "not a TRES name", |count| Tres::parse(&letters(count)));
    ends_at(58, "at most 58", |count| gres_name(&letters(count)));
    ends_at(200, "more than 200", |count| policy(&letters(count), json!({"limits": {}})));
    ends_at(32, "at most 32", |count| {
        tres::parse_list(&(0..count).map(|index| format!("a{index},")).collect::<String>())
    });
}

#[test]
fn a_booking_on_too_many_nodes() {
    let mut world = World::with_gpus(&[1; 5001]);
    ends_at(5000, "only 5000", |gpus| world.book("r", json!({"tres": {"gpu": gpus}})).map(drop));
}

#[test]
fn the_parts_of_a_pod() {
    let mut world = World::new([build::gpu_node("n1", 8, "A100")]);
    let list = |count, item: fn(String) -> Value| {
        Value::from_iter((0..count).map(|index| item(format!("a{index}"))))
    };
    let map = |count| Map::from_iter((0..count).map(|index| (format!("example.com/a{index}"), json!("1"))));
    let admit = |spec| world.admit(&outsider("p").spec(spec)).map(drop);
    ends_at(1000, "1001 containers", |count| {
        admit(json!({"containers": list(count, |name| json!({"name": name}))}))
    });
    ends_at(1000, "1001 tolerations", |count| {
        admit(json!({"tolerations": list(count, |key| json!({"key": key}))}))
    });
    ends_at(1000, "1001 resource names", |count| {
        admit(json!({"containers": [{"name": "a", "resources": {"limits": map(count)}}]}))
    });
    ends_at(1000, "1001 node selectors", |count| {
        let terms = list(count - 1, |key| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]}));
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        admit(json!({"nodeSelector": map(1), "affinity": {"nodeAffinity": required}}))
    });
    for key in [keys::NEEDS, keys::WANTS] {
        ends_at(1000, "1001 entries", |count| {
            world.admit(&outsider("p").key(key, &vec!["a"; count as usize].join(","))).map(drop)
        });
    }
    ends_at(1024, "more than a node has", |count| {
        world.admit(&outsider("p").key(keys::GRES, &format!("gpu:{count}")))
    });

    // 16 times 16, and then times 2.
    let mut node = build::node("n2");
    for (name, count) in [("x", 16), ("y", 16), ("z", 2)] {
        let tiers = Vec::from_iter((0..count).map(
            |tier| json!({"name": format!("t{tier}"), "resource": format!("example.com/{name}{tier}")}),
        ));
        node = node.has(&format!("example.com/{name}0"), 1);
        world.tiered(name, json!({"tiers": tiers}));
    }
    world.node(node);
    ends_at(2, "more than 256 combinations", |count| {
        world.admit(&outsider("p").key(keys::GRES, &["x", "y", "z"][..count as usize].join(",")))
    });
}

#[test]
fn approvals_that_are_not_confirmed() {
    let on_node = |uid: &str, node: i64| Pod {
        uid: uid.into(),
        node: Some(format!("n{node}").into()),
        ..Pod::default()
    };
    let room = |has_room: bool| if has_room { Ok(()) } else { Err("no room".into()) };
    let mut cache = World::with_gpus(&[]).cache;
    (1..32).for_each(|node| cache.assume(on_node("p", node)));
    ends_at(32, "no room", |node| room(cache.can_assume("p")).inspect(|()| cache.assume(on_node("p", node))));
    (2..4096).for_each(|count| cache.assume(on_node(&count.to_string(), count)));
    ends_at(4096, "no room", |count| {
        room(cache.can_assume("new")).inspect(|()| cache.assume(on_node("last", count)))
    });

    let admitted = |count: i64| {
        let mut pod = Pod::default();
        pod.constraints_mut().assumption =
            Some(Box::new(Assumption { nonce: count.to_string().into(), node: None }));
        pod
    };
    (1..4096).for_each(|count| cache.assume_capacity(&admitted(count)));
    ends_at(4096, "no room", |count| {
        room(!cache.assumed_capacity().is_full()).inspect(|()| cache.assume_capacity(&admitted(count)))
    });
}

#[test]
fn what_a_shard_and_a_status_hold() {
    let (mut shard, rate) =
        (Shard::new(&"p".into(), 0, &Default::default(), START), [(Tres::new("gpu", None), 1)].into());
    (0..25_000).for_each(|index| {
        _ = shard.start(
            &Default::default(),
            &Account::new("lab", ""),
            format!("{index:012}").into(),
            &rate,
            Run { funded_until: Some(START), gone_by: Some(START), ..Run::default() },
            START,
        )
    });
    assert!((900_000..1 << 20).contains(&shard.write().len()));

    // Each of these users has run something today.
    let (periods, mut shard) = (Default::default(), Shard::new(&"p".into(), 0, &Default::default(), START));
    let amounts = [("cpu", 8000), ("billing", 8000), ("memory", 32 << 30), ("gpu", 1), ("gpu:a100", 1)];
    let rate = amounts.map(|(name, amount)| (Tres::parse(name).unwrap(), amount)).into();
    shard.set_decay(Some(&Decay { tres: Tres::new("gpu", None), half_life: Some(86400) }));
    for account in (0..5000).map(|index| Account::new("lab", &format!("student{index}@example.edu"))) {
        shard.start(&periods, &account, "p".into(), &rate, Run::default(), START - 20_000);
        shard.stop(&periods, &account, &"p".into(), START);
    }
    assert!((800_000..1 << 20).contains(&shard.write().len()), "{}", shard.write().len());

    let mut world = World::new([build::node("n1").has("pods", 2000)]);
    world.policy("p", json!({"pods": {"namespaceSelector": {}, "limits": {}}}));
    for name in (0..1001).map(|index| format!("team{index}")) {
        world.cache.set_namespace(name.as_str().into(), Some(Labels::default()));
        world.run(build::pod(&name, &name).asks("cpu", "1m"), "n1").unwrap();
    }
    let cluster = world.cache.cluster();
    let (limits, book) =
        (cluster.policy("p").unwrap().limits().unwrap(), &world.cache.usage().by_policy["p"]);
    assert_eq!((spending::usage_rows(cluster, limits, book).len(), book.pods.len()), (1000, 1001));
}
