//! How fast the simulator plays the first week of the Philly trace, with a cap for each team and fair share.
//! The caps and the time limits are synthetic.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use gres_operator::api::keys;
use gres_operator::parse::time::{DAY, HOUR, MINUTE, Seconds};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::outcome::Outcome;
use gres_operator::simulation::script::{Step, Work};
use gres_operator::simulation::{Simulation, default_settings};
use serde::Deserialize;
use serde_json::json;

use super::simulation::START;
use crate::rounds::{median, summary};
use crate::{usage, workload};

pub const WEEK: Seconds = 7 * DAY;
pub const NODES: usize = 128;
pub const GPUS_OF_A_NODE: i64 = 8;
/// Each of the eleven teams asks for about 100 GPUs on average.
const CAP: usize = 128;

/// A larger case is given up once it has taken so many times as long as the trace itself.
const GIVE_UP: f64 = 20.0;

/// Times are in minutes.
#[derive(Deserialize)]
pub struct Row {
    /// The team.
    user: String,
    pub num_gpu: i64,
    pub submit_time: i64,
    pub duration: i64,
}

impl Row {
    /// A job that is larger than a node is a gang of whole nodes.
    pub fn pods(&self) -> usize {
        (self.num_gpu as usize).div_ceil(GPUS_OF_A_NODE as usize).max(1)
    }
}

#[derive(Clone, Copy)]
struct Scale {
    /// How often each job is submitted.
    jobs: usize,
    /// What the nodes and the caps are multiplied by.
    cluster: usize,
}

struct Played {
    cpu_seconds: f64,
    /// What became of the pods, in words.
    result: String,
}

pub fn first_week(folder: Option<&Path>) -> anyhow::Result<Vec<Row>> {
    let mut rows = match folder {
        Some(folder) => workload::rows(&folder.join("trace_job_Philly_SLO.csv"))?,
        None => generate(),
    };
    rows.retain(|row| row.submit_time * MINUTE < WEEK);
    Ok(rows)
}

pub fn run(folder: Option<&Path>, rounds: usize) -> anyhow::Result<()> {
    let rows = first_week(folder)?;
    println!("a week of {} jobs on {NODES} nodes, in seconds of CPU:", rows.len());
    let mut seconds = Vec::new();
    for round in 1..=rounds {
        let played = play(&rows, Scale { jobs: 1, cluster: 1 }, f64::INFINITY)?;
        eprintln!("round {round} of {rounds}: {}", played.result);
        seconds.push(played.cpu_seconds);
    }
    println!("  as it is: {}", summary(&seconds));
    for (case, cluster) in [("ten times the nodes", 10), ("the same nodes", 1)] {
        let Played { cpu_seconds, result } =
            play(&rows, Scale { jobs: 10, cluster }, GIVE_UP * median(&seconds))?;
        let growth = cpu_seconds / median(&seconds);
        println!("  ten times the jobs on {case}: {cpu_seconds:.0}, or {growth:.1} times as long; {result}");
    }
    Ok(())
}

/// As many jobs as the trace has, of about the same sizes and lengths.
fn generate() -> Vec<Row> {
    let mut random = fastrand::Rng::with_seed(1);
    let row = |_| Row {
        user: format!("team{}", random.u8(..11)),
        num_gpu: match random.u16(..1000) {
            ..4 => 16,
            4..35 => 8,
            35..75 => 4,
            _ => 1,
        },
        submit_time: random.i64(0..WEEK / MINUTE),
        duration: if random.u8(..7) == 0 { random.i64(400..4300) } else { random.i64(20..200) },
    };
    (0..16_000).map(row).collect()
}

fn play(rows: &[Row], scale: Scale, most_seconds: f64) -> anyhow::Result<Played> {
    let mut simulation = Simulation::new(default_settings(), START).without_reasons();
    furnish(&mut simulation, rows, scale);
    let mut random = fastrand::Rng::with_seed(1);
    let jobs = rows.iter().flat_map(|row| std::iter::repeat_n(row, scale.jobs));
    for (index, row) in jobs.enumerate() {
        simulation.at(row.submit_time * MINUTE, job(row, &format!("job{index}"), &mut random));
    }
    let before = usage::own_cpu()?;
    let mut cpu_seconds = 0.0;
    for hours in 1..=WEEK / HOUR {
        simulation.run_until(hours * HOUR);
        cpu_seconds = (usage::own_cpu()? - before) / 1000.0;
        if cpu_seconds > most_seconds {
            return Ok(Played { cpu_seconds, result: format!("given up after {hours} simulated hours") });
        }
    }

    let outcome = simulation.outcome();
    ensure!(outcome.refused.is_empty(), "refused: {:?}", outcome.refused.first_key_value());
    let mut node_infos = simulation.cache().cluster().node_infos();
    ensure!(node_infos.all(|one| one.node.allocatable.covers(one.used())), "a node is overfull");
    Ok(Played { cpu_seconds, result: describe(outcome)? })
}

fn furnish(simulation: &mut Simulation, rows: &[Row], scale: Scale) {
    for team in BTreeSet::from_iter(rows.iter().map(namespace)) {
        simulation.at(0, Step::apply(build::namespace(&team)));
    }
    for index in 0..NODES * scale.cluster {
        simulation.at(0, Step::apply(build::gpu_node(&format!("n{index}"), GPUS_OF_A_NODE, "A100")));
    }
    let limits = json!({"per": "Namespace", "grpTres": {"gpu": CAP * scale.cluster}});
    let rules = json!({"namespaceSelector": {}, "limits": limits, "fairShare": {"halfLife": "1d"}});
    simulation.at(0, Step::apply(build::policy("teams", json!({"pods": rules}))));
}

pub fn namespace(row: &Row) -> String {
    row.user.replace('_', "-")
}

/// One to three times what the job needs, in whole minutes.
pub fn time_limit(row: &Row, random: &mut fastrand::Rng) -> Seconds {
    random.i64(row.duration + 1..=3 * row.duration) * MINUTE
}

pub fn pod(row: &Row, name: &str, limit: Seconds) -> Object {
    let pod = build::pod(&namespace(row), name).key(keys::TIME, &format!("{limit}s")).asks("cpu", 4);
    match row.num_gpu {
        0 => pod,
        1..=GPUS_OF_A_NODE => pod.gpus(row.num_gpu),
        _ => pod.gpus(GPUS_OF_A_NODE).key(keys::GANG_SIZE, &row.pods().to_string()),
    }
}

pub fn work(row: &Row, pod: Object) -> Work {
    Work::new(pod).runs_for(row.duration * MINUTE)
}

fn job(row: &Row, name: &str, random: &mut fastrand::Rng) -> Step {
    let work = work(row, pod(row, name, time_limit(row, random)));
    if row.pods() == 1 { work.into() } else { work.times(row.pods()).into() }
}

fn describe(outcome: &Outcome) -> anyhow::Result<String> {
    let waits = outcome.pods.values().filter_map(|life| Some(life.started.as_ref()?.at - life.created));
    let waits = Vec::from_iter(waits);
    let longest = waits.iter().max().context("nothing ran")?;
    let mean = waits.iter().sum::<Seconds>() / waits.len() as Seconds;
    Ok(format!(
        "{} of {} pods start, after {} minutes on average and {} hours at most; {} seconds are played",
        waits.len(),
        outcome.pods.len(),
        mean / MINUTE,
        longest / HOUR,
        outcome.seconds_played
    ))
}
