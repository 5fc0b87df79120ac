//! A cluster with a simulated clock. The rules decide; this plays the scheduler and the kubelets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use gres_operator::admission::pod::admit;
use gres_operator::admission::request::Request;
use gres_operator::api::objects::PodObject;
use gres_operator::model::cluster::Cluster;
use gres_operator::model::gpu::NVIDIA;
use gres_operator::model::labels::Labels;
use gres_operator::model::node::Node;
use gres_operator::model::node_info::{NodeInfo, PodInfo, PodState};
use gres_operator::model::now::Now;
use gres_operator::model::pod::Pod;
use gres_operator::model::policy::Policy;
use gres_operator::model::reservation::Reservation;
use gres_operator::model::reservation::booking::ReservationInfo;
use gres_operator::model::resource_list::{CPU, MEMORY};
use gres_operator::model::settings::Settings;
use gres_operator::parse::Name;
use gres_operator::parse::time::{self, DAY, HOUR, MINUTE, Seconds, Time};
use gres_operator::quota::check::Pools;
use gres_operator::quota::usage::Usage;
use gres_operator::reservation::booking;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::scheduling::evictions;
use gres_operator::scheduling::fit::PreFilterState;
use gres_operator::scheduling::queue::{Scene, SchedulingQueue};
use gres_operator::scheduling::victims::PdbProtected;
use serde_json::{Value, from_value, json};

pub const START: Time = 1_800_000_000;
pub const DAYS: i64 = 30;
const END: Time = START + DAYS * DAY;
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

/// Who chooses the next pod and its node.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Queue,
    /// As kube-scheduler does by itself: oldest first with no plans, each on the node with the most CPU free.
    Spread,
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
    /// The hours that each pod with 8 GPUs waited, until it started or was withdrawn.
    pub large_waits: Vec<f64>,
}

struct Simulation {
    cluster: Cluster,
    order: Order,
    queue: SchedulingQueue,
    usage: Usage,
    arrivals: u64,
    now: Time,
    random: fastrand::Rng,
    /// With how long each needs, oldest first.
    waiting: Vec<(Arc<Pod>, Seconds)>,
    /// By when each is gone, and its UID.
    running: BTreeMap<(Time, Name), (Arc<Pod>, Seconds)>,
    owners_on_time: usize,
    outcome: Outcome,
}

/// On so many nodes of the trace's commonest kind.
pub fn simulate(
    nodes: usize,
    order: Order,
    policy: Option<Value>,
    mut arrivals: Vec<(Time, Arrival)>,
    seed: u64,
) -> anyhow::Result<Outcome> {
    let mut cluster = Cluster::new(Settings { max_grace: 10 * MINUTE, ..Settings::default() });
    for name in ["lab", "other"] {
        cluster.set_namespace(name.into(), Some(Labels::default()));
    }
    for index in 0..nodes {
        let node = build::gpu_node(&format!("n{index}"), 8, "G2").has(CPU, 96).has(MEMORY, "384Gi");
        cluster.set_node(Node::parse(&from_value(node.0)?));
    }
    if let Some(spec) = policy {
        cluster.set_policy("p", Some(Policy::parse(&from_value(build::policy("p", spec))?, START)?));
    }
    let owners = arrivals.iter().filter(|(_, arrival)| matches!(arrival, Arrival::Job(job) if job.pod.0["metadata"]["namespace"] == "lab")).count();
    arrivals.sort_by_key(|(at, _)| *at);
    let (mut arrivals, random) = (arrivals.into_iter().peekable(), fastrand::Rng::with_seed(seed));
    let (queue, usage, waiting, running, outcome) = Default::default();
    let now = START - 3 * DAY;
    let mut world = Simulation {
        cluster,
        order,
        queue,
        usage,
        arrivals: 0,
        now,
        random,
        waiting,
        running,
        owners_on_time: 0,
        outcome,
    };
    while world.now < END {
        world.cluster.advance(world.now);
        world.finish(world.now);
        while let Some((_, arrival)) = arrivals.next_if(|(at, _)| *at <= world.now) {
            world.arrive(arrival)?;
        }
        world.schedule()?;
        let turns = [
            world.evict(),
            world.next_release(),
            world.cluster.plans.for_later().map(|plan| plan.start).filter(|&start| start > world.now).min(),
            world.running.keys().next().map(|(at, _)| *at),
            arrivals.peek().map(|(at, _)| *at),
        ];
        let next = turns.into_iter().flatten().fold(END, Time::min);
        world.outcome.stranded += hours(world.stranded_gpus(), next - world.now);
        world.now = next;
    }
    world.finish(Time::MAX);
    Ok(Outcome {
        late: 100.0 * (owners - world.owners_on_time) as f64 / owners.max(1) as f64,
        ..world.outcome
    })
}

