//! `budget`, `explain` and `report`, for a user and for an administrator.

use gres_operator::api::keys;
use gres_operator::cache::ledger_store::{KEY, LABEL, name_of};
use gres_operator::model::policy::periods::Periods;
use gres_operator::parse::time::DAY;
use gres_operator::quota::ledger::shard_of;
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::{is_running, phase};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, admit, apply_as, mentions, owner, workload};

const ODD: &str = "=Žofie,\"Z\"";

async fn rows(cluster: &Cluster, command: &str, table: &str) -> Vec<Value> {
    let listed: Value = serde_json::from_str(&cluster.run(&format!("gres {command} -o json")).await).unwrap();
    listed[table].as_array().unwrap().clone()
}

#[tokio::test]
async fn every_view_agrees_on_what_is_left_and_a_user_is_told_of_no_other() {
    let cluster = Cluster::with_gpus(&[8]).await;
    admit(&cluster, &["alice", ODD], &["lab"]).await;
    let limits = json!({"per": "Namespace", "grpTresMins": {"gpu": 100}, "whenSpent": "LetFinish", "resetPeriod": "Yearly"});
    cluster
        .add(build::policy("b", json!({"pods": {"namespaces": ["lab"], "fairShare": {}, "limits": limits}})))
        .await;
    let pod = |name: &str, minutes: &str| build::pod("lab", name).gpus(1).key(keys::TIME, minutes);
    apply_as(&cluster, "alice", [pod("hers", "30")]).await;
    apply_as(&cluster, ODD, [pod("odd", "20")]).await;
    cluster.runs_exactly("lab", 2).await;
    apply_as(
        &cluster,
        "alice",
        [workload("batch/v1", "Job", "train", pod("", "60")).spec(json!({"parallelism": 2}))],
    )
    .await;

    // A pod may start in the second after its binding, and so have one second more.
    cluster.shows("get grespolicy b -o jsonpath={.status.usage[0].running.gpu}", "2").await;
    let left = cluster.run("get grespolicy b -o jsonpath={.status.usage[0].leftMins.gpu}").await;
    assert!((49.9..=50.0).contains(&left.parse::<f64>().unwrap()), "{left}");
    for (command, table) in [
        ("budget -n lab --as=alice", "limits"),
        ("report usage -n lab --as=alice", "usage"),
        ("report usage", "usage"),
    ] {
        assert_eq!(rows(&cluster, command, table).await[0]["left"].to_string(), left, "{command}");
    }
    let metrics = cluster.replicas.metrics(0).await.unwrap();
    let metric = metrics.lines().find(|line| line.starts_with("gres_namespace_left_minutes{")).unwrap();
    assert!(
        (metric.rsplit(' ').next().unwrap().parse::<f64>().unwrap() - left.parse::<f64>().unwrap()).abs()
            < 0.001
    );
    cluster.shows("gres explain job/train -n lab --as=alice", "2 Pending (QOSGrpGRESMinutes)").await;
    mentions(&cluster.stall_pod(pod("late", "60")).await, &format!("needs 60 and {left} is left"));

    for command in [
        "budget",
        "report usage --by user",
        "report usage --by user --from yesterday",
        "report",
        "explain odd",
    ] {
        let shown =
            cluster.run(&format!("gres {command} -n lab --as=alice --as-group=system:authenticated")).await;
        assert!(!shown.contains("ofie"), "{shown}");
        assert!(
            !command.contains("--by") || (shown.contains("alice") && shown.contains("(others)")),
            "{shown}"
        );
    }
    mentions(&cluster.run("gres budget -n lab --as=alice").await, "YOUR_RANK");
    let csv = cluster.run("gres report usage --by user --from today --to today --unit hours -o csv").await;
    mentions(&csv, "b,(all),\"'=Žofie,\"\"Z\"\"\",");
    mentions(&csv, ":00:00+00:00,");
    let review = json!({"apiVersion": "gres.dev/v1alpha1", "kind": "UsageReview", "metadata": {"name": "x"}, "spec": {"question": "reservations"}});
    cluster.refuses(review, "only for dry runs").await;
    for (span, cause) in [
        ("--from today --to yesterday", "before it starts"),
        ("--to 2020-01-01", "lies before the history"),
        ("--from 2027-02-30", "is not a date"),
        ("--from 2027-01-01T09:00", "whole days"),
    ] {
        for user in [&[][..], &["-n", "lab", "--as=alice"]] {
            let args = Vec::from_iter(
                ["gres", "report"].into_iter().chain(span.split(' ')).chain(user.iter().copied()),
            );
            mentions(&cluster.fails(&args, "").await, cause);
        }
    }
}

