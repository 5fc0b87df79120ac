//! Reservations that lend or evict, and reservations beside guarantees.

use gres_operator::parse::time::{self, HOUR, MINUTE};
use gres_operator::sandbox::build;
use gres_operator::simulation::script::{Step, Work};
use serde_json::json;

use super::{guest, in_order, preemptible, with_priority, with_teams};
use crate::START;
use crate::cases::{assert_has, pod, pod_in, timed};

#[test]
fn a_magnetic_reservation_recalls_its_borrower_for_a_pod_that_does_not_name_it() {
    let mut simulation = with_teams(1, &[]);
    let spec = json!({
        "tres": {"gpu": 8},
        "duration": "1d",
        "flags": ["Magnetic"],
        "maxStartDelay": "5m",
        "access": {"namespaces": ["lab"]},
    });
    simulation.at(1, Step::apply(build::reservation("own", spec)));
    simulation.at(MINUTE, Work::new(guest("guest", 8)));
    simulation.at(HOUR, Work::new(timed("drawn", 8, "1h")));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!(outcome.started("drawn"), Some(HOUR));
    assert_has(&outcome.pods["guest"].evicted.as_ref().unwrap().text, "an owner of reservation own");
}

#[test]
fn adding_preempt_to_maintenance_evicts_older_pods_and_lets_no_long_pod_start() {
    let maintenance = |flags: &[&str]| {
        let start = time::show(START + 3 * HOUR);
        let spec = json!({"nodes": "n0", "startTime": start, "duration": "1h", "flags": flags});
        Step::apply(build::reservation("works", spec))
    };
    let mut simulation = with_teams(1, &[]);
    simulation.at(1, Work::new(pod("older", 4)));
    simulation.at(MINUTE, maintenance(&["Maint"]));
    simulation.at(HOUR, Work::new(timed("long", 4, "1d")));
    simulation.at(2 * HOUR, maintenance(&["Maint", "Preempt"]));
    let outcome = simulation.run_until(5 * HOUR);
    assert_eq!((outcome.started("long"), outcome.evicted()), (Some(4 * HOUR), vec!["older"]));
}

#[test]
fn a_reservation_shrinks_all_guarantees_in_proportion_and_nobody_is_evicted_for_the_shortage() {
    let mut simulation = with_teams(4, &[("physics", 16), ("biology", 16)]);
    in_order(&mut simulation, 1, ["a", "b"].map(|name| preemptible("physics", name, 8)));
    let spec = json!({"tres": {"gpu": 16}, "duration": "2h", "access": {"namespaces": ["lab"]}});
    simulation.at(HOUR, Step::apply(build::reservation("deadline", spec)));
    simulation.at(HOUR + MINUTE, Work::new(pod("reserved", 8).inside("deadline")).runs_for(HOUR));
    simulation.at(2 * HOUR, Work::new(pod_in("biology", "owner", 8)));
    let outcome = simulation.run_until(4 * HOUR);
    assert_eq!(outcome.evicted(), [""; 0]);
    assert_eq!(["reserved", "owner"].map(|pod| outcome.started(pod)), [HOUR + MINUTE, 3 * HOUR].map(Some));
}

#[test]
fn a_pod_in_a_reservation_uses_none_of_its_teams_guarantee() {
    let mut simulation = with_teams(2, &[("physics", 8)]);
    let spec = json!({"tres": {"gpu": 8}, "duration": "1d", "access": {"namespaces": ["physics"]}});
    simulation.at(1, Step::apply(build::reservation("deadline", spec)));
    let reserved = pod_in("physics", "reserved", 8).inside("deadline");
    in_order(&mut simulation, MINUTE, [reserved, guest("guest", 8)]);
    simulation.at(HOUR, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("owner"), outcome.evicted()), (Some(HOUR), vec!["guest"]));
}

#[test]
fn a_reservation_takes_the_gpus_of_an_old_borrower_rather_than_of_a_young_covered_pod() {
    let mut simulation = with_teams(2, &[("physics", 8), ("biology", 8)]);
    simulation.at(1, Work::new(guest("guest", 8)));
    simulation.at(HOUR, Work::new(preemptible("biology", "covered", 8)));
    let spec = json!({"tres": {"gpu": 8}, "duration": "1h", "access": {"namespaces": ["physics"]}});
    simulation.at(HOUR + MINUTE, Step::apply(build::reservation("deadline", spec)));
    assert_eq!(simulation.run_until(2 * HOUR).evicted(), ["guest"]);
}

#[test]
fn a_pod_whose_magnetic_reservation_is_full_preempts_beside_it() {
    let mut simulation = with_teams(1, &[]);
    let spec = json!({
        "tres": {"gpu": 4},
        "duration": "1d",
        "flags": ["Magnetic"],
        "maxStartDelay": "5m",
        "access": {"namespaces": ["lab"]},
    });
    simulation.at(1, Step::apply(build::reservation("own", spec)));
    in_order(&mut simulation, MINUTE, [pod("owner", 4).inside("own"), guest("guest", 4)]);
    simulation.at(HOUR, Work::new(with_priority(timed("urgent", 4, "1h"), 10)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("urgent"), outcome.evicted()), (Some(HOUR), vec!["guest"]));
}

#[test]
fn an_owner_that_a_coming_reservation_keeps_out_is_told_so_and_has_a_plan_for_its_end() {
    let mut simulation = with_teams(1, &[("physics", 8)]);
    simulation.at(1, Work::new(guest("guest", 4)).times(2));
    let start = time::show(START + HOUR);
    let spec =
        json!({"tres": {"gpu": 2}, "startTime": start, "duration": "1h", "access": {"namespaces": ["lab"]}});
    simulation.at(MINUTE, Step::apply(build::reservation("course", spec)));
    simulation.at(2 * MINUTE, Work::new(pod_in("physics", "owner", 8)));
    let outcome = simulation.run_until(30 * MINUTE);
    assert_has(outcome.told("owner"), "but reservation course or pods that cannot be evicted");
    assert_has(outcome.told("owner"), &format!("Planned start: {}", time::show(START + 2 * HOUR)));
    assert_eq!(simulation.run_until(3 * HOUR).started("owner"), Some(2 * HOUR));
}

#[test]
fn a_borrower_does_not_come_back_to_a_node_that_is_being_cleared_as_its_lender_ends() {
    let mut simulation = with_teams(1, &[]);
    let spec = json!({"tres": {"gpu": 4}, "duration": "1h", "maxStartDelay": "5m", "access": {"namespaces": ["lab"]}});
    simulation.at(0, Step::apply(build::reservation("own", spec)));
    simulation.at(MINUTE, Work::new(guest("slow", 4).grace(30)).stops_in(30));
    simulation.at(MINUTE, Work::new(guest("quick", 4).grace(20)).stops_in(2).times(1));
    simulation.at(2 * MINUTE, Work::new(with_priority(pod_in("physics", "urgent", 8), 10)));
    let outcome = simulation.run_until(2 * HOUR);
    assert_eq!((outcome.started("urgent"), outcome.evicted()), (Some(HOUR), vec!["quick-0", "slow"]));
}
