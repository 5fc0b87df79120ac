//! A gang is one job.

use gres_operator::api::keys;
use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Handover, Job, Replaces, Step, Work};
use serde_json::json;

use super::{assert_has, in_gang, limits, pod, pod_in, policy, timed, with_dra_nodes, with_nodes};

/// A Job whose pods each take a node of 8 GPUs for 10 hours.
fn gang(name: &str, size: usize) -> Job {
    Work::new(in_gang(timed(name, 8, "10h"), name, size)).times(size)
}

#[test]
fn a_failed_members_room_is_kept_while_its_job_backs_off() {
    let mut simulation = with_nodes(&[8; 4]);
    simulation.at(1, gang("train", 4));
    simulation.at(2, Work::new(pod_in("other", "stranger", 1)));
    simulation.at(100, Step::FailPod("train-2".into()));
    assert_has(simulation.run_until(105).told("stranger"), "a gang has lost a pod");
    let outcome = simulation.run_until(HOUR);
    assert_eq!(outcome.started("train-2-r1"), Some(110));
    assert_eq!(outcome.started("stranger"), None);
}

#[test]
fn a_gang_whose_member_is_never_replaced_is_evicted_within_a_quarter_of_an_hour() {
    let mut simulation = with_nodes(&[8; 4]);
    simulation.at(1, gang("train", 4).replaces(Replaces::Failed));
    simulation.at(100, Step::BreakNode("n0".into()));
    let deleted_at = 100 + 5 * MINUTE;
    assert_eq!(simulation.run_until(deleted_at).evicted(), [""; 0]);
    assert_eq!(simulation.run_until(deleted_at + 15 * MINUTE).evicted().len(), 3);
}

#[test]
fn the_successes_of_an_earlier_run_do_not_make_a_new_gang_whole() {
    let mut simulation = with_nodes(&[8; 4]);
    for index in 0..4 {
        let member = in_gang(timed(&format!("first{index}"), 8, "10m"), "train", 4);
        simulation.at(1, Work::new(member).runs_for(if index == 0 { HOUR } else { MINUTE }));
    }
    simulation.at(HOUR, Work::new(pod("stranger", 8)));
    simulation.at(HOUR + 1, gang("train", 4));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!([0, 1, 2, 3].map(|index| outcome.started(&format!("train-{index}"))), [None; 4]);
}

#[test]
fn a_late_launcher_starts_although_an_exclusive_gang_is_planned_on_its_nodes() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(0, limits("site", json!({"maxWall": "10h"})));
    let launcher = in_gang(build::pod("lab", "launcher").asks("cpu", 1), "train", 2);
    simulation.at(1, gang("train", 2).launcher(Work::new(launcher), MINUTE));
    let next = in_gang(pod("next", 8).key(keys::EXCLUSIVE, "true"), "next", 2);
    simulation.at(2, Work::new(next).times(2));
    assert_eq!(simulation.run_until(HOUR).started("launcher"), Some(MINUTE + 1));
}

#[test]
fn a_gang_meets_a_minimum_by_its_total() {
    for (workers_have, launcher_starts) in [(8, true), (0, false)] {
        let mut simulation = with_nodes(&[8, 8]);
        simulation
            .at(0, policy("course", json!({"minimum": {"gpu": 1}, "limits": {"grpTres": {"gpu": 16}}})));
        simulation.at(1, Work::new(in_gang(build::pod("lab", "launcher").asks("cpu", 1), "mpi", 3)));
        simulation.at(1, Work::new(in_gang(pod("worker", workers_have), "mpi", 3)).times(2));
        simulation.at(5, Work::new(pod_in("other", "rest", 8)));
        simulation.at(5, Work::new(pod_in("other", "more", 6)));
        let outcome = simulation.run_until(MINUTE);
        assert_eq!(outcome.started("launcher"), Some(1), "{:?}", outcome.refused);
        // A gang with no GPUs is given three, which leaves 13 of the cap.
        assert_eq!(outcome.started("rest").is_none(), launcher_starts);
        assert_eq!(outcome.started("more"), None);
    }
}

