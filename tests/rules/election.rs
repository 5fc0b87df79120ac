//! Leader election and handover, on a clock that the test moves.

use std::time::Duration;

use gres_operator::cache::election::{Election, LeaseRecord};
use gres_operator::cache::leadership::{LeaseState, Stage};
use gres_operator::model::now::{Monotonic, Now};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::world::{World, outsider, refused};

/// Two replicas, and the Lease that they both read.
struct Pair {
    replicas: [Election; 2],
    lease: LeaseRecord,
    writes: u64,
    seconds: u64,
}

impl Pair {
    /// Replica 0 leads, and replica 1 has seen that.
    fn new(has_assumed_pods: bool) -> Self {
        let replicas = ["a", "b"].map(|name| Election::new(name.into()));
        let mut pair = Self { replicas, lease: LeaseRecord::default(), writes: 0, seconds: 0 };
        assert_eq!([pair.round(0, has_assumed_pods, false), pair.round(1, false, false)], [Some(1), None]);
        pair
    }

    fn now(&self) -> Monotonic {
        Monotonic::default() + Duration::from_secs(self.seconds)
    }

    /// Returns the term that the replica begins, if it does.
    fn round(&mut self, replica: usize, has_assumed_pods: bool, is_leaving: bool) -> Option<u64> {
        let (now, election) = (self.now(), &mut self.replicas[replica]);
        let stage = if is_leaving { Stage::Leaving } else { Stage::Serving };
        if !election.observe(Some(&self.lease), stage, Now { wall: 0, monotonic: now }) {
            return None;
        }
        let proposal = election.propose(&self.lease, Some(has_assumed_pods), stage, now);
        self.writes += 1;
        self.lease = LeaseRecord {
            resource_version: self.writes.to_string(),
            holder: proposal.holder.clone(),
            transitions: Some(proposal.transitions),
            address: None,
            is_flagged: proposal.is_flagged,
        };
        election.confirm(&proposal, now)
    }

    fn leads(&self, replica: usize) -> bool {
        self.replicas[replica].lease().is_held(self.now())
    }

    /// Only replica 1 runs. Returns after how many seconds it leads, and after how many it may grant anything.
    fn takeover(&mut self) -> (u64, u64) {
        let (began, mut led_at) = (self.seconds, None);
        loop {
            self.round(1, false, false);
            if self.leads(1) {
                let led_at = *led_at.get_or_insert(self.seconds);
                if self.replicas[1].lease().settled_at.is_none_or(|at| at <= self.now()) {
                    return (led_at - began, self.seconds - began);
                }
            }
            self.seconds += 1;
        }
    }
}

#[test]
fn a_clean_stop_costs_no_time_and_a_crash_costs_the_lease_and_any_open_writes() {
    let mut stopped = Pair::new(true);
    stopped.round(0, false, true);
    assert!(!stopped.leads(0));
    assert_eq!(stopped.takeover(), (0, 0));

    let mut stopped_with_a_binding_open = Pair::new(true);
    stopped_with_a_binding_open.round(0, true, true);
    assert_eq!(stopped_with_a_binding_open.takeover(), (0, 35));

    assert_eq!(Pair::new(false).takeover(), (15, 15));
    assert_eq!(Pair::new(true).takeover(), (15, 50));
}

#[test]
fn a_leader_that_was_frozen_begins_a_new_term_whether_or_not_another_has_led() {
    let mut alone = Pair::new(false);
    alone.seconds += 9;
    assert_eq!(alone.round(0, false, false), None);
    alone.seconds += 10;
    assert_eq!((alone.leads(0), alone.round(0, false, false)), (false, Some(2)));

    let mut replaced = Pair::new(false);
    replaced.takeover();
    assert_eq!((replaced.round(0, false, false), replaced.leads(0)), (None, false));
    replaced.round(1, false, true);
    assert_eq!(replaced.round(0, false, false), Some(2));
}

#[test]
fn an_inherited_flag_stays_until_the_old_writes_are_over_even_across_a_second_handover() {
    let mut pair = Pair::new(true);
    pair.seconds += 15;
    pair.round(1, false, false);
    pair.round(1, false, true);
    assert!(pair.lease.is_flagged);
    pair.round(0, false, false);
    assert_eq!(pair.replicas[0].lease().settled_at, Some(pair.now() + Duration::from_secs(35)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn two_replicas_never_lead_at_once(steps in prop::collection::vec((0..2usize, 0..12u64, prop::bool::weighted(0.1)), 60)) {
        let mut pair = Pair::new(false);
        for (replica, pause, is_leaving) in steps {
            pair.seconds += pause;
            pair.round(replica, false, is_leaving);
            prop_assert!(!(pair.leads(0) && pair.leads(1)));
        }
    }
}

#[test]
fn a_new_leader_keeps_off_held_nodes_until_it_is_settled_and_a_follower_off_all_gpus() {
    let mut world = World::with_gpus(&[4, 4]);
    world.book("r", json!({"nodes": "n1", "tres": {"gpu": 1}})).unwrap();
    let settled_at = Some(world.cache.monotonic() + Duration::from_secs(35));
    let lease = LeaseState { settled_at, ..world.cache.leadership().lease().clone() };
    world.cache.leadership_mut().set_lease(lease, Stage::Serving);
    refused(world.approve(outsider("early").gpus(1), "n1"), "after the operator's leader has failed");
    world.approve(outsider("elsewhere").gpus(1), "n2").unwrap();
    world.wait(35);
    world.approve(outsider("later").gpus(1), "n1").unwrap();

    world.cache.leadership_mut().set_lease(LeaseState::default(), Stage::Serving);
    refused(world.approve(outsider("gpu").gpus(1), "n2"), "choosing a leader");
    world.approve(outsider("plain"), "n2").unwrap();
}
