//! Teams that have a parent.

use gres_operator::parse::time::HOUR;
use gres_operator::simulation::Simulation;
use gres_operator::simulation::script::{Step, Work};
use serde_json::json;

use super::{guest, in_order, preemptible, quota, with_teams};
use crate::cases::pod_in;

/// Physics and biology own a node each, and are the children of science. Science owns all nodes.
fn with_science(nodes: usize) -> Simulation {
    let mut simulation = with_teams(nodes, &[("science", 8 * nodes as i64)]);
    for child in ["physics", "biology"] {
        simulation.at(0, Step::apply(quota(child, 8).spec(json!({"parent": "science"}))));
    }
    simulation
}

#[test]
fn a_sibling_reclaims_from_a_stranger_and_the_owner_from_the_sibling() {
    let mut simulation = with_science(2);
    in_order(&mut simulation, 1, [pod_in("biology", "within", 8), guest("stranger", 8)]);
    simulation.at(HOUR, Work::new(preemptible("biology", "sibling", 8)));
    simulation.at(2 * HOUR, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(3 * HOUR);
    assert_eq!(["sibling", "owner"].map(|pod| outcome.started(pod)), [Some(HOUR), Some(2 * HOUR)]);
    assert_eq!(outcome.evicted(), ["sibling", "stranger"]);
}

#[test]
fn what_comes_free_goes_to_a_sibling_before_an_older_stranger() {
    let mut simulation = with_science(2);
    simulation.at(1, Work::new(pod_in("physics", "owner", 8)).runs_for(HOUR));
    let later = [pod_in("biology", "within", 8), guest("stranger", 8), preemptible("biology", "sibling", 8)];
    in_order(&mut simulation, 2, later);
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(["sibling", "stranger"].map(|pod| outcome.started(pod)), [Some(1 + HOUR), None]);
}

#[test]
fn an_owner_evicts_a_stranger_before_a_sibling_who_would_lose_less() {
    let mut simulation = with_science(3);
    in_order(&mut simulation, 1, [guest("stranger", 8), pod_in("biology", "within", 8)]);
    simulation.at(HOUR, Work::new(preemptible("biology", "sibling", 8)).times(1));
    simulation.at(2 * HOUR, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(3 * HOUR);
    assert_eq!((outcome.started("owner"), outcome.evicted()), (Some(2 * HOUR), vec!["stranger"]));
}

#[test]
fn a_parents_own_namespace_has_what_its_children_are_not_guaranteed() {
    let mut simulation = with_science(3);
    in_order(&mut simulation, 1, ["a", "b", "c"].map(|name| guest(name, 8)));
    in_order(&mut simulation, HOUR, ["first", "second"].map(|name| pod_in("science", name, 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(["first", "second"].map(|pod| outcome.started(pod)), [Some(HOUR), None]);
    assert_eq!(outcome.evicted(), ["c"]);
}
