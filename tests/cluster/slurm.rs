//! A Slurm site's files and its users' scripts, through real kubectl.

use gres_operator::api::keys;
use gres_operator::parse::hostlist;
use gres_operator::sandbox::build::{self, gpu_node};
use gres_operator::sandbox::query::{annotation, is_running, node_of};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use crate::harness::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/slurm");

/// Runs `kubectl gres sbatch --parsable`, and returns the Job's name.
pub async fn sbatch(cluster: &Cluster, words: &[&str], script: &str) -> String {
    let output = cluster
        .kubectl(&[&["gres", "sbatch", "--parsable", "--container-image=i"], words].concat(), script)
        .await
        .unwrap();
    assert!(output.success, "{}", output.stderr);
    output.stdout.trim_end().into()
}

fn simulated(key: &str, value: &str) -> String {
    format!(
        "--overrides={}",
        json!({"spec": {"template": {"metadata": {"annotations": {format!("sandbox.gres.dev/{key}"): value}}}}})
    )
}

fn variable(pod: &Pod, name: &str) -> String {
    let mut env = pod.spec.iter().flat_map(|spec| &spec.containers[0].env).flatten();
    env.find(|entry| entry.name == name).unwrap().value.clone().unwrap()
}

#[tokio::test]
async fn a_whole_site_is_applied_and_its_users_scripts_run_under_its_limits() {
    let gpus = ["gpu1", "gpu2"].map(|name| gpu_node(name, 4, "A100").label("feature.gres.dev/ib", "true"));
    let cluster =
        Cluster::start(["cpu01", "cpu02", "stranger"].map(build::node).into_iter().chain(gpus)).await;
    let files = ["slurm.conf", "gres.conf", "campus.cfg", "qos.txt", "reservations.txt"]
        .map(|name| format!("{FIXTURES}/{name}"));
    let imported = cluster
        .kubectl(&[&["gres", "import"], &files.each_ref().map(String::as_str)[..]].concat(), "")
        .await
        .unwrap();
    compare("import.txt", &(imported.stderr.replace(&format!("{FIXTURES}/"), "") + &imported.stdout));
    cluster.apply(&imported.stdout).await.unwrap();
    let policies = imported.stdout.matches("kind: GresPolicy").count();
    cluster
        .shows("get grespolicies -o jsonpath={..conditions[0].status}", &vec!["True"; policies].join(" "))
        .await;
    cluster.shows("get resv -o jsonpath={..phase}", "Scheduled Scheduled").await;
    admit(&cluster, &["ada", "bo", "cy"], &["lab", "physics", "teaching"]).await;

    // A gang, in a partition whose QOS allows a user 2 GPUs and all users 5.
    let train = format!("{FIXTURES}/train.sh");
    let job = sbatch(&cluster, &["--as=ada", &train, "one", "two words"], "").await;
    cluster.runs_exactly("physics", 2).await;
    let pods = cluster.pods("physics").await.unwrap();
    assert_ne!(node_of(&pods[0]), node_of(&pods[1]));
    assert_eq!(
        annotation(&pods[0], keys::ALLOC_TRES),
        "cpu=8,mem=16Gi,billing=20,gres/gpu=1,gres/gpu:a100=1"
    );
    let host = pods[0]
        .spec
        .as_ref()
        .map(|spec| format!("{}.{}", spec.hostname.as_ref().unwrap(), spec.subdomain.as_ref().unwrap()));
    assert_eq!(host, Some(variable(&pods[1], "MASTER_ADDR")));
    assert_eq!(
        cluster.run(&format!("get service {job} -n physics -o jsonpath={{..ownerReferences[0].name}}")).await,
        job
    );
    sbatch(&cluster, &["--as=ada", "-A", "physics", "--qos=GPU", "-G1", "--wrap=true"], "").await;
    cluster.shows("gres queue -n physics", "QOSMaxGRESPerUser").await;
    for user in ["--as=bo", "--as=cy"] {
        sbatch(&cluster, &[user, "-Aphysics", "-pgpu", "-G2", "--wrap=true"], "").await;
    }
    cluster.runs_exactly("physics", 3).await;
    cluster.shows("gres queue -n physics", "QOSGrpGRES").await;

    // The default partition and QOS, and an account's own limit.
    sbatch(&cluster, &["--as=ada", "--namespace=teaching"], "#!/bin/sh\n#SBATCH -A physics\ntrue").await;
    cluster.runs_exactly("teaching", 1).await;
    let pod = cluster.pods("teaching").await.unwrap().remove(0);
    assert!(node_of(&pod).starts_with("cpu"));
    assert_eq!(pod.spec.unwrap().active_deadline_seconds, Some(3600));
    for (option, cause) in [
        ("-t3:00:00", "QOSMaxWall"),
        ("-pgpu", "closed to this pod"),
        ("-qlong", "closed to this pod"),
        ("-pnone", "batch"),
        ("--overrides={spec: {volumes: []}}", "unknown field"),
    ] {
        let refusal = cluster
            .fails(&["gres", "sbatch", "--container-image=i", "-Ateaching", option, "--wrap=true"], "")
            .await;
        mentions(&refusal, cause);
    }
    assert_eq!(cluster.run("get jobs -n teaching -o name").await.lines().count(), 1);
}

