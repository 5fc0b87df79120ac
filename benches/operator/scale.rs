//! A very large cluster, fed to the operator's state in process, beside a tenth of it. Each run has
//! a process of its own, so that the peak memory is its own.

use std::collections::HashSet;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use gres_operator::cache::Cache;
use gres_operator::model::labels::Labels;
use gres_operator::model::reservation::Reservation;
use gres_operator::model::reservation::assignment::ReservationInfo;
use gres_operator::model::settings::Settings;
use gres_operator::parse::time::{self, DAY, HOUR, Time};
use gres_operator::reservation::booking;
use gres_operator::runtime::watches;
use gres_operator::sandbox::Memory;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::scheduling::evictions;
use gres_operator::simulation::offline;
use gres_operator::status::reservation::assess;
use gres_operator::status::summary;
use gres_operator::webhooks::extender::Filter;
use kube::runtime::watcher::Event;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use crate::rounds::{median, summary};

const NOW: Time = 1_800_000_000;
const PODS_A_NODE: usize = 30;

type Figures = Vec<(String, f64)>;

pub fn run(rounds: usize) -> anyhow::Result<()> {
    let mut runs: [Vec<Figures>; 2] = Default::default();
    for round in 1..=rounds {
        for (nodes, runs) in ["500", "5000"].into_iter().zip(&mut runs) {
            eprintln!("round {round} of {rounds}: {nodes} nodes");
            let output = Command::new(std::env::current_exe()?).args(["--one-scale", nodes]).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            runs.push(serde_json::from_slice(&output.stdout)?);
        }
    }
    println!("5,000 nodes, 150,000 pods and 1,000 reservations in process, against a tenth of that:");
    for (index, (what, _)) in runs[0][0].iter().enumerate() {
        let [tenth, whole] = runs.each_ref().map(|runs| Vec::from_iter(runs.iter().map(|run| run[index].1)));
        println!(
            "  {what}: {}; {:.1} times {}",
            summary(&whole),
            median(&whole) / median(&tenth),
            summary(&tenth)
        );
    }
    Ok(())
}

/// Prints the figures of one run as JSON.
pub fn run_one(nodes: usize) -> anyhow::Result<()> {
    let (mut cache, mut figures) = (offline::leader(Settings::default(), NOW), Figures::new());
    let mut note =
        |what: &str, took: Duration| figures.push((format!("{what}, ms"), took.as_secs_f64() * 1000.0));
    for team in 0..100 {
        cache.set_namespace(format!("team-{team}").into(), Some(Labels::default()));
    }
    let limits = json!({"per": "Namespace", "grpTres": {"gpu": 10_000}});
    cache.apply_policy(&from_value(build::policy(
        "all",
        json!({"pods": {"namespaceSelector": {}, "limits": limits}}),
    ))?);

    let list = |cache: &mut Cache| {
        anyhow::Ok(
            watch(cache, &watches::nodes(), (0..nodes).map(node))?
                + watch(cache, &watches::pods(), (0..nodes * PODS_A_NODE).map(pod))?,
        )
    };
    note("the first list", list(&mut cache)?);
    note("loading the usage", timed(|| cache.update_usage()));
    let began = Instant::now();
    (0..nodes / 5).try_for_each(|index| reserve(&mut cache, index))?;
    note("booking all", began.elapsed());
    note("a relist", list(&mut cache)?);
    ensure!(
        cache.cluster().node_infos().map(|node_info| node_info.pods().len()).sum::<usize>()
            == nodes * PODS_A_NODE,
        "pods are lost"
    );

    let names = Vec::from_iter((0..nodes).map(node_name));
    let held = Vec::from_iter(cache.cluster().held_nodes().map(|node_info| node_info.node.name.to_string()));
    let outsider = build::pod("team-1", "new").gpus(1).asks("cpu", 2).asks("memory", "8Gi");
    let spread = json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}]});
    for (what, pod, names, offered) in [
        ("a filter call", outsider.clone(), &names, 1),
        ("a filter call for an owner", outsider.clone().inside("r0"), &names, 1),
        ("a filter call for a pod with preferences", outsider.clone().spec(spread), &names, nodes),
        ("a filter call for an owner that is early", outsider.clone().inside("r1"), &names, 0),
        ("a filter call that refuses every node", outsider.gpus(4), &held, 0),
    ] {
        let body =
            json!({"Pod": pod.with(json!({"metadata": {"uid": what}})).0, "NodeNames": names}).to_string();
        let mut took = Vec::new();
        for _ in 0..31 {
            let began = Instant::now();
            let (answer, _) = Filter::parse(body.as_bytes())?.answer(&mut cache);
            took.push(began.elapsed().as_secs_f64());
            let found = serde_json::from_slice::<Value>(&answer)?["NodeNames"].as_array().map_or(0, Vec::len);
            ensure!(found == offered, "{what} offers {found} nodes");
        }
        note(what, Duration::from_secs_f64(median(&took)));
    }

    offline::set_time(&mut cache, NOW + 1);
    note("updating the usage for a second", timed(|| cache.update_usage()));
    let cluster = cache.cluster();
    let foresee = || {
        cluster
            .held_nodes()
            .flat_map(|node_info| evictions::foresee(cluster, node_info, NOW, cache.pdb_protected()))
            .count()
    };
    note("foreseeing all evictions", timed(foresee));
    let judge =
        || cluster.reservations().filter(|entry| assess(cluster, entry, None, NOW).ready.is_true).count();
    note("judging all reservations", timed(judge));
    ensure!(judge() == nodes / 5, "a reservation is not ready");
    note("the plugin's summary", timed(|| summary::write(cluster, &[], NOW)));
    figures.push(("peak memory, MiB".into(), Memory::of(std::process::id())?.peak));
    println!("{}", json!(figures));
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    std::hint::black_box(work());
    began.elapsed()
}