#[test]
fn an_urgent_pod_evicts_a_lone_pod_rather_than_a_gang_and_never_half_a_gang() {
    for (nodes, evicted) in [(3, vec!["lone"]), (2, vec!["train-0", "train-1"])] {
        let mut simulation = with_nodes(&vec![8; nodes]);
        simulation.at(1, gang("train", 2));
        simulation.at(2, Work::new(pod("lone", 8)));
        simulation.at(10, Work::new(pod("urgent", 8).spec(json!({"priority": 10}))));
        let outcome = simulation.run_until(HOUR);
        assert_eq!(outcome.evicted(), evicted);
        assert!(outcome.started("urgent").is_some_and(|at| at <= 12));
    }
}

#[test]
fn a_governed_pod_gains_nothing_by_a_system_priority_class() {
    for (class, priority) in
        [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)]
    {
        let mut simulation = with_nodes(&[8, 8]);
        simulation.at(1, gang("train", 2));
        simulation.at(2, Work::new(timed("first", 8, "1h")));
        simulation.at(2, Work::new(timed("second", 8, "1h")));
        let critical =
            pod_in("other", "critical", 8).spec(json!({"priorityClassName": class, "priority": priority}));
        simulation.at(3, Work::new(critical));
        let outcome = simulation.run_until(12 * HOUR);
        assert_eq!(outcome.evicted(), [""; 0]);
        assert_eq!(outcome.started("critical"), Some(11 * HOUR + 1));
    }
}

#[test]
fn a_gang_that_is_larger_than_the_cluster_is_told_so() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, gang("train", 3));
    assert_has(simulation.run_until(MINUTE).told("train-0"), "the gang can never fit");
}

#[test]
fn a_gang_of_claims_that_is_larger_than_the_cluster_is_told_so() {
    let mut simulation = with_nodes(&[]);
    simulation.at(0, Step::apply(build::node("n0")));
    simulation.at(0, Step::apply(build::gpu_slice("n0", 0..8, "A100")));
    simulation.at(0, Step::apply(build::gpu_class()));
    simulation.at(0, Step::apply(build::claim_template("lab", "five", build::gpu_request(5))));
    simulation.at(1, Work::new(in_gang(build::pod("lab", "train").claims_like("five"), "train", 2)).times(2));
    assert_has(simulation.run_until(MINUTE).told("train-0"), "the gang can never fit");
}

#[test]
fn a_launcher_that_runs_alone_lets_no_worker_pass_the_queue() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(in_gang(build::pod("lab", "launcher").asks("cpu", 1), "mpi", 2)));
    simulation.at(1, Work::new(in_gang(timed("worker", 8, "1h"), "mpi", 2)));
    simulation.at(2, Work::new(pod_in("other", "older", 8)));
    simulation.at(10, Step::FailPod("worker".into()));
    simulation.at(10, Work::new(in_gang(timed("again", 8, "1h"), "mpi", 2)));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!([outcome.started("older"), outcome.started("again")], [Some(10), None]);
}

#[test]
fn a_replacement_that_is_larger_than_any_member_does_not_pass_the_queue() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(pod("runs", 8)).runs_for(2 * MINUTE));
    simulation.at(2, Work::new(in_gang(pod("stays", 1), "trick", 2)));
    simulation.at(2, Work::new(in_gang(pod("fails", 1), "trick", 2)));
    simulation.at(3, Work::new(pod_in("other", "older", 8)));
    simulation.at(10, Step::FailPod("fails".into()));
    simulation.at(11, Work::new(in_gang(pod("large", 8), "trick", 2)));
    let outcome = simulation.run_until(5 * MINUTE);
    assert_eq!([outcome.started("older"), outcome.started("large")], [Some(2 * MINUTE + 1), None]);
}

