//! What people do every day with kubectl, and what they are told.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object, gpu_node};
use gres_operator::sandbox::query::{eventually, phase};
use serde_json::{Value, json};

use crate::harness::{
    Cluster, PATIENCE, condition, gpu_nodes, mentions, outsider, reservation, soon, workload,
};
use crate::stories::budgets::{budget, usage};

async fn warnings(cluster: &Cluster, object: impl Into<Value>) -> String {
    cluster.apply(&object.into().to_string()).await.unwrap().stderr
}

#[tokio::test]
async fn a_manifest_that_is_applied_again_changes_nothing() {
    let cluster =
        Cluster::start(gpu_nodes(&[4; 4]).into_iter().map(|node| node.has("example.com/tmp1", 900))).await;
    cluster
        .add(build::tiered("tmpx", json!({"tiers": [{"name": "tmp1", "resource": "example.com/tmp1"}]})))
        .await;
    let variable =
        json!([{"name": "main", "image": "i", "env": [{"name": "GRES_TMPX_TIER", "value": "any"}]}]);
    for (side, flags) in [("client", &[][..]), ("server", &["--server-side"])] {
        let pod = |name: &str| build::pod("other", &format!("{side}-{name}"));
        let pods = [
            pod("whole").gpus(1).key(keys::EXCLUSIVE, "true"),
            pod("tier").asks("gres.dev/tmpx", 190),
            pod("variable").spec(json!({"containers": variable})).asks("gres.dev/tmpx", 190),
            pod("scheduler").gpus(1).spec(json!({"schedulerName": "default-scheduler"})),
            pod("time").key(keys::TIME, "1h").spec(json!({"activeDeadlineSeconds": 3600})).gpus(1),
        ];
        for Object(manifest) in pods {
            let mut specs = Vec::new();
            for _ in 0..2 {
                let apply = [&["apply", "-f", "-", "-o", "jsonpath={.spec.containers}"], flags].concat();
                let output = cluster.kubectl(&apply, &manifest.to_string()).await.unwrap();
                assert!(output.success, "{manifest}: {}", output.stderr);
                specs.push(output.stdout);
            }
            assert_eq!(specs[0], specs[1]);
        }
    }
    let larger = build::pod("other", "client-tier").asks("gres.dev/tmpx", 200).0.to_string();
    mentions(&cluster.fails(&["apply", "-f", "-"], &larger).await, "pod updates may not change");
}

#[tokio::test]
async fn a_workload_is_told_at_once_what_would_become_of_its_pods() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.add(budget(json!({"maxWall": "2s"}))).await;
    let job = |name, pod| workload("batch/v1", "Job", name, pod);
    let too_long = || outsider("").key(keys::TIME, "1h");
    cluster.refuses(job("long", too_long()), "QOSMaxWallDurationPerJobLimit").await;
    cluster.refuses(job("typo", outsider("").key(keys::GRES, "gpu:b900:1")), "b900").await;
    cluster.add(build::policy("theirs", json!({"pods": {"namespaces": ["default"], "optIn": true}}))).await;
    cluster.refuses(job("closed", outsider("").key(keys::PARTITION, "theirs")), "closed to this pod").await;
    for warned in [
        job("suspended", too_long()).spec(json!({"suspend": true})),
        job("managed", too_long()).spec(json!({"managedBy": "example.com/queue"})),
        job("early", outsider("").inside("not-yet")),
    ] {
        mentions(&warnings(&cluster, warned).await, "its pods would be refused");
    }
    let misplaced = "put it in spec.template.metadata.annotations";
    let idle = |name| job(name, outsider("")).spec(json!({"suspend": true}));
    mentions(&warnings(&cluster, idle("at-once").key(keys::TIME, "1s")).await, misplaced);
    assert!(!warnings(&cluster, idle("later")).await.contains(misplaced));
    mentions(&warnings(&cluster, idle("later").key(keys::TIME, "1s")).await, misplaced);

    // Its pods fail at the limit, one after another.
    let server = |pod| workload("apps/v1", "Deployment", "server", pod);
    cluster.apply(&server(outsider("").grace(0)).0.to_string()).await.unwrap();
    mentions(
        &cluster.fails(&["apply", "-f", "-"], &server(too_long()).0.to_string()).await,
        "would be refused",
    );
    let failed = async || Ok(cluster.pods("lab").await?.into_iter().find(|pod| phase(pod) == "Failed"));
    for _ in 0..2 {
        let pod = eventually("one has failed", PATIENCE, failed).await.unwrap();
        cluster.is_gone("lab", &pod.metadata.name.unwrap()).await;
    }
}

