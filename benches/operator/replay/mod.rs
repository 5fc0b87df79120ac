//! What reservations and headroom are worth: the last 30 days of the workload, replayed by its
//! timestamps through the real rules. The bookings and the time limits are synthetic.

mod idle;
pub mod philly;
mod plot;
pub mod racks;
mod simulation;
pub mod teams;

use std::path::Path;

use anyhow::{anyhow, ensure};
use gres_operator::api::keys;
use gres_operator::parse::time::{self, DAY, HOUR, MINUTE, Time};
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use self::plot::Chart;
use self::simulation::{Arrival, DAYS, Job, Outcome, START, simulate};
use crate::rounds::{median, summary};
use crate::workload::Workload;

/// Each draws other bookings and time limits.
const SEEDS: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    /// No bookings, and pods as with `Backfill`.
    Nothing,
    /// Whole nodes, closed to new pods from the time of booking.
    Taints,
    /// Only the GPUs, but no pod says when it ends.
    NoBackfill,
    /// Most pods have time limits, and the trace's best-effort pods are preemptible.
    Backfill,
    /// The same, with the flag StaticAlloc, so that no booking moves.
    Pinned,
    /// As `Backfill`, with a booking for each GPU. It shows what moves could gain if they split allocations.
    OneByOne,
    /// The same, with the flag Preempt.
    Preempt,
    /// As `Backfill`, but every pod has a time limit.
    AllTimed,
}

