//! GpuQuotas that do not fit together, and GpuBookings that do not fit in them.

use std::time::Instant;

use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

use crate::harness::{Cluster, mentions, numbered, outsider, reservation, soon};

fn quota(name: &str, gpus: i64, parent: Option<&str>) -> Object {
    Object(build::quota(name, json!({"guarantee": {"gpu": gpus}}))).spec(json!({"parent": parent}))
}

/// A quota for the namespace of the same name.
fn team(name: &str, gpus: i64, parent: Option<&str>) -> Object {
    quota(name, gpus, parent).spec(json!({"namespaces": [name]}))
}

fn file(objects: impl IntoIterator<Item = impl Into<Value>>) -> String {
    let items: Vec<Value> = objects.into_iter().map(Into::into).collect();
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

async fn refusal_of(cluster: &Cluster, objects: impl IntoIterator<Item = Object>) -> String {
    cluster.fails(&["apply", "-f", "-"], &file(objects)).await
}

#[tokio::test]
async fn quotas_that_do_not_fit_together_are_refused_with_the_cause() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let tree =
        [quota("science", 6, None), team("lab", 4, Some("science")), team("other", 2, Some("science"))];
    assert_eq!(cluster.apply(&file(tree)).await.unwrap().stderr, "");
    for (object, cause) in [
        (quota("x", 1, Some("arts")), "its parent, GpuQuota arts, does not exist"),
        (quota("science", 6, Some("lab")), "circle: science -> lab -> science"),
        (quota("science", 5, None), "its children are guaranteed 6 gpu in all, which exceeds its own 5"),
        (quota("x", 1, Some("science")), "GpuQuota science: its children are guaranteed 7 gpu"),
        (quota("x", 0, None).spec(json!({"namespaceSelector": {}})), "namespace lab is in GpuQuota lab too"),
        (quota("x", 0, None).spec(json!({"guarantee": {"widget": 1}})), "unknown GRES"),
    ] {
        mentions(&refusal_of(&cluster, [object]).await, cause);
    }
    let rivals = (0..10).flat_map(|index| {
        let namespaces = json!({"namespaces": [format!("shared{index}")]});
        ["first", "second"].map(|name| quota(&format!("{name}{index}"), 0, None).spec(namespaces.clone()))
    });
    assert_eq!(refusal_of(&cluster, rivals).await.matches("is in GpuQuota first").count(), 10);
    let warnings = cluster.apply(&file([quota("greedy", 3, None)])).await.unwrap().stderr;
    mentions(&warnings, "guaranteed 9 gpu in all, and the cluster has 8");

    // A parent may be deleted, and its children stay editable. What a deleted quota had is free at once.
    cluster.run("delete gpuquota science other").await;
    let edits =
        [team("lab", 3, Some("science")), quota("heir", 1, None).spec(json!({"namespaces": ["other"]}))];
    mentions(&cluster.apply(&file(edits)).await.unwrap().stderr, "the quota counts as having no parent");
}

#[tokio::test]
async fn a_backup_is_restored_although_children_come_before_their_parents() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let widgets = json!({"nodes": {"gres": [{"name": "widget", "resource": "example.com/widget"}]}});
    let objects = [
        Object(build::policy("widgets", widgets)),
        quota("university", 8, None).spec(json!({"guarantee": {"widget": 1}})),
        quota("science", 6, Some("university")),
        team("lab", 4, Some("science")),
    ];
    cluster.apply(&file(objects)).await.unwrap();
    let specs = "get gpuquotas -o jsonpath={..spec}";
    let before = cluster.run(specs).await;
    let backup = cluster.run("get gpuquotas,grespolicies -o yaml").await;
    for verb in ["create", "apply"] {
        cluster.run("delete gpuquotas,grespolicies --all").await;
        let restored = cluster.kubectl(&[verb, "-f", "-"], &backup).await.unwrap();
        assert!(restored.success, "{}", restored.stderr);
        mentions(&restored.stderr, "Warning: its parent, GpuQuota science, does not exist");
        assert_eq!(cluster.run(specs).await, before);
    }
    cluster.run("delete gpuquota science").await;
    mentions(&refusal_of(&cluster, [quota("science", 3, None)]).await, "its children are guaranteed 4 gpu");
}

#[tokio::test]
async fn a_thousand_quotas_are_applied_from_one_file() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let quotas = (0..1000).map(|index: usize| {
        let parent = index.checked_sub(1).map(|before| format!("q{}", before / 10));
        team(&format!("q{index}"), 0, parent.as_deref())
    });
    let began = Instant::now();
    assert_eq!(cluster.apply(&file(quotas)).await.unwrap().stdout.matches(" created").count(), 1000);
    println!("1,000 quotas took {:?}", began.elapsed());
}

#[tokio::test]
async fn creating_or_tightening_a_quota_evicts_no_pod_that_is_not_preemptible() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.add_all(numbered(4, outsider)).await;
    cluster.runs_exactly("other", 4).await;
    for (index, (of_other, of_lab)) in [(2, 2), (0, 4)].into_iter().enumerate() {
        cluster.apply(&file([team("other", of_other, None), team("lab", of_lab, None)])).await.unwrap();
        cluster.stall_pod(build::pod("lab", &format!("owner{index}")).gpus(1)).await;
        assert_eq!(cluster.running("other").await.len(), 4);
    }
    // The owners get what the others leave of their own accord.
    cluster.run("delete pod p0 -n other").await;
    cluster.runs_exactly("lab", 1).await;
    assert_eq!(cluster.running("other").await, ["p1", "p2", "p3"]);
}

#[tokio::test]
async fn bookings_keep_to_guarantees_and_reservations_do_not() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let policy = Object(build::policy("all", json!({"pods": {"namespaces": ["lab"], "bookings": {}}})));
    cluster.apply(&file([policy, team("lab", 2, None), team("other", 5, None)])).await.unwrap();
    let (_, start) = soon(3600);
    let booking = |name: &str, gpus: i64| {
        build::booking("lab", name, json!({"tres": {"gpu": gpus}, "startTime": start, "duration": "1h"}))
    };
    let refusal = refusal_of(&cluster, [booking("large", 4)]).await;
    mentions(&refusal, "it needs 4 gpu");
    mentions(&refusal, "leave 3 of GpuQuota lab and of what nobody owns");
    // Bookings that come together are each judged before the others are booked.
    let creates = (0..6).map(|index| cluster.create(booking(&format!("b{index}"), 1)));
    assert_eq!(futures::future::join_all(creates).await.iter().flatten().count(), 3);
    cluster.shows("get gpubookings -n lab -o jsonpath={..phase}", "Scheduled Scheduled Scheduled").await;

    cluster.add(reservation("deadline", json!({"tres": {"gpu": 5}, "startTime": start}))).await;
    cluster.shows("get gpureservation deadline -o jsonpath={.status.phase}", "Scheduled").await;
}
