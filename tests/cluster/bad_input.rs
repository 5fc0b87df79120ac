//! Bad input is refused with the field and the cause, and leaves nothing behind.

use std::time::Duration;

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, Object};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Cluster, call, mentions, numbered, outsider, reservation, workload};

#[tokio::test]
async fn bad_objects_are_refused_with_the_field_and_the_cause() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let one = |more| build::Object(reservation("bad", json!({"tres": {"gpu": 1}}))).spec(more).0;
    let tiers = |name, tiers| build::tiered(name, json!({"tiers": tiers}));
    let cases = [
        (
            one(json!({"tres": {"widget": 1}})),
            "spec.tres: unknown GRES \"widget\"; use one of cpu, memory, gpu",
        ),
        (one(json!({"tres": {"gpu": -1}})), "spec.tres[gpu]: \"-1\" is negative"),
        (
            one(json!({"tres": {"gpu": 9_000_000_000_000_i64}})),
            "spec.tres[gpu]: \"9000000000000\" is too large",
        ),
        (one(json!({"tres": {"memory": "1e40"}})), "spec.tres[memory]: \"1e40\" is too large"),
        (one(json!({"tres": {"gpu": "1500m"}})), "is not a whole number"),
        (
            one(
                json!({"duration": null, "startTime": "2027-06-02T00:00:00Z", "endTime": "2027-06-01T00:00:00Z"}),
            ),
            "spec.endTime: 2027-06-01T00:00:00Z is not after the start",
        ),
        (one(json!({"tresPerNode": {"gpu": 1}})), "tres and tresPerNode cannot be used together"),
        (one(json!({"duration": null})), "give duration or endTime"),
        (
            one(json!({"nodes": "n[3-1]"})),
            "spec.nodes: \"n[3-1]\" is not a hostlist: the range \"3-1\" runs backwards",
        ),
        (one(json!({"nodes": "n[1-999999999]"})), "more than 65536 nodes"),
        (one(json!({"nodeCount": 0})), "spec.nodeCount"),
        (one(json!({"flags": ["Sticky"]})), "spec.flags: \"Sticky\" is not one of"),
        (
            one(json!({"timeZone": "Mars/Olympus"})),
            "spec.timeZone: \"Mars/Olympus\" is not an IANA time zone",
        ),
        (one(json!({"repeat": "Hourly", "duration": "61m"})), "spec.repeat: occurrences would overlap"),
        (one(json!({"access": {"namespaces": []}})), "spec.access.namespaces: an empty list admits nobody"),
        (build::policy("bad", json!({"pods": {"minimum": {"gpu": 1}}})), "say which pods"),
        (
            build::policy("bad", json!({"pods": {"selector": {}, "minimum": {"gpus": 1}}})),
            "spec.pods.minimum: unknown GRES \"gpus\"",
        ),
        (
            build::policy("bad", json!({"pods": {"selector": {}, "whenBelowMinimum": "Warn"}})),
            "spec.pods.whenBelowMinimum",
        ),
        (tiers("bad", json!([])), "spec.tiers"),
        (
            tiers("bad", json!([{"name": "a", "resource": "a.io/a"}, {"name": "a", "resource": "a.io/b"}])),
            "a name of its own",
        ),
        (tiers("bad", json!([{"name": "a", "resource": "tmp"}])), "spec.tiers[0].resource"),
        (
            tiers("gpu", json!([{"name": "a", "resource": "a.io/a"}])),
            "metadata.name: gpu is the name of a built-in TRES",
        ),
        (build::pod("lab", "bad").key(keys::GRES, "widget:1").0, "gres.dev/gres: unknown GRES \"widget\""),
        (build::pod("lab", "bad").key(keys::GRES, "gpu:-1").0, "gres.dev/gres: \"-1\" is negative"),
        (build::pod("lab", "bad").label("gres.dev/gpus", "1").0, "unknown key"),
        (build::pod("lab", "bad").inside("../../secrets?x").0, "there is no reservation"),
        (
            workload("apps/v1", "Deployment", "bad", build::pod("", "").key(keys::TIME, "1x")).0,
            "spec.template.metadata: gres.dev/time",
        ),
    ];
    for (object, cause) in cases {
        cluster.refuses(object, cause).await;
    }
    assert_eq!(cluster.run("get gres,pods,deployments -A -o name").await, "");
    cluster.add_all(numbered(4, outsider)).await;
    cluster.runs_exactly("other", 4).await;
}

