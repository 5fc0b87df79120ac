//! Each command through real `kubectl gres`. `UPDATE=1` rewrites the snapshots.

use std::os::unix::process::CommandExt;
use std::process::Command;

use gres_operator::parse::time;
use gres_operator::sandbox::build::{self, gpu_node};
use gres_operator::sandbox::query::eventually;
use serde_json::{Value, json};

use crate::bookings::calendar::change_length;
use crate::harness::*;

/// Hides times, and with them the widths of columns.
fn masked(text: &str) -> String {
    let word = |word: &str| {
        let digits = |part: &str| part.starts_with(|c: char| c.is_ascii_digit());
        let (key, value) = word.split_at(word.find('=').map_or(0, |at| at + 1));
        let is_time = digits(value)
            && value.contains(':')
            && key != "Duration="
            && !value.contains(['/', '['])
            && !value.ends_with(':');
        if is_time { format!("{key}TIME") } else { word.into() }
    };
    let line = |line: &str| match line.split_once('|').filter(|(start, _)| start.trim() == "GPUS") {
        Some(_) => "GPUS TICKS\n".into(),
        None => Vec::from_iter(line.split_whitespace().map(word)).join(" ") + "\n",
    };
    text.lines().map(line).collect()
}

async fn transcript(cluster: &Cluster, commands: &[&str]) -> String {
    let mut text = String::new();
    for command in commands {
        let output = cluster
            .kubectl(&Vec::from_iter(["gres"].into_iter().chain(command.split(' '))), "")
            .await
            .unwrap();
        let stderr = output.stderr.lines().filter(|line| !line.starts_with("Waiting for the cluster"));
        let printed = stderr.map(|line| format!("{line}\n")).collect::<String>() + &output.stdout;
        text += &format!(
            "$ kubectl gres {command}\n{}{}\n",
            masked(&printed),
            if output.success { "" } else { "(fails)\n" }
        );
    }
    text
}

#[tokio::test]
async fn scontrols_lines_work_as_typed_and_a_failure_leaves_nothing() {
    let nodes = [
        gpu_node("k1", 2, "Tesla-K80"),
        gpu_node("g1", 4, "GeForce-GTX-1080").label("pool", "debug"),
        gpu_node("a1", 8, "A100"),
    ];
    let cluster = Cluster::start(nodes).await;
    cluster
        .add(build::policy("debug", json!({"nodes": {"selector": {"matchLabels": {"pool": "debug"}}}})))
        .await;
    let commands = [
        "create reservation starttime=now nodes=all duration=15 features=k80 user=root",
        "create reservation partition=debug starttime=now duration=120 duration=120 user=root flags=maint nodes=ALL tres=gres/gpu:gtx=3",
        "create reservation ReservationName=lab StartTime=now Duration=1-00:00:00 Accounts=physics trespernode=GRES/GPU:a100:8",
        "create reservation name=clash duration=1h accounts=lab tres=gpu:a100:2",
        "create reservation name=lab duration=1h accounts=lab tres=gpu:gtx:1",
        "create reservation name=x duration=1h accounts=lab flags=flexx",
        "create reservation name=Next_Year duration=90 accounts=lab tres=gpu=2,cpu=4 flags=ignore --dry-run -o yaml",
        "update reservation lab Duration+=30 Accounts+=chemistry Comment=<b>\u{1b}[2J",
        "update ReservationName=lab TRESPerNode=gpu:a100:9",
        "delete reservation root-1",
        "delete reservation root-1",
        "show reservation",
        "when TRES=gpu:k80=2 Duration=1h",
        "when TRES=gpu:h100=2 Duration=1h",
    ];
    compare("reservations.txt", &transcript(&cluster, &commands).await.replace('\u{1b}', "ESC"));
    assert_eq!(cluster.run("get resv -o jsonpath={.items[*].metadata.name}").await, "lab root-2");
}

