//! Plays the arrivals on the simulator, and adds up what came of them.

use anyhow::ensure;
use gres_operator::model::gpu::NVIDIA;
use gres_operator::model::pod::requests;
use gres_operator::model::resource_list::{CPU, MEMORY, ResourceList};
use gres_operator::parse::Name;
use gres_operator::parse::time::{DAY, HOUR, MINUTE, NEVER, Seconds, Time};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::outcome::Life;
use gres_operator::simulation::script::{Replaces, Step, Work};
use gres_operator::simulation::{Simulation, default_settings};
use serde_json::{Value, from_value};

use super::idle;

pub const START: Time = 1_800_000_000;
pub const DAYS: i64 = 30;
/// Bookings are made up to three days ahead, so the simulation begins early.
const BEGINNING: Time = START - 3 * DAY;
/// The last second of the simulation.
const END: Seconds = START + DAYS * DAY - BEGINNING;
/// A pod that has waited so long is withdrawn.
const PATIENCE: Seconds = DAY;

pub struct Job {
    pub pod: Object,
    pub runs_for: Seconds,
}

pub enum Arrival {
    Job(Job),
    Booking(Value),
}

#[derive(Default)]
pub struct Outcome {
    /// What an outsider had done when it was evicted is lost, and does not count.
    pub gpu_hours: f64,
    pub core_hours: f64,
    /// The percentage of owners that started over a minute late, or never.
    pub late: f64,
    pub evictions: f64,
    /// Hours of idle GPUs that a waiting pod would have had, but for the CPU pods beside them.
    pub stranded: f64,
    /// Hours of idle GPUs that a waiting pod would have had, but for a booking that has not started.
    pub held_before: f64,
    /// Hours of GPUs that an open booking holds and no pod uses.
    pub idle_inside: f64,
    /// The GPU-hours of the runs that were evicted.
    pub evicted: f64,
    /// How often a booking moved to other nodes.
    pub moves: f64,
}

struct Submitted {
    name: Name,
    requests: ResourceList,
    is_owner: bool,
}

/// On so many nodes of the trace's commonest kind.
pub fn simulate(
    nodes: usize,
    policy: Option<Value>,
    arrivals: Vec<(Time, Arrival)>,
) -> anyhow::Result<Outcome> {
    let mut simulation = Simulation::new(default_settings(), BEGINNING).without_reasons();
    for namespace in ["lab", "other"] {
        simulation.at(0, Step::apply(build::namespace(namespace)));
    }
    for index in 0..nodes {
        let node = build::gpu_node(&format!("n{index}"), 8, "G2").has(CPU, 96).has(MEMORY, "384Gi");
        simulation.at(0, Step::apply(node));
    }
    if let Some(spec) = policy {
        simulation.at(0, Step::apply(build::policy("p", spec)));
    }
    let mut submitted = Vec::new();
    for (at, arrival) in arrivals {
        match arrival {
            Arrival::Booking(object) => _ = simulation.at(at - BEGINNING, Step::Apply(object)),
            Arrival::Job(job) => submitted.push(submit(&mut simulation, at - BEGINNING, job)?),
        }
    }
    let mut outcome = Outcome::default();
    let mut now = 0;
    while now < END {
        simulation.run_until(now);
        let next = simulation.next_second().map_or(END, |next| next.min(END));
        let cache = simulation.cache();
        outcome.stranded += hours(idle::stranded(cache), next - now);
        outcome.held_before += hours(idle::held_before(cache), next - now);
        outcome.idle_inside += hours(idle::inside_bookings(cache), next - now);
        now = next;
    }
    let mut node_infos = simulation.cache().cluster().node_infos();
    ensure!(
        node_infos.all(|node_info| node_info.node.allocatable.covers(node_info.used())),
        "a node is overfull"
    );
    Ok(add_up(&simulation, &submitted, outcome))
}

/// An owner is a bare pod. An outsider is a Job, and starts again from nothing if it is evicted.
fn submit(simulation: &mut Simulation, at: Seconds, job: Job) -> anyhow::Result<Submitted> {
    let requests = requests::of_pod(&from_value(job.pod.0.clone())?);
    let is_owner = job.pod.0["metadata"]["namespace"] == "lab";
    let work = Work::new(job.pod).runs_for(job.runs_for).stops_in(NEVER).gives_up_after(PATIENCE);
    let name = work.name();
    if is_owner {
        simulation.at(at, work);
    } else {
        simulation.at(at, work.times(1).replaces(Replaces::Failed).backoff_limit(u32::MAX));
    }
    Ok(Submitted { name, requests, is_owner })
}

fn add_up(simulation: &Simulation, submitted: &[Submitted], mut outcome: Outcome) -> Outcome {
    let pods = &simulation.outcome().pods;
    outcome.moves = simulation.outcome().moves as f64;
    let mut owners = 0.0;
    let mut late = 0.0;
    for job in submitted {
        let mut life = pods.get(&job.name);
        if job.is_owner {
            let is_on_time =
                |life: &Life| life.started.as_ref().is_some_and(|it| it.at <= life.created + MINUTE);
            owners += 1.0;
            late += if life.is_some_and(is_on_time) { 0.0 } else { 1.0 };
        } else {
            life = pods.get(format!("{}-0", job.name).as_str());
            let mut tries = 0;
            while let Some(Life { started: Some(started), evicted: Some(_), ended, .. }) = life {
                outcome.evicted += hours(job.requests.get(NVIDIA), ended.unwrap_or(END) - started.at);
                outcome.evictions += 1.0;
                tries += 1;
                life = pods.get(format!("{}-0-r{tries}", job.name).as_str());
            }
        }
        let Some(Life { started: Some(started), ended, .. }) = life else { continue };
        let seconds = ended.unwrap_or(END) - started.at;
        if job.requests.has(NVIDIA) {
            outcome.gpu_hours += hours(job.requests.get(NVIDIA), seconds);
        } else {
            outcome.core_hours += hours(job.requests.get(CPU), seconds) / 1000.0;
        }
    }
    Outcome { late: 100.0 * late / f64::max(owners, 1.0), ..outcome }
}

pub fn hours(amount: i64, seconds: Seconds) -> f64 {
    (amount * seconds) as f64 / HOUR as f64
}
