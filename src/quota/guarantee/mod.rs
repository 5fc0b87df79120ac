//! Whether a pod may keep what it asks for as long as it asks, without taking from another team's guarantee.
//!
//! A pod that can be gone within every team's `reclaimWithin` always may. For any other pod, the
//! [claims](crate::model::teams::claims) must have room throughout its stay, beside the GpuBookings and the plans that are
//! ahead of it.

pub(crate) mod forecast;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::forecast::{Forecast, Step};
use crate::model::cluster::Cluster;
use crate::model::cluster::order::Contender;
use crate::model::cluster::plans::Plan;
use crate::model::cluster::position::{Class, Position};
use crate::model::cluster::room::{Room, first_in_all};
use crate::model::node_info::NodeInfo;
use crate::model::pod::Pod;
use crate::model::pod::tally::Tally;
use crate::model::teams::stake::Stake;
use crate::model::teams::tree::ROOT;
use crate::parse::time::{NEVER, Seconds, Time};
use crate::parse::tres::Tres;
use crate::parse::{Name, duration};

/// Why a workload may not borrow what is idle.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Beyond {
    /// The workload's own GpuQuota.
    pub quota: Option<Name>,
    pub tres: Tres,
    pub needs: i64,
    /// What is left of its own guarantee and of what nobody is guaranteed.
    pub left: i64,
    /// The `reclaimWithin` that it would have to fit in.
    pub within: Seconds,
    /// It would have room, but for the plans that are ahead of it.
    pub is_behind: bool,
    /// It is preemptible, so it is only too slow to leave.
    pub is_preemptible: bool,
    /// Its team is guaranteed less than its quota says.
    pub has_shrunk: bool,
}

impl fmt::Display for Beyond {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tres, needs, left, .. } = self;
        if self.is_behind {
            return write!(f, "a pod ahead in the queue needs the {tres} that the pod may keep for long");
        }
        write!(f, "other teams are guaranteed the {tres} that the pod would keep: it needs {needs}, and ")?;
        match &self.quota {
            Some(quota) => write!(f, "{left} is left of GpuQuota {quota} and of what nobody owns")?,
            None => write!(f, "{left} is left of what nobody owns, as its namespace is in no GpuQuota")?,
        }
        if self.has_shrunk {
            f.write_str(", while the guarantees have shrunk for lack of GPUs")?;
        }
        let within = duration::show(self.within);
        if self.is_preemptible {
            return write!(
                f,
                ". A preemptible pod may borrow if its grace period and minimum runtime fit in {within}"
            );
        }
        write!(
            f,
            ". A pod may borrow if it is preemptible, or if its time limit and grace period fit in {within}"
        )
    }
}

type Verdict = Result<(), Box<Beyond>>;

/// Checks one waiting pod against the guarantees.
pub struct GuaranteeCheck<'a> {
    cluster: &'a Cluster,
    pod: &'a Pod,
    contender: Contender,
    start: Time,
    now: Time,
    /// The running pods that will have been evicted for it.
    pub victims: &'a [Arc<Pod>],
    /// Most nodes ask the same question, so the answers are kept.
    verdicts: RefCell<Vec<(Stake, Verdict)>>,
}

impl<'a> GuaranteeCheck<'a> {
    pub fn new(cluster: &'a Cluster, pod: &'a Pod, position: Position, start: Time, now: Time) -> Self {
        let contender = match cluster.plans.turn_of(&pod.uid) {
            Some(turn) => Contender { position: turn.position, has_turn: true },
            None => Contender { position, has_turn: false },
        };
        Self { cluster, pod, contender, start, now, victims: &[], verdicts: RefCell::default() }
    }

    /// Checks the pod as it would be on this node, outside any reservation.
    pub fn check_on(&self, pod: &Pod, node_info: &NodeInfo) -> Verdict {
        for mut stake in self.cluster.stakes_on(pod, &node_info.node.name, self.now) {
            if stake.horizons == 0 {
                continue;
            }
            stake.amount -= shared_gpus(self.cluster, pod, &stake, node_info);
            let known = self.verdicts.borrow().iter().find(|(known, _)| *known == stake).cloned();
            if let Some((_, verdict)) = known {
                verdict?;
                continue;
            }
            let verdict = self.check(&stake);
            self.verdicts.borrow_mut().push((stake, verdict.clone()));
            verdict?;
        }
        Ok(())
    }