fn hours(amount: i64, seconds: Seconds) -> f64 {
    (amount * seconds) as f64 / HOUR as f64
}

impl Simulation {
    fn arrive(&mut self, arrival: Arrival) -> anyhow::Result<()> {
        match arrival {
            Arrival::Booking(object) => {
                let reservation = Arc::new(Reservation::parse(&from_value(object)?, self.now)?);
                // The owners of one that cannot be booked never start.
                let booking = booking::book(&self.cluster, &reservation, None, self.now).ok().map(Arc::new);
                self.cluster.set_reservation(
                    &reservation.name.clone(),
                    Some(ReservationInfo { reservation, booking }),
                    self.now,
                );
            }
            Arrival::Job(Job { pod, runs_for }) => {
                let stored = json!({"metadata": {"uid": pod.0["metadata"]["name"], "creationTimestamp": time::show(self.now)}});
                let mut object: PodObject = from_value(pod.with(stored).0)?;
                let (user, queue, usage, fail_closed) = &Default::default();
                let request = Request { user, second_pass: false, queue, usage, fail_closed, now: self.now };
                admit(&self.cluster, &mut object, &request).map_err(|refused| anyhow!(refused.invalid))?;
                self.enqueue(self.cluster.parse_pod(&object), runs_for);
            }
        }
        Ok(())
    }