#[test]
fn a_late_launcher_does_not_stand_in_for_a_lost_worker() {
    let mut simulation = with_nodes(&[8, 8]);
    let launcher = in_gang(build::pod("lab", "launcher").asks("cpu", 1), "train", 2);
    simulation.at(1, gang("train", 2).launcher(Work::new(launcher), MINUTE));
    simulation.at(2, Work::new(pod_in("other", "stranger", 1)));
    simulation.at(100, Step::FailPod("train-1".into()));
    let outcome = simulation.run_until(HOUR);
    assert_eq!(outcome.started("train-1-r1"), Some(110));
    assert_eq!(outcome.started("stranger"), None);
}

fn exclusive_gang(size: usize) -> Job {
    let member = build::pod("lab", "train").key(keys::EXCLUSIVE, "true").key(keys::TIME, "10h");
    Work::new(in_gang(member, "train", size)).times(size)
}

#[test]
fn an_exclusive_replacement_is_sized_for_the_node_that_is_kept_for_it() {
    for lost in ["train-0", "train-1"] {
        let mut simulation = with_nodes(&[4, 8]);
        simulation.at(1, exclusive_gang(2));
        simulation.at(100, Step::FailPod(lost.into()));
        let outcome = simulation.run_until(HOUR);
        assert_eq!(outcome.started(&format!("{lost}-r1")), Some(110));
    }
}

#[test]
fn a_waiting_launcher_does_not_take_the_node_of_an_exclusive_replacement() {
    let mut simulation = with_nodes(&[8, 8]);
    let launcher = in_gang(build::pod("lab", "launcher").asks("cpu", 1), "train", 2);
    simulation.at(1, exclusive_gang(2).launcher(Work::new(launcher), MINUTE));
    simulation.at(100, Step::FailPod("train-1".into()));
    assert_eq!(simulation.run_until(HOUR).started("train-1-r1"), Some(110));
}

#[test]
fn an_exclusive_gang_with_more_pods_than_there_are_nodes_is_told_so_although_they_differ() {
    let mut simulation = with_nodes(&[4, 8]);
    simulation.at(1, exclusive_gang(3));
    assert_has(simulation.run_until(MINUTE).told("train-0"), "BadConstraints");
}

#[test]
fn a_launcher_that_follows_workers_that_still_wait_does_not_stand_in_for_one_either() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(timed("before", 8, "1m")));
    simulation.at(2, gang("train", 2));
    simulation.at(5, Work::new(in_gang(build::pod("lab", "launcher").asks("cpu", 1), "train", 2)));
    simulation.at(90, Work::new(pod_in("other", "stranger", 1)));
    simulation.at(100, Step::FailPod("train-1".into()));
    let outcome = simulation.run_until(HOUR);
    assert_eq!(outcome.started("launcher"), Some(61));
    assert_eq!(outcome.started("train-1-r1"), Some(110));
}

#[test]
fn a_gang_that_is_larger_than_its_reservation_is_warned_and_told() {
    let mut simulation = with_nodes(&[8]);
    let spec = json!({"duration": "1h", "tres": {"gpu": 4}, "access": {"namespaces": ["lab"]}});
    simulation.at(0, Step::apply(build::reservation("r", spec)));
    let member = timed("train", 2, "10m").key(keys::GANG_SIZE, "3").inside("r");
    simulation.at(5, Work::new(member).times(3));
    let outcome = simulation.run_until(MINUTE);
    assert_has(&outcome.pods["train-0"].warnings.concat(), "room for 2 of its 3 pods");
    assert_has(outcome.told("train-0"), "enlarge its reservation");
}

