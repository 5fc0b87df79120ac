//! Does random things to the cluster, ten a second. Any of them may be refused.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use gres_operator::api::{GpuReservation, GresPolicy};
use gres_operator::sandbox::Sandbox;
use gres_operator::sandbox::build::Object;
use gres_operator::sandbox::query::eventually;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::resource::v1::ResourceSlice;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use crate::people::{self, Booking, People};
use crate::{PATIENCE, careless, checker, world};

const TICKS_A_SECOND: u64 = 10;
/// Beyond so many, the oldest is deleted.
const MOST_PODS: usize = 400;
const MOST_RESERVATIONS: usize = 12;
const MOST_BOOKINGS: usize = 5;

const DOWN: &str = "sandbox.gres.dev/down";
const DEVICE_PLUGIN_DOWN: &str = "sandbox.gres.dev/device-plugin-down";
const BOOT: &str = "sandbox.gres.dev/boot";

pub struct Chaos<'a> {
    sandbox: &'a Sandbox,
    people: People,
    random: Rng,
    tick: u64,
    /// Namespace and name.
    pods: VecDeque<(String, String)>,
    reservations: VecDeque<String>,
    bookings: VecDeque<Booking>,
    /// The nodes that are broken, each with whether it will have rebooted when it is mended.
    broken: VecDeque<(usize, bool)>,
}

impl<'a> Chaos<'a> {
    pub async fn new(sandbox: &'a Sandbox, seed: u64) -> Self {
        Self {
            sandbox,
            people: People::new(sandbox).await,
            random: Rng::with_seed(seed),
            tick: 0,
            pods: VecDeque::new(),
            reservations: VecDeque::new(),
            bookings: VecDeque::new(),
            broken: VecDeque::new(),
        }
    }

    pub async fn run(&mut self, seconds: u64) {
        let mut clock = tokio::time::interval(Duration::from_millis(1000 / TICKS_A_SECOND));
        for _ in 0..seconds * TICKS_A_SECOND {
            clock.tick().await;
            self.tick += 1;
            match self.tick % (60 * TICKS_A_SECOND) {
                0 => eprintln!("minute {}", self.tick / (60 * TICKS_A_SECOND)),
                tick if tick % 150 == 1 => self.top_up().await,
                _ => self.act().await,
            }
        }
    }

    /// Mends the nodes, and gives the pods that wait time to be placed, or to be found stuck.
    pub async fn calm_down(&mut self) {
        while !self.broken.is_empty() {
            self.mend_node().await;
        }
        tokio::time::sleep(Duration::from_secs_f64(checker::Tolerances::SOAK.longest_wait + 10.0)).await;
    }

    async fn act(&mut self) {
        let name = format!("x{}", self.tick);
        match self.random.u8(..100) {
            _ if self.tick < 5 => self.book(name).await,
            _ if self.tick < 8 => self.book_as_user(name).await,
            ..38 => self.submit(name, false).await,
            38..42 => self.submit_as_user(name).await,
            42..50 => self.submit(name, true).await,
            50..53 if !self.pods.is_empty() => {
                let index = self.random.usize(self.pods.len().saturating_sub(60)..self.pods.len());
                self.delete_pod(index).await;
            }
            53 | 54 => self.book(name).await,
            55 | 56 => {
                let (name, patch) =
                    (self.any_reservation().unwrap_or_default(), Patch::Merge(world::edit(&mut self.random)));
                _ = self.reservations_api().patch(&name, &PatchParams::default(), &patch).await;
            }
            57 if self.random.u8(..3) == 0 => {
                let name = self.any_reservation().unwrap_or_default();
                _ = self.reservations_api().delete(&name, &DeleteParams::default()).await;
            }
            58 if self.broken.len() < 2 => self.break_node().await,
            58 | 59 => self.mend_node().await,
            60 => self.race(name).await,
            61 | 62 => {
                let members = world::gang(&mut self.random, &name);
                self.submit_all(members).await;
            }
            63 | 64 => {
                let pods = careless::workload(&mut self.random, &name);
                self.submit_all(pods).await;
            }
            65..68 => self.book_as_user(name).await,
            68..73 => self.use_booking(name).await,
            _ => {}
        }
    }

    fn reservations_api(&self) -> Api<GpuReservation> {
        Api::all(self.sandbox.client.clone())
    }

    fn any_reservation(&mut self) -> Option<String> {
        self.random.choice(self.reservations.iter().rev().take(8)).cloned()
    }

    async fn book(&mut self, name: String) {
        _ = self.sandbox.create(world::reservation(&mut self.random, &name)).await;
        self.reservations.push_back(name);
        if self.reservations.len() > MOST_RESERVATIONS {
            let oldest = self.reservations.pop_front().unwrap();
            _ = self.reservations_api().delete(&oldest, &DeleteParams::default()).await;
        }
    }

    async fn book_as_user(&mut self, name: String) {
        self.bookings.extend(self.people.book(&mut self.random, name).await);
        if self.bookings.len() > MOST_BOOKINGS {
            let oldest = self.bookings.pop_front().unwrap();
            self.people.cancel(&mut self.random, &oldest).await;
        }
    }

    /// Someone edits a GpuBooking, cancels it, or sends it a pod.
    async fn use_booking(&mut self, name: String) {
        let Some(booking) = self.random.choice(&self.bookings).cloned() else { return };
        match self.random.u8(..12) {
            0 => self.people.cancel(&mut self.random, &booking).await,
            1..4 => self.people.edit(&mut self.random, &booking).await,
            _ => {
                let owner = people::owner(&mut self.random, &name, &booking);
                self.submit_all(vec![owner]).await;
            }
        }
    }