#[tokio::test]
async fn a_waiting_pod_gets_its_true_reason_and_advice_that_works() {
    let cluster = Cluster::start([gpu_node("n1", 8, "H100")]).await;
    let huge = build::pod("lab", "huge").key(keys::GRES, "gpu:h100:9");
    mentions(&warnings(&cluster, huge).await, "BadConstraints");
    cluster.shows("gres queue -n lab", "BadConstraints").await;

    cluster.book("class", json!({"tres": {"gpu": 8}, "flags": ["Magnetic"]})).await;
    cluster.stall_pod(build::pod("lab", "long").gpus(1).key(keys::TIME, "5h")).await;
    cluster.shows("gres explain long -n lab", "to run in reservation class: kubectl patch").await;
    let advice = cluster.run("gres explain long -n lab").await;
    let command = advice.lines().find_map(|line| line.split_once(": kubectl ")).unwrap().1;
    cluster.run(&command.replace('\'', "")).await;
    cluster.runs_exactly("lab", 1).await;
}

#[tokio::test]
async fn used_promised_and_left_are_the_same_everywhere_and_columns_add_up() {
    let cluster = Cluster::with_gpus(&[8, 8]).await;
    let limits =
        |minutes: i64| json!({"grpTresMins": {"gpu": minutes}, "grpTres": {"gpu": 2}, "whenSpent": "Evict"});
    for (name, minutes) in [("other", 1000), ("lab", 50)] {
        cluster
            .add(build::policy(name, json!({"pods": {"namespaces": [name], "limits": limits(minutes)}})))
            .await;
    }
    cluster.book("works", json!({"nodes": "n2", "flags": ["Maint"], "access": null})).await;
    cluster.start_pod(outsider("first").key(keys::TIME, "900m")).await;
    // The budget is named before the cap, as the end of the first pod might not help.
    let why = cluster.stall_pod(outsider("second").gpus(2).key(keys::TIME, "100m")).await;
    mentions(&why, "QOSGrpGRESMinutes");
    let told: f64 = why.split(" is left").next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    let row = usage(&cluster, "other", "other", |row| row.running["gpu"] == "1").await;
    // A status counts a pod from its approval, and the ledger only once it is seen on its node.
    let has_promise = async || {
        let report = cluster.run("gres report usage -n other -o csv").await;
        Ok((!report.trim_end().ends_with(",0")).then_some(report))
    };
    let report = eventually("the ledger has the pod", PATIENCE, has_promise).await.unwrap();
    let reported = report.lines().last().unwrap().rsplit(',').nth(1).unwrap();
    for left in [told, row.left_mins["gpu"].parse().unwrap(), reported.parse().unwrap()] {
        assert!((left - 100.0).abs() < 1.0, "{why}\n{row:?}\n{report}");
    }

    cluster
        .shows("gres explain second -n other", "What would help: a top-up of the budget, or an early end")
        .await;

    let unused = cluster.run("gres report usage -n lab -o csv").await;
    assert!(unused.contains("\nlab,(all),,,gpu,0,50,50,0") && !unused.contains("other"), "{unused}");
    cluster.shows("gres info -o csv", ",2,0,16,1,0,8,0,7").await;
    let metrics = cluster.replicas.metrics(0).await.unwrap();
    for cause in ["end", "start", "recall", "surplus", "budget", "priority"] {
        mentions(&metrics, &format!("gres_evictions_total{{cause=\"{cause}\"}} 0\n"));
    }
    let wrong_kind = cluster.fails(&["gres", "show", "partition", "x"], "").await;
    assert!(!wrong_kind.to_lowercase().contains("did you mean"), "{wrong_kind}");
}

#[tokio::test]
async fn maintenance_tells_the_bookings_that_it_covers() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.book("class", json!({"tres": {"gpu": 2}, "duration": "4h"})).await;
    let works = json!({"nodes": "n1", "flags": ["Maint"], "access": null, "startTime": soon(3600).1});
    mentions(&warnings(&cluster, reservation("works", works)).await, "class");
    let covered =
        cluster.status_when("class", |status| status.conditions.iter().any(|one| one.type_ == "Maintenance"));
    mentions(&condition(&covered.await, "Maintenance"), "works");
    cluster
        .shows("get events -A --field-selector=reason=Maintenance,involvedObject.name=class", "works")
        .await;
}

#[tokio::test]
async fn a_namespace_that_is_labelled_out_of_a_policy_wakes_its_pods() {
    let cluster = Cluster::with_gpus(&[8]).await;
    let rules =
        json!({"namespaceSelector": {"matchLabels": {"capped": "yes"}}, "limits": {"grpTres": {"gpu": 4}}});
    cluster.add(build::policy("cap", json!({"pods": rules}))).await;
    cluster.start_pod(outsider("before").gpus(4)).await;
    cluster.run("label namespace other capped=yes").await;
    usage(&cluster, "cap", "other", |row| row.running["gpu"] == "4").await;
    mentions(&cluster.stall_pod(outsider("after").gpus(4)).await, "QOSGrpGRES");
    cluster.run("label namespace other capped-").await;
    cluster.runs_exactly("other", 2).await;
}
