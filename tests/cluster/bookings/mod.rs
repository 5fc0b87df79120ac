//! Users who book for themselves, with kubectl and in the calendar.

mod browser;
pub mod calendar;
mod commands;
mod floating;

use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use crate::harness::{Cluster, admit};

/// Alice and Bob may edit the namespace `lab`, which may book.
async fn with_allowance(cluster: &Cluster, bookings: Value, gpu_minutes: i64) {
    admit(cluster, &["alice", "bob"], &["lab"]).await;
    let limits = json!({"per": "Namespace", "whenSpent": "Evict", "grpTresMins": {"gpu": gpu_minutes}});
    cluster
        .add(build::policy(
            "labs",
            json!({"pods": {"namespaces": ["lab", "other"], "bookings": bookings, "limits": limits}}),
        ))
        .await;
    cluster.shows("auth can-i create gpubookings -n lab --as=alice", "yes").await;
}

fn booking(name: &str, gpus: i64, start: &str, duration: &str) -> Object {
    build::booking("lab", name, json!({"tres": {"gpu": gpus}, "startTime": start, "duration": duration}))
}
