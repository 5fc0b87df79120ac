//! What teams are told: the status and its columns, the plugin, the metrics and the usage report.

use std::os::unix::process::CommandExt;
use std::process::Command;

use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::eventually;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, PATIENCE, admit, mentions};

/// `lab` and `other` own four of the twelve GPUs each, under one parent, and `arts` owns the rest.
async fn add_teams(cluster: &Cluster) {
    cluster.add(build::quota("science", json!({"guarantee": {"gpu:a100": 8}}))).await;
    for name in ["lab", "other"] {
        let spec = json!({"namespaces": [name], "parent": "science", "guarantee": {"gpu:a100": 4}});
        cluster.add(build::quota(name, spec)).await;
    }
    cluster.add(build::quota("arts", json!({"namespaces": ["arts"], "guarantee": {"gpu:a100": 4}}))).await;
    cluster.run("wait --for=condition=Ready gpuquotas --all").await;
}

fn borrower(name: &str, gpus: i64) -> Object {
    build::pod("lab", name).gpus(gpus).key("gres.dev/preemptible", "true")
}

/// Waits until a command prints lines that begin like these, whatever the widths of the columns.
async fn prints(cluster: &Cluster, command: &str, expected: &[&str]) {
    let mut last = String::new();
    let found = eventually(command, PATIENCE, async || {
        last = cluster.run(command).await;
        let lines =
            Vec::from_iter(last.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
        let agree = lines.iter().zip(expected).all(|(line, start)| line.starts_with(start));
        Ok((agree && lines.len() == expected.len()).then_some(()))
    });
    assert!(found.await.is_ok(), "kubectl {command} printed:\n{last}");
}

#[tokio::test]
async fn the_status_the_plugin_and_the_metrics_say_who_borrows_from_whom() {
    let cluster = Cluster::with_gpus(&[12]).await;
    let empty = cluster.kubectl(&["gres", "quota"], "").await.unwrap();
    assert!(empty.success);
    mentions(&empty.stderr, "There is no GpuQuota");

    add_teams(&cluster).await;
    cluster.start_pod(build::pod("lab", "own").gpus(4)).await;
    cluster.start_pod(borrower("more", 5)).await;
    cluster.stall_pod(build::pod("lab", "long").gpus(2)).await;
    let columns = [
        "NAME READY PARENT GUARANTEE USED BORROWED LENT WAITING AGE",
        "arts True gpu:a100=4 0 0 gpu:a100=1 0 ",
        "lab True science gpu:a100=4 gpu:a100=9 gpu:a100=5 0 gpu:a100=2 ",
        "other True science gpu:a100=4 0 0 gpu:a100=4 0 ",
        "science True gpu:a100=8 gpu:a100=9 gpu:a100=1 0 gpu:a100=2 ",
    ];
    prints(&cluster, "get gpuquotas", &columns).await;
    assert_eq!(cluster.run("get gpuquota lab -o jsonpath={.status.borrowed}").await, r#"{"gpu:a100":"5"}"#);

    admit(&cluster, &["ada"], &["lab"]).await;
    let tree = "\
QUOTA     TRES       GUARANTEE   USED   BORROWED   LENT   WAITING   STATE
arts      gpu:a100   4           0      0          1      0         Ready
science   gpu:a100   8           9      1          0      2         Ready
  lab     gpu:a100   4           9      5          0      2         Ready
  other   gpu:a100   4           0      0          4      0         Ready
";
    assert_eq!(cluster.run("gres quota --as ada").await, tree);
    let of_lab =
        ["quota,parent,tres,inSpec,", "science,,gpu:a100,8,8,9,1,0,2,", "lab,science,gpu:a100,4,4,9,5,0,2,"];
    prints(&cluster, "gres quota -n lab -o csv --as ada", &of_lab).await;
    let document: Value = serde_json::from_str(&cluster.run("gres quota -o json").await).unwrap();
    assert_eq!([&document["quotas"][3]["lent"], &document["problems"]], [&json!(4), &json!([])]);
    let outside = cluster.kubectl(&["gres", "quota", "-n", "default"], "").await.unwrap();
    mentions(&outside.stderr, "Namespace default is in no GpuQuota");

    cluster.shows("gres queue -n lab", "QuotaGuarantee").await;
    cluster.shows("gres explain long -n lab --as ada", "0 is left of GpuQuota lab").await;
    let explained = cluster.run("gres explain long -n lab --as ada").await;
    for part in ["QuotaGuarantee", "gres.dev/preemptible: \"true\", to borrow", "never be evicted for it"] {
        mentions(&explained, part);
    }

    let metrics = cluster.replicas.metrics(0).await.unwrap();
    for line in [
        r#"gres_quota_guaranteed{quota="science",parent="",type="gpu:a100"} 8"#,
        r#"gres_quota_used{quota="lab",parent="science",type="gpu:a100"} 9"#,
        r#"gres_quota_borrowed{quota="lab",parent="science",type="gpu:a100"} 5"#,
        r#"gres_quota_lent{quota="arts",parent="",type="gpu:a100"} 1"#,
        r#"gres_quota_waiting{quota="lab",parent="science",type="gpu:a100"} 2"#,
    ] {
        mentions(&metrics, line);
    }
}

#[tokio::test]
async fn the_plugin_and_the_doctor_show_faults_and_shrunk_guarantees() {
    let cluster = Cluster::with_gpus(&[6, 6]).await;
    add_teams(&cluster).await;
    cluster.run("cordon n2").await;
    cluster.run("wait --for=condition=FullyGuaranteed=false gpuquotas --all").await;
    mentions(&cluster.run("gres quota").await, "gpu:a100 has shrunk from 8 to 4, because");
    mentions(&cluster.run("gres doctor").await, "4 in force; shrunk: arts (TooFewAvailable), lab");
    cluster.run("uncordon n2").await;

    cluster.run("delete gpuquota science").await;
    let faulty = [
        "QUOTA TRES",
        "arts gpu:a100 4 0 0 0 0 Ready",
        "lab gpu:a100 4 0 0 0 0 MissingParent",
        "other gpu:a100 4 0 0 0 0 MissingParent",
        "",
        "QUOTA PROBLEM DETAIL",
        "lab MissingParent its parent, GpuQuota science, does not exist; meanwhile,",
        "other MissingParent",
    ];
    prints(&cluster, "gres quota", &faulty).await;
    let doctor = cluster.kubectl(&["gres", "doctor"], "").await.unwrap();
    assert!(!doctor.success);
    mentions(&doctor.stdout, "not Ready: lab (MissingParent), other (MissingParent)");
}

/// The used and the borrowed GPU-minutes of `lab`, once it has borrowed more than `least`.
async fn minutes_beyond(cluster: &Cluster, options: &str, least: f64) -> [f64; 2] {
    let found = async || {
        let command = format!("gres report usage -n lab -o json {options}");
        let output = cluster.kubectl(&Vec::from_iter(command.split_whitespace()), "").await?;
        let report: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
        let minutes =
            ["usedMinutes", "borrowedMinutes"].map(|key| report["usage"][0][key].as_f64().unwrap_or(0.0));
        Ok((minutes[1] > least).then_some(minutes))
    };
    eventually("the report has borrowed time", PATIENCE, found).await.unwrap()
}

#[tokio::test]
async fn the_report_shows_borrowed_time_apart_and_a_new_leader_carries_on() {
    let cluster = Cluster::with_gpus(&[12]).await;
    let rules = json!({"namespaces": ["lab"], "limits": {"per": "Namespace", "grpTres": {"gpu": 12}}});
    cluster.add(build::policy("usage", json!({"pods": rules}))).await;
    let header = "policy,namespace,start,end,tres,usedMinutes,budget,left,promised\n";
    assert_eq!(cluster.run("gres report usage -o csv").await, header);

    add_teams(&cluster).await;
    admit(&cluster, &["ada"], &["lab"]).await;
    cluster.start_pod(borrower("half", 8)).await;
    let [_, before] = minutes_beyond(&cluster, "", 0.0).await;
    cluster.restart(0, Signal::KILL).await;
    for options in ["", "--from yesterday", "--as ada"] {
        let [used, borrowed] = minutes_beyond(&cluster, options, before + 1.0).await;
        // Half of the pod's GPUs are borrowed, but perhaps not in its first two seconds.
        assert!((-0.01..0.14).contains(&(used / 2.0 - borrowed)), "{borrowed} of {used} with {options:?}");
    }
}

#[test]
fn the_shell_completes_the_command() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-gres"));
    assert_eq!(command.arg0("kubectl_complete-gres").arg("quo").output().unwrap().stdout, b"quota\n:4\n");
}
