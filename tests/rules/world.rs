//! A cluster in memory, with a clock that the test moves.

use std::collections::HashMap;
use std::sync::Arc;

use gres_operator::admission::pod::admit;
use gres_operator::admission::request::Pass;
use gres_operator::api::objects::PodObject;
use gres_operator::api::{GpuBooking, GpuReservation, keys};
use gres_operator::cache::Cache;
use gres_operator::cache::approval::Run;
use gres_operator::model::labels::Labels;
use gres_operator::model::pod::Pod;
use gres_operator::model::pod::submitter::Submitter;
use gres_operator::model::policy::Policy;
use gres_operator::model::reservation::Reservation;
use gres_operator::model::reservation::assignment::Assignment;
use gres_operator::model::settings::Settings;
use gres_operator::parse::Name;
use gres_operator::parse::time::{self, Seconds, Time};
use gres_operator::reservation::booking::{self, Booked};
use gres_operator::reservation::unmet::with_earliest_start;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::scheduling::evictions::{self, Eviction};
use gres_operator::scheduling::fit::PreFilterState;
use gres_operator::scheduling::fit::placement::Placement;
use gres_operator::simulation::offline;
use serde_json::{Value, from_value, json};

/// Monday 2027-01-04, 08:00 UTC.
pub const START: Time = 1_799_049_600;

pub struct World {
    pub cache: Cache,
    pub now: Time,
    /// The GpuBookings as the API server has them, by `NAMESPACE/NAME`.
    pub bookings: HashMap<String, GpuBooking>,
}

/// A pod of the namespace that reservations admit by default.
pub fn owner(name: &str, reservation: &str) -> Object {
    build::pod("lab", name).inside(reservation)
}

pub fn outsider(name: &str) -> Object {
    build::pod("other", name)
}

pub fn at(offset: Seconds) -> String {
    time::show(START + offset)
}

impl World {
    pub fn new(nodes: impl IntoIterator<Item = Object>) -> Self {
        let settings = Settings {
            scheduler: "gres-scheduler".into(),
            adopt_schedulers: vec!["hub".into()],
            exempt_namespaces: vec!["kube-system".into()],
            max_grace: 600,
            repair_delay: 120,
            hides_unrequested_gpus: true,
        };
        let mut world =
            Self { cache: offline::leader(settings, START), now: START, bookings: HashMap::new() };
        for name in ["lab", "other"] {
            world.cache.set_namespace(name.into(), Some(Labels::default()));
        }
        nodes.into_iter().for_each(|node| world.node(node));
        world.cache.update_usage();
        world
    }

    /// Nodes `n1`, `n2`... with so many A100s.
    pub fn with_gpus(counts: &[i64]) -> Self {
        Self::new(counts.iter().zip(1..).map(|(&gpus, index)| {
            let name = format!("n{index}");
            build::gpu_node(&name, gpus, "A100").label("kubernetes.io/hostname", &name)
        }))
    }

    pub fn node(&mut self, node: Object) {
        self.cache.apply_node(&from_value(node.0).unwrap());
    }

    pub fn policy(&mut self, name: &str, spec: Value) {
        let object = from_value(build::policy(name, spec)).unwrap();
        Policy::parse(&object, self.now).unwrap();
        self.cache.apply_policy(&object);
    }

    pub fn tiered(&mut self, name: &str, spec: Value) {
        self.cache.apply_tiered(&from_value(build::tiered(name, spec)).unwrap());
    }

    pub fn parse(&self, name: &str, spec: Value) -> Result<Reservation, String> {
        let old = self.cache.cluster().reservation(name).map(|entry| &entry.reservation);
        let created = time::show(old.map_or(self.now, |old| old.created));
        let object = Object(build::reservation(name, json!({"duration": "1h", "access": {"namespaces": ["lab"]}})))
            .spec(spec)
            .with(json!({"metadata": {"uid": name, "creationTimestamp": created, "generation": old.map_or(1, |old| old.generation + 1)}}));
        Reservation::parse(&from_value::<GpuReservation>(object.0).unwrap(), self.now)
            .map_err(|invalid| invalid.to_string())
    }

