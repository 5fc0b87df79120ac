//! The sums for one pool: what it has used, what it holds, and what is promised in this period and the next.

use crate::model::pod::account::Account;
use crate::model::policy::periods::Periods;
use crate::parse::time::{NEVER, Time};
use crate::quota::ledger::{Counts, Run};
use crate::quota::rate::{Rate, Sums};

/// The usage of one pool in the present period.
#[derive(Clone, Debug, Default)]
pub struct PoolUsage {
    /// TRES-seconds so far.
    pub used: Sums,
    /// What the running and assumed pods hold now.
    pub running: Sums,
    /// The part of `running` that is used by pods that were not funded for a time limit.
    pub unfunded: Sums,
    /// The TRES-seconds that funded pods may still use in this period. `promised_next` is the same for the
    /// next.
    pub promised: Sums,
    pub promised_next: Sums,
    /// The parts of `promised` and `promised_next` that are promised to GpuBookings.
    pub booked: Sums,
    pub booked_next: Sums,
}

/// Now, the end of this period and the end of the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Horizon {
    pub now: Time,
    pub reset: Time,
    pub next_reset: Time,
}

/// The seconds of a run that fall in each period.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Split {
    pub this_period: i128,
    pub next_period: i128,
}

impl Horizon {
    pub fn new(periods: &Periods, now: Time) -> Self {
        let reset = periods.around(now).end;
        if reset == NEVER {
            return Self { now, reset, next_reset: NEVER };
        }
        let next_reset = periods.around(reset).end;
        Self { now, reset, next_reset }
    }

    /// How much of a run from now to `until` falls in this period, and how much in the next.
    pub fn split(&self, until: Time) -> Split {
        let part = |from: Time, to: Time| (i128::from(until.min(to)) - i128::from(from)).max(0);
        Split { this_period: part(self.now, self.reset), next_period: part(self.reset, self.next_reset) }
    }
}

impl PoolUsage {
    /// Adds what these runs hold and are promised, or subtracts it if `sign` is -1. It leaves `used` alone.
    pub fn count(&mut self, rate: &Rate, runs: impl Iterator<Item = Run>, sign: i128, horizon: Horizon) {
        let mut held = 0;
        let mut unfunded = 0;
        let mut funded = Split::default();
        for run in runs {
            if run.counts != Counts::Charged {
                held += 1;
            }
            if run.is_unfunded() {
                unfunded += 1;
            }
            if let Some(until) = run.funded_until {
                let split = horizon.split(until);
                funded.this_period += split.this_period;
                funded.next_period += split.next_period;
            }
        }
        for (sums, times) in [
            (&mut self.running, held),
            (&mut self.unfunded, unfunded),
            (&mut self.promised, funded.this_period),
            (&mut self.promised_next, funded.next_period),
        ] {
            if times > 0 {
                sums.add(rate, sign * times);
            }
        }
    }
}

/// What a GpuBooking has still to use in this period and the next.
#[derive(Clone, Debug, PartialEq)]
pub struct Promise {
    pub account: Account,
    pub rate: Rate,
    pub split: Split,
}

impl Promise {
    pub fn add_to(&self, usage: &mut PoolUsage) {
        let Split { this_period, next_period } = self.split;
        usage.promised.add(&self.rate, this_period);
        usage.booked.add(&self.rate, this_period);
        usage.promised_next.add(&self.rate, next_period);
        usage.booked_next.add(&self.rate, next_period);
    }
}