#[tokio::test]
async fn a_site_of_owners_and_scavengers_is_applied() {
    let h100 = ["gpu1", "gpu2"].map(|name| gpu_node(name, 4, "H100"));
    let a100 = ["gpu3", "gpu4", "gpu5"].map(|name| gpu_node(name, 4, "A100"));
    let cluster = Cluster::start(h100.into_iter().chain(a100)).await;
    let files = ["slurm.conf", "accounts.cfg"].map(|name| format!("{FIXTURES}/by-partition/{name}"));
    let imported = cluster.kubectl(&["gres", "import", &files[0], &files[1]], "").await.unwrap();
    cluster.apply(&imported.stdout).await.unwrap();
    cluster.shows("get grespolicies -o jsonpath={..conditions[0].status}", "True True True True").await;
    let guarantees = cluster.run("get gpuquotas -o jsonpath={..spec.guarantee}").await;
    assert_eq!(guarantees, r#"{"gpu:a100":4} {"gpu:h100":8}"#);

    let scavenger =
        build::pod("teaching", "p").key(keys::PARTITION, "scavenge").gpus(4).grace(30).0.to_string();
    cluster.apply(&scavenger).await.unwrap();
    cluster.runs_exactly("teaching", 1).await;
    // The manifest can be applied again, although it has another grace period than the pod.
    cluster.apply(&scavenger).await.unwrap();
    let pod = cluster.pod("teaching", "p").await.unwrap();
    mentions(annotation(&pod, keys::CHANGES), "made the pod preemptible (GresPolicy scavenge)");
    assert_eq!(pod.spec.unwrap().termination_grace_period_seconds, Some(120));
}

#[tokio::test]
async fn the_lines_of_slurms_users_work_as_typed() {
    let cluster = Cluster::start([
        build::node("ioctl").has("example.com/tmp1", 500).has("example.com/process", 4),
        build::node("spare"),
    ])
    .await;
    let lines = "sacctmgr add qos somePIuser priority=100 GrpTRESMins=cpu=600000,gres/gpu=120000
        NodeName=ioctl Gres=widget:10
        PartitionName=debug Nodes=ioctl OverSubscribe=EXCLUSIVE";
    cluster.apply(&cluster.kubectl(&["gres", "import", "-"], lines).await.unwrap().stdout).await.unwrap();
    cluster
        .shows(
            "get grespolicy somepiuser -o jsonpath={.spec.pods.limits.grpTresMins}",
            r#"{"cpu":600000,"gpu":120000}"#,
        )
        .await;
    cluster.shows("get node ioctl -o jsonpath={.status.allocatable}", "widget").await;
    let job = sbatch(&cluster, &["--gres=widget:4", "-p", "debug", "--wrap", "hostname"], "").await;
    cluster.runs_exactly("default", 1).await;
    mentions(
        annotation(&cluster.pods("default").await.unwrap()[0], keys::ALLOC_TRES),
        "cpu=64,gres/widget=10",
    );
    cluster.run(&format!("delete job {job}")).await;

    cluster
        .add(build::tiered("tmpx", json!({"tiers": [{"name": "tmp1", "resource": "example.com/tmp1"}]})))
        .await;
    cluster
        .add(build::policy(
            "process",
            json!({"nodes": {"gres": [{"name": "process", "resource": "example.com/process"}]}}),
        ))
        .await;
    let words = ["--namespace=lab", "--comment=job_id.prog_id:6162.5", "--gres=Process,TmpX:190", "-", "0.1"];
    sbatch(&cluster, &words, "#!/usr/bin/env python3\nimport sys, time\ntime.sleep(float(sys.argv[1]))\n")
        .await;
    cluster.runs_exactly("lab", 1).await;
    let pod = cluster.pods("lab").await.unwrap().remove(0);
    assert_eq!(
        (variable(&pod, "GRES_TMPX_TIER"), pod.spec.unwrap().containers.remove(0).args),
        ("tmp1".into(), Some(vec!["0.1".into()]))
    );
    mentions(&cluster.run("get jobs -n lab -o yaml").await, "description: job_id.prog_id:6162.5");
}

#[tokio::test]
async fn our_eviction_requeues_a_job_and_its_own_failure_does_not() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let job = sbatch(&cluster, &["-Aother", "-G4", "--wrap=true"], "").await;
    cluster.runs_exactly("other", 1).await;
    let first = cluster.running("other").await.remove(0);
    cluster.book("urgent", json!({"tres": {"gpu": 4}, "flags": ["Preempt"]})).await;
    cluster.is_gone("other", &first).await;
    cluster.run("delete resv urgent").await;
    cluster.runs_exactly("other", 1).await;
    assert_eq!(cluster.run(&format!("get job {job} -n other -o jsonpath={{.status.failed}}")).await, "");

    let waited = |words: &'static [&str], overrides: String| {
        let cluster = &cluster;
        async move {
            cluster
                .kubectl(
                    &[
                        &[
                            "gres",
                            "-n",
                            "lab",
                            "sbatch",
                            "-W",
                            "--container-image=i",
                            "--wrap=true",
                            &overrides,
                        ],
                        words,
                    ]
                    .concat(),
                    "",
                )
                .await
                .unwrap()
        }
    };
    let failed = waited(&["-Jlate", "-t1"], simulated("end", "Lost")).await;
    assert!(!failed.success && failed.stdout.starts_with("Submitted batch job late-"), "{failed:?}");
    assert_eq!(cluster.pods("lab").await.unwrap().len(), 1);
    cluster.run("delete jobs --all -n lab --cascade=foreground").await;

    let is_throttled = async {
        cluster.runs_exactly("lab", 2).await;
        assert!(cluster.pods("lab").await.unwrap().iter().filter(|pod| is_running(pod)).count() <= 2);
    };
    let (done, ()) = tokio::join!(waited(&["--array=1-9:4,20%2"], simulated("run-for", "8s")), is_throttled);
    assert!(done.success, "{done:?}");
    let pods = cluster.pods("lab").await.unwrap();
    assert_eq!(
        Vec::from_iter(pods.iter().map(|pod| variable(pod, "SLURM_ARRAY_TASK_ID"))),
        ["1", "5", "9", "20"]
    );
}