#[test]
fn a_gang_names_the_member_whose_node_selector_is_mistyped() {
    let mut simulation = with_nodes(&[8, 8]);
    let mistyped = pod("second", 1).spec(json!({"nodeSelector": {"pool": "nowhere"}}));
    simulation.at(1, Work::new(in_gang(pod("first", 1), "pair", 2)));
    simulation.at(1, Work::new(in_gang(mistyped, "pair", 2)));
    let outcome = simulation.run_until(MINUTE);
    assert_has(outcome.told("first"), "for pod second of the gang");
    assert_has(outcome.told("second"), "nodeSelector");
}

#[test]
fn a_minimum_gives_a_gangs_like_workers_the_same_gpus() {
    let mut simulation = with_nodes(&[4]);
    simulation.at(0, policy("course", json!({"minimum": {"gpu": 1}})));
    simulation.at(1, Work::new(in_gang(build::pod("lab", "worker").asks("cpu", 1), "train", 4)).times(4));
    simulation.run_until(MINUTE);
    let pods = simulation.cache().cluster().node_info("n0").unwrap().pods();
    assert_eq!(Vec::from_iter(pods.iter().map(|one| one.pod.amounts.get("nvidia.com/gpu"))), [1; 4]);
}

#[test]
fn a_large_gang_that_waits_does_not_hide_another_namespaces_pod_from_autoscalers() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(pod("full", 8)));
    simulation.at(2, Work::new(in_gang(pod("wide", 8), "wide", 300)).times(300));
    simulation.at(5, Work::new(pod_in("other", "small", 1)));
    let told = &simulation.run_until(10).pods["small"].told;
    assert!(told.iter().any(|said| said.text.contains("Insufficient")), "{told:?}");
}

#[test]
fn a_gang_does_not_renew_itself_at_its_time_limit() {
    let mut simulation = with_nodes(&[8, 8]);
    let member = |name| Work::new(in_gang(timed(name, 8, "1h").grace(30), "train", 2));
    simulation.at(1, member("quick"));
    simulation.at(1, member("slow").stops_in(25));
    simulation.at(2, Work::new(in_gang(timed("next", 8, "1h"), "next", 2)).runs_for(10 * MINUTE).times(2));
    simulation.at(HOUR + 11, member("quick-again"));
    simulation.at(HOUR + 36, member("slow-again"));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.started("next-0"), Some(HOUR + 26));
    assert_eq!(outcome.started("quick-again"), Some(HOUR + 26 + 10 * MINUTE));
    assert_eq!(outcome.evicted(), [""; 0]);
}

#[test]
fn a_replacement_does_not_carry_its_gang_past_the_time_limit() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, gang("train", 2));
    simulation.at(5 * HOUR, Step::FailPod("train-1".into()));
    simulation.at(6 * HOUR, Work::new(pod_in("other", "older", 8)));
    let outcome = simulation.run_until(11 * HOUR);
    assert_eq!(outcome.started("older"), Some(10 * HOUR + 1));
    assert_eq!(outcome.started("train-0-r1"), None);
    assert_eq!(outcome.evicted(), ["train-1-r1"]);
}

#[test]
fn a_late_launcher_that_has_ended_does_not_stand_in_for_a_lost_worker() {
    let mut simulation = with_nodes(&[8, 8]);
    let launcher = in_gang(build::pod("lab", "launcher").asks("cpu", 1), "train", 2);
    simulation.at(1, gang("train", 2).launcher(Work::new(launcher).runs_for(10), MINUTE));
    simulation.at(2, Work::new(pod_in("other", "stranger", 1)));
    simulation.at(100, Step::FailPod("train-1".into()));
    let outcome = simulation.run_until(HOUR);
    assert_eq!([outcome.started("train-1-r1"), outcome.started("stranger")], [Some(110), None]);
}

