//! Who may use another team's idle guarantee, and for how long.

use gres_operator::api::keys;
use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Step, Work};
use serde_json::json;

use super::{guest, in_order, on_node, preemptible, quota, with_teams};
use crate::cases::{assert_has, in_gang, pod_in, policy};

#[test]
fn a_pod_borrows_only_if_it_can_be_gone_within_reclaim_within() {
    let limited = |limit| pod_in("guests", "pod", 1).key(keys::TIME, limit);
    let cases = [
        (guest("pod", 1), true),
        (limited("15m"), true),
        (limited("14m").grace(MINUTE), true),
        (limited("15m").grace(MINUTE), false),
        (limited("16m"), false),
        (pod_in("guests", "pod", 1), false),
    ];
    for (pod, borrows) in cases {
        let mut simulation = with_teams(1, &[("physics", 8)]);
        simulation.at(1, Work::new(pod.clone()));
        let outcome = simulation.run_until(HOUR);
        assert_eq!(outcome.started("pod"), borrows.then_some(1), "{}", pod.0);
        if !borrows {
            assert_has(outcome.told("pod"), "QuotaGuarantee");
            assert_has(outcome.told("pod"), "if it is preemptible, or if its time limit and grace period");
        }
    }
}

#[test]
fn gpus_that_nobody_is_guaranteed_are_open_to_all() {
    let mut simulation = with_teams(1, &[("physics", 6)]);
    in_order(&mut simulation, 1, [pod_in("guests", "first", 2), pod_in("guests", "second", 1)]);
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 6)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(["first", "second", "owner"].map(|pod| outcome.started(pod)), [Some(1), None, Some(HOUR)]);
}

#[test]
fn a_short_pod_is_never_evicted_for_what_it_borrows() {
    let mut simulation = with_teams(1, &[("physics", 8)]);
    let short = |name| Work::new(pod_in("guests", name, 8).key(keys::TIME, "15m"));
    simulation.at(1, short("short"));
    simulation.at(2, short("next"));
    simulation.at(3, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(HOUR);
    assert_eq!(outcome.evicted(), [""; 0]);
    assert_eq!(outcome.started("owner"), Some(1 + 15 * MINUTE));
    assert_eq!(outcome.started("next"), None);
}

#[test]
fn nobody_is_evicted_who_would_end_within_reclaim_within() {
    for (arrives, starts, evicted) in [(50 * MINUTE, HOUR + 1, 0), (40 * MINUTE, 40 * MINUTE, 1)] {
        let mut simulation = with_teams(1, &[("physics", 8)]);
        simulation.at(1, Work::new(guest("guest", 8).key(keys::TIME, "1h")));
        simulation.at(arrives, Work::new(pod_in("physics", "owner", 8)));
        let outcome = simulation.run_until(2 * HOUR);
        assert_eq!((outcome.started("owner"), outcome.evicted().len()), (Some(starts), evicted));
    }
}

#[test]
fn an_owner_evicts_another_borrower_rather_than_wait_for_one_that_ends_in_time() {
    let mut simulation = with_teams(2, &[("physics", 16)]);
    in_order(&mut simulation, 1, [guest("endless", 8), guest("ending", 8).key(keys::TIME, "1h")]);
    simulation.at(50 * MINUTE, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("owner"), outcome.evicted()), (Some(50 * MINUTE), vec!["endless"]));
}

#[test]
fn a_minimum_runtime_beyond_reclaim_within_makes_a_pod_unfit_to_borrow() {
    for (reclaim_within, starts) in [("15m", None), ("30m", Some(1))] {
        let mut simulation = with_teams(1, &[]);
        simulation.at(0, Step::apply(quota("physics", 8).spec(json!({"reclaimWithin": reclaim_within}))));
        simulation.at(0, policy("young", json!({"minRuntime": "20m"})));
        simulation.at(1, Work::new(guest("guest", 8)));
        assert_eq!(simulation.run_until(HOUR).started("guest"), starts);
    }
}

