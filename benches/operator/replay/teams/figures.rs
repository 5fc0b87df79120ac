//! Adds up what became of the jobs. GPU-hours count only within the week.

use std::collections::{BTreeMap, HashMap};

use gres_operator::parse::time::{MINUTE, Seconds};

use crate::replay::philly::WEEK;
use crate::replay::simulation::hours;

/// The default of a GpuQuota.
const RECLAIM_WITHIN: Seconds = 15 * MINUTE;

#[derive(PartialEq)]
pub struct Run {
    pub start: Seconds,
    pub end: Seconds,
}

pub struct Fate {
    pub team: String,
    pub gpus: i64,
    pub submitted: Seconds,
    pub evicted: Vec<Run>,
    /// The run that did the work.
    pub last: Run,
}

impl Fate {
    fn gpu_hours(&self, run: &Run) -> f64 {
        hours(self.gpus, run.end.min(WEEK) - run.start.min(WEEK))
    }

    fn first_wait(&self) -> Seconds {
        self.evicted.first().unwrap_or(&self.last).start - self.submitted
    }
}

pub fn useful_hours(fates: &[Fate]) -> f64 {
    fates.iter().map(|fate| fate.gpu_hours(&fate.last)).sum()
}

pub fn losses(fates: &[Fate]) -> String {
    let mut lost = 0.0;
    for fate in fates {
        lost += fate.evicted.iter().map(|run| fate.gpu_hours(run)).sum::<f64>();
    }
    let evictions = fates.iter().map(|fate| fate.evicted.len());
    format!(
        "{:.2}% of the GPU-hours used are lost, in {} evictions and at most {} of one job",
        100.0 * lost / (lost + useful_hours(fates)),
        evictions.clone().sum::<usize>(),
        evictions.max().unwrap_or(0)
    )
}

/// How many GPUs the jobs that are not finished ask for, and how many of those they have.
#[derive(Default)]
struct Load {
    asked: i64,
    used: i64,
}

/// The idle GPUs, as far as waiting jobs ask for as many.
pub fn idle_hours(fates: &[Fate], gpus: i64) -> f64 {
    let mut changes = BTreeMap::<Seconds, Load>::new();
    for fate in fates {
        changes.entry(fate.submitted).or_default().asked += fate.gpus;
        changes.entry(fate.last.end).or_default().asked -= fate.gpus;
        for run in fate.evicted.iter().chain([&fate.last]) {
            changes.entry(run.start).or_default().used += fate.gpus;
            changes.entry(run.end).or_default().used -= fate.gpus;
        }
    }
    let mut load = Load::default();
    let mut since = 0;
    let mut idle = 0.0;
    for (at, change) in changes {
        idle += hours(load.asked.min(gpus) - load.used, at.min(WEEK) - since);
        since = at.min(WEEK);
        load.asked += change.asked;
        load.used += change.used;
    }
    idle
}

/// The jobs that fit in their team's part when they are submitted, beside all its jobs that run or wait.
pub fn within(fates: &[Fate], part: i64) -> Vec<&Fate> {
    let mut in_order = Vec::from_iter(fates);
    in_order.sort_by_key(|fate| fate.submitted);
    let mut unfinished = HashMap::<&str, Vec<&Fate>>::new();
    let mut within = Vec::new();
    for fate in in_order {
        let of_team = unfinished.entry(&fate.team).or_default();
        of_team.retain(|other| other.last.end > fate.submitted);
        of_team.push(fate);
        if of_team.iter().map(|other| other.gpus).sum::<i64>() <= part {
            within.push(fate);
        }
    }
    within
}

pub fn waits(fates: &[&Fate]) -> String {
    let mut waits = Vec::from_iter(fates.iter().map(|fate| fate.first_wait()));
    waits.sort_unstable();
    let Some(&longest) = waits.last() else { return "none".into() };
    let minutes = |seconds: Seconds| seconds as f64 / MINUTE as f64;
    let mean = |total: Seconds| minutes(total) / fates.len() as f64;
    let late = Vec::from_iter(fates.iter().filter(|fate| fate.first_wait() > RECLAIM_WITHIN));
    format!(
        "{} first start after {:.1} minutes on average, 99% within {:.1} and all within {:.1}; {} wait over {}, \
         of which {} have one GPU; the last run starts after {:.1} on average",
        waits.len(),
        mean(waits.iter().sum()),
        minutes(waits[waits.len() * 99 / 100]),
        minutes(longest),
        late.len(),
        RECLAIM_WITHIN / MINUTE,
        late.iter().filter(|fate| fate.gpus == 1).count(),
        mean(fates.iter().map(|fate| fate.last.start - fate.submitted).sum())
    )
}