    /// Books or edits, for an hour and for `lab` unless the spec says otherwise. Returns the GPUs
    /// on each node, as `n1=4 n2=2`.
    pub fn book(&mut self, name: &str, spec: Value) -> Result<String, String> {
        let (reservation, cluster) = (self.parse(name, spec)?, self.cache.cluster());
        let previous = cluster.reservation(name).and_then(|entry| entry.assignment.as_deref());
        let booked = booking::book(cluster, &reservation, previous, self.now)
            .map_err(|unmet| with_earliest_start(cluster, &reservation, unmet, self.now).message)?;
        self.assign(Arc::new(reservation), booked);
        Ok(layout(self.assignment(name)))
    }

    /// Takes what a search has found, with every move stored at once.
    pub fn assign(&mut self, reservation: Arc<Reservation>, booked: Booked) {
        self.cache.assign(reservation, booked);
        self.store_moves();
    }

    pub fn store_moves(&mut self) {
        for name in Vec::from_iter(self.cache.cluster().moving().cloned()) {
            self.cache.note_moves_stored(&name);
        }
    }

    /// What `kubectl apply` says of a GpuReservation: its warnings, or its refusal.
    pub fn judge(&mut self, name: &str, spec: Value) -> Result<Vec<String>, String> {
        let reservation = Arc::new(self.parse(name, spec)?);
        let judgement = self.cache.case_of(reservation, None).judge().judgement;
        judgement.for_reservation().map_err(|invalid| invalid.to_string())
    }

    pub fn assignment(&self, name: &str) -> &Assignment {
        self.cache.cluster().reservation(name).unwrap().assignment.as_ref().unwrap()
    }

    /// The pod as the webhook leaves it.
    pub fn admit(&self, pod: &Object) -> Result<Object, String> {
        self.admit_as("alice", pod)
    }

    pub fn admit_as(&self, user: &str, pod: &Object) -> Result<Object, String> {
        let before: PodObject = from_value(pod.0.clone()).unwrap();
        let mut after = before.clone();
        let user = Submitter {
            username: user.into(),
            groups: vec![format!("friends-of-{user}").into()],
            ..Submitter::default()
        };
        let admitted =
            admit(self.cache.cluster(), &mut after, &self.cache.admission_request(&user, Pass::First));
        if admitted.map_err(|refused| refused.invalid.to_string())?.needs_stamp {
            after.annotate(
                keys::ADMISSION,
                format!("{}.signature", pod.0["metadata"]["name"].as_str().unwrap()),
            );
        }
        let mut pod = pod.clone();
        json_patch::patch(&mut pod.0, &json_patch::diff(&json!(before), &json!(after))).unwrap();
        Ok(pod)
    }

    /// What admission tells the user, beside its changes.
    pub fn warnings(&self, pod: &Object) -> Vec<String> {
        let (mut object, user) = (from_value(pod.0.clone()).unwrap(), Submitter::default());
        admit(self.cache.cluster(), &mut object, &self.cache.admission_request(&user, Pass::First))
            .unwrap()
            .warnings
    }

    /// The names of the waiting pods that would be handed to the scheduler now.
    pub fn woken(&mut self) -> Vec<String> {
        let pods = self.cache.pods_to_wake();
        pods.iter().map(|pod| pod.name.to_string()).collect()
    }

    /// The names of the pods that would be evicted now for waiting pods.
    pub fn victims(&mut self) -> Vec<String> {
        self.skip(1);
        self.cache.tick().evictions.iter().map(|eviction| eviction.pod.name.to_string()).collect()
    }

    /// Admits and stores a pod, without a node.
    pub fn create(&mut self, pod: &Object) -> Result<Object, String> {
        self.create_as("alice", pod)
    }

    pub fn create_as(&mut self, user: &str, pod: &Object) -> Result<Object, String> {
        let pod = self.admit_as(user, pod)?.with(json!({"metadata": {"uid": pod.0["metadata"]["name"], "creationTimestamp": time::show(self.now)}}));
        self.store(&pod);
        Ok(pod)
    }