#[tokio::test]
async fn a_finished_pod_is_logged_and_explained_and_a_deleted_reservation_is_still_reported() {
    let cluster = Cluster::with_gpus(&[8]).await;
    admit(&cluster, &["alice", ODD], &["lab"]).await;
    cluster.add(build::policy("b", json!({"pods": {"namespaces": ["lab"], "limits": {}}}))).await;
    cluster.book("r", json!({"tres": {"gpu": 2}})).await;
    apply_as(&cluster, ODD, [owner("done", "r").key("sandbox.gres.dev/run-for", "3s")]).await;
    cluster.pod_when("lab", "done", |pod| phase(pod) == "Succeeded").await;
    let explained: Value =
        serde_json::from_str(&cluster.run("gres explain done -n lab -o json").await).unwrap();
    assert_eq!((&explained["user"], &explained["ended_as"]), (&json!(ODD), &json!("COMPLETED")));

    cluster.run("delete gpureservation r").await;
    cluster.shows("gres report reservations --as=alice", "Deleted").await;
    let log = std::fs::read_to_string(cluster.logs().join("operator-0.log")).unwrap();
    let [line] = Vec::from_iter(log.lines().filter(|line| line.contains("a pod has finished")))[..] else {
        panic!("{log}")
    };
    let charge = explained["charge"].as_str().unwrap().trim_end_matches(" (TRES-minutes)");
    for part in [
        format!("user={ODD:?}"),
        format!("charge={charge:?}"),
        "node=\"n1\"".into(),
        "state=\"COMPLETED\"".into(),
    ] {
        mentions(line, &part);
    }
}

#[tokio::test]
async fn a_ledger_of_version_1_is_migrated_once_and_its_days_since_are_recorded_and_folded() {
    let cluster = Cluster::with_gpus(&[8]).await;
    cluster.add(build::policy("b", json!({"pods": {"namespaces": ["lab"], "limits": {}}}))).await;
    let pod = cluster.start_pod(build::pod("lab", "p").gpus(1)).await;
    assert!(is_running(&pod));
    let uid = pod.metadata.uid.unwrap();
    cluster.shows("get configmaps -n gres-system -l gres.dev/ledger=current -o json", &uid[24..]).await;
    cluster.take_down(Signal::KILL).await;

    // The old operator last wrote 150 days ago, and the pod has run since.
    let as_of = now() - now() % DAY - 150 * DAY;
    let running = json!({"lab": [{"rate": {"gpu": 1}, "pods": {&uid[24..]: [null, null]}}]});
    let period = json!({"start": 0, "end": null, "used": {"lab": {"gpu": 600}}});
    let old = json!({"version": 1, "policy": "b", "shard": shard_of("lab"), "asOf": as_of, "period": period, "closed": [], "running": running, "ended": {}});
    let metadata = json!({"namespace": "gres-system", "name": name_of(&("b".into(), shard_of("lab"))), "labels": {LABEL: "current"}});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {KEY: old.to_string()}});
    assert!(cluster.kubectl(&["replace", "-f", "-"], &map.to_string()).await.unwrap().success);
    cluster.bring_up().await;
    let date = |at| Periods::default().date_at(at);
    let history = "get configmaps -n gres-system -l gres.dev/ledger=history -o name";
    cluster.shows(history, &format!(".{}\n", date(now() - 2 * DAY))).await;
    cluster.restart(0, Signal::KILL).await;
    for month in [date(as_of), date(as_of + 31 * DAY)] {
        cluster.shows(history, &format!(".{}\n", month.strftime("%Y-%m"))).await;
    }

    let until = format!("--to {}", date(as_of + 148 * DAY));
    let used = async |span: &str| {
        rows(&cluster, &format!("report usage {span}"), "usage").await[0]["usedMinutes"].clone()
    };
    assert_eq!(used(&until).await, 10 + 149 * 1440);
    assert_eq!(used(&format!("--from {} {until}", date(as_of + 140 * DAY))).await, 9 * 1440);
    let cut = date(as_of + 31 * DAY).first_of_month().tomorrow().unwrap().to_string();
    mentions(&cluster.fails(&["gres", "report", "--from", &cut], "").await, "kept only as one sum");
}
