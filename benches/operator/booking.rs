//! How long a booking takes to decide among many others, in process.

use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use gres_operator::model::reservation::Reservation;
use gres_operator::model::reservation::assignment::ReservationInfo;
use gres_operator::model::settings::Settings;
use gres_operator::parse::time::{self, DAY, HOUR, Time};
use gres_operator::reservation::booking;
use gres_operator::reservation::unmet::with_earliest_start;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::simulation::offline;
use serde_json::{Value, from_value, json};

use crate::rounds::summary;

const NODES: usize = 1500;
const OTHERS: usize = 1000;
const NOW: Time = 1_800_000_000;

fn reservation(name: &str, spec: Value) -> anyhow::Result<Reservation> {
    let object = Object(build::reservation(name, spec))
        .spec(json!({"access": {"namespaces": ["lab"]}, "timeZone": "Europe/Prague"}));
    Ok(Reservation::parse(&from_value(object.0)?, NOW)?)
}

pub fn run() -> anyhow::Result<()> {
    eprintln!("booking: making {OTHERS} reservations on {NODES} nodes");
    let (mut cache, mut random) = (offline::leader(Settings::default(), NOW), fastrand::Rng::with_seed(1));
    for index in 0..NODES {
        let node = format!("n{index}");
        cache.apply_node(&from_value(build::gpu_node(&node, 8, "A100").0)?);
        for pod in (0..4).map(|pod| format!("{node}-{pod}")) {
            let spec = json!({"nodeName": node, "activeDeadlineSeconds": random.i64(HOUR..2 * DAY)});
            let more =
                json!({"metadata": {"uid": pod}, "spec": spec, "status": {"startTime": time::show(NOW)}});
            cache.apply_pod(&from_value(build::pod("other", &pod).gpus(1).asks("cpu", 4).with(more).0)?);
        }
    }
    for index in 0..OTHERS {
        let (first, name) = (random.usize(..NODES - 50), format!("r{index}"));
        let repeat = [None, None, None, Some("Weekly"), Some("Daily")][index % 5];
        let spec = json!({
            "startTime": time::show(NOW + random.i64(0..14 * DAY)),
            "duration": random.i64(60..600),
            "repeat": repeat,
            "nodes": format!("n[{first}-{}]", first + 49),
            "tres": {"gpu": random.i64(1..33)},
        });
        let reservation = reservation(&name, spec)?;
        let booked = booking::book(cache.cluster(), &reservation, None, NOW)
            .map_err(|objection| anyhow::anyhow!("{objection}"))?;
        cache.set_reservation(
            &name.into(),
            Some(ReservationInfo {
                reservation: Arc::new(reservation),
                assignment: Some(Arc::new(booked.assignment)),
            }),
        );
    }
    println!("a booking among {OTHERS} others (two in five recur) on {NODES} nodes, ms to decide:");
    let cases = [
        ("64 GPUs once", json!({"tres": {"gpu": 64}}), true),
        ("64 GPUs daily, without end", json!({"tres": {"gpu": 64}, "repeat": "Daily"}), true),
        ("11,000 GPUs: refused, with the reason and a later start", json!({"tres": {"gpu": 11_000}}), false),
    ];
    for (what, spec, fits) in cases {
        let reservation = reservation(
            "new",
            Object(spec).with(json!({"startTime": time::show(NOW + HOUR), "duration": "4h"})).0,
        )?;
        let round = |_| {
            let began = Instant::now();
            let result = booking::book(cache.cluster(), &reservation, None, NOW)
                .map_err(|unmet| with_earliest_start(cache.cluster(), &reservation, unmet, NOW));
            ensure!(result.is_ok() == fits, "{what}: {:?}", result.err());
            Ok(began.elapsed().as_secs_f64() * 1000.0)
        };
        println!("  {what}: {}", summary(&(0..5).map(round).collect::<anyhow::Result<Vec<_>>>()?));
    }
    Ok(())
}
