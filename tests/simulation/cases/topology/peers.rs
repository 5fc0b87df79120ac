//! What has gone wrong with topology in Kueue, KAI and others. Each test cites their trackers. The two cases with a
//! ComputeDomain need a real scheduler, and are in `tests/cluster/topology`.

use std::collections::BTreeSet;

use gres_operator::api::keys;
use gres_operator::parse::time::{DAY, HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Step, Work};
use serde_json::json;

use super::{fill, filler, for_time, gang, preemptible, rack_of, racks, spread, with_racks, within};
use crate::cases::{pod, pod_in, timed};
use crate::day::with_affinity_to_its_like;

fn quota(team: &str, gpus: i64) -> Step {
    Step::apply(build::quota(team, json!({"namespaces": [team], "guarantee": {"gpu": gpus}})))
}

/// marin#8249.
#[test]
fn a_job_without_gpus_breaks_as_few_racks_as_it_can() {
    let mut simulation = with_racks(&[18; 12]);
    simulation.at(1, Work::new(build::pod("other", "cpu").asks("cpu", 60)).times(64));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!(spread(outcome, "cpu", 64), [18, 18, 18, 10]);
}

/// KAI#1591, kueue#10815 and kueue#10929.
#[test]
fn a_gang_preempts_a_full_rack_and_nobody_elsewhere() {
    let mut simulation = with_racks(&[3, 3, 3]);
    fill(&mut simulation, "r0-1 r0-2 r1-0 r1-1 r1-2 r2-0", preemptible);
    fill(&mut simulation, "r0-0 r2-1", |pod| pod.spec(json!({"priority": 20})));
    simulation.at(HOUR, gang(within("urgent", "rack").spec(json!({"priority": 10})), 3));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("urgent-0"), racks(outcome, "urgent", 3)), (Some(HOUR), vec!["r1"; 3]));
    assert_eq!(outcome.evicted(), ["on-r1-0", "on-r1-1", "on-r1-2"]);
}

/// kueue#14723.
#[test]
fn a_preemptor_stays_with_its_rack_while_its_victims_end() {
    let mut simulation = with_racks(&[3, 3]);
    for (node, stops_in) in [("r0-0", 10), ("r0-1", 50), ("r0-2", 90)] {
        simulation.at(5, Work::new(preemptible(filler(node)).grace(2 * MINUTE)).stops_in(stops_in));
    }
    fill(&mut simulation, "r1-0", preemptible);
    // The other rack becomes the cheaper one.
    for node in ["r1-1", "r1-2"] {
        simulation.at(1, Work::new(preemptible(filler(node))).runs_for(HOUR + 4));
    }
    simulation.at(HOUR, gang(within("urgent", "rack").spec(json!({"priority": 10})), 3));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.evicted(), ["on-r0-0", "on-r0-1", "on-r0-2"]);
    assert_eq!((outcome.started("urgent-0"), racks(outcome, "urgent", 3)), (Some(HOUR + 90), vec!["r0"; 3]));
}

/// kueue#12478 and KAI#2065.
#[test]
fn another_team_s_pods_within_their_guarantee_leave_a_rack_whole() {
    let mut simulation = with_racks(&[4, 4, 4]);
    simulation.at(0, quota("lab", 32)).at(0, quota("other", 64));
    for (index, gpus) in [1, 8, 2, 4, 8, 1, 8, 4, 8, 2, 8, 4].into_iter().enumerate() {
        simulation.at(1 + index as i64, Work::new(pod_in("other", &format!("p{index}"), gpus)));
    }
    simulation.at(HOUR, gang(within("train", "rack"), 4));
    assert_eq!(simulation.run_until(2 * HOUR).started("train-0"), Some(HOUR));
}

/// marin#7225.
#[test]
fn a_gang_that_needs_several_racks_is_spread_evenly_over_them() {
    for template in [pod("train", 8), within("train", "rack@5m"), pod("train", 8).key(keys::SEGMENT, "16")] {
        let mut simulation = with_racks(&[18; 9]);
        simulation.at(10, gang(template, 128));
        assert_eq!(spread(simulation.run_until(20), "train", 128), [16; 8]);
    }
}

/// nvcf#598.
#[test]
fn the_first_pod_does_not_pick_a_rack_that_cannot_hold_the_rest() {
    for template in
        [within("train", "rack"), with_affinity_to_its_like(pod("train", 8), "train", super::CLIQUE)]
    {
        let mut simulation = with_racks(&[4, 4]);
        fill(&mut simulation, "r0-0", |pod| pod);
        simulation.at(10, gang(template, 4));
        assert_eq!(racks(simulation.run_until(20), "train", 4), ["r1"; 4]);
    }
}

/// KAI#1969, KAI#1970 and KAI#1987.
#[test]
fn a_stream_of_small_pods_does_not_starve_a_gang_of_its_rack() {
    let mut simulation = with_racks(&[2, 2]);
    fill(&mut simulation, "r0-0 r1-0", for_time("1h"));
    simulation.at(MINUTE, gang(within("train", "rack").key(keys::TIME, "1h"), 2));
    for index in 0..100 {
        simulation.at(2 * MINUTE * (index + 1), Work::new(timed(&format!("p{index}"), 2, "40m")));
    }
    let outcome = simulation.run_until(DAY);
    assert_eq!(outcome.started("train-0"), Some(HOUR + 1));
    let used: BTreeSet<_> =
        (0..9).filter_map(|index| outcome.node(&format!("p{index}"))).map(rack_of).collect();
    assert_eq!(used.len(), 2, "small pods backfill the gang's rack too");
}
