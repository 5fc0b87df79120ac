//! Every view gives the same answer to "why does it wait?".

use gres_operator::api::keys;
use gres_operator::parse::time::{self, HOUR, Time};
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::is_running;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::job;
use crate::bookings::calendar::board;
use crate::harness::{Cluster, mentions};

/// What each view must say of a pod of `lab`.
struct Answer<'a> {
    pod: &'a str,
    reason: &'a str,
    why: &'a str,
    start: Time,
    advice: &'a str,
}

async fn is_given_everywhere(cluster: &Cluster, Answer { pod, reason, why, start, advice }: Answer<'_>) {
    let in_utc = time::show(start);
    let local = in_utc.trim_end_matches('Z');

    let events = format!("get events -n lab --field-selector=involvedObject.name={pod},reason={reason}");
    cluster
        .shows(&events, &format!("{reason}: {why}. Planned start: {in_utc}. What would help: {advice}\n"))
        .await;

    let explain = format!("gres explain {pod} -n lab -o json");
    cluster.shows(&explain, local).await;
    let facts: Value = serde_json::from_str(&cluster.run(&explain).await).unwrap();
    assert_eq!(facts["reason"], reason);
    assert_eq!(facts["why"], format!("{reason}: {why}"));
    mentions(facts["planned_start"].as_str().unwrap(), local);
    assert_eq!(facts["what_would_help"], advice);

    let queue: Value = serde_json::from_str(&cluster.run("gres queue -n lab -o json").await).unwrap();
    let row = queue["pods"].as_array().unwrap().iter().find(|row| row["name"] == pod).unwrap();
    assert_eq!(row["reason"], reason);
    assert_eq!(row["plannedStart"], local);

    let board = board(cluster).await;
    let mut rows = board["pods"].as_str().unwrap().split("<li");
    let row = rows.find(|row| row.contains(&format!("<b>{pod}</b>"))).unwrap();
    let minute = time::timestamp(start).unwrap().strftime("%a %-d %b %H:%M");
    mentions(row, &format!("and is planned for {minute}"));
    mentions(row, &format!(">{reason}: {why}.<"));
    mentions(row, &format!(">What would help: {advice}.<"));
}

fn started_at(pod: &Pod) -> Time {
    pod.status.as_ref().unwrap().start_time.as_ref().unwrap().0.as_second()
}

#[tokio::test]
async fn the_event_the_queue_explain_and_the_calendar_give_one_reason_start_and_advice() {
    let cluster = Cluster::start([build::gpu_node("a", 8, "A100"), build::gpu_node("t", 8, "T4")]).await;
    let rules = json!({"namespaces": ["lab"], "limits": {"grpTres": {"gpu:t4": 4}}});
    cluster.add(build::policy("cap", json!({"pods": rules}))).await;
    let of_lab = |name, gres| build::pod("lab", name).key(keys::GRES, gres).key(keys::TIME, "2h").grace(0);
    let blocker = cluster.start_pod(job("blocker", 6, HOUR).key(keys::GRES, "gpu:a100:6")).await;
    let own = cluster.start_pod(of_lab("own", "gpu:t4:3")).await;
    cluster.add_all([of_lab("large", "gpu:a100:4"), of_lab("capped", "gpu:t4:2")]).await;

    let lacks_room = Answer {
        pod: "large",
        reason: "Resources",
        why: "other pods hold the node's nvidia.com/gpu; the pod needs 4 and 2 is left",
        start: started_at(&blocker) + HOUR,
        advice: "the end of other pods, or create the pod again with less nvidia.com/gpu",
    };
    is_given_everywhere(&cluster, lacks_room).await;
    let is_capped = Answer {
        pod: "capped",
        reason: "QOSGrpGRES",
        why: "GresPolicy cap allows 4 gpu:t4 at once (grpTres); the pod needs 2 and 1 is left",
        start: started_at(&own) + 2 * HOUR,
        advice: "the end of other pods in its pool, or a higher grpTres",
    };
    is_given_everywhere(&cluster, is_capped).await;

    // The advice helps.
    cluster.run("delete pod -n other blocker").await;
    cluster.pod_when("lab", "large", is_running).await;
    cluster.run("delete pod -n lab own").await;
    cluster.pod_when("lab", "capped", is_running).await;
}

#[tokio::test]
async fn a_reason_that_comes_back_is_the_newest_event() {
    let cluster = Cluster::with_gpus(&[8]).await;
    cluster.start_pod(build::pod("other", "endless").gpus(8)).await;
    cluster.add(build::pod("lab", "waiting").gpus(1).key(keys::TIME, "1h")).await;
    let events = "get events -n lab --field-selector=source=gres-operator --sort-by=.metadata.resourceVersion -o jsonpath={.items[*].reason}";
    cluster.shows(events, "Resources").await;
    cluster.run("cordon n1").await;
    cluster.shows(events, "Resources ReqNodeNotAvail").await;
    cluster.run("uncordon n1").await;
    cluster.shows(events, "Resources ReqNodeNotAvail Resources").await;
}
