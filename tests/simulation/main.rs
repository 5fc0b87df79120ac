//! Simulated days, each drawn from a seed and judged by the checker.
//!
//! `SIM_SEED` (default 0) is the first seed, and `SIM_SEEDS` (default 200) says how many to run.
//! `SIM_STORIES` (default 2) says how many failed seeds are told in full, for each rule.

#![allow(clippy::unwrap_used, clippy::panic)]

mod cases;
#[path = "../checker/mod.rs"]
mod checker;
mod day;
mod models;
mod story;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use gres_operator::parse::time::{DAY, Time};
use gres_operator::simulation::history::Entry;
use gres_operator::simulation::{Simulation, default_settings};
use parking_lot::Mutex;

use self::checker::history::{Change, Record};
use self::checker::{Report, Tolerances};
use self::day::Day;

/// Monday 2027-01-04, 08:00 UTC.
const START: Time = 1_799_049_600;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a whole number")))
}

fn play(day: Day) -> Simulation {
    let mut simulation = Simulation::new(default_settings(), START).recording();
    for timed in day.steps {
        simulation.at(timed.at, timed.step);
    }
    simulation.run_until(DAY);
    simulation
}

fn judge(history: &[Entry]) -> Report {
    let change = |entry: &Entry| Change {
        at: entry.at as f64,
        name: entry.object["metadata"]["name"].as_str().unwrap().into(),
        is_gone: entry.is_gone,
        record: Record::read(entry.object["kind"].as_str().unwrap(), &entry.object),
    };
    let mut changes = Vec::from_iter(history.iter().map(change));
    // The quiet stretch after the last change is judged too.
    changes.push(Change {
        at: (START + DAY) as f64,
        name: String::new(),
        is_gone: false,
        record: Record::Other,
    });
    checker::judge(changes, &[], Tolerances::SIMULATOR)
}

#[derive(Default)]
struct Findings {
    judged: BTreeMap<&'static str, usize>,
    /// For each rule that was broken, the story of its first fault in each seed.
    failed: BTreeMap<String, BTreeMap<u64, String>>,
}

fn run_seed(seed: u64, findings: &Mutex<Findings>) {
    let day = Day::draw(seed);
    let features = day.features.clone();
    let mut simulation = play(day);
    let history = simulation.take_history();
    let report = judge(&history);
    let mut findings = findings.lock();
    for (rule, count) in report.judged {
        *findings.judged.entry(rule).or_default() += count;
    }
    for fault in &report.faults {
        let rule = fault.split(':').next().unwrap();
        let stories = findings.failed.entry(rule.into()).or_default();
        stories.entry(seed).or_insert_with(|| {
            format!(
                "SIM_SEED={seed} SIM_SEEDS=1, with {features:?}\n{}",
                story::tell(fault, &history, simulation.outcome())
            )
        });
    }
}

#[test]
fn no_simulated_day_breaks_a_promise() {
    let first = setting("SIM_SEED", 0);
    let count = setting("SIM_SEEDS", 200);
    let next = AtomicU64::new(first);
    let findings = Mutex::new(Findings::default());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for seed in seeds.take_while(|&seed| seed < first + count) {
                    let outcome =
                        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run_seed(seed, &findings)));
                    assert!(outcome.is_ok(), "seed {seed} panicked");
                }
            });
        }
    });
    let Findings { judged, failed } = findings.into_inner();
    for story in failed.values().flat_map(|stories| stories.values().take(setting("SIM_STORIES", 2) as usize))
    {
        eprintln!("{story}");
    }
    for (rule, stories) in &failed {
        eprintln!(
            "{rule}: {} of {count} seeds fail: {:?}",
            stories.len(),
            Vec::from_iter(stories.keys().take(20))
        );
    }
    let seeds = BTreeSet::from_iter(failed.values().flat_map(BTreeMap::keys));
    assert!(seeds.is_empty(), "{} of {count} seeds fail", seeds.len());
    if count >= 200 {
        for rule in checker::PROMISES {
            assert!(judged.contains_key(rule), "no seed tested {rule}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let first = setting("SIM_SEED", 0);
    let mut differing = Vec::new();
    for seed in first..first + setting("SIM_SEEDS", 200).div_ceil(20) {
        let [one, other] = [seed; 2].map(|seed| play(Day::draw(seed)).take_history());
        if let Some((one, other)) = one.iter().zip(&other).find(|(one, other)| one != other) {
            differing.push(format!("seed {seed}, at {}:\n{}\n{}", one.at - START, one.object, other.object));
        }
    }
    assert!(differing.is_empty(), "{}", differing.join("\n"));
}