#[tokio::test]
async fn a_user_of_one_namespace_sees_amounts_and_times_but_no_names() {
    let cluster =
        Cluster::start([gpu_node("n1", 4, "A100").has("example.com/tmp1", 700), gpu_node("n2", 4, "T4")])
            .await;
    cluster
        .add(build::tiered("tmpx", json!({"tiers": [{"name": "tmp1", "resource": "example.com/tmp1"}]})))
        .await;
    let limits = json!({"grpTres": {"gpu": 5}, "per": "Namespace", "grpTresMins": {"gpu": 6000}, "whenSpent": "Evict"});
    cluster
        .add(build::policy(
            "groups",
            json!({"pods": {"namespaceSelector": {}, "minimum": {"gpu": 1}, "limits": limits}}),
        ))
        .await;
    let asks = |namespace, name, gres| build::pod(namespace, name).key("gres.dev/gres", gres);
    cluster.start_pod(asks("other", "secret", "gpu:a100:3,tmpx:100").key("gres.dev/time", "125m")).await;
    cluster.book("class", json!({"duration": "245m", "tres": {"gpu:t4": 4}})).await;
    cluster.start_pod(build::pod("lab", "student").inside("class")).await;
    cluster.stall_pod(asks("lab", "big", "gpu:a100:2")).await;
    cluster.stall_pod(asks("lab", "outside", "gpu:t4:1")).await;
    cluster.stall_pod(asks("other", "greedy", "gpu:3")).await;
    cluster.run("create clusterrolebinding ada --clusterrole=gres-operator-view --user=ada").await;
    cluster.run("create role pods -n lab --verb=get,list --resource=pods").await;
    cluster.run("create rolebinding ada -n lab --role=pods --user=ada").await;
    let has_caught_up = async || {
        let info = cluster.kubectl(&["gres", "info", "--as=ada", "-o", "csv"], "").await?.stdout;
        Ok((info.contains("T4,1,0,4,1,")
            && cluster.kubectl(&["get", "pods", "-n", "lab", "--as=ada"], "").await?.success)
            .then_some(()))
    };
    eventually("the summary has the pods", PATIENCE, has_caught_up).await.unwrap();
    cluster.shows("gres timeline --for=8h", "·████").await;
    let commands = [
        "info --as=ada",
        "timeline --for=8h --as=ada",
        "timeline --for=8h --by=type --as=ada",
        "explain big -n lab --as=ada",
        "explain outside -n lab --as=ada",
        "explain student -n lab --as=ada",
        "explain secret -n other --as=ada",
        "queue -n lab --as=ada",
        "explain greedy -n other",
        "queue -n other -o wide",
    ];
    compare("views.txt", &transcript(&cluster, &commands).await);
    for command in ["gres timeline -o html", "get configmaps -n gres-system -l gres.dev/published -o yaml"] {
        let text = cluster.run(command).await;
        assert!(text.contains("class") && !text.contains("secret") && !text.contains("student"), "{text}");
    }

    let ask = "TRES=gpu:a100=4 Duration=1h";
    let answer: Value =
        serde_json::from_str(&cluster.run(&format!("gres when {ask} --as=ada -o json")).await).unwrap();
    let start = time::parse(answer["startTime"].as_str().unwrap(), None).unwrap();
    mentions(&cluster.run("gres explain big -n lab").await, time::show(start).trim_end_matches('Z'));
    let create =
        |start| format!("gres create reservation {ask} Accounts=lab StartTime={}", time::show(start));
    let early = cluster.fails(&Vec::from_iter(create(start - 1).split(' ')), "").await;
    mentions(&early, &format!("it could start at {}", time::show(start)));
    cluster.run(&create(start)).await;
}