    fn scene(&mut self) -> Scene<'_> {
        let now = Now { wall: self.now, ..Now::default() };
        Scene {
            queue: &mut self.queue,
            cluster: &mut self.cluster,
            usage: &mut self.usage,
            is_settled: true,
            now,
        }
    }

    fn enqueue(&mut self, mut pod: Pod, runs_for: Seconds) {
        self.arrivals += 1;
        let constraints = pod.constraints_mut();
        (constraints.arrival, constraints.ours) = (Some(self.arrivals), true);
        let pod = Arc::new(pod);
        if self.order == Order::Queue {
            self.scene().update(&pod, None);
        }
        self.waiting.push((pod, runs_for));
    }

    /// The pod as it is on the node where it starts now, if it does.
    fn place(&mut self, pod: &Arc<Pod>) -> Option<Pod> {
        if self.order == Order::Queue {
            return Some(Pod::clone(&self.cluster.plans.turn_of(&pod.uid)?.pod));
        }
        let mut node_infos: Vec<_> =
            self.cluster.node_infos().filter(|node_info| node_info.lacks(pod).is_none()).collect();
        self.random.shuffle(&mut node_infos);
        node_infos.sort_by_key(|node_info| node_info.used().get(CPU));
        node_infos.first()?;
        let pre_filter = PreFilterState::with(&self.cluster, pod, self.now, Pools::Ignored).ok()?;
        node_infos.iter().find_map(|node_info| {
            Some(pre_filter.fit(node_info).ok()?.on(&self.cluster, &node_info.node.name, self.now))
        })
    }

    fn schedule(&mut self) -> anyhow::Result<()> {
        self.scene().pass();
        while self.queue.is_unfinished() {
            self.scene().pass();
        }
        self.queue.take_woken();
        for (pod, runs_for) in std::mem::take(&mut self.waiting) {
            let (placed, waited) = (self.place(&pod), self.now - pod.created);
            if placed.is_none() && waited < PATIENCE {
                self.waiting.push((pod, runs_for));
                continue;
            }
            self.scene().remove(&pod.uid);
            if pod.amounts.get(NVIDIA) == 8 {
                self.outcome.large_waits.push(hours(1, waited));
            }
            if let Some(placed) = placed {
                self.owners_on_time += usize::from(placed.inside.is_some() && waited <= MINUTE);
                self.start(placed, self.now + runs_for, runs_for);
            }
        }
        ensure!(
            self.cluster.node_infos().all(|node_info| node_info.node.allocatable.covers(node_info.used())),
            "a node is overfull"
        );
        Ok(())
    }

    fn start(&mut self, pod: Pod, until: Time, runs_for: Seconds) {
        let pod = Arc::new(pod);
        let pod_info = PodInfo { pod: pod.clone(), state: PodState::Bound };
        self.cluster.set_pod(&pod.node.clone().unwrap_or_default(), &pod.uid, Some(pod_info));
        self.running.insert((until, pod.uid.clone()), (pod, runs_for));
    }

    /// Takes away the pods that are gone by then. An evicted outsider starts again from nothing.
    fn finish(&mut self, by: Time) {
        for ((end, uid), (pod, runs_for)) in
            Vec::from_iter(self.running.extract_if(.., |(end, _), _| *end <= by))
        {
            self.cluster.set_pod(&pod.node.clone().unwrap_or_default(), &uid, None);
            let (seconds, gpus) = (end.min(END) - pod.bound.unwrap_or(end), pod.amounts.get(NVIDIA));
            if pod.deletion_timestamp.is_some() && pod.inside.is_none() {
                self.outcome.evictions += 1.0;
                let again = Pod {
                    node: None,
                    bound: None,
                    started: None,
                    deletion_timestamp: None,
                    created: end,
                    ..Pod::clone(&pod)
                };
                self.enqueue(again, runs_for);
            } else if gpus > 0 {
                self.outcome.gpu_hours += hours(gpus, seconds);
            } else {
                self.outcome.core_hours += hours(pod.amounts.get(CPU), seconds) / 1000.0;
            }
        }
    }

    /// Carries out the evictions that are due, and says when the next is.
    fn evict(&mut self) -> Option<Time> {
        let plan = self.cluster.node_infos().flat_map(|node_info| {
            evictions::foresee(&self.cluster, node_info, self.now, &PdbProtected::new())
        });
        let (due, later): (Vec<_>, Vec<_>) = plan.partition(|eviction| eviction.at <= self.now);
        for victim in due.into_iter().map(|eviction| eviction.pod) {
            let by = self.now + self.cluster.eviction_grace(&victim);
            let found = self.running.extract_if(.., |(end, uid), _| *uid == victim.uid && *end > by).next();
            if let Some((_, (_, runs_for))) = found {
                self.start(Pod { deletion_timestamp: Some(by), ..Pod::clone(&victim) }, by, runs_for);
            }
        }
        later.iter().map(|eviction| eviction.at).min()
    }

    fn next_release(&self) -> Option<Time> {
        self.cluster.held_nodes().map(|node_info| node_info.moments(self.now).valid_until).min()
    }

    /// Gives each waiting pod, once, the idle GPUs of a node that would have room without its CPU pods.
    fn stranded_gpus(&self) -> i64 {
        let (mut counted, mut stranded) = (BTreeSet::new(), 0);
        for node_info in self.cluster.node_infos().filter(|node_info| node_info.used().get(NVIDIA) < 8) {
            let mut cleared: NodeInfo = node_info.without(|pod| !pod.amounts.has(NVIDIA));
            for (pod, _) in self.waiting.iter().filter(|(pod, _)| pod.amounts.has(NVIDIA)) {
                if cleared.lacks(pod).is_none() && node_info.lacks(pod).is_some() && counted.insert(&pod.uid)
                {
                    cleared.set_pod(&pod.uid, Some(PodInfo { pod: pod.clone(), state: PodState::Bound }));
                    stranded += pod.amounts.get(NVIDIA);
                }
            }
        }
        stranded
    }
}