/// One list, as a watch delivers it. Making the text is not timed, and parsing it is.
fn watch<K: DeserializeOwned>(
    cache: &mut Cache,
    watch: &watches::Watch<K>,
    objects: impl Iterator<Item = Object>,
) -> anyhow::Result<Duration> {
    let mut unseen = HashSet::new();
    let mut took = timed(|| watch.take(cache, &mut unseen, Event::Init));
    for text in objects.map(|object| object.0.to_string()) {
        let began = Instant::now();
        watch.take(cache, &mut unseen, Event::InitApply(serde_json::from_str(&text)?));
        took += began.elapsed();
    }
    Ok(took + timed(|| watch.take(cache, &mut unseen, Event::InitDone)))
}

fn node_name(index: usize) -> String {
    format!("gpu{index}.cluster.example.org")
}

fn node(index: usize) -> Object {
    let node =
        build::gpu_node(&node_name(index), 8, "NVIDIA-A100-SXM4-80GB").has("cpu", 128).has("memory", "1Ti");
    (0..20)
        .fold(node, |node, label| node.label(&format!("feature.node.kubernetes.io/property-{label}"), "true"))
}

/// Names, UIDs and labels are as long as a Job's. Four pods on each node have a GPU and no time limit.
fn pod(index: usize) -> Object {
    let uid = |number: usize| format!("5f0c1d2e-7a8b-4c3d-9e0f-{number:012x}");
    let job = format!("training-run-{:08}", index / 4);
    let pod = build::pod(&format!("team-{}", index / 4 % 100), &format!("{job}-{index:05x}"))
        .asks("cpu", 1)
        .asks("memory", "4Gi");
    let labels = json!({"batch.kubernetes.io/controller-uid": uid(index / 4), "batch.kubernetes.io/job-name": job, "controller-uid": uid(index / 4), "job-name": job});
    let pod = pod.with(json!({
        "metadata": {"uid": uid(index), "labels": labels, "creationTimestamp": time::show(NOW - HOUR)},
        "spec": {"nodeName": node_name(index / PODS_A_NODE), "activeDeadlineSeconds": 2 * HOUR + index as i64 % DAY},
        "status": {"phase": "Running", "startTime": time::show(NOW - HOUR)},
    }));
    if index % PODS_A_NODE < 4 { pod.gpus(1).spec(json!({"activeDeadlineSeconds": null})) } else { pod }
}

/// Two GPUs on each of four nodes, so that four nodes in five are held. A third are active, and a
/// fifth recur.
fn reserve(cache: &mut Cache, index: usize) -> anyhow::Result<()> {
    let name = format!("r{index}");
    let spec = json!({
        "startTime": time::show(if index.is_multiple_of(3) { NOW } else { NOW + index as i64 % 72 * HOUR / 6 + 600 }), "duration": "4h",
        "repeat": index.is_multiple_of(5).then_some("Daily"), "timeZone": "Europe/Prague",
        "nodes": format!("gpu[{}-{}].cluster.example.org", index * 5, index * 5 + 4), "nodeCount": 4, "tresPerNode": {"gpu": 2},
        "access": {"namespaces": ["team-1"]},
    });
    let reservation = Arc::new(Reservation::parse(&from_value(build::reservation(&name, spec))?, NOW)?);
    let assignment = booking::book(cache.cluster(), &reservation, None, NOW)
        .map_err(|objection| anyhow!("{objection}"))?
        .assignment;
    cache.set_reservation(
        &name.into(),
        Some(ReservationInfo { reservation, assignment: Some(Arc::new(assignment)) }),
    );
    Ok(())
}
