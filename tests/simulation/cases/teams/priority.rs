//! Priority beside guarantees, and gangs that preempt.

use gres_operator::api::keys;
use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::simulation::script::Work;
use serde_json::json;

use super::{gang, guest, in_order, on_node, preemptible, with_priority, with_teams};
use crate::cases::{assert_has, limits, pod_in, policy};

#[test]
fn a_gang_of_high_priority_preempts() {
    let mut simulation = with_teams(3, &[]);
    in_order(&mut simulation, 1, ["a", "b", "c"].map(|name| guest(name, 8).key(keys::TIME, "2d")));
    simulation.at(HOUR, gang(with_priority(pod_in("lab", "train", 8), 10), 2));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(["train-0", "train-1"].map(|pod| outcome.started(pod)), [Some(HOUR); 2]);
    assert_eq!(outcome.evicted(), ["b", "c"]);
}

#[test]
fn a_gang_evicts_nobody_unless_all_its_pods_then_fit() {
    let mut simulation = with_teams(2, &[]);
    in_order(&mut simulation, 1, [guest("low", 8), with_priority(guest("higher", 8), 20)]);
    simulation.at(HOUR, gang(with_priority(pod_in("lab", "train", 8), 10), 2));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("train-0"), outcome.evicted().len()), (None, 0));
}

#[test]
fn priority_takes_no_other_team_below_its_guarantee() {
    let mut simulation = with_teams(2, &[("physics", 8), ("biology", 8)]);
    in_order(&mut simulation, 1, ["covered", "borrows"].map(|name| preemptible("physics", name, 8)));
    in_order(&mut simulation, HOUR, ["first", "second"].map(|name| with_priority(guest(name, 8), 10)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.evicted(), ["borrows"]);
    assert_eq!(["first", "second"].map(|pod| outcome.started(pod)), [Some(HOUR), None]);
}

#[test]
fn priority_still_decides_within_a_team() {
    let mut simulation = with_teams(2, &[("physics", 8), ("biology", 8)]);
    in_order(&mut simulation, 1, [pod_in("physics", "routine", 8), pod_in("biology", "theirs", 8)]);
    simulation.at(HOUR, Work::new(with_priority(pod_in("physics", "urgent", 8), 10)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("urgent"), outcome.evicted()), (Some(HOUR), vec!["routine"]));
}

#[test]
fn a_pod_that_never_preempts_still_reclaims() {
    let mut simulation = with_teams(1, &[("physics", 8)]);
    simulation.at(1, Work::new(guest("guest", 8)));
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 8).spec(json!({"preemptionPolicy": "Never"}))));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.started("owner"), Some(HOUR));
    assert_has(&outcome.pods["guest"].evicted.as_ref().unwrap().text, "GpuQuota physics");
}

#[test]
fn a_pod_for_which_others_are_evicted_takes_no_room_that_is_kept_on_other_nodes() {
    let mut simulation = with_teams(3, &[("physics", 16)]);
    let short = |name, gpus| pod_in("guests", name, gpus).key(keys::TIME, "10m");
    simulation.at(1, Work::new(on_node(guest("victim", 8).grace(30), 2)).stops_in(30));
    simulation.at(HOUR, Work::new(on_node(short("short", 8), 0)));
    let elsewhere = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["n2"]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    simulation.at(HOUR + 1, gang(pod_in("physics", "train", 8).spec(json!({"affinity": affinity})), 2));
    simulation.at(HOUR + 5 * MINUTE, Work::new(with_priority(short("urgent", 8), 10)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.evicted(), ["victim"]);
    let starts = ["urgent", "train-0"].map(|pod| outcome.started(pod));
    assert_eq!(starts, [HOUR + 5 * MINUTE + 30, HOUR + 10 * MINUTE].map(Some));
}

#[test]
fn a_pod_that_will_preempt_under_a_limit_is_planned_on_its_victims_gpus_and_not_on_idle_ones() {
    let mut simulation = with_teams(2, &[]);
    simulation.at(0, limits("cap", json!({"grpTres": {"gpu": 8}, "per": "Namespace"})));
    simulation.at(0, policy("young", json!({"minRuntime": "1h"})));
    simulation.at(1, Work::new(on_node(preemptible("lab", "victim", 8), 1)));
    simulation.at(MINUTE, Work::new(with_priority(pod_in("lab", "urgent", 8), 10)));
    simulation.at(2 * MINUTE, Work::new(pod_in("other", "bystander", 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.started("bystander"), Some(2 * MINUTE));
    assert_eq!((outcome.node("urgent"), outcome.evicted()), (Some("n1"), vec!["victim"]));
}

#[test]
fn a_second_preemptor_under_a_limit_does_not_take_the_room_that_was_made_for_the_first() {
    let mut simulation = with_teams(3, &[("lab", 24)]);
    simulation.at(0, limits("cap", json!({"grpTres": {"pods": 2}, "per": "Namespace"})));
    for (name, at) in [("older", 1), ("younger", 2)] {
        simulation.at(at, Work::new(preemptible("lab", name, 8).grace(30)).stops_in(30));
    }
    simulation.at(HOUR, Work::new(with_priority(pod_in("lab", "first", 8), 10)));
    simulation.at(HOUR + 20, Work::new(with_priority(pod_in("lab", "second", 8), 20)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(["first", "second"].map(|pod| outcome.started(pod)), [HOUR + 30, HOUR + 50].map(Some));
}

#[test]
fn a_planned_start_that_counts_on_a_reclaim_is_given_up_once_the_guarantee_is_used() {
    let mut simulation = with_teams(2, &[("physics", 8)]);
    simulation.at(0, policy("young", json!({"minRuntime": "4m"})));
    simulation.at(1, Work::new(on_node(guest("guest", 8), 0)));
    simulation.at(10, Work::new(on_node(preemptible("physics", "choosy", 8), 0)));
    assert!(simulation.run_until(MINUTE).planned("choosy").is_some());
    simulation.at(2 * MINUTE, Work::new(with_priority(pod_in("physics", "urgent", 8), 10)));
    assert_eq!(simulation.run_until(3 * MINUTE).planned("choosy"), None);
}
