//! The `gres-sandbox` program, and its simulated kubelets.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use gres_operator::sandbox::build;
use gres_operator::sandbox::query::{eventually, phase};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Cluster, PATIENCE, gpu_nodes, mentions, outsider};

fn sandbox(dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gres-sandbox"));
    command.current_dir(dir).env("KUBECONFIG", dir.join("not-to-be-touched"));
    command
}

fn children_of(parent: u32) -> Vec<String> {
    let threads = std::fs::read_dir(format!("/proc/{parent}/task")).unwrap();
    let lists =
        threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(String::from).collect()
}

#[test]
fn the_demo_tells_its_stories_from_an_empty_folder() {
    let dir = TempDir::new().unwrap();
    let output = sandbox(dir.path()).arg("demo").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    mentions(&String::from_utf8_lossy(&output.stdout), "The cluster ended up as told");
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn up_restarts_a_replica_and_leaves_no_process_behind_when_it_is_killed() {
    let dir = TempDir::new().unwrap();
    let up = || {
        let mut command = sandbox(dir.path());
        command.args(["up", "--dir", "my box", "--replicas", "2"]);
        command
    };
    let mut running = up().stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let line = BufReader::new(running.stdout.take().unwrap()).lines().next();
    let (second, has_kubeconfig) = (up().output().unwrap(), dir.path().join("my box/kubeconfig").exists());
    let pid = || {
        std::fs::read_to_string(dir.path().join("my box/operator-1.pid"))
            .unwrap()
            .trim()
            .parse::<i32>()
            .unwrap()
    };
    let first = pid();
    kill_process(Pid::from_raw(first).unwrap(), Signal::KILL).unwrap();
    let restarted =
        eventually("it is started again", PATIENCE, async || Ok((pid() != first).then_some(()))).await;
    let children = children_of(running.id());
    running.kill().unwrap();
    running.wait().unwrap();

    assert_eq!(
        (line.unwrap().unwrap().as_str(), has_kubeconfig, restarted.is_ok(), children.len()),
        ("ready", true, true, 7)
    );
    mentions(&String::from_utf8_lossy(&second.stderr), "another sandbox is running");
    let is_dead = |pid: &String| {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
    };
    eventually("its children are gone", PATIENCE, async || Ok(children.iter().all(is_dead).then_some(())))
        .await
        .unwrap();
}

#[test]
fn what_is_missing_or_in_the_way_is_said_in_one_message() {
    let dir = TempDir::new().unwrap();
    std::fs::write(dir.path().join("kubeconfig"), "mine").unwrap();
    let cases = [
        ("demo", "Install micromamba"),
        ("demo --tools .", "lacks etcd, kube-apiserver"),
        ("demo --kubernetes 1.12", "choose one of 1.30.3"),
        ("up --dir .", "was not made by a sandbox"),
    ];
    for (args, cause) in cases {
        let output = sandbox(dir.path())
            .env_clear()
            .env("PATH", "/nowhere")
            .env("HOME", dir.path())
            .args(args.split(' '))
            .output()
            .unwrap();
        assert!(!output.status.success());
        mentions(&String::from_utf8_lossy(&output.stderr), cause);
    }
    assert_eq!(std::fs::read_to_string(dir.path().join("kubeconfig")).unwrap(), "mine");
}

#[tokio::test]
async fn without_the_operator_pods_live_as_on_a_kubelet() {
    let cluster = Cluster::start_with(gpu_nodes(&[1]), |options| options.replicas = 0).await;
    assert_eq!(
        cluster.run("get crds,mutatingwebhookconfigurations,validatingadmissionpolicies -o name").await,
        ""
    );
    cluster.start_pod(outsider("slow").grace(3).key("sandbox.gres.dev/stop-after", "1h")).await;
    let ends = [
        (outsider("too-many").spec(json!({"nodeName": "n1"})), "Failed", Some("OutOfnvidia.com/gpu")),
        (
            build::pod("other", "late").spec(json!({"activeDeadlineSeconds": 1})),
            "Failed",
            Some("DeadlineExceeded"),
        ),
        (build::pod("other", "done").key("sandbox.gres.dev/run-for", "1s"), "Succeeded", None),
    ];
    for (pod, end, reason) in ends {
        let name = cluster.add(pod).await["metadata"]["name"].as_str().unwrap().to_owned();
        assert_eq!(
            cluster.pod_when("other", &name, |pod| phase(pod) == end).await.status.unwrap().reason.as_deref(),
            reason
        );
    }
    let began = std::time::Instant::now();
    cluster.run("delete pod -n other slow").await;
    assert!(began.elapsed().as_secs() >= 3);
    cluster.run("label node n1 sandbox.gres.dev/down=true").await;
    cluster.shows("get node n1", "NotReady").await;
    cluster.shows("describe node n1", "node.kubernetes.io/not-ready:NoSchedule").await;
    cluster.run("label node n1 sandbox.gres.dev/down-").await;
    cluster.start_pod(outsider("again")).await;
}
