//! Namespaces that all have pods waiting get GPU time by their shares.

use gres_operator::cache::ledger_store::name_of;
use gres_operator::model::policy::Policy;
use gres_operator::model::policy::pools::PoolId;
use gres_operator::quota::standings;
use gres_operator::sandbox::build;
use gres_operator::simulation::offline;
use gres_operator::validation::policy::validate_policy;
use serde_json::{Value, from_value, json};

use super::{Stream, job};
use crate::world::{World, refused};

fn spec(fair_share: Value) -> Value {
    json!({"pods": {"namespaceSelector": {}, "fairShare": fair_share}})
}

fn usage_of_other(world: &World) -> f64 {
    standings::of_past(world.cache.cluster(), world.cache.usage())["other"].per_share as f64 / 1000.0
}

#[test]
fn two_labs_that_flood_get_gpu_time_in_the_ratio_of_their_shares() {
    let mut stream = Stream::new(World::with_gpus(&[4]));
    stream.world.policy("fair", spec(json!({"shares": {" Lab ": 3}})));
    for namespace in ["other", "lab"] {
        for index in 0..200 {
            stream.submit(
                job(&format!("{namespace}{index}"), 1, 5).with(json!({"metadata": {"namespace": namespace}})),
            );
        }
    }
    stream.run_for(200);
    let ratio = stream.count_started("lab") as f64 / stream.count_started("other") as f64;
    assert!((2.7..3.3).contains(&ratio), "{ratio}");
}

#[test]
fn usage_halves_in_a_half_life_and_survives_a_restart() {
    let mut stream = Stream::new(World::with_gpus(&[4]));
    stream.world.policy("fair", spec(json!({"halfLife": "1h", "shares": {"other": 2}})));
    stream.submit(job("p", 4, 10));
    stream.run_for(10);
    let world = &mut stream.world;
    assert!((usage_of_other(world) - 20.0).abs() < 0.05);
    let stored = world.cache.all_writes();
    assert!(stored[0].text.starts_with(r#"{"version":2,"#));

    world.skip(3600);
    offline::begin_term(&mut world.cache);
    stored
        .iter()
        .for_each(|write| world.cache.apply_ledger(&name_of(&write.id), Some("1".into()), &write.text));
    world.cache.update_usage();
    assert!((usage_of_other(world) - 10.0).abs() < 0.05);
    assert_eq!(
        world.cache.usage().by_policy["fair"].by_pool[&PoolId::Namespace("other".into())]
            .used
            .0
            .values()
            .max(),
        Some(&40),
        "budgets do not decay"
    );

    world.policy("fair", json!({"pods": {"namespaceSelector": {}, "limits": {}}}));
    assert!(!world.cache.all_writes()[0].text.contains("decayed"));
}

#[test]
fn a_bad_share_and_a_second_policy_are_refused() {
    let mut world = World::with_gpus(&[4]);
    world.policy("fair", spec(json!({})));
    let cases = [
        (json!({"shares": {"lab": 0}}), "shares[lab]: is 0, and the least share is 1"),
        (json!({"shares": {"lab": 1, "LAB": 2}}), "is given twice"),
        (json!({"halfLife": 0}), "halfLife: is 0"),
        (json!({}), "GresPolicy fair has it already"),
    ];
    for (fair_share, cause) in cases {
        let policy = Policy::parse(&from_value(build::policy("second", spec(fair_share))).unwrap(), 0);
        refused(
            policy
                .and_then(|policy| validate_policy(world.cache.cluster(), &policy))
                .map_err(|invalid| invalid.to_string()),
            cause,
        );
    }
}
