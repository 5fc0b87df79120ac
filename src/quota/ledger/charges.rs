//! How a shard charges its pods: as time passes, and when a pod starts or stops.
//!
//! Each second of use is recorded in its period and in its day. With `fairShare`, it also joins the decayed usage.

use std::collections::BTreeMap;

use jiff::civil::Date;

use super::period::Period;
use super::run::{Counts, Group, Run, groups};
use super::shard::Shard;
use crate::model::pod::account::Account;
use crate::model::policy::periods::Periods;
use crate::parse::Name;
use crate::parse::time::{Seconds, Time};
use crate::quota::rate::Rate;

/// A charge that was stopped.
pub struct Stopped {
    pub account: Account,
    pub rate: Rate,
    pub run: Run,
    /// The seconds after the pod's end that had been charged to the present period, and were taken off again.
    pub seconds: Seconds,
}

impl Shard {
    /// Charges the running pods up to `now`, and splits the time between periods at a reset. Returns whether
    /// a period ended.
    pub fn advance(&mut self, periods: &Periods, now: Time) -> bool {
        self.advance_decayed(now);
        self.advance_days(periods, now);
        // This step comes last, because it moves `as_of`.
        self.advance_periods(periods, now)
    }

    fn advance_decayed(&mut self, now: Time) {
        let Some(decayed) = &mut self.decayed else { return };
        if now <= self.as_of {
            return;
        }
        let seconds = now - self.as_of;
        decayed.fade(seconds);
        for (namespace, group) in groups(&self.running) {
            decayed.add(namespace, &group.user, &group.rate, group.charged_count(), seconds);
        }
    }

    fn advance_days(&mut self, periods: &Periods, now: Time) {
        if self.running.is_empty() {
            return;
        }
        for (date, seconds) in periods.days(self.as_of, now) {
            let day = self.days.entry(self.open_day(date)).or_default();
            for (namespace, group) in groups(&self.running) {
                day.add(namespace, &group.user, &group.rate, group.charged_count() * i128::from(seconds));
            }
        }
    }

    /// Returns whether a period ended.
    fn advance_periods(&mut self, periods: &Periods, now: Time) -> bool {
        let mut has_reset = false;
        while self.as_of < now {
            let reset = periods.around(self.as_of).end;
            let until = reset.min(now);
            let seconds = i128::from(until - self.as_of);
            for (namespace, group) in groups(&self.running) {
                self.period.add(namespace, &group.user, &group.rate, group.charged_count() * seconds);
            }
            self.as_of = until;
            if until == reset {
                let ended = std::mem::replace(&mut self.period, Period::starting_at(reset));
                self.closed.push(Period { end: Some(reset), ..ended });
                has_reset = true;
            }
        }
        has_reset
    }

    /// The day under which usage on this date is counted. A day that the history has already cannot change, so its
    /// usage goes to the first day that can.
    fn open_day(&self, date: Date) -> Date {
        let first_open = self.last_recorded.and_then(|last| last.tomorrow().ok());
        first_open.map_or(date, |first_open| first_open.max(date))
    }

    /// Adds a pod's use between `from` and `asOf`, or subtracts it if `sign` is -1. Returns the seconds that
    /// fall in the present period.
    fn correct(
        &mut self,
        periods: &Periods,
        account: &Account,
        rate: &Rate,
        from: Time,
        sign: i128,
    ) -> Seconds {
        let Account { namespace, user } = account;
        if let Some(decayed) = &mut self.decayed {
            decayed.add(namespace, user, rate, sign, self.as_of.saturating_sub(from));
        }
        let first_start = self.closed.first().unwrap_or(&self.period).start;
        for (date, seconds) in periods.days(from.max(first_start), self.as_of) {
            let day = self.days.entry(self.open_day(date)).or_default();
            day.add(namespace, user, rate, sign * i128::from(seconds));
        }
        let correct_period = |period: &mut Period| {
            let seconds = (period.end.unwrap_or(self.as_of) - from.max(period.start)).max(0);
            if seconds > 0 {
                period.add(namespace, user, rate, sign * i128::from(seconds));
            }
            seconds
        };
        for period in &mut self.closed {
            correct_period(period);
        }
        correct_period(&mut self.period)
    }

    /// The index of a pod's group among the groups of its namespace.
    fn group_index(&self, account: &Account, key: &str) -> Option<usize> {
        let groups = self.running.get(&account.namespace)?;
        let among_groups_of = |user: &str| {
            let first = groups.partition_point(|group| group.user.as_str() < user);
            let mut of_user = (first..groups.len()).take_while(|&index| groups[index].user == user);
            of_user.find(|&index| groups[index].pods.contains_key(key))
        };
        // A shard that was stored in format version 1 lists every pod under the unknown user.
        among_groups_of(&account.user).or_else(|| among_groups_of(""))
    }

    pub fn find(&self, account: &Account, key: &str) -> Option<(&Group, Run)> {
        let groups = self.running.get(&account.namespace)?;
        let group = &groups[self.group_index(account, key)?];
        Some((group, *group.pods.get(key)?))
    }

    /// Starts charging a pod from the time `from`. Returns the seconds that this adds to the present period.
    pub fn start(
        &mut self,
        periods: &Periods,
        account: &Account,
        key: Name,
        rate: &Rate,
        run: Run,
        from: Time,
    ) -> Seconds {
        let user = &account.user;
        let groups = self.running.entry(account.namespace.clone()).or_default();
        let first = groups.partition_point(|group| group.user < *user);
        let mut of_user = groups[first..].iter_mut().take_while(|group| group.user == *user);
        if let Some(group) = of_user.find(|group| group.rate == *rate) {
            group.pods.insert(key, run);
        } else {
            let pods = BTreeMap::from([(key, run)]);
            groups.insert(first, Group { user: user.clone(), rate: rate.clone(), pods });
        }
        if run.counts == Counts::Held { 0 } else { self.correct(periods, account, rate, from, 1) }
    }

    /// Stops charging a pod, and takes off what it was charged after the time `at`. `None` if it is not listed.
    pub fn stop(&mut self, periods: &Periods, account: &Account, key: &Name, at: Time) -> Option<Stopped> {
        let index = self.group_index(account, key)?;
        let groups = self.running.get_mut(&account.namespace)?;
        let group = &mut groups[index];
        // The pod may have been charged to the unknown user, and not to the user of `account`.
        let account = Account::new(&account.namespace, &group.user);
        let rate = group.rate.clone();
        let run = group.pods.remove(key)?;
        if group.pods.is_empty() {
            groups.remove(index);
        }
        if groups.is_empty() {
            self.running.remove(&account.namespace);
        }
        let seconds =
            if run.counts == Counts::Held { 0 } else { self.correct(periods, &account, &rate, at, -1) };
        Some(Stopped { account, rate, run, seconds })
    }
}