#[tokio::test]
async fn malformed_calls_get_an_error_and_hold_nothing() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.book("r", json!({"tres": {"gpu": 1}})).await;
    let pid = cluster.replicas.pid(0);
    let review = |kind: &str, object| {
        json!({"request": {"uid": "1", "kind": {"kind": kind}, "namespace": "other", "object": object}})
            .to_string()
    };
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let cases = [
        ("/pods", "not json".into(), 400, "AdmissionReview: expected"),
        ("/pods", "{}".into(), 400, "missing field `request`"),
        ("/guard", r#"{"request": {"uid": 7}}"#.into(), 400, "AdmissionReview.request.uid: invalid type"),
        ("/pods", review("Pod", json!(null)), 200, "request.object: is missing"),
        (
            "/pods",
            review("Pod", json!({"spec": {"containers": 3}})),
            200,
            "request.object.spec.containers: invalid type",
        ),
        ("/pods", review("Pod", json!({"spec": {}})), 200, "spec.containers: a pod needs a container"),
        ("/pods", review("Secret", json!({})), 200, "request.kind"),
        (
            "/guard",
            review("Binding", json!({"metadata": {"name": "ghost"}, "target": {"name": "n1"}})),
            200,
            "there is no pod",
        ),
        (
            "/guard",
            review("Binding", json!({"metadata": {"name": "ghost"}, "target": {}})),
            200,
            "target.name: is missing",
        ),
        (
            "/resources",
            review("GpuReservation", json!({"spec": {"nodeCount": "many"}})),
            200,
            "request.object.spec.nodeCount",
        ),
        ("/workloads", review("Job", json!("DEEP")).replace("\"DEEP\"", &deep), 200, "recursion limit"),
        ("/filter", "{}".into(), 400, "missing field `Pod`"),
        (
            "/filter",
            json!({"Pod": outsider("p").0, "NodeNames": [1]}).to_string(),
            400,
            "ExtenderArgs.NodeNames[0]: invalid type",
        ),
    ];
    for (path, body, status, cause) in cases {
        let (found, text) = call(&cluster, path, &body).await;
        mentions(&text, cause);
        assert_eq!(found, status, "{text}");
        assert!(!text.contains(r#""allowed":true"#), "{text}");
    }
    assert_eq!(cluster.replicas.pid(0), pid);
    cluster.add_all(numbered(4, outsider)).await;
    cluster.runs_exactly("other", 3).await;
}

#[tokio::test]
async fn a_caller_can_hold_nothing_for_long() {
    let cluster = Cluster::with_gpus(&[4]).await;
    cluster.book("r", json!({"tres": {"gpu": 2}})).await;
    let port = cluster.replicas.ports(0).unwrap().extender;
    let exchange = async |sent: &str| {
        let (mut socket, mut reply) =
            (tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap(), Vec::new());
        socket.write_all(sent.as_bytes()).await.unwrap();
        let _ = tokio::time::timeout(Duration::from_secs(30), socket.read_to_end(&mut reply)).await.unwrap();
        String::from_utf8(reply).unwrap()
    };
    let head = |length: usize| {
        format!("POST /filter HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{{")
    };
    let (oversized, unfinished) = (head(9 << 20), head(100));
    let (oversized, unfinished, silent) =
        tokio::join!(exchange(&oversized), exchange(&unfinished), exchange("POST /fil"));
    mentions(&oversized, "at most 8 MiB");
    mentions(&unfinished, "must arrive within 5 s");
    assert_eq!(silent, "");
    mentions(&call(&cluster, "/filter?over-tls", "{}").await.1, "only the API server and other replicas");

    // A request cannot make a stored pod smaller, nor speak of it from another namespace.
    let stored = json!(cluster.start_pod(outsider("real").gpus(2)).await);
    let review = |namespace: &str, kind: &str, sub: &str, object, old| {
        json!({"request": {"uid": "1", "kind": {"kind": kind}, "subResource": sub, "namespace": namespace, "object": object, "oldObject": old}}).to_string()
    };
    let shrunk =
        |cpu| Object(stored.clone()).spec(json!({"containers": [{"name": "main"}]})).asks("cpu", cpu).0;
    mentions(
        &call(&cluster, "/guard", &review("other", "Pod", "", shrunk(1), json!(null))).await.1,
        "is not new",
    );
    call(&cluster, "/guard", &review("other", "Pod", "resize", shrunk(2), shrunk(1))).await;
    let binding =
        json!({"metadata": {"name": "real", "uid": stored["metadata"]["uid"]}, "target": {"name": "n1"}});
    mentions(
        &call(&cluster, "/guard", &review("lab", "Binding", "binding", binding, json!(null))).await.1,
        "there is no pod",
    );
    mentions(&cluster.stall_pod(outsider("next")).await, "reservation r holds");
}