    async fn submit_as_user(&mut self, name: String) {
        let pod = people::capped_pod(&mut self.random, &name);
        self.people.submit(&mut self.random, pod).await;
        self.remember(people::CAPPED.into(), name).await;
    }

    /// A forced pod takes a random node past our scheduler: it names the node, or we bind it.
    async fn submit(&mut self, name: String, is_forced: bool) {
        let reservation = self.any_reservation();
        let pod = world::pod(&mut self.random, &name, reservation.as_deref(), !is_forced);
        let (namespace, node) = (
            pod.0["metadata"]["namespace"].as_str().unwrap().to_owned(),
            format!("n{}", self.random.usize(..world::GPU_NODES)),
        );
        if !is_forced {
            _ = self.sandbox.create(pod).await;
        } else if self.random.u8(..4) == 0 {
            _ = self.sandbox.create(pod.spec(json!({"nodeName": node})).label("forced", "true")).await;
        } else {
            _ = self
                .sandbox
                .create(pod.spec(json!({"schedulerName": "another"})).label("forced", "true"))
                .await;
            let api = Api::<Pod>::namespaced(self.sandbox.client.clone(), &namespace);
            // As for a scheduler in guardedSchedulerUsers, a key of ours makes it fail in an outage.
            let metadata = json!({"name": name, "annotations": {"gres.dev/alloc-tres": ""}});
            let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": node}});
            if api
                .create_subresource::<_, Value>("binding", &name, &PostParams::default(), &binding)
                .await
                .is_err()
            {
                _ = api.delete(&name, &DeleteParams::default()).await;
            }
        }
        self.remember(namespace, name).await;
    }

    async fn submit_all(&mut self, pods: Vec<Object>) {
        for pod in pods {
            let [namespace, name] =
                ["namespace", "name"].map(|key| pod.0["metadata"][key].as_str().unwrap().to_owned());
            _ = self.sandbox.create(pod).await;
            self.remember(namespace, name).await;
        }
    }

    /// Pods of both schedulers want the same node at once.
    async fn race(&mut self, name: String) {
        let node = format!("n{}", self.random.usize(..world::GPU_NODES));
        let rivals =
            Vec::from_iter((0..4).map(|index| (["ordinary", "other"][index % 2], format!("{name}-{index}"))));
        _ = self
            .sandbox
            .create_all(rivals.iter().map(|(namespace, name)| world::rival(namespace, name, &node)))
            .await;
        for (namespace, name) in rivals {
            self.remember(namespace.into(), name).await;
        }
    }

    async fn remember(&mut self, namespace: String, name: String) {
        self.pods.push_back((namespace, name));
        if self.pods.len() > MOST_PODS {
            self.delete_pod(0).await;
        }
    }

    async fn delete_pod(&mut self, index: usize) {
        let (namespace, name) = self.pods.remove(index).unwrap();
        _ = Api::<Pod>::namespaced(self.sandbox.client.clone(), &namespace)
            .delete(&name, &DeleteParams::default())
            .await;
    }

    /// Two GPU-seconds a second, which is less than the pods in `grant` ask for.
    async fn top_up(&self) {
        let patch = json!({"spec": {"pods": {"limits": {"grpTresMins": {"gpu": 2 + self.tick / (30 * TICKS_A_SECOND)}}}}});
        _ = Api::<GresPolicy>::all(self.sandbox.client.clone())
            .patch("grant", &PatchParams::default(), &Patch::Merge(patch))
            .await;
    }

    /// The node is cordoned, loses its device plugin or its DRA driver, dies or reboots.
    async fn break_node(&mut self) {
        let (index, fault) = (self.random.usize(..world::GPU_NODES), self.random.u8(..4));
        self.broken.push_back((index, fault == 3));
        let labels = json!({DEVICE_PLUGIN_DOWN: (fault == 1).to_string(), DOWN: (fault >= 2).to_string()});
        self.set_node(index, labels, fault == 0).await;
        if let (1 | 3, Some(slice)) = (fault, world::slice(index)) {
            let name = slice.0["metadata"]["name"].as_str().unwrap();
            _ = Api::<ResourceSlice>::all(self.sandbox.client.clone())
                .delete(name, &DeleteParams::default())
                .await;
        }
    }

    async fn mend_node(&mut self) {
        if let Some((index, has_rebooted)) = self.broken.pop_front() {
            let mut labels = json!({DEVICE_PLUGIN_DOWN: null, DOWN: null});
            if has_rebooted {
                labels[BOOT] = self.tick.to_string().into();
            }
            self.set_node(index, labels, false).await;
            if let Some(slice) = world::slice(index) {
                let is_there = async || {
                    let error = self.sandbox.create(slice.clone()).await.err();
                    Ok(error.is_none_or(|error| error.to_string().contains("already exists")).then_some(()))
                };
                eventually("the slice is back", PATIENCE, is_there).await.unwrap();
            }
        }
    }

    /// It tries again while the API server restarts.
    async fn set_node(&self, index: usize, labels: Value, is_cordoned: bool) {
        let patch =
            Patch::Merge(json!({"metadata": {"labels": labels}, "spec": {"unschedulable": is_cordoned}}));
        let (api, name) = (Api::<Node>::all(self.sandbox.client.clone()), format!("n{index}"));
        let set = async || Ok(api.patch(&name, &PatchParams::default(), &patch).await.ok());
        eventually("the node is changed", PATIENCE, set).await.unwrap();
    }
}
