//! Reservations in time: backfill, the start, the end, edits and evictions.

use gres_operator::api::keys;
use gres_operator::api::reservation::Phase;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{annotation, is_running, node_of};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::harness::{Cluster, condition, layout, mentions, numbered, outsider, owner, reservation, soon};

fn started(pod: &Pod) -> i64 {
    pod.status.as_ref().unwrap().start_time.as_ref().unwrap().0.as_second()
}

/// It uses all of its grace period, so that the test can see it terminating.
fn slow(pod: Object, grace: i64) -> Object {
    pod.grace(grace).key("sandbox.gres.dev/stop-after", "1h")
}

/// Waits for the pod to be evicted, and returns when that was and its grace period.
async fn eviction(cluster: &Cluster, namespace: &str, name: &str) -> (i64, i64) {
    let pod = cluster.pod_when(namespace, name, |pod| pod.metadata.deletion_timestamp.is_some()).await;
    assert!(
        pod.status.unwrap().conditions.unwrap().iter().any(|condition| condition.type_ == "DisruptionTarget")
    );
    let grace = pod.metadata.deletion_grace_period_seconds.unwrap();
    (pod.metadata.deletion_timestamp.unwrap().0.as_second() - grace, grace)
}

#[tokio::test]
async fn only_pods_that_will_be_gone_backfill_and_deleting_the_booking_wakes_the_rest() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let (_, start) = soon(3600);
    assert_eq!(
        cluster.book("later", json!({"startTime": start, "tres": {"gpu": 4}})).await.phase,
        Some(Phase::Scheduled)
    );
    let short = cluster.start_pod(outsider("short").key(keys::TIME, "50")).await;
    assert_eq!(short.spec.unwrap().active_deadline_seconds, Some(3000));
    cluster.start_pod(outsider("soft").label(keys::PREEMPTIBLE, "true")).await;
    let waiting = [
        outsider("long").key(keys::TIME, "70m"),
        outsider("endless"),
        outsider("graceful").key(keys::TIME, "55m").grace(400),
    ];
    for pod in waiting {
        mentions(
            &cluster.stall_pod(pod).await,
            &format!("reservation later holds 4 nvidia.com/gpu on the node from {start}"),
        );
    }
    mentions(
        &cluster.stall_pod(owner("early", "later")).await,
        &format!("Reservation: reservation later starts at {start}"),
    );
    cluster.shows("describe pod -n other soft", "the pod will be evicted at").await;

    cluster.run("delete pod -n other short").await;
    cluster.run("delete gpureservation later").await;
    cluster.runs_exactly("other", 4).await;
    cluster.shows("describe pod -n other soft", "EvictionCancelled").await;
    cluster
        .shows("describe pod -n lab early", "ReservationDeleted: reservation later no longer exists")
        .await;
}

#[tokio::test]
async fn preempt_evicts_as_few_as_it_needs_and_its_owners_start_ahead_of_the_queue() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.start_pod(slow(outsider("soft"), 4).key(keys::PREEMPTIBLE, "true")).await;
    for name in ["a", "b", "youngest"] {
        cluster.start_pod(slow(outsider(name), 4)).await;
    }
    cluster.add_all(numbered(6, |name| outsider(name).grace(0))).await;
    let (start, time) = soon(15);
    cluster.book("urgent", json!({"startTime": time, "tres": {"gpu": 2}, "flags": ["Preempt"]})).await;
    cluster.add_all(numbered(2, |name| owner(name, "urgent"))).await;
    cluster
        .shows(
            "describe pod -n other youngest",
            &format!("reservation urgent needs its resources from {time}"),
        )
        .await;

    let (soft, youngest) =
        tokio::join!(eviction(&cluster, "other", "soft"), eviction(&cluster, "other", "youngest"));
    for (at, grace) in [soft, youngest] {
        assert!(
            grace == 4 && at >= start - 9 && at + grace <= start,
            "evicted {} s before the start",
            start - at
        );
    }
    cluster.runs_exactly("lab", 2).await;
    assert!(cluster.pods("lab").await.unwrap().iter().all(|pod| started(pod) >= start));
    assert_eq!(cluster.running("other").await, ["a", "b"]);
    assert_eq!(
        cluster.run("get events -n other --field-selector=reason=Evicted -o name").await.lines().count(),
        2
    );
}

#[tokio::test]
async fn owners_leave_after_the_overrun_whatever_a_disruption_budget_says() {
    let cluster = Cluster::start_with(crate::harness::gpu_nodes(&[2, 2]), |options| {
        options.values.push("maxGracePeriod=3s".into())
    })
    .await;
    cluster.run("create poddisruptionbudget all -n lab --selector=app=shielded --min-available=5").await;
    let (end, time) = soon(10);
    let brief = |node: &str, flags| json!({"nodes": node, "duration": null, "endTime": time, "overrun": "3s", "flags": flags});
    cluster.book("strict", brief("n1", json!([]))).await;
    cluster.book("flex", brief("n2", json!(["Flex"]))).await;
    cluster.start_pod(slow(owner("plain", "strict"), 3600)).await;
    cluster.start_pod(slow(owner("shielded", "strict"), 2).label("app", "shielded")).await;
    assert_eq!(node_of(&cluster.start_pod(owner("flexible", "flex").gpus(2)).await), "n2");
    cluster.add_all([owner("held", "strict"), owner("freed", "flex"), outsider("next")]).await;

    let (plain, shielded) =
        tokio::join!(eviction(&cluster, "lab", "plain"), eviction(&cluster, "lab", "shielded"));
    assert!(plain.0 >= end + 3 && shielded.0 >= end + 3);
    assert_eq!((plain.1, shielded.1), (3, 2));
    cluster.reaches("strict", Phase::Completed).await;
    cluster.runs_exactly("other", 1).await;
    cluster.pod_when("lab", "freed", is_running).await;
    assert_eq!(cluster.running("lab").await, ["flexible", "freed"]);
    cluster.shows("describe pod -n lab held", "Reservation: reservation strict has ended").await;
    cluster.refuses(owner("late", "strict"), "reservation strict has ended").await;
}