#[tokio::test]
async fn an_imported_topology_gives_the_racks_that_switches_asks_for() {
    let cluster = Cluster::start((1..=5).map(|number| gpu_node(&format!("gpu{number}"), 4, "A100"))).await;
    let submit =
        ["gres", "sbatch", "--container-image=i", "-Alab", "-N2", "-G2", "--switches=1@60", "--wrap=true"];
    let on_flat_network = cluster.kubectl(&submit, "").await.unwrap();
    assert!(on_flat_network.success, "{}", on_flat_network.stderr);
    mentions(&on_flat_network.stderr, "--switches: it is ignored; the cluster has no levels");

    let imported =
        cluster.kubectl(&["gres", "import", &format!("{FIXTURES}/topology.conf")], "").await.unwrap();
    cluster.apply(&imported.stdout).await.unwrap();
    for (_, command) in imported.stderr.lines().filter_map(|note| note.split_once("show hostnames '")) {
        let (nodes, labels) = command.split_once("') ").unwrap();
        cluster.run(&format!("label node {} {labels}", hostlist::expand(nodes).unwrap().join(" "))).await;
    }
    mentions(&cluster.run("gres info --by rack").await, "core/spine/Leaf_2");
    cluster.shows("get grespolicies -o jsonpath={..conditions[0].status}", "True").await;
    let job = sbatch(&cluster, &submit[3..], "").await;
    let topology = r"jsonpath={.spec.template.metadata.annotations.gres\.dev/topology}";
    assert_eq!(cluster.run(&format!("get job {job} -n lab -o {topology}")).await, "rack@1h");
}