#[test]
fn a_launcher_of_a_system_class_does_not_shield_its_gang() {
    let mut simulation = with_nodes(&[8]);
    let critical = json!({"priorityClassName": "system-cluster-critical", "priority": 2_000_000_000});
    let launcher = build::pod("lab", "launcher").asks("cpu", 1).grace(0).spec(critical);
    simulation.at(1, Work::new(in_gang(launcher, "mpi", 2)));
    simulation.at(1, Work::new(in_gang(pod("worker", 8), "mpi", 2)));
    simulation.at(10, Work::new(pod_in("other", "urgent", 8).spec(json!({"priority": 10}))));
    assert_eq!(simulation.run_until(MINUTE).evicted(), ["launcher", "worker"]);
}

#[test]
fn room_under_a_limit_is_not_made_from_a_gang_that_is_only_partly_preemptible() {
    for (is_preemptible, evicted) in [("true", 2), ("false", 0)] {
        let mut simulation = with_nodes(&[8, 8]);
        simulation.at(0, limits("cap", json!({"grpTres": {"gpu": 8}})));
        let member = |name, is| Work::new(in_gang(pod(name, 4).key(keys::PREEMPTIBLE, is), "train", 2));
        simulation.at(1, member("first", "true"));
        simulation.at(1, member("second", is_preemptible));
        simulation.at(10, Work::new(pod("urgent", 4).spec(json!({"priority": 10}))));
        assert_eq!(simulation.run_until(MINUTE).evicted().len(), evicted);
    }
}

#[test]
fn only_the_last_word_of_a_name_makes_a_launcher() {
    for (name, is_spared) in [("ray-head", true), ("mpi-launcher-0-0", true), ("multi-head-attn-0", false)] {
        let mut simulation = with_nodes(&[8]);
        simulation.at(0, policy("course", json!({"minimum": {"gpu": 1}})));
        simulation.at(1, Work::new(in_gang(build::pod("lab", name), "train", 2)));
        simulation.at(2, Work::new(in_gang(pod("worker", 4), "train", 2)));
        simulation.at(3, Work::new(pod_in("other", "rest", 3).key(keys::TIME, "1h")));
        simulation.at(4, Work::new(pod_in("other", "last", 1)));
        assert_eq!(simulation.run_until(MINUTE).started("last").is_some(), is_spared, "{name}");
    }
}

#[test]
fn a_launcher_without_a_time_limit_stays_for_the_next_run() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(in_gang(build::pod("lab", "launcher").asks("cpu", 1), "mpi", 3)));
    simulation.at(1, Work::new(in_gang(timed("worker", 8, "1h"), "mpi", 3)).times(2));
    let outcome = simulation.run_until(HOUR + 30 * MINUTE);
    assert!(outcome.started("worker-0-r1").is_some_and(|at| at < HOUR + MINUTE));
    assert_eq!(outcome.evicted(), [""; 0]);
}

#[test]
fn a_gang_that_only_a_plan_keeps_waiting_is_told_priority() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(timed("busy", 8, "1h")));
    simulation.at(2, gang("first", 2));
    simulation.at(3, Work::new(in_gang(timed("small", 2, "2h"), "small", 2)).times(2));
    assert_has(simulation.run_until(MINUTE).told("small-0"), "Priority");
}

#[test]
fn a_member_that_crashes_as_its_fellow_times_out_does_not_renew_the_gang() {
    let mut simulation = with_nodes(&[8, 8]);
    let member = |name, limit| Work::new(in_gang(timed(name, 8, limit).grace(30), "train", 2));
    simulation.at(1, member("slow", "1h").stops_in(25));
    simulation.at(1, member("crashes", "2h"));
    simulation.at(2, Work::new(pod_in("other", "older", 8)));
    simulation.at(HOUR + 2, Step::FailPod("crashes".into()));
    simulation.at(HOUR + 12, member("again", "2h"));
    let outcome = simulation.run_until(HOUR + MINUTE);
    assert_eq!([outcome.started("older"), outcome.started("again")], [Some(HOUR + 2), None]);
}