#[tokio::test]
async fn edits_that_cannot_be_met_change_nothing_and_shrinking_or_deleting_evicts_nobody() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let spec = |gpus: i64, start: &str| json!({"tres": {"gpu": gpus}, "startTime": start});
    let (_, start) = soon(0);
    let booked = cluster.book("r", spec(3, &start)).await;
    cluster.add_all(numbered(3, |name| owner(name, "r"))).await;
    cluster.start_pod(outsider("neighbour")).await;
    cluster.runs_exactly("lab", 3).await;
    for (edit, cause) in
        [(spec(4, &start), "the edit cannot be met"), (spec(3, &soon(60).1), "spec.startTime: cannot change")]
    {
        mentions(&cluster.fails(&["apply", "-f", "-"], &reservation("r", edit).to_string()).await, cause);
        assert_eq!(cluster.reservation("r").await.unwrap(), booked);
    }
    assert_eq!(layout(&cluster.book("r", spec(1, &start)).await), "n1=1");
    cluster.add(owner("over-the-cap", "r")).await;
    cluster.run("delete pod -n lab p0").await;
    cluster.start_pod(outsider("gainer")).await;
    cluster.shows("describe pod -n lab p1", "EvictionPlanned").await;
    cluster.run("delete resv r").await;
    cluster.shows("describe pod -n lab p1", "EvictionCancelled").await;
    assert_eq!(cluster.running("lab").await, ["p1", "p2"]);
}

#[tokio::test]
async fn busy_gpus_pass_to_a_patient_booking_and_lent_ones_are_recalled() {
    let cluster = Cluster::with_gpus(&[2]).await;
    cluster.add_all(numbered(2, outsider)).await;
    cluster.runs_exactly("other", 2).await;
    assert_eq!(cluster.book("strict", json!({"tres": {"gpu": 2}})).await.phase, Some(Phase::Pending));
    cluster.run("delete resv strict").await;
    let status = cluster
        .book("r", json!({"tres": {"gpu": 2}, "flags": ["IGNORE_JOBS", "Magnetic"], "maxStartDelay": "5s"}))
        .await;
    mentions(
        &condition(&status, "Ready"),
        "False StillOccupied: other pods still hold 2 nvidia.com/gpu on n1",
    );
    cluster.add_all([outsider("queued"), owner("first", "r")]).await;
    cluster.run("delete pods -n other p0 p1").await;
    cluster.pod_when("lab", "first", is_running).await;
    cluster.status_when("r", |status| condition(status, "Ready").starts_with("True")).await;

    let drawn = cluster.start_pod(build::pod("lab", "drawn").gpus(1).key(keys::TIME, "10m")).await;
    assert_eq!(annotation(&drawn, keys::IN_RESERVATION), "r");
    cluster.run("delete pod -n lab drawn").await;

    let borrower = |name, grace| slow(outsider(name), grace).key(keys::PREEMPTIBLE, "true");
    cluster.stall_pod(borrower("too-slow", 6)).await;
    cluster.start_pod(borrower("borrower", 2)).await;
    cluster.add_all([borrower("next-borrower", 0), owner("second", "r")]).await;
    assert_eq!(eviction(&cluster, "other", "borrower").await.1, 2);
    cluster.pod_when("lab", "second", is_running).await;
    assert_eq!(cluster.running("other").await, [""; 0]);
    assert_eq!(
        cluster.run("get events -n other --field-selector=reason=Evicted -o name").await.lines().count(),
        1
    );
}

#[tokio::test]
async fn a_series_moves_on_and_an_idle_occurrence_is_purged() {
    let cluster = Cluster::with_gpus(&[1, 1, 1]).await;
    let (start, time) = soon(4);
    let hourly = |node: &str, more| {
        Object(json!({"nodes": node, "startTime": time, "repeat": "Hourly", "duration": "30m"})).with(more).0
    };
    cluster.book("brief", hourly("n1", json!({"duration": "6s"}))).await;
    cluster.book("idle", hourly("n2", json!({"purgeAfterIdle": "3s"}))).await;
    cluster.book("used", hourly("n3", json!({"purgeAfterIdle": "3s"}))).await;
    cluster.add_all([owner("a", "brief"), owner("b", "brief"), owner("user", "used")]).await;
    let is_next = |status: &gres_operator::api::reservation::ReservationStatus| {
        status.phase == Some(Phase::Scheduled)
            && status.start_time.as_ref().unwrap().0.as_second() == start + 3600
    };
    assert_eq!(cluster.status_when("idle", is_next).await.purged_at.unwrap().0.as_second(), start + 3);
    cluster.status_when("brief", is_next).await;
    cluster
        .shows(
            "describe pods -n lab",
            &format!("reservation brief starts at {}", gres_operator::parse::time::show(start + 3600)),
        )
        .await;
    cluster.add_all(numbered(3, |name| outsider(name).key(keys::TIME, "10m"))).await;
    cluster.runs_exactly("other", 2).await;
    assert_eq!(
        cluster.pods("lab").await.unwrap().len(),
        2,
        "one was evicted, and one waits for the next occurrence"
    );
    assert_eq!(cluster.reservation("used").await.unwrap().phase, Some(Phase::Active));
    cluster.run("delete pod -n lab user").await;
    cluster.status_when("used", is_next).await;
    cluster.runs_exactly("other", 3).await;
}
