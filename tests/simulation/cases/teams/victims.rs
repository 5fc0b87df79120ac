//! A reclaim takes the victims that lose the least work.

use gres_operator::api::keys;
use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Handover, Step, Work};
use serde_json::json;

use super::{gang, guest, in_order, on_node, preemptible, with_teams};
use crate::cases::{in_gang, pod_in};

#[test]
fn a_small_owner_evicts_nobody_while_gpus_are_idle() {
    let mut simulation = with_teams(32, &[("physics", 64), ("biology", 192)]);
    simulation.at(1, gang(guest("wide", 8), 24));
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 1)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(["wide-0", "owner"].map(|pod| outcome.started(pod)), [Some(1), Some(HOUR)]);
    assert_eq!(outcome.evicted(), [""; 0]);
}

#[test]
fn a_gang_is_the_victim_only_if_all_its_pods_together_lose_less() {
    let cases = [(HOUR, vec!["lone"]), (10 * HOUR - MINUTE, vec!["train-0", "train-1", "train-2"])];
    for (gang_starts, evicted) in cases {
        let mut simulation = with_teams(4, &[("physics", 32)]);
        simulation.at(1, Work::new(guest("lone", 8)));
        simulation.at(gang_starts, gang(guest("train", 8), 3));
        simulation.at(10 * HOUR, Work::new(pod_in("physics", "owner", 1)));
        let outcome = simulation.run_until(11 * HOUR);
        assert_eq!((outcome.started("owner"), outcome.evicted()), (Some(10 * HOUR), evicted));
    }
}

#[test]
fn nobody_is_evicted_whose_leaving_would_not_help() {
    let mut simulation = with_teams(2, &[("physics", 8), ("biology", 8)]);
    for node in 0..2 {
        let firm = pod_in("biology", &format!("firm{node}"), 1);
        let pods = [firm, guest(&format!("guest{node}"), 7)];
        in_order(&mut simulation, 1, pods.map(|pod| on_node(pod, node)));
    }
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("owner"), outcome.evicted().len()), (None, 0));
}

#[test]
fn a_new_leader_counts_on_the_victims_that_are_leaving() {
    for handover in [Handover::Clean, Handover::Flagged] {
        let mut simulation = with_teams(4, &[("physics", 32)]);
        simulation.at(1, Work::new(guest("slow", 8).grace(5 * MINUTE)).stops_in(5 * MINUTE).times(4));
        simulation.at(HOUR, gang(pod_in("physics", "train", 8), 2));
        simulation.at(HOUR + MINUTE, Step::ChangeLeader(handover));
        let outcome = simulation.run_until(2 * HOUR);
        assert_eq!((outcome.started("train-0"), outcome.evicted().len()), (Some(HOUR + 5 * MINUTE), 2));
    }
}

#[test]
fn many_lone_pods_reclaim_at_once() {
    let mut simulation = with_teams(8, &[("physics", 64)]);
    simulation.at(1, Work::new(guest("guest", 1).grace(30)).stops_in(30).times(64));
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 1)).times(64));
    let outcome = simulation.run_until(2 * HOUR);
    let starts = Vec::from_iter((0..64).filter_map(|index| outcome.started(&format!("owner-{index}"))));
    assert!(starts.len() == 64 && starts.iter().all(|&at| at <= HOUR + 33), "{starts:?}");
    assert_eq!(outcome.evicted().len(), 64);
}

#[test]
fn no_covered_pod_goes_in_the_place_of_a_borrower_that_ends_in_time() {
    let mut simulation = with_teams(2, &[("physics", 8), ("biology", 8)]);
    simulation.at(1, Work::new(preemptible("biology", "covered", 8)));
    simulation.at(HOUR, Work::new(preemptible("biology", "short", 8).key(keys::TIME, "10m")));
    simulation.at(HOUR + MINUTE, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("owner"), outcome.evicted().len()), (Some(HOUR + 10 * MINUTE), 0));
}

#[test]
fn a_covered_pod_goes_in_the_place_of_a_borrower_on_the_wrong_node_only_if_it_is_about_as_young() {
    for (borrower_starts, evicted) in [(HOUR, vec!["older"]), (HOUR + MINUTE, vec![])] {
        let mut simulation = with_teams(2, &[("physics", 8), ("biology", 8)]);
        simulation.at(1, Work::new(on_node(preemptible("biology", "older", 8), 0)));
        simulation.at(borrower_starts, Work::new(preemptible("biology", "younger", 8)));
        simulation.at(10 * HOUR, Work::new(on_node(pod_in("physics", "owner", 8), 0)));
        let outcome = simulation.run_until(11 * HOUR);
        assert_eq!(outcome.evicted(), evicted);
        assert_eq!(outcome.started("owner").is_none(), evicted.is_empty());
        assert_eq!(outcome.told("owner").contains("break up the nodes"), evicted.is_empty());
    }
}

#[test]
fn two_pods_that_reclaim_under_one_limit_do_not_count_on_the_same_victim() {
    let mut simulation = with_teams(3, &[("physics", 8)]);
    let rules = json!({"namespaceSelector": {}, "limits": {"grpTres": {"gpu": 6}}});
    simulation.at(0, Step::apply(build::policy("site", json!({"pods": rules}))));
    simulation.at(1, Work::new(guest("guest", 2).grace(30)).stops_in(30).times(3));
    in_order(&mut simulation, HOUR, [pod_in("physics", "small", 1), pod_in("physics", "large", 4)]);
    let outcome = simulation.run_until(2 * HOUR);
    let starts = ["small", "large"].map(|pod| outcome.started(pod));
    assert!(starts.iter().all(|start| start.is_some_and(|at| at <= HOUR + 32)), "{starts:?}");
    assert_eq!(outcome.evicted().len(), 3);
}

#[test]
fn the_pods_of_a_gang_that_have_no_gpus_reclaim_only_if_they_do_not_outnumber_the_others() {
    for (launchers, evicted) in [(1, 2), (2, 0)] {
        let mut simulation = with_teams(3, &[("physics", 1)]);
        simulation.at(1, Work::new(guest("guest", 8).asks("cpu", 60)).times(3));
        let launcher = |index| pod_in("physics", &format!("launcher{index}"), 0);
        let pods = (0..launchers).map(launcher).chain([pod_in("physics", "worker", 1)]);
        in_order(&mut simulation, HOUR, pods.map(|pod| in_gang(pod.asks("cpu", 60), "job", launchers + 1)));
        assert_eq!(simulation.run_until(2 * HOUR).evicted().len(), evicted);
    }
}

#[test]
fn pods_that_wait_behind_others_for_short_borrowers_are_not_told_of_broken_nodes() {
    let mut simulation = with_teams(1, &[("physics", 8)]);
    simulation.at(1, Work::new(pod_in("guests", "short", 8).key(keys::TIME, "15m")));
    simulation.at(MINUTE, Work::new(pod_in("physics", "owner", 1)).times(8));
    let outcome = simulation.run_until(10 * MINUTE);
    assert!(!outcome.told("owner-7").contains("break up"), "{}", outcome.told("owner-7"));
}
