//! The cluster that the chaos plays on, and the pods and reservations that it draws.

use fastrand::Rng;
use gres_operator::parse::time;
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::Sandbox;
use gres_operator::sandbox::build::{self, Object};
use serde_json::{Value, json};

pub const GPU_NODES: usize = 12;
/// The first nodes have 8 GPUs, and the other GPU nodes 4.
pub const LARGE_NODES: usize = 8;

/// The slice of a node whose GPUs DRA serves. Those are three of the A100 nodes and one of the L4 nodes.
pub fn slice(node: usize) -> Option<Object> {
    match node {
        5..8 => Some(build::gpu_slice(&format!("n{node}"), 0..8, "A100")),
        11 => Some(build::gpu_slice(&format!("n{node}"), 0..4, "L4")),
        _ => None,
    }
}

pub async fn furnish(sandbox: &Sandbox) {
    let node = |index: usize| {
        let name = format!("n{index}");
        let node = match index {
            ..LARGE_NODES if slice(index).is_some() => build::node(&name),
            LARGE_NODES.. if slice(index).is_some() => build::node(&name).label("pool", "small"),
            ..LARGE_NODES => build::gpu_node(&name, 8, "A100"),
            LARGE_NODES..GPU_NODES => build::gpu_node(&name, 4, "L4").label("pool", "small"),
            _ => build::node(&name),
        };
        ["tmp1", "tmp2", "fast", "slow"]
            .into_iter()
            .zip([200, 600, 2, 4])
            .fold(node, |node, (name, amount)| node.has(&format!("example.com/{name}"), amount))
    };
    let tiers =
        |names: [&str; 2]| names.map(|name| json!({"name": name, "resource": format!("example.com/{name}")}));
    let widget =
        json!({"name": "widget", "resource": "example.com/widget", "count": 3, "flags": ["Explicit"]});
    let pods = |name: &str, rules: Value| {
        Object(build::policy(name, json!({"pods": {"namespaces": [name]}}))).spec(json!({"pods": rules})).0
    };
    let tracked = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["ordinary"]}]});
    sandbox
        .create_all(["lab", "other", "course", "capped", "grant", "ordinary"].map(build::namespace))
        .await
        .unwrap();
    sandbox.create_all((0..GPU_NODES + 2).map(node)).await.unwrap();
    sandbox.create_all((0..GPU_NODES).filter_map(slice).chain([build::gpu_class()])).await.unwrap();
    for namespace in ["lab", "other", "capped", "grant"] {
        let template =
            |gpus| build::claim_template(namespace, &format!("gpus-{gpus}"), build::gpu_request(gpus));
        sandbox.create_all([1, 2, 4].map(template)).await.unwrap();
    }
    let rules = [
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 10}),
        build::tiered("tmpx", json!({"tiers": tiers(["tmp1", "tmp2"])})),
        build::tiered("seat", json!({"pick": "AtPlacement", "tiers": tiers(["fast", "slow"])})),
        build::policy("headroom", json!({"nodes": {"headroom": {"perGpu": {"memory": "24Gi"}}}})),
        build::policy(
            "small",
            json!({"nodes": {"selector": {"matchLabels": {"pool": "small"}}, "weight": 0, "gres": [widget]}}),
        ),
        build::policy(
            "usage",
            json!({"pods": {"namespaceSelector": tracked, "limits": {"per": "Namespace"}, "fairShare": {"halfLife": "1m", "shares": {"lab": 3}}}}),
        ),
        pods(
            "course",
            json!({"minimum": {"gpu": 1}, "defaults": {"cpuPerGpu": 2, "time": "30s"}, "protected": true}),
        ),
        pods("capped", json!({"limits": {"grpTres": {"gpu": 5}, "maxTresPerPod": {"gpu": 4}}})),
        pods("grant", json!({"limits": {"grpTresMins": {"gpu": 2}, "maxWall": "30s", "whenSpent": "Evict"}})),
    ];
    sandbox.create_all(rules).await.unwrap();
}

pub fn reservation(random: &mut Rng, name: &str) -> Value {
    let (gpu, start) = (["gpu", "gpu:a100", "gpu:l4"][random.usize(..3)], now() + random.i64(-10..20).max(0));
    let flags = [
        "",
        "",
        "IgnoreJobs",
        "IgnoreJobs",
        "Preempt",
        "Preempt",
        "Flex",
        "Magnetic",
        "NoHoldJobsAfter",
        "StaticAlloc",
        "Maint",
    ];
    let flag = flags[random.usize(..flags.len())];
    let amounts = [
        json!({"tres": {gpu: random.u8(1..9)}}),
        json!({"tresPerNode": {gpu: random.u8(1..4)}, "nodeCount": random.u8(1..4)}),
        json!({"nodes": format!("n{}", random.usize(..GPU_NODES))}),
    ];
    let extras = [
        json!({}),
        json!({}),
        json!({"maxStartDelay": "5s"}),
        json!({"overrun": "3s"}),
        json!({"repeat": "Hourly"}),
        json!({"purgeAfterIdle": "10s"}),
    ];
    let spec = json!({"startTime": time::show(start), "duration": format!("{}s", random.u8(20..70)), "flags": [flag], "access": {"namespaces": ["lab"]}});
    Object(build::reservation(name, spec))
        .spec(random.choice(amounts).unwrap())
        .spec(random.choice(extras).unwrap())
        .0
}

