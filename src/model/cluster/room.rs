//! How much of one resource is free on a node or in a pool, from now on.

use crate::parse::time::{NEVER, Seconds, Time};

/// A step function of time. It rises as pods end, and falls as plans begin.
#[derive(Clone, Debug)]
pub struct Room {
    /// In order of time. The first level begins now.
    levels: Vec<Level>,
}

/// What is free from one time until the next level.
#[derive(Clone, Copy, Debug)]
struct Level {
    since: Time,
    free: i128,
}

impl Room {
    /// Each step has a time, and what comes free then. A negative amount is taken.
    pub fn new(now: Time, free: i128, mut steps: Vec<(Time, i128)>) -> Self {
        steps.retain(|&(at, _)| at != NEVER);
        steps.sort_unstable();
        let mut levels = Vec::with_capacity(steps.len() + 1);
        let mut level = Level { since: now, free };
        for (at, amount) in steps {
            if at > level.since {
                levels.push(level);
                level.since = at;
            }
            level.free += amount;
        }
        levels.push(level);
        Self { levels }
    }

    /// The steps for an amount that is taken from `start` for `stay` seconds. It is free again a second after
    /// that, since a pod may begin a moment later than planned.
    pub fn taken(start: Time, stay: Seconds, amount: i128) -> [(Time, i128); 2] {
        [(start, -amount), (start.saturating_add(stay).saturating_add(1), amount)]
    }

    /// The level that holds at this time, and all later ones.
    fn levels_from(&self, at: Time) -> &[Level] {
        let passed = self.levels.partition_point(|level| level.since <= at);
        &self.levels[passed.saturating_sub(1)..]
    }

    pub fn at(&self, at: Time) -> i128 {
        self.levels_from(at)[0].free
    }

    /// This room and another, added up at each time.
    pub fn plus(&self, other: &Self) -> Self {
        let now = self.levels[0].since;
        let steps_of = |room: &'_ Self| {
            Vec::from_iter(room.levels.windows(2).map(|pair| (pair[1].since, pair[1].free - pair[0].free)))
        };
        Self::new(now, self.at(now) + other.at(now), [steps_of(self), steps_of(other)].concat())
    }

    pub fn most(&self) -> i128 {
        self.levels.iter().map(|level| level.free).fold(0, i128::max)
    }

    /// The least that is free from `start` until `stay` seconds later.
    pub fn least(&self, start: Time, stay: Seconds) -> i128 {
        let end = start.saturating_add(stay);
        let during = self.levels_from(start).iter().take_while(|level| level.since <= end);
        during.map(|level| level.free).fold(self.at(start), i128::min)
    }

    /// The first time, at or after `not_before`, from which `needed` stays free for `stay` seconds.
    pub fn first(&self, needed: i128, not_before: Time, stay: Seconds) -> Option<Time> {
        let mut start: Option<Time> = None;
        for level in self.levels_from(not_before) {
            if start.is_some_and(|start| level.since > start.saturating_add(stay)) {
                break;
            }
            if level.free < needed {
                start = None;
            } else if start.is_none() {
                start = Some(level.since.max(not_before));
            }
        }
        start
    }

    /// What it costs to keep `needed` from `start` on: the amount times the seconds before `start` that long pods
    /// could not use. For example, 2 GPUs that are free now and are needed in 30 seconds come to 60.
    pub fn idled(&self, needed: i128, start: Time) -> i128 {
        let spare = self.at(start) - needed;
        let ends = self.changes().chain([NEVER]);
        let mut idled = 0;
        for (level, end) in self.levels.iter().zip(ends) {
            let amount = (level.free - spare).clamp(0, needed);
            let seconds = i128::from(end.min(start) - level.since).max(0);
            idled += amount * seconds;
        }
        idled
    }

    /// What it costs to book `needed` from `start` for `stay` seconds: the amount times the seconds before `start` in
    /// which it would newly be closed to long pods. Room that an earlier booking closes anyway costs nothing. Room that
    /// only a later booking closes costs half, since pods that end between the two could have had it.
    pub fn newly_closed(&self, needed: i128, start: Time, stay: Seconds) -> i128 {
        let spare = self.least(start, stay) - needed;
        let ends = self.changes().chain([NEVER]);
        let mut closed = 0;
        for (level, end) in self.levels.iter().zip(ends).take_while(|(level, _)| level.since < start) {
            let closed_to = |pods_stay| (self.least(level.since, pods_stay) - spare).clamp(0, needed);
            let seconds = i128::from(end.min(start) - level.since);
            closed += (closed_to(start - level.since) + closed_to(NEVER)) * seconds / 2;
        }
        closed
    }

    /// The times after now at which what is free changes.
    pub fn changes(&self) -> impl Iterator<Item = Time> {
        self.levels.iter().skip(1).map(|level| level.since)
    }
}

/// The first time, at or after `not_before`, from which each room has its amount for `stay` seconds.
pub fn first_in_all(rooms: &[(Room, i128)], not_before: Time, stay: Seconds) -> Option<Time> {
    let mut start = not_before;
    loop {
        let mut latest = start;
        for (room, needed) in rooms {
            latest = room.first(*needed, latest, stay)?;
        }
        if latest == start || rooms.len() == 1 {
            return Some(latest);
        }
        start = latest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_start_is_the_first_second_with_room_for_the_whole_stay() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut draw = || {
                let steps =
                    Vec::from_iter((0..random.usize(..6)).map(|_| (random.i64(0..20), random.i128(-3..5))));
                (Room::new(2, random.i128(0..4), steps), random.i128(1..5))
            };
            let rooms = [draw(), draw()];
            let not_before = random.i64(2..10);
            let stay = random.i64(0..8);
            let fits = |start: &Time| {
                rooms.iter().all(|(room, needed)| (*start..=start + stay).all(|at| room.at(at) >= *needed))
            };
            assert_eq!(first_in_all(&rooms, not_before, stay), (not_before..30).find(fits));
        }
    }

    #[test]
    fn only_what_is_free_before_the_start_and_needed_then_is_idled() {
        let room = Room::new(0, 2, vec![(10, 2), (30, 4)]);
        assert_eq!([4, 6, 8].map(|needed| room.idled(needed, 30)), [0, 40, 100]);
    }
}