#[tokio::test]
async fn reports_and_the_doctor() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.add(build::policy("pool", json!({"pods": {"namespaceSelector": {}, "limits": {"grpTresMins": {"gpu": 100}, "whenSpent": "Evict"}}}))).await;
    cluster
        .add(build::tiered("best", json!({"tiers": [{"name": "any", "resource": "nvidia.com/gpu"}]})))
        .await;
    cluster.book("later", json!({"startTime": soon(86_400).1, "tres": {"gpu": 1}, "holdBefore": "1h"})).await;
    cluster.book("brief", json!({"tres": {"gpu": 1}, "duration": "12s"})).await;
    cluster.start_pod(owner("evicted", "brief")).await;
    cluster
        .start_pod(
            build::pod("other", "short").asks("gres.dev/best", 1).key("sandbox.gres.dev/run-for", "3s"),
        )
        .await;
    cluster.stall_pod(owner("early", "later")).await;
    cluster.is_gone("lab", "evicted").await;
    let adds_up = async || {
        let report: Value = serde_json::from_str(&cluster.run("gres report -o json").await)?;
        let number = |row: &Value, key| row[key].as_f64().unwrap_or(0.0);
        let (usage, brief) = (&report["usage"], &report["reservations"][0]);
        let sums = [
            number(&usage[0], "usedMinutes") + number(&usage[1], "usedMinutes")
                - number(&usage[2], "usedMinutes"),
            number(&usage[2], "usedMinutes") + number(&usage[2], "left") - 100.0,
            number(brief, "usedMinutes") + number(brief, "idleMinutes") - 0.2,
        ];
        let is_used = [&usage[0], &usage[1], brief].iter().all(|row| number(row, "usedMinutes") > 0.0);
        Ok((is_used && sums.iter().all(|sum| sum.abs() < 0.002)).then_some(()))
    };
    assert!(
        eventually("it adds up", PATIENCE, adds_up).await.is_ok(),
        "{}",
        cluster.run("gres report").await
    );
    let text = transcript(
        &cluster,
        &["report usage --tres=cpu -o csv", "report usage --tres=cpu -n lab", "info -o html", "doctor"],
    )
    .await;
    let lines = text.lines().map(|line| {
        if line.starts_with("Scheduler ok") { "Scheduler ok HOLDER\n".into() } else { format!("{line}\n") }
    });
    compare("reports.txt", &lines.collect::<String>());

    cluster.replicas.hold(true);
    cluster.replicas.signal(0, rustix::process::Signal::TERM).unwrap();
    let finds_it = async || {
        let output = cluster.kubectl(&["gres", "doctor", "-o", "csv"], "").await?;
        Ok((!output.success
            && output.stdout.contains("Leader,FAILED")
            && output.stdout.contains("Certificates,FAILED"))
        .then_some(()))
    };
    eventually("the doctor finds it", PATIENCE, finds_it).await.unwrap();
}

#[tokio::test]
async fn it_completes_words_finds_a_named_cluster_and_skips_the_next_occurrence() {
    let complete = |words: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-gres"));
        String::from_utf8(command.arg0("kubectl_complete-gres").args(words).output().unwrap().stdout).unwrap()
    };
    assert_eq!(complete(&["ex"]), "explain\n:4\n");
    assert_eq!(complete(&["timeline", "--by", "r"]), "rack\n:4\n");
    assert_eq!(complete(&["create", "reservation", "dur"]), "Duration=\n:6\n");

    let cluster = Cluster::with_gpus(&[4]).await;
    let spec = json!({"startTime": soon(3600).1, "repeat": "Daily", "tres": {"gpu": 1}});
    let first = cluster.book("daily", spec).await.start_time.unwrap().0.as_second();
    let update = |context: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-gres"));
        command
            .env_clear()
            .args(["update", "daily", "Skip", "--context", context, "--kubeconfig"])
            .arg(cluster.kubeconfig());
        async move { tokio::process::Command::from(command).output().await.unwrap().status.success() }
    };
    assert!(!update("another").await && update("gres-sandbox").await);
    assert_eq!(
        cluster.reservation("daily").await.unwrap().start_time.unwrap().0.as_second(),
        first + time::DAY
    );
}

#[tokio::test]
async fn a_past_period_is_reported_with_no_budget_and_a_closed_pipe_is_no_error() {
    let cluster = Cluster::with_gpus(&[1]).await;
    let stored: Vec<Value> = serde_saphyr::from_multiple(include_str!("../fixtures/v1.yaml")).unwrap();
    let archive = stored.into_iter().find(|object| object["metadata"]["labels"]["gres.dev/ledger"] == "past");
    cluster
        .add(build::Object(archive.unwrap()).with(json!({"metadata": {"namespace": "gres-system"}})))
        .await;
    cluster.shows("get configmaps -n gres-system", "gres-summary-7").await;
    mentions(
        &cluster.run("gres report usage -o csv").await,
        "\nphysics,lab,2026-12-01T00:00:00+00:00,2027-01-01T00:00:00+00:00,gpu,6000,,,\n",
    );

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut report = tokio::process::Command::new(env!("CARGO_BIN_EXE_kubectl-gres"));
    report.env_clear().env("KUBECONFIG", cluster.kubeconfig()).arg("report").stdout(writer);
    assert!(report.status().await.unwrap().success());
}