    pub fn store(&mut self, pod: &Object) {
        self.cache.apply_pod(&from_value(pod.0.clone()).unwrap());
    }

    pub fn fit(&self, pod: &Object, node: &str) -> Result<Placement, String> {
        let cluster = self.cache.cluster();
        let pod = Arc::new(cluster.parse_unplaced_pod(&from_value(pod.0.clone()).unwrap()));
        let placement = PreFilterState::new(cluster, self.cache.usage(), &pod, self.now)
            .and_then(|pre_filter| pre_filter.fit_named(node));
        placement.map_err(|refusal| refusal.to_string())
    }

    /// Takes a pod through the pod webhook and the binding webhook. Returns the reservation that it runs in.
    pub fn run(&mut self, pod: Object, node: &str) -> Result<Option<Name>, String> {
        self.cache.order_queue();
        let pod = self.create(&pod)?;
        let placement =
            self.fit(&pod, node).inspect_err(|_| self.remove(pod.0["metadata"]["name"].as_str().unwrap()))?;
        self.bind(pod, node, &placement);
        Ok(placement.inside)
    }

    /// Creates a pod, and returns the cache's record of it.
    pub fn create_record(&mut self, pod: Object) -> Arc<Pod> {
        let pod = self.create(&pod).unwrap();
        self.cache.pod(pod.0["metadata"]["uid"].as_str().unwrap()).unwrap().clone()
    }

    /// Creates a pod and has its binding approved, but never written.
    pub fn approve(&mut self, pod: Object, node: &str) -> Result<(), String> {
        let pod = self.create_record(pod);
        self.cache
            .approve_binding(pod, &node.into(), Run::Real)
            .map(drop)
            .map_err(|denial| format!("{denial:?}"))
    }

    pub fn bind(&mut self, pod: Object, node: &str, placement: &Placement) -> Object {
        let annotations = placement.annotations(self.cache.cluster(), node);
        let pod = annotations.iter().fold(pod, |pod, (key, value)| pod.key(key, value));
        let bound =
            json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": time::show(self.now)});
        let status = json!({"startTime": time::show(self.now), "conditions": [bound]});
        let pod = pod.with(json!({"spec": {"nodeName": node}, "status": status}));
        self.store(&pod);
        pod
    }

    /// Moves the clock, while none of the operator's timers fires.
    pub fn skip(&mut self, seconds: Seconds) {
        self.now += seconds;
        offline::set_time(&mut self.cache, self.now);
    }

    pub fn wait(&mut self, seconds: Seconds) {
        self.skip(seconds);
        self.cache.advance();
        self.cache.update_usage();
        self.cache.write_off_overdue();
    }

    pub fn remove(&mut self, pod: &str) {
        self.cache.remove_pod(&pod.into());
    }

    /// The evictions that are foreseen on a node, by the pod's name.
    pub fn evictions(&self, node: &str) -> Vec<Eviction> {
        let cluster = self.cache.cluster();
        let mut plan = evictions::foresee(
            cluster,
            cluster.node_info(node).unwrap(),
            self.now,
            self.cache.pdb_protected(),
        );
        plan.sort_by_key(|eviction| eviction.pod.name.clone());
        plan
    }
}

pub fn layout(assignment: &Assignment) -> String {
    let gpus = gres_operator::model::gpu::gpu_count;
    assignment
        .allocations
        .iter()
        .map(|allocation| format!("{}={}", allocation.node, gpus(&allocation.amounts)))
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
pub fn refused<T: std::fmt::Debug>(result: Result<T, String>, cause: &str) {
    match result {
        Err(message) => assert!(message.contains(cause), "{message:?} does not mention {cause:?}"),
        Ok(value) => panic!("expected a refusal that mentions {cause:?}, but got {value:?}"),
    }
}

pub fn limits(pod: &Object, container: usize) -> Value {
    pod.0["spec"]["containers"][container]["resources"]["limits"].clone()
}

pub fn annotation<'a>(pod: &'a Object, key: &str) -> &'a str {
    pod.0["metadata"]["annotations"][key].as_str().unwrap_or_default()
}
