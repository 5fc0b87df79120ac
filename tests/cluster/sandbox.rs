//! The `gres-sandbox` program.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use gres_operator::sandbox::query::eventually;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::harness::{Cluster, PATIENCE, mentions, outsider};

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
async fn schedulers_that_stop_are_started_again() {
    let cluster = Cluster::with_gpus(&[2]).await;
    cluster.book("r", serde_json::json!({"tres": {"gpu": 1}})).await;
    for scheduler in ["gres-scheduler", "kube-scheduler"] {
        cluster.signal(scheduler, Signal::KILL).unwrap();
    }
    cluster.start_pod(outsider("ours")).await;
    cluster.start_pod(gres_operator::sandbox::build::pod("kube-system", "default")).await;
}
