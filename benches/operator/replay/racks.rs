//! What topology is worth, and what it costs: a synthetic stream of gangs and lone pods on a network of 847 hosts.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use gres_operator::api::keys;
use gres_operator::parse::time::{HOUR, MINUTE, Seconds};
use gres_operator::sandbox::build;
use gres_operator::simulation::outcome::Outcome;
use gres_operator::simulation::script::{Step, Work};
use gres_operator::simulation::{Simulation, default_settings};
use serde::Deserialize;
use serde_json::json;

use super::simulation::START;
use crate::usage;

const GPUS_OF_A_NODE: i64 = 8;
/// The most hosts in a rack.
const RACK: usize = 8;
/// The cluster fills until this time, and is measured from then until `END`.
const WARM: Seconds = 12 * HOUR;
const END: Seconds = 48 * HOUR;
/// The pods of a job, the GPUs of each, and the job's share of all jobs in percent.
const KINDS: [(usize, i64, u32); 11] = [
    (1, 1, 25),
    (1, 2, 10),
    (1, 4, 10),
    (1, 8, 15),
    (2, 8, 12),
    (3, 8, 2),
    (4, 8, 10),
    (8, 8, 8),
    (16, 8, 5),
    (32, 8, 2),
    (64, 8, 1),
];

#[derive(Deserialize)]
struct Host {
    #[serde(rename = "PSW")]
    block: String,
    #[serde(rename = "ASW")]
    rack: String,
}

struct Job {
    at: Seconds,
    pods: usize,
    gpus: i64,
    runs_for: Seconds,
    limit: Seconds,
}

