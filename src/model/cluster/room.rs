//! How much of one resource is free on a node or in a pool, from now on.

use crate::parse::time::{NEVER, Seconds, Time};

/// A step function of time. It rises as pods end, and falls as plans begin.
#[derive(Clone, Debug)]
pub struct Room {
    /// Each time at which it changes, with what is free from then on. The first is now.
    levels: Vec<(Time, i128)>,
}

impl Room {
    /// Each step has a time, and what comes free then. A negative amount is taken.
    pub fn new(now: Time, free: i128, mut steps: Vec<(Time, i128)>) -> Self {
        steps.retain(|&(at, _)| at != NEVER);
        steps.sort_unstable();
        let mut levels = Vec::with_capacity(steps.len() + 1);
        let mut level = (now, free);
        for (at, amount) in steps {
            if at > level.0 {
                levels.push(level);
                level.0 = at;
            }
            level.1 += amount;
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
    fn from(&self, at: Time) -> &[(Time, i128)] {
        let passed = self.levels.partition_point(|&(since, _)| since <= at);
        &self.levels[passed.saturating_sub(1)..]
    }

    pub fn at(&self, at: Time) -> i128 {
        self.from(at)[0].1
    }

    pub fn most(&self) -> i128 {
        self.levels.iter().map(|&(_, free)| free).fold(0, i128::max)
    }

    /// The least that is free from `start` until `stay` seconds later.
    pub fn least(&self, start: Time, stay: Seconds) -> i128 {
        let during = self.from(start).iter().take_while(|&&(since, _)| since <= start.saturating_add(stay));
        during.map(|&(_, free)| free).fold(self.at(start), i128::min)
    }

    /// The first time, at or after `not_before`, from which `needed` stays free for `stay` seconds.
    pub fn first(&self, needed: i128, not_before: Time, stay: Seconds) -> Option<Time> {
        let mut start: Option<Time> = None;
        for &(since, free) in self.from(not_before) {
            if start.is_some_and(|start| since > start.saturating_add(stay)) {
                break;
            }
            start = if free >= needed { start.or(Some(since.max(not_before))) } else { None };
        }
        start
    }

    /// The amount times the seconds that long pods could not use, if `needed` were kept from `start` on.
    pub fn idled(&self, needed: i128, start: Time) -> i128 {
        let spare = self.at(start) - needed;
        let ends = self.levels.iter().skip(1).map(|&(since, _)| since).chain([NEVER]);
        let idle = |(&(since, free), end): (&(Time, i128), Time)| {
            (free - spare).clamp(0, needed) * i128::from(end.min(start) - since).max(0)
        };
        self.levels.iter().zip(ends).map(idle).sum()
    }

    /// The times after now at which it changes.
    pub fn changes(&self) -> impl Iterator<Item = Time> {
        self.levels.iter().skip(1).map(|&(since, _)| since)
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
