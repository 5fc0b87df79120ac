//! Seeded chaos on the sandbox with every feature on, judged by the API's history alone.
//!
//! `SOAK_MINUTES` (default 1) and `SOAK_SEED` (default 1) choose the run.

#![allow(clippy::unwrap_used, clippy::panic)]

mod careless;
mod chaos;
#[path = "../checker/mod.rs"]
mod checker;
mod people;
mod recorder;
mod upsets;
mod world;

use std::time::Duration;

use gres_operator::sandbox::query::eventually;
use gres_operator::sandbox::{Options, Sandbox};
use tempfile::TempDir;

use self::chaos::Chaos;
use self::recorder::Recorder;

const PATIENCE: Duration = Duration::from_secs(90);

fn setting(name: &str) -> u64 {
    std::env::var(name)
        .map_or(1, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a whole number")))
}

async fn start() -> (Sandbox, Recorder, TempDir) {
    let dir = TempDir::new().unwrap();
    let options = Options::new(dir.path().into(), vec![env!("CARGO_BIN_EXE_gres-operator").into()]);
    let (values, feature_gates) =
        (vec!["repairDelay=5s".into()], "DRAExtendedResource=true".parse().unwrap());
    let sandbox = Sandbox::start(Options { replicas: 2, values, feature_gates, ..options }).await.unwrap();
    let recorder = Recorder::start(&sandbox.client);
    world::furnish(&sandbox).await;
    people::furnish(&sandbox).await;
    (sandbox, recorder, dir)
}

#[tokio::test]
async fn chaos_breaks_no_promise() {
    let (seconds, (sandbox, recorder, mut dir)) = (60 * setting("SOAK_MINUTES"), start().await);
    dir.disable_cleanup(true);
    eprintln!("If it fails, the logs stay in {}", sandbox.logs().display());
    let mut chaos = Chaos::new(&sandbox, setting("SOAK_SEED")).await;
    // Programs are killed only in the first half, so that a leak has the second to show in.
    let ((), unanswered) =
        tokio::join!(chaos.run(seconds / 2), upsets::run(&sandbox, seconds / 2, setting("SOAK_SEED")));
    let mut memory = Vec::new();
    for _ in 0..5 {
        chaos.run(seconds / 10).await;
        memory.push([0, 1].map(|index| sandbox.replicas.memory(index).unwrap().resident));
        eprintln!("the replicas hold {:.1?} MiB", memory.last().unwrap());
    }
    chaos.calm_down().await;
    let stopped = tokio::time::timeout(Duration::from_millis(100), sandbox.failure()).await;
    assert!(stopped.is_err(), "the control plane did not last: {stopped:?}");
    let delete_all = ["delete", "pods,gpubookings", "-A", "--all", "--force", "--wait=false"];
    assert!(sandbox.kubectl(&delete_all, "").await.unwrap().success);
    for index in 0..2 {
        let is_clear = async || {
            Ok(sandbox.replicas.metrics(index).await?.contains("\ngres_open_claims 0.0\n").then_some(()))
        };
        eventually("no pod stays assumed", PATIENCE, is_clear).await.unwrap();
    }
    // A policy's status follows its ledger within seconds.
    tokio::time::sleep(Duration::from_secs(8)).await;

    let report = recorder.judge(&sandbox.logs(), &unanswered);
    eprintln!("{:#?}", report.judged);
    assert_eq!(report.faults, Vec::<String>::new());
    let rare = if seconds >= 600 { &checker::RARE_RULES[..] } else { &[] };
    for rule in checker::RULES.iter().chain(rare) {
        assert!(report.judged.contains_key(rule), "the run never tested {rule}");
    }
    for log in std::fs::read_dir(sandbox.logs()).unwrap() {
        assert!(!std::fs::read_to_string(log.unwrap().path()).unwrap().contains("panicked at"));
    }
    // A new process takes minutes to touch all that it will use.
    if seconds >= 600 {
        assert!((0..2).all(|index| memory[4][index] < memory[1][index] + 1.0), "memory grows: {memory:?}");
    }
    dir.disable_cleanup(false);
}

#[tokio::test]
async fn without_the_binding_webhook_the_checker_finds_outsiders_on_reserved_capacity() {
    let (sandbox, recorder, _dir) = start().await;
    for (kind, names) in
        [("mutating", ["guard", "other-schedulers"]), ("validating", ["gpu-pods", "placed-pods"])]
    {
        let webhooks =
            names.map(|name| serde_json::json!({"name": format!("{name}.gres.dev"), "$patch": "delete"}));
        let (kind, patch) =
            (format!("{kind}webhookconfiguration"), serde_json::json!({"webhooks": webhooks}).to_string());
        assert!(sandbox.kubectl(&["patch", &kind, "gres-operator", "-p", &patch], "").await.unwrap().success);
    }
    Chaos::new(&sandbox, 1).await.run(40).await;
    let mut faults = recorder.judge(&sandbox.logs(), &[]).faults;
    faults.retain(|fault| fault.starts_with("reserved capacity"));
    eprintln!("without the binding webhook: {faults:#?}");
    assert!(!faults.is_empty());
}