#[derive(Clone, Copy, PartialEq)]
enum Topology {
    Unknown,
    ByDefault,
    /// Each gang has this `gres.dev/topology`, and one that is larger than a rack has segments of a rack.
    Asked(&'static str),
}

const CASES: [(&str, Topology); 5] = [
    ("without topology", Topology::Unknown),
    ("by default", Topology::ByDefault),
    ("with rack@30m", Topology::Asked("rack@30m")),
    ("with rack@4h", Topology::Asked("rack@4h")),
    ("with rack", Topology::Asked("rack")),
];

pub fn run(folder: Option<&Path>) -> anyhow::Result<()> {
    let hosts = hosts(folder)?;
    for (load, seed) in [(0.85, 1), (0.85, 2), (1.0, 3)] {
        let jobs = jobs(hosts.len() as f64 * GPUS_OF_A_NODE as f64 * load, seed);
        println!("{} jobs on {} hosts at {:.0}% load, seed {seed}:", jobs.len(), hosts.len(), 100.0 * load);
        let mut without = None;
        for (name, topology) in CASES {
            let before = usage::own_cpu()?;
            let mut simulation = simulation(&hosts, &jobs, topology);
            let outcome = simulation.run_until(END);
            ensure!(outcome.refused.is_empty(), "refused: {:?}", outcome.refused.first_key_value());
            let hours = gpu_hours(outcome, &jobs);
            let share = 100.0 * hours / *without.get_or_insert(hours);
            println!("  {name}: {hours:.0} GPU-hours ({share:.1}%); {}", gangs(outcome, &hosts, &jobs)?);
            eprintln!("{name}: {:.0} s of CPU", (usage::own_cpu()? - before) / 1000.0);
        }
    }
    Ok(())
}

/// The generated network has about as many racks of each size as the real one.
fn hosts(folder: Option<&Path>) -> anyhow::Result<Vec<Host>> {
    if let Some(folder) = folder {
        let mut reader = csv::Reader::from_path(folder.join("lingjun_topo.csv"))?;
        return Ok(reader.deserialize().collect::<Result<_, _>>()?);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut hosts = Vec::new();
    for rack in 0..119 {
        let size = [8, 8, 8, 8, 7, 7, 6, 5][random.usize(..8)];
        hosts.extend(
            (0..size).map(|_| Host { block: format!("P{}", rack % 3), rack: format!("S{}", rack / 3) }),
        );
    }
    random.shuffle(&mut hosts);
    Ok(hosts)
}

/// Jobs that keep so many GPUs busy on average. Each runs for 10 minutes to 10 hours, and for 40 to 100% of its limit.
fn jobs(busy_gpus: f64, seed: u64) -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(seed);
    let kinds =
        Vec::from_iter(KINDS.iter().flat_map(|&(pods, gpus, share)| vec![(pods, gpus); share as usize]));
    let mut jobs = Vec::new();
    let mut work = 0.0;
    while work < busy_gpus * END as f64 {
        let (pods, gpus) = kinds[random.usize(..kinds.len())];
        let runs_for = (10.0 * MINUTE as f64 * 60f64.powf(random.f64())) as Seconds;
        let limit = runs_for * 100 / random.i64(40..100);
        jobs.push(Job { at: random.i64(1..END), pods, gpus, runs_for, limit });
        work += (pods as i64 * gpus * runs_for) as f64;
    }
    jobs
}

fn simulation(hosts: &[Host], jobs: &[Job], topology: Topology) -> Simulation {
    let mut simulation = Simulation::new(default_settings(), START).without_reasons();
    if topology != Topology::Unknown {
        let levels = ["block", "rack"].map(|name| json!({"name": name, "label": name}));
        simulation.at(0, Step::apply(build::policy("network", json!({"nodes": {"topology": levels}}))));
    }
    for (index, Host { block, rack }) in hosts.iter().enumerate() {
        let node = build::gpu_node(&index.to_string(), GPUS_OF_A_NODE, "A100");
        simulation.at(0, Step::apply(node.label("block", block).label("rack", rack)));
    }
    for (index, job) in jobs.iter().enumerate() {
        let mut pod = build::pod("lab", &format!("job{index}")).gpus(job.gpus).asks("cpu", 4 * job.gpus);
        pod = pod.key(keys::TIME, &format!("{}s", job.limit));
        if job.pods > 1 {
            pod = pod.key(keys::GANG_SIZE, &job.pods.to_string());
            if let Topology::Asked(value) = topology {
                pod = pod.key(keys::TOPOLOGY, value).key(keys::SEGMENT, &job.pods.min(RACK).to_string());
            }
        }
        simulation.at(job.at, Work::new(pod).runs_for(job.runs_for).times(job.pods));
    }
    simulation
}

/// The GPU-hours that jobs have run for between `WARM` and `END`.
fn gpu_hours(outcome: &Outcome, jobs: &[Job]) -> f64 {
    let of_job = |(index, job): (usize, &Job)| {
        let start = outcome.started(&format!("job{index}-0"))?;
        Some(((start + job.runs_for).min(END) - start.max(WARM)).max(0) * job.gpus * job.pods as i64)
    };
    jobs.iter().enumerate().filter_map(of_job).sum::<i64>() as f64 / HOUR as f64
}

/// How the gangs that were submitted after `WARM` have fared.
fn gangs(outcome: &Outcome, hosts: &[Host], jobs: &[Job]) -> anyhow::Result<String> {
    let mut waits = Vec::new();
    let mut started = 0.0;
    let mut in_fewest = 0.0;
    let mut all_racks = 0.0;
    for (index, job) in jobs.iter().enumerate().filter(|(_, job)| job.pods > 1 && job.at >= WARM) {
        let start = outcome.started(&format!("job{index}-0"));
        waits.push(start.unwrap_or(END) - job.at);
        if start.is_none() {
            continue;
        }
        let mut racks = BTreeSet::new();
        for pod in 0..job.pods {
            let node = outcome.node(&format!("job{index}-{pod}")).context("a gang has started in part")?;
            let host = &hosts[node.parse::<usize>()?];
            racks.insert((&host.block, &host.rack));
        }
        started += 1.0;
        all_racks += racks.len() as f64;
        in_fewest += f64::from(racks.len() == job.pods.div_ceil(RACK));
    }
    waits.sort_unstable();
    let mean = waits.iter().sum::<Seconds>() as f64 / waits.len() as f64 / MINUTE as f64;
    Ok(format!(
        "{:.1}% of {started} gangs in the fewest racks, {:.2} racks a gang; they wait {mean:.1} min, and {} min at the 95th percentile",
        100.0 * in_fewest / started,
        all_racks / started,
        waits[waits.len() * 95 / 100] / MINUTE,
    ))
}
