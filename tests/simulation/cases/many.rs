//! However many workloads wait, the scheduler sees only a few hundred pods.

use gres_operator::parse::time::HOUR;
use gres_operator::simulation::Simulation;
use gres_operator::simulation::script::Work;
use serde_json::json;

use super::{in_gang, pod_in, timed, with_nodes};

/// A node that has one GPU left for the next hour.
fn nearly_full() -> Simulation {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(timed("runs", 7, "1h")));
    simulation
}

fn assert_few_are_shown_and_another_user_starts(mut simulation: Simulation) {
    simulation.at(20, Work::new(pod_in("other", "short", 1).key("gres.dev/time", "5m")));
    assert_eq!(simulation.run_until(20).started("short"), Some(20));
    let shown =
        simulation.cache().queue().pods().filter(|waiting| !waiting.pod.constraints().is_queued).count();
    assert!((32..=256).contains(&shown), "{shown} are shown");
}

#[test]
fn pods_that_all_differ_stay_behind_the_gate() {
    let mut simulation = nearly_full();
    for index in 0..600 {
        let one = timed(&format!("p{index}"), 2, &format!("{}m", 60 + index));
        simulation.at(2, Work::new(one.asks("memory", format!("{}Mi", 1000 + index))));
    }
    assert_few_are_shown_and_another_user_starts(simulation);
}

#[test]
fn gangs_stay_behind_the_gate() {
    let mut simulation = nearly_full();
    for index in 0..150 {
        let name = format!("g{index}");
        simulation.at(2, Work::new(in_gang(timed(&name, 2, "2h"), &name, 4)).times(4));
    }
    assert_few_are_shown_and_another_user_starts(simulation);
}

#[test]
fn plans_that_are_passed_again_and_again_do_not_pile_up() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(timed("running", 8, "10h").spec(json!({"priority": 1000}))));
    for index in 0..100 {
        let pod = timed(&format!("p{index}"), 8, "1h").spec(json!({"priority": index}));
        simulation.at(2 + index, Work::new(pod));
    }
    simulation.run_until(200);
    assert_eq!(simulation.cache().planned_starts().len(), 40);
    assert_eq!(simulation.run_until(200 * HOUR).started("p0"), Some(109 * HOUR + 1));
}
