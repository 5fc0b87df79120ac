//! A whole cluster in memory, whose clock jumps from one event to the next.
//!
//! The real [`Cache`] decides, through the entry points that the watches, the webhooks, the extender and the
//! controllers use. Small models play the rest: the API server, the scheduler, the Job controller and the
//! kubelets. Every write reaches the cache at once.
//!
//! A scenario is a list of timed [`Step`]s. All times here are seconds from the start, unless they are in an object.

mod api_server;
mod controllers;
mod devices;
pub mod history;
mod jobs;
mod kubelet;
mod leader;
pub mod offline;
pub mod outcome;
mod reservations;
mod scheduler;
pub mod script;
mod webhooks;

use std::collections::{BTreeMap, VecDeque};

use self::api_server::ApiServer;
use self::devices::Devices;
use self::history::{Entry, History};
use self::jobs::RunningJob;
use self::outcome::Outcome;
use self::reservations::StoredReservation;
use self::scheduler::Scheduler;
use self::script::Step;
use crate::cache::Cache;
use crate::cache::tick::PlannedStart;
use crate::model::settings::Settings;
use crate::parse::Name;
use crate::parse::time::{MINUTE, NEVER, Seconds, Time};

pub struct Simulation {
    start: Time,
    now: Time,
    settings: Settings,
    /// What is to happen, by its time. Events of one second keep the order in which they were added.
    agenda: BTreeMap<Time, VecDeque<Event>>,
    next_tick: Time,
    cache: Cache,
    next_eviction: Option<Time>,
    api: ApiServer,
    scheduler: Scheduler,
    devices: Devices,
    jobs: BTreeMap<Name, RunningJob>,
    reservations: BTreeMap<Name, StoredReservation>,
    crashes_during_next_move: bool,
    /// The plans that the leader last published.
    plans: Vec<PlannedStart>,
    explains_waits: bool,
    outcome: Outcome,
    history: History,
}

enum Event {
    Step(Box<Step>),
    Kubelet(kubelet::Event),
    Job(jobs::Event),
    /// The scheduler's back-off for this pod is over.
    Retry(Name),
    /// The user deletes this pod or its Job, if the pod still waits.
    Withdraw(Name),
    /// Nothing happens, but every part looks at the clock.
    Alarm,
}

/// The chart's defaults.
pub fn default_settings() -> Settings {
    Settings {
        scheduler: "gres-scheduler".into(),
        exempt_namespaces: vec!["kube-system".into()],
        max_grace: 10 * MINUTE,
        repair_delay: 2 * MINUTE,
        ..Settings::default()
    }
}

impl Simulation {
    /// An empty cluster at the Unix time `start`.
    pub fn new(settings: Settings, start: Time) -> Self {
        let mut cache = offline::leader(settings.clone(), start);
        cache.update_usage();
        Self {
            start,
            now: start,
            settings,
            agenda: BTreeMap::new(),
            next_tick: NEVER,
            cache,
            next_eviction: None,
            api: ApiServer::default(),
            scheduler: Scheduler::default(),
            devices: Devices::default(),
            jobs: BTreeMap::new(),
            reservations: BTreeMap::new(),
            crashes_during_next_move: false,
            plans: Vec::new(),
            explains_waits: true,
            outcome: Outcome::default(),
            history: History::default(),
        }
    }

    /// Keeps every change from now on, for [`Self::take_history`].
    pub fn recording(mut self) -> Self {
        self.history.begin();
        self
    }

    /// Does not work out why each pod waits. No decision depends on that, and in a long queue it is much work.
    pub fn without_reasons(mut self) -> Self {
        self.explains_waits = false;
        self
    }

    /// Adds a step. A step whose time has passed is taken at once, when the simulation next runs.
    pub fn at(&mut self, second: Seconds, step: impl Into<Step>) -> &mut Self {
        self.schedule(self.start + second, Event::Step(Box::new(step.into())));
        self
    }

    /// Plays everything up to and including this second. It can be called again with a later second.
    pub fn run_until(&mut self, second: Seconds) -> &Outcome {
        let end = self.start.saturating_add(second);
        while self.next_time() <= end && self.next_time() != NEVER {
            self.now = self.next_time();
            self.play_second();
        }
        &self.outcome
    }

    /// The next second at which anything may happen, if there is one.
    pub fn next_second(&self) -> Option<Seconds> {
        let next = self.next_time();
        (next != NEVER).then(|| next - self.start)
    }

    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// The leader's cache, as of the last second that was played.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn take_history(&mut self) -> Vec<Entry> {
        self.history.take()
    }

    fn next_time(&self) -> Time {
        self.agenda.keys().next().map_or(self.next_tick, |&time| time.min(self.next_tick))
    }

    fn second(&self) -> Seconds {
        self.now - self.start
    }

    fn schedule(&mut self, time: Time, event: Event) {
        self.agenda.entry(time.max(self.now)).or_default().push_back(event);
    }

    fn play_second(&mut self) {
        let writes_before = self.api.writes;
        self.outcome.seconds_played += 1;
        offline::set_time(&mut self.cache, self.now);
        self.cache.advance();
        self.cache.update_usage();
        self.play_events();
        self.book_reservations();
        self.place_pods();
        self.run_controllers();
        self.place_pods();
        while self.play_events() {
            self.place_pods();
        }
        self.publish_plans();
        self.next_tick = self.cache.next_event().min(self.next_eviction.unwrap_or(NEVER));
        // The controllers run once a second, so they may see a change only in the second after it.
        let has_changed = self.api.writes != writes_before;
        if has_changed || (self.explains_waits && self.cache.has_pods_to_notify()) {
            self.next_tick = self.now + 1;
        }
    }

    /// Plays the events that are due, and says whether there were any.
    fn play_events(&mut self) -> bool {
        let mut has_played = false;
        while let Some(events) = self.agenda.remove(&self.now) {
            has_played = true;
            for event in events {
                match event {
                    Event::Step(step) => self.take_step(*step),
                    Event::Kubelet(event) => self.play_kubelet(event),
                    Event::Job(event) => self.play_job(event),
                    Event::Retry(pod) => self.scheduler.activate(&pod),
                    Event::Withdraw(pod) => self.withdraw(&pod),
                    Event::Alarm => {}
                }
            }
        }
        has_played
    }

    fn take_step(&mut self, step: Step) {
        match step {
            Step::Apply(object) => self.apply(object),
            Step::Submit(work) => self.submit(&work),
            Step::SubmitJob(job) => self.start_job(job),
            Step::DeletePod(pod) => self.delete_pod(&pod, NEVER),
            Step::DeleteUnfinished(pod) => self.delete_unfinished(&pod),
            Step::DeleteJob(job) => self.delete_job(&job),
            Step::DeleteReservation(key) => self.delete_reservation(&key),
            Step::DeletePolicy(name) => self.delete("GresPolicy", &name, Cache::remove_policy),
            Step::DeleteQuota(name) => self.delete("GpuQuota", &name, Cache::remove_quota),
            Step::FailPod(pod) => self.fail_pod(&pod),
            Step::AddVolume(volume) => self.add_volume(volume),
            Step::BreakNode(node) => self.break_node(&node),
            Step::MendNode(node) => self.mend_node(&node),
            Step::CrashDuringNextMove => self.crashes_during_next_move = true,
            Step::ChangeLeader(handover) => self.change_leader(handover),
        }
    }

    /// Lets the queue and the scheduler answer each other until neither has anything more to do.
    fn place_pods(&mut self) {
        loop {
            self.wake_pods();
            if !self.store_moves() && !self.run_scheduler() {
                return;
            }
        }
    }
}