    fn check(&self, stake: &Stake) -> Verdict {
        let own = self.cluster.plans.of(&self.pod.uid).map_or(&[][..], |plan| plan.stakes_of(&self.pod.uid));
        for horizon in 0..stake.horizons {
            if self.has_room_beside_all(stake, horizon, own) {
                continue;
            }
            let least = |steps: Vec<Step>| {
                let forecast = Forecast::new(self.cluster, stake, horizon, self.now).without(self.victims);
                forecast.with(steps).least(self.start, stake.stay)
            };
            let mut steps = self.plans_ahead(stake, horizon);
            steps.extend(self.own_room(stake, horizon));
            if least(steps) < stake.amount {
                return Err(beyond(self.cluster, stake, horizon, least(Vec::new())));
            }
        }
        Ok(())
    }

    /// A quick test, which spares a burst of pods a look at each other's plans. The stake takes the place of the
    /// planned stakes that are its `own`.
    fn has_room_beside_all(&self, stake: &Stake, horizon: usize, own: &[Stake]) -> bool {
        let Cluster { teams, plans, .. } = self.cluster;
        let sums = &teams.sums.by_stock[stake.stock];
        let claims = &sums.claims[horizon];
        let own: i64 = own.iter().filter(|own| own.stock == stake.stock).map(|own| own.amount).sum();
        let with_plans_of = |team| (plans.kept.get(team, stake.stock).all - own).saturating_add(stake.amount);
        teams.booked.is_empty()
            && (with_plans_of(stake.team()) <= claims.slack(stake.team())
                || with_plans_of(ROOT) <= claims.room(&stake.path, sums.capacity))
    }

    /// What the plans that bind the pod will hold. Its own plan is among them, for the sake of its fellows there.
    fn plans_ahead(&self, stake: &Stake, horizon: usize) -> Vec<Step<'a>> {
        let own_key = self.cluster.workload_key(self.pod);
        let binds = |plan: &&Plan| plan.key == *own_key || self.is_behind(plan, stake);
        Step::of_plans(self.cluster.plans.iter().filter(binds), stake, horizon, self.now)
    }

    /// Takes the pod's own part of its plan off again.
    fn own_room(&self, stake: &Stake, horizon: usize) -> Vec<Step<'a>> {
        let Some(plan) = self.cluster.plans.get(self.cluster.workload_key(self.pod)) else {
            return Vec::new();
        };
        let own = plan.stakes_of(&self.pod.uid).iter().filter(|own| own.counts_like(stake, horizon));
        own.flat_map(|own| Step::taken(own, plan.stakes_begin(self.now), -own.amount)).collect()
    }

    /// Being within the guarantee lets a pod pass other teams, but not an older workload of its own team that waits for
    /// the same guarantee. Small pods would otherwise keep a large one from it for ever.
    fn is_behind(&self, plan: &Plan, stake: &Stake) -> bool {
        let Contender { position, has_turn } = self.contender;
        let guaranteed = self.cluster.teams.sums.by_stock[stake.stock].guaranteed[stake.team()];
        let awaits_guarantee = |other: &Stake| {
            other.team() == stake.team() && other.stock == stake.stock && other.amount <= guaranteed
        };
        let is_ahead_in_team = || {
            !has_turn
                && matches!(position.class, Class::Guaranteed | Class::Shared)
                && plan.position < Position { class: plan.position.class, ..position }
                && plan.stakes().iter().any(awaits_guarantee)
        };
        self.contender.is_behind(plan) || is_ahead_in_team()
    }
}

/// How many of the pod's GPUs other pods on the node have already, through a claim that they share.
fn shared_gpus(cluster: &Cluster, pod: &Pod, stake: &Stake, node_info: &NodeInfo) -> i64 {
    let mut resources = cluster.teams.stocks.on(&node_info.node.name).iter();
    let Some((_, resource)) =
        resources.find(|(stock, resource)| *stock == stake.stock && !pod.devices(resource).is_empty())
    else {
        return 0;
    };
    let others = node_info.pods().iter().map(|pod_info| &*pod_info.pod);
    let firm = others
        .filter(|other| other.uid != pod.uid && !other.traits.preemptible && other.stay() >= pod.stay());
    pod.amounts.get(resource) - Tally::of(resource, firm).add(pod)
}

