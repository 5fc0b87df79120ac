//! How much more of a stock a team may keep for long, from now on.

use std::sync::Arc;

use crate::model::cluster::Cluster;
use crate::model::cluster::plans::Plan;
use crate::model::cluster::room::Room;
use crate::model::cluster::timed_pod::OVERDUE;
use crate::model::pod::Pod;
use crate::model::teams::claims::Claims;
use crate::model::teams::stake::Stake;
use crate::model::teams::sums::End;
use crate::model::teams::tree::{ROOT, TeamId};
use crate::parse::time::{NEVER, Seconds, Time};

/// How many occurrences of a GpuBooking are looked at.
pub const OCCURRENCES: usize = 32;

/// A change to what one team holds.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub at: Time,
    pub path: &'a [TeamId],
    pub amount: i64,
}

impl<'a> Step<'a> {
    /// The steps for an amount that is held from `start` for the stake's stay.
    pub fn taken(stake: &'a Stake, start: Time, amount: i64) -> [Self; 2] {
        let end = start.saturating_add(stake.stay).saturating_add(1);
        [Self { at: start, path: &stake.path, amount }, Self { at: end, path: &stake.path, amount: -amount }]
    }

    /// The steps for what these plans hold of the stake's stock, at one horizon.
    pub fn of_plans(
        plans: impl Iterator<Item = &'a Plan>,
        stake: &Stake,
        horizon: usize,
        now: Time,
    ) -> Vec<Self> {
        let mut steps = Vec::new();
        for plan in plans {
            for other in plan.stakes().iter().filter(|other| other.counts_like(stake, horizon)) {
                steps.extend(Self::taken(other, plan.stakes_begin(now), other.amount));
            }
        }
        steps
    }
}

/// The claims on one stock at one horizon, played forward for one team. The ends of the running pods and the
/// occurrences of the GpuBookings always count.
pub struct Forecast<'a> {
    cluster: &'a Cluster,
    stake: &'a Stake,
    horizon: usize,
    now: Time,
    steps: Vec<Step<'a>>,
    /// The GpuBooking that is being judged. Its later occurrences are left out.
    booking: Option<&'a str>,
}

impl<'a> Forecast<'a> {
    /// The team and the stock are those of the stake.
    pub fn new(cluster: &'a Cluster, stake: &'a Stake, horizon: usize, now: Time) -> Self {
        Self { cluster, stake, horizon, now, steps: Vec::new(), booking: None }
    }

    pub fn with(mut self, steps: Vec<Step<'a>>) -> Self {
        self.steps.extend(steps);
        self
    }

    /// As if these running pods had gone already.
    pub fn without(mut self, pods: &[Arc<Pod>]) -> Self {
        for pod in pods.iter().filter(|pod| self.cluster.reservation_of(pod).is_none()) {
            let stakes = self.cluster.stakes_on(pod, pod.node.as_deref().unwrap_or_default(), self.now);
            for gone in stakes.filter(|gone| gone.counts_like(self.stake, self.horizon)) {
                let path = &self.cluster.teams.tree.teams[gone.team()].path;
                let end = pod.gone_by(self.now).max(self.now + 1);
                self.steps.push(Step { at: self.now, path, amount: -gone.amount });
                self.steps.push(Step { at: end, path, amount: gone.amount });
            }
        }
        self
    }

    /// As if this GpuBooking did not exist. It may count on its team's whole guarantee, as a shortage may be over by
    /// its start.
    pub fn for_booking(mut self, name: &'a str) -> Self {
        let own = self.cluster.teams.booked.iter().filter(|booked| booked.name == name);
        for booked in own.filter(|booked| booked.stake.stock == self.stake.stock) {
            if let Some(open) = booked.schedule.current(self.now).filter(|window| window.is_open(self.now)) {
                let Stake { path, amount, .. } = &booked.stake;
                self.steps.push(Step { at: self.now, path, amount: -amount });
                self.steps.push(Step { at: open.released, path, amount: *amount });
            }
        }
        Self { booking: Some(name), ..self }
    }

    /// The least room from `start` until `stay` seconds later.
    pub fn least(mut self, start: Time, stay: Seconds) -> i64 {
        let end = start.saturating_add(stay);
        self.add_bookings(start, end);
        // After the last rise, the ends of more pods could only add room.
        let rises = self.steps.iter().filter(|step| step.amount > 0 && step.at <= end && step.at != NEVER);
        let last_rise = rises.map(|step| step.at).fold(start, Time::max);
        self.play(last_rise).least(start, stay) as i64
    }

    /// The room over time. It is exact up to the time `until`.
    pub fn room(mut self, until: Time) -> Room {
        self.add_bookings(self.now, until);
        self.play(until)
    }

    /// Adds the occurrences that have yet to begin, and that hold anything between these times.
    fn add_bookings(&mut self, from: Time, until: Time) {
        let counts =
            |name: &str, stake: &Stake| Some(name) != self.booking && stake.stock == self.stake.stock;
        for booked in self.cluster.teams.booked.iter().filter(|booked| counts(&booked.name, &booked.stake)) {
            let Stake { path, amount, .. } = &booked.stake;
            let later =
                booked.schedule.windows(from).take(OCCURRENCES).filter(|window| window.start > self.now);
            for window in later.take_while(|window| window.start <= until) {
                self.steps.push(Step { at: window.start, path, amount: *amount });
                self.steps.push(Step { at: window.released, path, amount: -amount });
            }
        }
    }

    fn play(mut self, until: Time) -> Room {
        let Self { cluster, horizon, now, .. } = self;
        let sums = &cluster.teams.sums.by_stock[self.stake.stock];
        // No plan counts on the end of a pod that is long overdue.
        let ends = sums.ends.range(End { at: now - OVERDUE, team: ROOT, horizons: 0 }..);
        for (end, amount) in ends.take_while(|(end, _)| end.at.max(now + 1) <= until) {
            if end.horizons > horizon {
                let path = &cluster.teams.tree.teams[end.team].path;
                self.steps.push(Step { at: end.at.max(now + 1), path, amount: -amount });
            }
        }
        self.steps.sort_by_key(|step| step.at);
        let mut claims = sums.claims[horizon].clone();
        let at_first = self.room_in(&claims);
        let mut room = at_first;
        let mut changes = Vec::new();
        for simultaneous in self.steps.chunk_by(|a, b| a.at == b.at) {
            for step in simultaneous {
                claims.add(step.path, step.amount);
            }
            let new = self.room_in(&claims);
            if new != room {
                changes.push((simultaneous[0].at, i128::from(new - room)));
                room = new;
            }
        }
        Room::new(now, at_first.into(), changes)
    }

    fn room_in(&self, claims: &Claims) -> i64 {
        let Stake { path, stock, .. } = self.stake;
        let teams = &self.cluster.teams;
        let room = claims.room(path, teams.sums.by_stock[*stock].capacity);
        let team = self.stake.team();
        if self.booking.is_none() || team == ROOT {
            return room;
        }
        room.max(teams.tree.teams[team].guarantee[*stock] - claims.kept_by(team))
    }
}
