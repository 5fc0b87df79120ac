//! How fast a waiting workload is judged, moves included, among 1,000 reservations on 1,500 nodes, in process.

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use gres_operator::model::labels::Labels;
use gres_operator::model::reservation::Reservation;
use gres_operator::model::reservation::assignment::ReservationInfo;
use gres_operator::parse::time::{self, DAY, HOUR};
use gres_operator::reservation::booking;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::{default_settings, offline};
use serde_json::{Value, from_value, json};

use super::leader::{Leader, NOW, add_running};
use super::member;
use crate::rounds::summary;

const NODES: usize = 1500;
const RESERVATIONS: usize = 1000;

/// The pods that fill every node which no reservation holds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Others {
    /// They end before the first reservation starts, so each can move.
    EndInTime,
    NeverEnd,
}

pub fn run(rounds: usize) -> anyhow::Result<()> {
    println!(
        "{RESERVATIONS} reservations hold all idle GPUs of {NODES} nodes; ms until a workload is judged:"
    );
    for others in [Others::EndInTime, Others::NeverEnd] {
        for (name, pods, gpus) in
            [("a pod of 1 GPU", 1, 1), ("a pod of 8 GPUs", 1, 8), ("a gang of 8 nodes", 8, 8)]
        {
            let times = (0..rounds).map(|round| judge(cluster(others, round as u64)?, others, pods, gpus));
            println!("  {others:?}, {name}: {}", summary(&times.collect::<anyhow::Result<Vec<_>>>()?));
        }
    }
    let times = (0..rounds).map(|round| book_held_nodes(cluster(Others::EndInTime, round as u64)?));
    println!(
        "  a reservation of 16 nodes that others must leave: {}",
        summary(&times.collect::<anyhow::Result<Vec<_>>>()?)
    );
    Ok(())
}

fn reservation(name: &str, spec: Value) -> anyhow::Result<Reservation> {
    let object = Object(build::reservation(name, spec)).spec(json!({"access": {"namespaces": ["lab"]}}));
    Ok(Reservation::parse(&from_value(object.0)?, NOW)?)
}

fn cluster(others: Others, seed: u64) -> anyhow::Result<Leader> {
    let mut cache = offline::leader(default_settings(), NOW);
    let mut random = fastrand::Rng::with_seed(seed);
    for namespace in ["lab", "other"] {
        cache.set_namespace(namespace.into(), Some(Labels::default()));
    }
    for index in 0..NODES {
        cache.apply_node(&from_value(build::gpu_node(&format!("n{index}"), 8, "A100").0)?);
    }
    for index in 0..RESERVATIONS {
        let start = time::show(NOW + random.i64(DAY..7 * DAY));
        let spec = json!({"startTime": start, "duration": random.i64(2..24) * 60, "tres": {"gpu": 8 * random.i64(1..=4)}});
        let reservation = Arc::new(reservation(&format!("r{index}"), spec)?);
        let booked = booking::book(cache.cluster(), &reservation, None, NOW).map_err(|it| anyhow!("{it}"))?;
        let entry = ReservationInfo { reservation, assignment: Some(Arc::new(booked.assignment)) };
        cache.set_reservation(&entry.reservation.name.clone(), Some(entry));
    }
    let unheld = cache.cluster().node_infos().filter(|node_info| node_info.holds().is_empty());
    for node in Vec::from_iter(unheld.map(|node_info| node_info.node.name.clone())) {
        let limit = (others == Others::EndInTime).then(|| random.i64(HOUR..20 * HOUR));
        let pod = build::pod("other", &node).gpus(8).spec(json!({"activeDeadlineSeconds": limit}));
        add_running(&mut cache, pod, &node, NOW)?;
    }
    cache.update_usage();
    let mut leader = Leader { cache, holds: Vec::new() };
    leader.order_queue()?;
    Ok(leader)
}

fn judge(mut leader: Leader, others: Others, pods: usize, gpus: i64) -> anyhow::Result<f64> {
    for index in 0..pods {
        let pod = if pods == 1 { build::pod("lab", "train") } else { member("train", index, pods) };
        leader.submit(pod.gpus(gpus))?;
    }
    leader.holds.clear();
    leader.order_queue()?;
    let moved = leader.cache.cluster().moving().count();
    eprintln!("{moved} reservations move, in {} passes", leader.holds.len());
    ensure!(others == Others::NeverEnd || moved > 0, "no reservation has moved");
    Ok(leader.holds.iter().map(|hold| hold.wall).sum())
}

fn book_held_nodes(mut leader: Leader) -> anyhow::Result<f64> {
    let held = leader.cache.cluster().node_infos().filter(|node_info| !node_info.holds().is_empty());
    let nodes = Vec::from_iter(held.take(16).map(|node_info| node_info.node.name.as_str())).join(",");
    let reservation =
        reservation("new", json!({"nodes": nodes, "startTime": time::show(NOW + DAY), "duration": "7d"}))?;
    leader.holds.clear();
    let found = leader.hold(|cache| booking::book(cache.cluster(), &reservation, None, NOW))?;
    ensure!(!found.map_err(|it| anyhow!("{it}"))?.moves.is_empty(), "no reservation has moved");
    Ok(leader.holds[0].wall)
}
