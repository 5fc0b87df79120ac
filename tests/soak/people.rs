//! Users who are not administrators: they have a cap each, and book for themselves.

use fastrand::Rng;
use gres_operator::api::GpuBooking;
use gres_operator::parse::time;
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::Sandbox;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::eventually;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::{Value, json};

use crate::{PATIENCE, world};

const USERS: [&str; 3] = ["alice", "bob", "carol"];
/// In this namespace each user has a cap.
pub const CAPPED: &str = "people";
/// These namespaces may book, and a user's allowance spans both.
pub const BOOKERS: [&str; 2] = ["team", "crew"];

/// A GpuBooking that someone has asked for.
#[derive(Clone)]
pub struct Booking {
    pub namespace: &'static str,
    pub name: String,
}

/// Any of their requests may be refused.
pub struct People {
    clients: Vec<Client>,
}

pub async fn furnish(sandbox: &Sandbox) {
    let namespaces = [CAPPED, BOOKERS[0], BOOKERS[1]];
    sandbox.create_all(namespaces.map(build::namespace)).await.unwrap();
    sandbox.create_all(namespaces.map(editors)).await.unwrap();
    let limits = json!({"per": "User", "grpTres": {"gpu": 4}});
    let bookings = json!({"maxTres": {"gpu": 6}, "maxTresPerUser": {"gpu": 4}, "flags": ["Preempt"]});
    let policies = [
        build::policy("people", json!({"pods": {"namespaces": [CAPPED], "limits": limits}})),
        build::policy("bookers", json!({"pods": {"namespaces": BOOKERS, "bookings": bookings}})),
    ];
    sandbox.create_all(policies).await.unwrap();
    let may_book = async || {
        let question = ["auth", "can-i", "create", "gpubookings", "-n", BOOKERS[1], "--as", USERS[0]];
        Ok(sandbox.kubectl(&question, "").await?.success.then_some(()))
    };
    eventually("the users may book", PATIENCE, may_book).await.unwrap();
}

fn editors(namespace: &str) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"namespace": namespace, "name": "editors"},
        "roleRef": {"kind": "ClusterRole", "name": "edit"},
        "subjects": USERS.map(|user| json!({"kind": "User", "name": user})),
    })
}

impl People {
    pub async fn new(sandbox: &Sandbox) -> Self {
        let kubeconfig = Kubeconfig::read_from(sandbox.kubeconfig()).unwrap();
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
        let client_of = |user: &str| {
            let mut config = config.clone();
            config.auth_info.impersonate = Some(user.into());
            Client::try_from(config).unwrap()
        };
        Self { clients: USERS.map(client_of).into() }
    }

    fn anyone(&self, random: &mut Rng) -> Client {
        random.choice(&self.clients).unwrap().clone()
    }

    pub async fn submit(&self, random: &mut Rng, pod: Object) {
        let api = Api::<Pod>::namespaced(self.anyone(random), CAPPED);
        _ = api.create(&PostParams::default(), &pod.into_pod().unwrap()).await;
    }

    /// Returns the booking, if it was accepted.
    pub async fn book(&self, random: &mut Rng, name: String) -> Option<Booking> {
        let namespace = random.choice(BOOKERS).unwrap();
        let spec = json!({
            "startTime": time::show(now() + random.i64(0..10)),
            "duration": format!("{}s", random.u8(20..50)),
            "tres": {"gpu": random.u8(1..5)},
        });
        let object = serde_json::from_value(build::booking(namespace, &name, spec).0).unwrap();
        let api = Api::<GpuBooking>::namespaced(self.anyone(random), namespace);
        api.create(&PostParams::default(), &object).await.ok()?;
        Some(Booking { namespace, name })
    }

    /// It need not be its holder who edits it.
    pub async fn edit(&self, random: &mut Rng, booking: &Booking) {
        let api = Api::<GpuBooking>::namespaced(self.anyone(random), booking.namespace);
        _ = api.patch(&booking.name, &PatchParams::default(), &Patch::Merge(world::edit(random))).await;
    }

    pub async fn cancel(&self, random: &mut Rng, booking: &Booking) {
        let api = Api::<GpuBooking>::namespaced(self.anyone(random), booking.namespace);
        _ = api.delete(&booking.name, &DeleteParams::default()).await;
    }
}

pub fn capped_pod(random: &mut Rng, name: &str) -> Object {
    let gpus = random.choice([1, 2, 4]).unwrap();
    world::with_program(random, build::pod(CAPPED, name).gpus(gpus))
}

pub fn owner(random: &mut Rng, name: &str, booking: &Booking) -> Object {
    let pod = build::pod(booking.namespace, name).gpus(random.i64(1..3)).inside(&booking.name);
    world::with_program(random, pod.label("plain", "true"))
}
