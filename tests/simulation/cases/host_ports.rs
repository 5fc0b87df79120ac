//! A host port is room on a node: pods wait for it, are planned for it, and preempt for it.

use gres_operator::parse::time::{HOUR, MINUTE};
use gres_operator::sandbox::build::Object;
use gres_operator::simulation::script::Work;
use serde_json::json;

use super::{assert_has, in_gang, limits, pod, pod_in, timed, with_nodes};
use crate::day::with_host_port;

fn with_port(pod: Object) -> Object {
    with_host_port(pod, 8888)
}

#[test]
fn a_pod_that_lacks_only_a_host_port_is_planned_and_lets_others_use_the_gpus_until_then() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(with_port(timed("server", 1, "1h"))));
    simulation.at(2, Work::new(with_port(timed("second", 4, "1h"))));
    simulation.at(3, Work::new(timed("short", 7, "30m")));
    simulation.at(4, Work::new(timed("long", 7, "10h")));
    let outcome = simulation.run_until(45 * MINUTE);
    assert_has(outcome.told("second"), "another pod has host port 8888");
    assert_eq!((outcome.started("short"), outcome.started("long")), (Some(3), None));
    assert_eq!(simulation.run_until(2 * HOUR).started("second"), Some(HOUR + 1));
}

#[test]
fn a_stream_of_pods_with_its_host_port_does_not_starve_a_gang() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(with_port(timed("first", 1, "1h"))));
    simulation.at(2, Work::new(in_gang(with_port(timed("train", 4, "1h")), "train", 2)).times(2));
    for index in 1..10 {
        simulation.at(index * 20 * MINUTE, Work::new(with_port(timed(&format!("p{index}"), 1, "1h"))));
    }
    assert_eq!(simulation.run_until(4 * HOUR).started("train-0"), Some(HOUR + 1));
}

#[test]
fn an_urgent_pod_evicts_only_the_pod_that_has_its_host_port() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(with_port(pod("server", 1))));
    simulation.at(2, Work::new(pod("bystander", 2)));
    simulation.at(3, Work::new(with_port(pod("urgent", 4)).spec(json!({"priority": 10}))));
    let outcome = simulation.run_until(MINUTE);
    assert_eq!(outcome.evicted(), ["server"]);
    assert!(outcome.started("urgent").is_some());
}

#[test]
fn no_turn_is_given_on_a_node_whose_host_port_is_taken() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(with_port(pod("server", 4))));
    simulation.at(1, Work::new(timed("short", 4, "1h")));
    simulation.at(2, Work::new(with_port(pod("second", 4))));
    simulation.at(3, Work::new(pod_in("other", "plain", 4)));
    assert_eq!(simulation.run_until(2 * HOUR).started("plain"), Some(HOUR + 1));
}

#[test]
fn the_pods_of_a_gang_share_a_node_if_their_host_ports_differ() {
    let mut simulation = with_nodes(&[8]);
    for (name, port) in [("one", 8888), ("two", 9999)] {
        simulation.at(1, Work::new(in_gang(with_host_port(pod(name, 4), port), "pair", 2)));
    }
    let outcome = simulation.run_until(MINUTE);
    assert_eq!((outcome.started("one"), outcome.started("two")), (Some(1), Some(1)));
}

#[test]
fn autoscalers_see_no_more_pods_than_a_limit_allows_although_only_a_host_port_blocks_them() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, limits("cap", json!({"grpTres": {"gpu": 4}})));
    for index in 0..20 {
        simulation.at(1 + index, Work::new(with_port(pod(&format!("p{index}"), 1))));
    }
    simulation.run_until(5 * MINUTE);
    let cache = simulation.cache();
    let past_gate = cache.queue().pods().filter(|waiting| !waiting.pod.constraints().is_queued).count();
    let delayed = cache.scale_up_delays_to_write().iter().filter(|change| change.needs_delay).count();
    assert_eq!(past_gate - delayed, 3);
}

#[test]
fn no_room_is_kept_under_a_limit_for_a_pod_whose_host_port_stays_taken() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(0, limits("cap", json!({"per": "Namespace", "grpTres": {"gpu": 8}})));
    simulation.at(1, Work::new(with_port(pod_in("other", "server", 0))));
    simulation.at(2, Work::new(timed("busy", 1, "2h")));
    simulation.at(3, Work::new(with_port(timed("port", 8, "1h"))));
    simulation.at(4, Work::new(timed("small", 2, "10h")));
    assert_eq!(simulation.run_until(MINUTE).started("small"), Some(4));
}

#[test]
fn a_gang_that_lacks_only_a_host_port_is_told_so() {
    let mut simulation = with_nodes(&[8, 8]);
    simulation.at(1, Work::new(with_port(pod_in("other", "server", 0))));
    simulation.at(2, Work::new(in_gang(with_port(timed("train", 8, "1h")), "train", 2)).times(2));
    assert_has(simulation.run_until(5 * MINUTE).told("train-0"), "host port 8888");
}

#[test]
fn no_pod_backfills_with_the_host_port_of_a_plan() {
    let mut simulation = with_nodes(&[8]);
    simulation.at(1, Work::new(timed("busy", 6, "1h")));
    simulation.at(2, Work::new(with_port(timed("planned", 4, "1h"))));
    simulation.at(3, Work::new(with_port(timed("long", 1, "10h"))));
    assert_eq!(simulation.run_until(2 * HOUR).started("planned"), Some(HOUR + 1));
}