#[test]
fn a_teams_own_preemptible_pods_never_keep_out_its_others() {
    let mut simulation = with_teams(2, &[("physics", 8), ("biology", 8)]);
    in_order(&mut simulation, 1, [preemptible("physics", "own", 8), preemptible("biology", "covered", 8)]);
    simulation.at(HOUR, Work::new(pod_in("physics", "firm", 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("firm"), outcome.evicted()), (Some(HOUR), vec!["own"]));
}

#[test]
fn nobody_is_evicted_to_even_out_what_is_borrowed() {
    let mut simulation = with_teams(4, &[("physics", 8), ("biology", 8), ("geology", 16)]);
    in_order(&mut simulation, 1, ["a", "b", "c"].map(|name| preemptible("physics", name, 8)));
    in_order(&mut simulation, 10, ["within", "beyond"].map(|name| preemptible("biology", name, 8)));
    let outcome = simulation.run_until(HOUR);
    assert_eq!(outcome.evicted(), [""; 0]);
    assert_eq!(["within", "beyond"].map(|pod| outcome.started(pod)), [Some(10), None]);
}

#[test]
fn a_new_quota_evicts_no_pod_that_is_not_preemptible() {
    let mut simulation = with_teams(1, &[]);
    simulation.at(1, Work::new(pod_in("guests", "earlier", 8)).runs_for(3 * HOUR));
    simulation.at(HOUR, Step::apply(quota("physics", 8)));
    simulation.at(HOUR + 1, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(4 * HOUR);
    assert_eq!((outcome.started("owner"), outcome.evicted().len()), (Some(1 + 3 * HOUR), 0));
}

#[test]
fn guarantees_shrink_in_proportion_when_nodes_fail_and_nobody_is_evicted_for_it() {
    let mut simulation = with_teams(4, &[("physics", 16), ("biology", 16)]);
    let on = |node, name| on_node(preemptible("physics", name, 8), node);
    in_order(&mut simulation, 1, [on(0, "a"), on(1, "b")]);
    for node in ["n2", "n3"] {
        simulation.at(MINUTE, Step::BreakNode(node.into()));
    }
    in_order(&mut simulation, HOUR, ["first", "second"].map(|name| pod_in("biology", name, 8)));
    // Of 24 GPUs each team is guaranteed 12, and of 32 its whole 16.
    simulation.at(2 * HOUR, Step::MendNode("n2".into()));
    simulation.at(3 * HOUR, Step::apply(build::gpu_node("n4", 8, "A100")));
    let outcome = simulation.run_until(4 * HOUR);
    assert_eq!(outcome.evicted(), [""; 0]);
    assert_eq!(["first", "second"].map(|pod| outcome.started(pod)), [Some(2 * HOUR), Some(3 * HOUR)]);
}

#[test]
fn a_team_takes_its_guarantee_back_from_many_of_its_own_preemptible_pods_at_once() {
    let mut simulation = with_teams(2, &[("physics", 16)]);
    simulation.at(1, Work::new(preemptible("physics", "own", 1).grace(30)).stops_in(30).times(16));
    simulation.at(HOUR, Work::new(pod_in("physics", "firm", 1)).times(16));
    let outcome = simulation.run_until(2 * HOUR);
    let starts = Vec::from_iter((0..16).filter_map(|index| outcome.started(&format!("firm-{index}"))));
    assert!(starts.len() == 16 && starts.iter().all(|&at| at <= HOUR + 33), "{starts:?}");
}

#[test]
fn a_preemptible_pod_with_a_grace_period_beyond_reclaim_within_is_told_why_it_cannot_borrow() {
    let mut simulation = with_teams(1, &[("physics", 8)]);
    simulation.at(1, Work::new(guest("slow", 8).grace(HOUR)));
    let outcome = simulation.run_until(HOUR);
    assert_eq!(outcome.started("slow"), None);
    assert_has(outcome.told("slow"), "if its grace period and minimum runtime fit in 15m");
}

#[test]
fn the_pods_of_a_gang_that_have_gpus_must_agree_on_being_preemptible_if_there_are_quotas() {
    for (teams, is_refused) in [(&[("physics", 16)][..], true), (&[], false)] {
        let mut simulation = with_teams(2, teams);
        let pods =
            [pod_in("physics", "launcher", 0), preemptible("physics", "a", 8), pod_in("physics", "b", 8)];
        in_order(&mut simulation, 1, pods.map(|pod| in_gang(pod, "mixed", 3)));
        let outcome = simulation.run_until(HOUR);
        assert_eq!(Vec::from_iter(outcome.refused.keys()), Vec::from_iter(is_refused.then_some(&"b")));
    }
}

#[test]
fn on_a_full_cluster_each_pod_is_told_how_it_stands_with_the_guarantees() {
    let mut simulation = with_teams(1, &[("physics", 8)]);
    simulation.at(1, Work::new(pod_in("guests", "short", 8).key(keys::TIME, "15m")));
    in_order(&mut simulation, MINUTE, [pod_in("guests", "endless", 1), pod_in("physics", "owner", 1)]);
    let outcome = simulation.run_until(10 * MINUTE);
    assert_has(outcome.told("endless"), "QuotaGuarantee");
    assert_has(
        outcome.told("owner"),
        "within the guarantee of GpuQuota physics, and waits for the pods in its way",
    );
}