#[test]
fn a_member_on_a_dead_node_is_missed_although_its_fellow_was_replaced_after_the_node_died() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation
        .at(1, Work::new(in_gang(timed("train", 8, "10h"), "train", 2)).times(2).replaces(Replaces::Failed));
    simulation.at(HOUR, Step::BreakNode("n0".into()));
    simulation.at(HOUR + MINUTE, Step::FailPod("train-1".into()));
    assert_eq!(simulation.run_until(2 * HOUR).evicted(), ["train-1-r1"]);
}

#[test]
fn a_launcher_that_is_made_while_a_worker_awaits_its_replacement_does_not_stand_in_for_it() {
    let mut simulation = with_nodes(&[8]);
    let launcher = Work::new(in_gang(pod("launcher", 0), "train", 2));
    simulation.at(1, Work::new(in_gang(timed("train", 4, "10h"), "train", 2)).times(2));
    simulation.at(2, Work::new(pod_in("other", "stranger", 4)));
    simulation.at(100, Step::FailPod("train-1".into()));
    simulation.at(102, launcher);
    let outcome = simulation.run_until(HOUR);
    assert_eq!((outcome.started("train-1-r1"), outcome.started("stranger")), (Some(110), None));
}

#[test]
fn a_gang_that_is_larger_than_a_magnetic_reservation_runs_partly_outside_it() {
    let mut simulation = with_nodes(&[8]);
    let spec = json!({"tres": {"gpu": 2}, "duration": "5h", "flags": ["Magnetic"], "access": {"namespaces": ["lab"]}});
    simulation.at(1, Step::apply(build::reservation("magnet", spec)));
    simulation.at(10, Work::new(in_gang(timed("train", 2, "1h"), "train", 3)).times(3));
    assert_eq!(simulation.run_until(MINUTE).started("train-2"), Some(10));
}

#[test]
fn a_new_leader_counts_a_launcher_of_the_size_although_a_worker_was_once_replaced() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(in_gang(pod("z-launcher", 0), "train", 3)));
    simulation.at(1, Work::new(in_gang(timed("train", 4, "10h"), "train", 3)).times(2));
    simulation.at(100, Step::FailPod("train-1".into()));
    simulation.at(200, Step::ChangeLeader(Handover::Clean));
    let outcome = simulation.run_until(HOUR);
    assert_eq!((outcome.started("train-1-r1"), outcome.evicted()), (Some(110), vec![]));
}

#[test]
fn a_replacement_is_not_warned_that_its_gang_is_too_large_for_the_devices_of_a_fellow() {
    let mut simulation = with_dra_nodes(&[8]);
    simulation.at(1, Work::new(in_gang(timed("train", 2, "1h"), "train", 3)).times(3));
    simulation.at(100, Step::FailPod("train-1".into()));
    let outcome = simulation.run_until(3 * MINUTE);
    assert_eq!(outcome.started("train-1-r1"), Some(110));
    assert_eq!(outcome.pods["train-1-r1"].warnings, [""; 0]);
}

#[test]
fn a_gang_fills_the_fullest_nodes_first_unless_they_spread_pods() {
    for (spread, expected) in [(false, "n0 n0 n1 n2"), (true, "n0 n0 n1 n3")] {
        let mut simulation = with_nodes(&[8; 4]);
        simulation.at(0, Step::apply(build::policy("nodes", json!({"nodes": {"spread": spread}}))));
        let on_n2 = json!({"nodeSelector": {"kubernetes.io/hostname": "n2"}});
        simulation.at(1, Work::new(pod("first", 4).spec(on_n2)));
        simulation.at(2, Work::new(in_gang(pod("train", 4), "train", 4)).times(4));
        let outcome = simulation.run_until(MINUTE);
        let mut nodes = Vec::from_iter((0..4).filter_map(|index| outcome.node(&format!("train-{index}"))));
        nodes.sort_unstable();
        assert_eq!(nodes.join(" "), expected);
    }
}
