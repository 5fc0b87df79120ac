//! Which of the nodes that a scheduler has found it may choose among.

use std::collections::HashMap;
use std::iter::repeat;
use std::sync::Arc;

use super::fit::{Applicant, Placement};
use super::pod::Pod;
use super::refusal::Refusal;
use super::site::Site;
use super::{Cluster, policy};
use crate::grammar::time::Time;

/// The scheduler is offered so many equally good nodes, which is the fewest that it would sample
/// by itself. A pod that prefers some nodes to others is offered all.
const ENOUGH: usize = 100;

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    tiers: usize,
    is_outside: bool,
    breaks_promise: bool,
    weight: i64,
    risks_volumes: bool,
}

/// The nodes that are refused for each reason.
pub type Refused<'n> = HashMap<Refusal, Vec<&'n str>>;

pub struct Choice<'n> {
    /// Nodes that the pod may take and that we like equally well.
    pub best: Vec<(&'n str, Placement)>,
    /// Empty unless all are.
    pub refused: Refused<'n>,
    /// A limit is, or may be, why some are refused.
    pub is_limited: bool,
}

/// The first of equal nodes are taken. Until the leader is settled, contested ones are refused.
pub fn choose<'n>(
    cluster: &Cluster,
    pod: &Arc<Pod>,
    nodes: impl Iterator<Item = &'n str>,
    is_settled: bool,
    now: Time,
) -> Choice<'n> {
    let (applicant, unknown) = (Applicant::new(cluster, pod, now), Site::default());
    let mut choice =
        Choice { best: Vec::new(), refused: Refused::new(), is_limited: Applicant::is_limited(&applicant) };
    let applicant = match applicant {
        Ok(applicant) => applicant,
        Err(refusal) => return Choice { refused: [(refusal, nodes.collect())].into(), ..choice },
    };
    let enough = if pod.wishes().has_preferences { usize::MAX } else { ENOUGH };
    let homes = applicant.homes();
    let (at_home, elsewhere): (Vec<_>, Vec<_>) = nodes.partition(|node| homes.contains(node));
    let (mut best_rank, lightest) = (None, policy::nodes::lowest_weight(cluster.policies()));
    for (node, is_outside) in
        at_home.into_iter().zip(repeat(false)).chain(elsewhere.into_iter().zip(repeat(true)))
    {
        // Judging a node is slow, so ask first if the best that it could turn out to be would add anything.
        let is_no_use = |hope: Rank| {
            best_rank.is_some_and(|best| best < hope || (best == hope && choice.best.len() >= enough))
        };
        let hope =
            Rank { tiers: 0, is_outside, breaks_promise: false, weight: lightest, risks_volumes: false };
        if is_no_use(hope) {
            continue;
        }
        let site = cluster.site(node).unwrap_or(&unknown);
        let hope = Rank {
            weight: site.terms.weight,
            risks_volumes: pod.wishes().has_volumes && site.is_contested_for(pod),
            ..hope
        };
        if is_no_use(hope) {
            continue;
        }
        let outcome = applicant.fit(site);
        match outcome.and_then(|placement| {
            if placement.is_contested && !is_settled { Err(Refusal::Handover) } else { Ok(placement) }
        }) {
            Ok(placement) => {
                let breaks_promise = !site.promised.is_empty() && !site.has_unpromised_room(&placement.pod);
                let rank = Rank {
                    tiers: placement.tier_rank,
                    is_outside: placement.inside.is_none(),
                    breaks_promise,
                    ..hope
                };
                if best_rank.is_none_or(|best| rank < best) {
                    (best_rank, choice.best, choice.refused) = (Some(rank), Vec::new(), Refused::new());
                }
                if best_rank == Some(rank) && choice.best.len() < enough {
                    choice.best.push((node, placement));
                }
            }
            Err(refusal) if best_rank.is_none() => choice.refused.entry(refusal).or_default().push(node),
            Err(_) => {}
        }
    }
    choice
}