pub fn edit(random: &mut Rng) -> Value {
    let edits = [
        json!({"duration": format!("{}s", random.u8(10..90))}),
        json!({"tres": {"gpu": random.u8(1..13), "gpu:a100": null, "gpu:l4": null}, "tresPerNode": null, "nodeCount": null}),
        json!({"startTime": time::show(now() + random.i64(0..20))}),
    ];
    json!({"spec": random.choice(edits)})
}

/// Two of these leave no CPUs on their node for a third. In `ordinary` it is left to the default scheduler.
pub fn rival(namespace: &str, name: &str, node: &str) -> Object {
    let pod = build::pod(namespace, name).asks("cpu", 24).key("sandbox.gres.dev/run-for", "2s");
    pod.grace(0).spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
}

/// The pods of one gang, some of which run under a cap.
pub fn gang(random: &mut Rng, name: &str) -> Vec<Object> {
    let (namespace, size, gpus) =
        *random.choice(&[("other", 2, 4), ("other", 3, 2), ("other", 2, 8), ("capped", 2, 2)]).unwrap();
    let (length, has_claim) = (random.u8(4..12), random.u8(..4) == 0 && gpus < 8);
    let member = |index| {
        let pod = build::pod(namespace, &format!("{name}-{index}")).grace(0);
        let pod = if has_claim { pod.claims_like(&format!("gpus-{gpus}")) } else { pod.gpus(gpus) };
        pod.key("gres.dev/gang", name)
            .key("gres.dev/gang-size", &size.to_string())
            .key("gres.dev/time", "15s")
            .key("sandbox.gres.dev/run-for", &format!("{length}s"))
    };
    (0..size).map(member).collect()
}

/// The label `plain` tells the checker that only room decides where the pod may go, and `stuck` that it can go nowhere.
/// If it `may_claim`, it may ask for its GPUs with a claim.
pub fn pod(random: &mut Rng, name: &str, reservation: Option<&str>, may_claim: bool) -> Object {
    let has_claim = random.u8(..4) == 0 && may_claim;
    let gpus = [1, 1, 1, 2, 2, 4][random.usize(..6)];
    let of = |namespace| {
        let pod = build::pod(namespace, name);
        let pod = if has_claim { pod.claims_like(&format!("gpus-{gpus}")) } else { pod.gpus(gpus) };
        pod.asks("cpu", 2 * gpus).asks("memory", format!("{}Gi", 8 * gpus))
    };
    let pod = match (random.u8(..24), reservation) {
        (..5, Some(reservation)) => of("lab").inside(reservation).label("plain", "true"),
        (5, _) => of("lab"),
        (6, _) => build::pod("course", name),
        (7 | 8, _) => of("capped"),
        (9 | 10, _) => of("grant"),
        (11 | 12, _) => build::pod("other", name)
            .asks("cpu", random.u8(4..40))
            .asks("memory", format!("{}Gi", random.u8(30..70))),
        (13, _) => of("other").key("gres.dev/gres", "tmpx:150"),
        (14, _) => of("other").key("gres.dev/gres", "seat:2"),
        (15, _) if random.bool() && !has_claim => of("other").key("gres.dev/exclusive", "true"),
        (15, _) => of("other").key("gres.dev/gres", "widget:2"),
        (16, Some(reservation)) if random.bool() => {
            let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "missing"}});
            of("lab").inside(reservation).label("stuck", "true").spec(json!({"volumes": [volume]}))
        }
        (17 | 18, _) => build::pod("ordinary", name).asks("cpu", random.u8(4..30)),
        (19, _) => {
            let init = json!({"name": "init", "image": "example.com/work"});
            let sidecar = json!({"name": "sidecar", "image": "example.com/work", "restartPolicy": "Always"});
            of("other").label("plain", "true").spec(json!({"initContainers": [init, sidecar]}))
        }
        _ => of("other").label("plain", "true"),
    };
    with_program(random, pod)
}

/// Draws how long the pod runs, how it ends, and what it may do to others or suffer from them.
pub fn with_program(random: &mut Rng, mut pod: Object) -> Object {
    let length = random.u8(2..15);
    pod = pod
        .grace(random.i64(0..3))
        .key("sandbox.gres.dev/run-for", &format!("{length}s"))
        .key("sandbox.gres.dev/stop-after", "1s");
    if random.bool() {
        pod = pod.key("gres.dev/time", &format!("{}s", length + random.u8(0..8) - 1));
    }
    if let Some(end) = ["Evicted", "Lost"].get(random.usize(..16)) {
        pod = pod.key("sandbox.gres.dev/end", end);
    }
    match random.u8(..10) {
        0 | 1 => pod.key("gres.dev/preemptible", "true"),
        2 => pod.spec(json!({"priorityClassName": "high"})),
        _ => pod,
    }
}