/// The refusal of a stake, of which `left` would be free if no other pod waited.
fn beyond(cluster: &Cluster, stake: &Stake, horizon: usize, left: i64) -> Box<Beyond> {
    let teams = &cluster.teams;
    Box::new(Beyond {
        quota: teams.tree.teams[stake.team()].name().cloned(),
        tres: teams.name_for(stake.team(), stake.stock).clone(),
        needs: stake.amount,
        left: left.max(0),
        within: teams.tree.horizons[horizon],
        is_behind: left >= stake.amount,
        is_preemptible: !stake.is_firm,
        has_shrunk: teams.sums.by_stock[stake.stock].guaranteed[stake.team()]
            < teams.tree.teams[stake.team()].guarantee[stake.stock],
    })
}

/// What the guarantees leave a whole workload of one stock, from now on.
pub struct Prospect {
    pub stake: Stake,
    /// For each horizon that the stake counts at, the room and what the workload needs of it.
    pub rooms: Vec<(Room, i128)>,
}

impl Prospect {
    /// One for each stock that could be the workload's leading one. There are none if the guarantees may not bear on
    /// it: it can borrow, could run in a reservation, could get GPUs that no guarantee names, or has room beside all plans.
    pub fn all(cluster: &Cluster, pod: &Pod, now: Time) -> Vec<Self> {
        let stakes = binding_stakes(cluster, pod, now);
        if stakes.is_empty() {
            return Vec::new();
        }
        let check = GuaranteeCheck::new(cluster, pod, cluster.position(pod, now), now, now);
        let own_key = cluster.workload_key(pod);
        let own = cluster.plans.get(own_key).map_or(&[][..], Plan::stakes);
        let has_room =
            |stake: &Stake| (0..stake.horizons).all(|horizon| check.has_room_beside_all(stake, horizon, own));
        if stakes.iter().all(has_room) {
            return Vec::new();
        }
        let prospect = |stake: Stake| {
            let room_at = |horizon| {
                let ahead =
                    cluster.plans.iter().filter(|plan| plan.key != *own_key && check.is_behind(plan, &stake));
                let steps = Step::of_plans(ahead, &stake, horizon, now);
                (
                    Forecast::new(cluster, &stake, horizon, now).with(steps).room(NEVER),
                    i128::from(stake.amount),
                )
            };
            Self { rooms: (0..stake.horizons).map(room_at).collect(), stake }
        };
        stakes.into_iter().map(prospect).collect()
    }

    /// The first time from which there is room for the workload's whole stay.
    pub fn first_start(&self, now: Time) -> Option<Time> {
        first_in_all(&self.rooms, now, self.stake.stay)
    }
}

/// The stakes of a workload that cannot avoid the guarantees.
fn binding_stakes(cluster: &Cluster, pod: &Pod, now: Time) -> Vec<Stake> {
    let mut stakes = cluster.stakes_asked_by(pod, now);
    stakes.retain(|stake| stake.horizons > 0);
    let may_avoid = || {
        cluster.teams.stocks.has_unowned_gpus_for(cluster.largest_of_workload(pod))
            || cluster.magnetic().any(|entry| entry.reservation.draws(pod))
    };
    if stakes.is_empty() || may_avoid() { Vec::new() } else { stakes }
}

/// Refuses a workload for which the running pods alone leave too little, on whichever nodes it would run.
pub fn check_workload(cluster: &Cluster, pod: &Pod, now: Time) -> Verdict {
    let stakes = binding_stakes(cluster, pod, now);
    let Some(first) = stakes.first() else { return Ok(()) };
    for horizon in 0..first.horizons {
        let room_in = |stake: &Stake| {
            let sums = &cluster.teams.sums.by_stock[stake.stock];
            sums.claims[horizon].room(&stake.path, sums.capacity)
        };
        let left = stakes.iter().map(room_in).sum();
        if left < first.amount {
            return Err(beyond(cluster, first, horizon, left));
        }
    }
    Ok(())
}
