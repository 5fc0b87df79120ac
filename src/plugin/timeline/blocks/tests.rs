//! At every instant, the blocks and what is free add up to the lane, as a plain count of each node says.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use super::*;
use crate::plugin::timeline::shares::{Claim, Shares};

const HOURS: Time = 24;
const KINDS: [Kind; 5] = [Kind::Reserved, Kind::Running, Kind::Maintenance, Kind::Down, Kind::Planned];

fn draw_claims(random: &mut fastrand::Rng) -> Vec<Claim> {
    let mut claims = Vec::new();
    for index in 0..random.usize(..7) {
        let kind = KINDS[random.usize(..5)];
        let start = if matches!(kind, Kind::Running | Kind::Down) { 0 } else { random.i64(0..HOURS) };
        let is_named = matches!(kind, Kind::Reserved | Kind::Maintenance);
        let reservation = is_named.then(|| format!("r{index}").into());
        let bar = Bar { kind, start, end: start + random.i64(1..12), reservation };
        claims.push(Claim { bar, gpus: random.i64(1..=6), yields: false });
    }
    claims
}

/// What each kind gets of a node with 8 GPUs, and how many of the booked GPUs are not really there.
fn count(claims: &[Claim], at: Time) -> ([i64; 5], i64) {
    let of_kind = |kind| {
        let active = claims
            .iter()
            .filter(|claim| claim.bar.kind == kind && (claim.bar.start..claim.bar.end).contains(&at));
        active.map(|claim| claim.gpus).sum::<i64>()
    };
    let mut left = 8;
    let shares = KINDS.map(|kind| {
        let share = of_kind(kind).min(left);
        left -= share;
        share
    });
    let wanted: i64 = KINDS[..4].iter().map(|&kind| of_kind(kind)).sum();
    (shares, (wanted - 8).clamp(0, shares[0]))
}

fn rows_at<'a>(blocks: &'a [Block<'a>], at: Time) -> BTreeMap<i64, &'a Bar> {
    let mut rows = BTreeMap::new();
    for block in blocks.iter().filter(|block| block.during.contains(&at)) {
        for row in block.rows.clone() {
            assert!(rows.insert(row, block.bar).is_none(), "row {row} is drawn twice at {at}");
        }
    }
    rows
}

#[test]
fn free_booked_running_and_unavailable_add_up_to_the_lane_at_every_instant() {
    let axis = Axis { from: 0, until: HOURS, zone: TimeZone::UTC };
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lane = Lane::default();
        let mut expected = vec![([0; 5], 0); HOURS as usize];
        for _ in 0..random.usize(1..4) {
            let claims = draw_claims(&mut random);
            for (at, (shares, clash)) in (0..).zip(&mut expected) {
                let (on_node, clash_on_node) = count(&claims, at);
                *shares = std::array::from_fn(|index| shares[index] + on_node[index]);
                *clash += clash_on_node;
            }
            lane.gpus += 8;
            lane.shares.add_all(&Shares::of(8, claims, 0));
        }
        let layout = lay_out(&lane, &axis);
        let free = lane.free_throughout((0..HOURS).map(|at| at..at + 1));
        for (at, (shares, clash)) in (0..).zip(expected) {
            let rows = rows_at(&layout.blocks, at);
            let drawn = KINDS.map(|kind| rows.values().filter(|bar| bar.kind == kind).count() as i64);
            assert_eq!(drawn, shares, "seed {seed} at {at}");
            assert_eq!(rows.len() as i64 + free[at as usize], lane.gpus, "seed {seed} at {at}");
            assert!(rows.keys().all(|row| (0..lane.gpus).contains(row)));
            let clashes = rows_at(&layout.clashes, at);
            assert_eq!(clashes.len() as i64, clash, "seed {seed} at {at}");
        }
    }
}