type Measure = (&'static str, fn(&Outcome) -> f64);

pub fn run(workload: &Workload, plot: &Path) -> anyhow::Result<()> {
    let holds = [
        ("No bookings", Hold::Nothing),
        ("Taint whole nodes", Hold::Taints),
        ("Reserve, no backfill", Hold::NoBackfill),
        ("Reserve and backfill", Hold::Backfill),
        ("The same, pinned", Hold::Pinned),
        ("The same, GPU by GPU", Hold::OneByOne),
        ("The same, with Preempt", Hold::Preempt),
        ("All pods have limits", Hold::AllTimed),
    ];
    let on_48_gpus = |hold, seed| {
        simulate(6, None, [bookings(hold, seed), jobs(workload, hold, seed)].into_iter().flatten().collect())
    };
    let reserving = compare(
        "Holding GPUs for 60 bookings, on 48 GPUs",
        &holds,
        [
            ("GPU-hours used", |outcome| outcome.gpu_hours),
            ("Owners who started late, %", |outcome| outcome.late),
            ("Evictions", |outcome| outcome.evictions),
        ],
        on_48_gpus,
    )?;
    let headrooms = [("No headroom", 0), ("4 cores, 16Gi a GPU", 4), ("8 cores, 32Gi a GPU", 8)];
    let headroom = |cores: i64| json!({"nodes": {"headroom": {"perGpu": {"cpu": cores, "memory": format!("{}Gi", cores * 4)}}}});
    let stranding = compare(
        "Sharing GPU nodes with CPU pods, on 40 GPUs",
        &headrooms,
        [
            ("GPU-hours used", |outcome| outcome.gpu_hours),
            ("GPU-hours stranded by CPU pods", |outcome| outcome.stranded),
            ("Core-hours of CPU pods", |outcome| outcome.core_hours),
        ],
        |cores, seed| {
            simulate(5, (cores > 0).then(|| headroom(cores)), jobs(workload, Hold::NoBackfill, seed))
        },
    )?;
    std::fs::write(plot, plot::render(&[reserving, stranding]))?;
    println!("the plot is in {}", plot.display());
    Ok(())
}

fn compare<T: Copy + Send>(
    title: &'static str,
    cases: &[(&'static str, T)],
    measures: [Measure; 3],
    simulate: impl Fn(T, u64) -> anyhow::Result<Outcome> + Sync,
) -> anyhow::Result<Chart> {
    println!("{title}, over {DAYS} days and {SEEDS} seeds:");
    let mut rows = Vec::new();
    let mut first_case = Vec::new();
    for &(name, case) in cases {
        let simulate = &simulate;
        let outcomes = std::thread::scope(|scope| {
            let runs = Vec::from_iter((0..SEEDS).map(|seed| scope.spawn(move || simulate(case, seed))));
            runs.into_iter()
                .map(|run| run.join().map_err(|_| anyhow!("{name} panicked"))?)
                .collect::<anyhow::Result<Vec<_>>>()
        })?;
        ensure!(outcomes.iter().all(|outcome| outcome.gpu_hours > 0.0), "{name}: nothing ran");
        let values = measures.map(|(_, measure)| Vec::from_iter(outcomes.iter().map(measure)));
        let shown =
            measures.iter().zip(&values).map(|((what, _), values)| format!("{what} {}", summary(values)));
        println!("  {name}: {}", Vec::from_iter(shown).join("; "));
        rows.push((name, values.map(|values| median(&values))));
        if first_case.is_empty() {
            first_case = outcomes;
        } else if outcomes.iter().any(|outcome| outcome.idle_inside > 0.0) {
            print_losses(&outcomes, &first_case);
        }
    }
    Ok(Chart { title, measures: measures.map(|(what, _)| what), rows })
}

/// Each seed's GPU-hours as percentages of what the same seed used `without_bookings`.
fn print_losses(outcomes: &[Outcome], without_bookings: &[Outcome]) {
    let percent = |hours: fn(&Outcome, &Outcome) -> f64| {
        let pairs = outcomes.iter().zip(without_bookings);
        summary(&Vec::from_iter(
            pairs.map(|(with, without)| 100.0 * hours(with, without) / without.gpu_hours),
        ))
    };
    println!(
        "    Lost, %: {}; held before the start {}; idle inside {}; evicted {}. Moves {}",
        percent(|with, without| without.gpu_hours - with.gpu_hours),
        percent(|with, _| with.held_before),
        percent(|with, _| with.idle_inside),
        percent(|with, _| with.evicted),
        summary(&Vec::from_iter(outcomes.iter().map(|outcome| outcome.moves))),
    );
}

/// Two a day, of 2 to 16 GPUs for 2 to 8 hours, made one to three days ahead. An owner for each GPU
/// comes at the start.
fn bookings(hold: Hold, seed: u64) -> Vec<(Time, Arrival)> {
    let (mut random, mut arrivals) = (fastrand::Rng::with_seed(seed), Vec::new());
    for index in 0..if hold == Hold::Nothing { 0 } else { 2 * DAYS } {
        let (name, gpus, length) = (format!("r{index}"), random.u64(1..=8) * 2, random.i64(2..=8) * HOUR);
        let start = START + index * 12 * HOUR + random.i64(1..4) * HOUR;
        let mut spec: Value = json!({"startTime": time::show(start), "duration": length / MINUTE, "access": {"namespaces": ["lab"]}});
        spec["flags"] = match hold {
            Hold::Preempt => json!(["Preempt"]),
            Hold::Taints | Hold::Pinned => json!(["IgnoreJobs", "StaticAlloc"]),
            _ => json!(["IgnoreJobs"]),
        };
        match hold {
            Hold::Taints => spec["nodeCount"] = gpus.div_ceil(8).into(),
            _ => spec["tres"] = json!({"gpu": gpus}),
        }
        let made = start - random.i64(DAY..3 * DAY);
        let mut names = vec![name.clone()];
        if hold == Hold::OneByOne {
            spec["tres"] = json!({"gpu": 1});
            names = (0..gpus).map(|gpu| format!("{name}-{gpu}")).collect();
        }
        for name in &names {
            arrivals.push((made, Arrival::Booking(build::reservation(name, spec.clone()))));
        }
        for owner in 0..gpus {
            let pod = build::pod("lab", &format!("{name}-{owner}"))
                .inside(&names[owner as usize % names.len()])
                .gpus(1)
                .asks("cpu", 8)
                .asks("memory", "32Gi");
            arrivals.push((start, Arrival::Job(Job { pod, runs_for: length - 5 * MINUTE })));
        }
    }
    arrivals
}

/// Four pods in five have a time limit, of one to three times what they need.
fn jobs(workload: &Workload, hold: Hold, seed: u64) -> Vec<(Time, Arrival)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let first = workload.pods.iter().map(|pod| pod.creation_time).max().unwrap_or(0) - DAYS * DAY;
    let job = |row: &crate::workload::Pod| {
        let (from, mut pod): (_, Object) = (row.creation_time.max(first), row.object("other"));
        let runs_for = row.deletion_time - from;
        if !matches!(hold, Hold::Taints | Hold::NoBackfill) {
            let limit = if random.u8(..5) > 0 || hold == Hold::AllTimed {
                random.i64(runs_for..=3 * runs_for)
            } else {
                0
            };
            pod = pod
                .key(keys::TIME, &format!("{limit}s"))
                .key(keys::PREEMPTIBLE, &(row.qos == "BE").to_string());
        }
        (START + from - first, Arrival::Job(Job { pod, runs_for }))
    };
    workload.pods.iter().filter(|row| row.deletion_time > row.creation_time.max(first)).map(job).collect()
}