/// A node with 4 A100s, in a domain such as `b1/r2`.
fn node_in(name: &str, path: &str) -> build::Object {
    let (block, rack) = path.split_once('/').unwrap();
    gpu_node(name, 4, "A100")
        .label("network.topology.nvidia.com/spine", block)
        .label("network.topology.nvidia.com/leaf", rack)
}

#[tokio::test]
async fn views_go_by_domain_and_the_doctor_names_the_levels() {
    let racked = [("n1", "b1/r2"), ("n2", "b1/r2"), ("n3", "b1/r10"), ("n4", "b2/r2"), ("n5", "b2/r2")];
    let others = [gpu_node("stray", 2, "T4"), build::node("cpu")];
    let cluster =
        Cluster::start(racked.map(|(name, path)| node_in(name, path)).into_iter().chain(others)).await;
    let on_n1 = json!({"nodeSelector": {"kubernetes.io/hostname": "n1"}});
    cluster.start_pod(build::pod("other", "p").gpus(1).spec(on_n1)).await;
    cluster.book("class", json!({"duration": "245m", "nodes": "n4", "tres": {"gpu": 2}})).await;
    cluster.shows("gres info --by=rack -o csv", "b1/r2,A100,1,2,0,8,1,").await;
    let commands = [
        "info --by Rack",
        "info --by block -o wide",
        "info --by rack -o csv",
        "info --by row",
        "timeline --for=8h --by RACK",
        "timeline --by row",
    ];
    compare("domains.txt", &transcript(&cluster, &commands).await);
    let info: Value = serde_json::from_str(&cluster.run("gres info --by rack -o json").await).unwrap();
    assert_eq!(info["domains"][3]["domain"], Value::Null);
    let timeline: Value =
        serde_json::from_str(&cluster.run("gres timeline --by block -o json").await).unwrap();
    assert_eq!(timeline["lanes"][1]["name"], "b2");
    assert_eq!(timeline["lanes"][1]["bars"][0]["reservation"], "class");
    let page = cluster.run("gres timeline --by rack -o html").await;
    for part in ["<h2>By rack</h2>", "<b>b2/r2</b>", "<b>(no rack)</b>"] {
        mentions(&page, part);
    }

    let findings = cluster.run("gres doctor").await;
    mentions(
        &findings,
        "from well-known labels: block has 2 domains (network.topology.nvidia.com/spine); rack has 3",
    );
    mentions(&findings, "these GPU nodes are in no rack, and take nothing that requires one: stray\n");
    let levels = json!([{"name": "row", "label": "example.com/row"}]);
    cluster.add(build::policy("network", json!({"nodes": {"topology": levels}}))).await;
    let findings = cluster.run("gres doctor -o csv").await;
    mentions(&findings, "Topology,ok,from GresPolicy network: row has 0 domains (example.com/row)\n");
    mentions(&findings, "Topology,warning,\"no node has the label example.com/row");
}

#[tokio::test]
async fn a_bookings_topology_is_shown_and_outlasts_changes() {
    let cluster = Cluster::start(["n1", "n2"].map(|name| node_in(name, "b1/r1"))).await;
    let bookings = json!({"maxDuration": "1d"});
    cluster.add(build::policy("labs", json!({"pods": {"namespaces": ["lab"], "bookings": bookings}}))).await;
    cluster.shows("get grespolicies -o jsonpath={..conditions[0].status}", "True").await;
    let ask = "TRESPerNode=gpu=4 NodeCnt=2 Duration=1h Segment=2";
    assert_eq!(cluster.run(&format!("gres when {ask} Topology=rack")).await, "StartTime=now\n");
    let of_unknown_level = format!("gres when {ask} Topology=row");
    mentions(
        &cluster.fails(&Vec::from_iter(of_unknown_level.split(' ')), "").await,
        "the levels are: block, rack",
    );

    cluster.run(&format!("gres book paper {ask} Topology=Rack@30m -n lab")).await;
    cluster.run("gres update booking paper Duration+=30 -n lab").await;
    let answer = change_length(&cluster, "lab/paper", 2 * time::HOUR).await;
    assert_eq!(answer["outcome"], "stored", "{answer}");
    let shown = cluster.run("gres show booking paper -n lab").await;
    mentions(&shown, "Duration=02:00:00");
    mentions(&shown, "Topology=rack@30m Segment=2\n");
}
