//! What guarantees are worth: the Philly trace's teams with fixed quotas, in one open queue, and with GpuQuotas.
//! The sizes of the quotas, the time limits and that jobs are preemptible are synthetic.

mod figures;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use gres_operator::api::keys;
use gres_operator::parse::time::{MINUTE, NEVER, Seconds};
use gres_operator::sandbox::build;
use gres_operator::simulation::outcome::Outcome;
use gres_operator::simulation::script::{Job, Replaces, Step};
use gres_operator::simulation::{Simulation, default_settings};
use serde_json::json;

use self::figures::{Fate, Run};
use super::philly::{self, GPUS_OF_A_NODE, NODES, Row, WEEK};
use super::simulation::START;
use crate::usage;

const GPUS: i64 = NODES as i64 * GPUS_OF_A_NODE;

#[derive(Clone, Copy)]
enum Sharing {
    OpenQueue,
    /// No team may use more than its part.
    FixedQuotas,
    /// Each team is guaranteed its part, and every job is preemptible.
    Guarantees,
}

const CASES: [(&str, Sharing); 3] = [
    ("one open queue", Sharing::OpenQueue),
    ("fixed quotas", Sharing::FixedQuotas),
    ("guarantees", Sharing::Guarantees),
];

pub fn run(folder: Option<&Path>) -> anyhow::Result<()> {
    let mut rows = philly::first_week(folder)?;
    rows.retain(|row| row.num_gpu > 0);
    let teams = BTreeSet::from_iter(rows.iter().map(philly::namespace));
    let part = GPUS.checked_div(teams.len() as i64).context("the trace has no jobs")?;
    println!(
        "a week of {} jobs on {NODES} nodes, of {} teams with {part} GPUs each:",
        rows.len(),
        teams.len()
    );
    let mut of_open_queue = None;
    for (name, sharing) in CASES {
        let before = usage::own_cpu()?;
        let mut simulation = Simulation::new(default_settings(), START).without_reasons();
        furnish(&mut simulation, &teams, part, sharing);
        let fates = play(simulation, &rows, sharing).context(name)?;
        eprintln!("{name}: {:.0} s of CPU", (usage::own_cpu()? - before) / 1000.0);
        let useful = figures::useful_hours(&fates);
        let share = 100.0 * useful / *of_open_queue.get_or_insert(useful);
        println!("  {name}: {useful:.0} GPU-hours of useful work, {share:.1}% of the open queue's");
        println!("    {}", figures::losses(&fates));
        println!("    {:.0} GPU-hours are idle while jobs wait for them", figures::idle_hours(&fates, GPUS));
        println!("    all jobs: {}", figures::waits(&Vec::from_iter(&fates)));
        println!("    within their team's part: {}", figures::waits(&figures::within(&fates, part)));
    }
    Ok(())
}

fn furnish(simulation: &mut Simulation, teams: &BTreeSet<String>, part: i64, sharing: Sharing) {
    for team in teams {
        simulation.at(0, Step::apply(build::namespace(team)));
    }
    for index in 0..NODES {
        simulation.at(0, Step::apply(build::gpu_node(&format!("n{index}"), GPUS_OF_A_NODE, "A100")));
    }
    let mut rules = json!({"namespaceSelector": {}, "fairShare": {"halfLife": "1d"}});
    match sharing {
        Sharing::OpenQueue => {}
        Sharing::FixedQuotas => rules["limits"] = json!({"per": "Namespace", "grpTres": {"gpu": part}}),
        Sharing::Guarantees => {
            for team in teams {
                let spec = json!({"namespaces": [team], "guarantee": {"gpu": part}});
                simulation.at(0, Step::apply(build::quota(team, spec)));
            }
        }
    }
    simulation.at(0, Step::apply(build::policy("teams", json!({"pods": rules}))));
}

/// Submits the week's jobs, and plays on until all have finished.
fn play(mut simulation: Simulation, rows: &[Row], sharing: Sharing) -> anyhow::Result<Vec<Fate>> {
    let mut random = fastrand::Rng::with_seed(1);
    for (index, row) in rows.iter().enumerate() {
        let limit = philly::time_limit(row, &mut random);
        simulation.at(row.submit_time * MINUTE, job(row, &format!("job{index}"), limit, sharing));
    }
    let outcome = simulation.run_until(3 * WEEK);
    ensure!(outcome.refused.is_empty(), "refused: {:?}", outcome.refused.first_key_value());
    rows.iter().enumerate().map(|(index, row)| fate(outcome, row, &format!("job{index}"))).collect()
}

/// If it is evicted, it takes its whole grace period, and then starts again from nothing.
fn job(row: &Row, name: &str, limit: Seconds, sharing: Sharing) -> Job {
    let mut pod = philly::pod(row, name, limit);
    if matches!(sharing, Sharing::Guarantees) {
        pod = pod.key(keys::PREEMPTIBLE, "true");
    }
    philly::work(row, pod).stops_in(NEVER).times(row.pods()).replaces(Replaces::Failed)
}

/// A gang's first pod stands for the gang, as its pods must start and end together.
fn fate(outcome: &Outcome, row: &Row, name: &str) -> anyhow::Result<Fate> {
    let mut runs = runs_of(outcome, &format!("{name}-0"))?;
    for index in 1..row.pods() {
        ensure!(runs_of(outcome, &format!("{name}-{index}"))? == runs, "the gang {name} has run in part");
    }
    let last = runs.pop().with_context(|| format!("{name} was not made"))?;
    ensure!(last.end - last.start >= row.duration * MINUTE, "{name} has not done its work");
    Ok(Fate {
        team: philly::namespace(row),
        gpus: row.pods() as i64 * row.num_gpu.min(GPUS_OF_A_NODE),
        submitted: row.submit_time * MINUTE,
        evicted: runs,
        last,
    })
}

/// The runs of a Job's pod and of its replacements.
fn runs_of(outcome: &Outcome, first: &str) -> anyhow::Result<Vec<Run>> {
    let mut runs = Vec::new();
    let mut name = first.to_owned();
    while let Some(life) = outcome.pods.get(name.as_str()) {
        let start = life.started.as_ref().with_context(|| format!("{name} never starts"))?.at;
        runs.push(Run { start, end: life.ended.with_context(|| format!("{name} never ends"))? });
        name = format!("{first}-r{}", runs.len());
    }
    Ok(runs)
}
