//! The limits in docs/reference/limits.md that the API server, the listeners and the plugin enforce.

use std::time::Duration;

use gres_operator::api::crds;
use gres_operator::cache::ledger_store;
use gres_operator::quota::ledger::{Shard, shard_of};
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build;
use gres_operator::sandbox::query::eventually;
use serde_json::{Map, Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::{Cluster, PATIENCE, call, mentions, outsider};
use crate::stories::budgets::budget;

/// A bound in a schema: the field's name, the bound, and a value that is just past it.
type Bound = (String, usize, Value);

/// The least that passes for a value of this schema.
fn least(schema: &Value) -> Value {
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    match schema["type"].as_str() {
        Some("object") => {
            Value::Object(required.map(|name| (name.into(), least(&schema["properties"][name]))).collect())
        }
        Some("array") => json!([least(&schema["items"])]),
        _ => json!("a"),
    }
}

fn bounds(name: &str, schema: &Value) -> Vec<Bound> {
    let past = |key: &str, value: &dyn Fn(usize) -> Value| {
        schema[key].as_f64().map(|most| (name.to_owned(), most as usize, value(most as usize + 1)))
    };
    let own = [
        past("maximum", &|count| json!(count)),
        past("maxLength", &|count| json!("a".repeat(count))),
        past("maxItems", &|count| json!(vec![least(&schema["items"]); count])),
        past("maxProperties", &|count| {
            Map::from_iter((0..count).map(|index| (format!("a{index}"), json!("1")))).into()
        }),
    ];
    let mut all: Vec<_> = own.into_iter().flatten().collect();
    for (field, inner) in schema["properties"].as_object().into_iter().flatten() {
        all.extend(bounds(field, inner).into_iter().map(|(name, most, value)| {
            let mut object = least(schema);
            object[field] = value;
            (name, most, object)
        }));
    }
    let items = schema.get("items").into_iter().flat_map(|items| bounds(name, items));
    all.into_iter().chain(items.map(|(name, most, value)| (name, most, json!([value])))).collect()
}

#[tokio::test]
async fn every_bound_of_the_schemas_is_in_the_manual_and_is_enforced() {
    let (cluster, manual) =
        (Cluster::with_gpus(&[]).await, include_str!("../../../docs/reference/limits.md").replace(',', ""));
    cluster.add(build::policy("all", json!({"pods": {"namespaces": ["lab"], "bookings": {}}}))).await;
    for crd in crds().map(|crd| json!(crd.spec)) {
        let all = bounds("spec", &crd["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]);
        assert!(all.len() > 5);
        for (name, most, spec) in all {
            let is_stated =
                |row: &str| row.contains(&format!("`{name}`")) && row.ends_with(&format!("| {most} |"));
            assert!(manual.lines().any(is_stated), "the manual does not limit {name} to {most}");
            let object = json!({"apiVersion": "gres.dev/v1alpha1", "kind": crd["names"]["kind"], "metadata": {"name": "a", "namespace": (crd["scope"] == "Namespaced").then_some("lab")}, "spec": spec});
            let refusal = cluster.create(object).await.unwrap_err().to_string();
            let is_named = |cause: &str| cause.contains(&name) && cause.contains(&format!(" {most}"));
            assert!(refusal.split("spec.").any(is_named), "{name} past {most}: {refusal:.600}");
        }
    }
}

#[tokio::test]
async fn bodies_and_spans_past_their_limits_are_refused() {
    let cluster = Cluster::with_gpus(&[1]).await;
    assert_eq!(call(&cluster, "/filter", &" ".repeat(8 << 20)).await.0, 400);
    let send = async |length: usize, sent: usize| {
        let mut stream =
            TcpStream::connect(("127.0.0.1", cluster.replicas.ports(0).unwrap().extender)).await.unwrap();
        let request = format!(
            "POST /filter HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n{}",
            " ".repeat(sent)
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    };
    let mut status = [0; 12];
    tokio::io::AsyncReadExt::read_exact(&mut send((8 << 20) + 1, 0).await, &mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");

    // Four bodies that each lack their last byte leave room for four bytes.
    let unfinished = futures::future::join_all([0; 4].map(|_| send(8 << 20, (8 << 20) - 1))).await;
    let is_full = async || {
        Ok(call(&cluster, "/filter", "12345").await.1.contains("too many large requests").then_some(()))
    };
    eventually("five bytes are too many", Duration::from_secs(5), is_full).await.unwrap();
    drop(unfinished);
    eventually("the room is free", PATIENCE, async || {
        Ok((call(&cluster, "/filter", "12345").await.0 == 400).then_some(()))
    })
    .await
    .unwrap();

    cluster.shows("get configmaps -n gres-system", "gres-summary-7").await;
    cluster.run("gres timeline --for 366d").await;
    mentions(&cluster.fails(&["gres", "timeline", "--for", "366d1s"], "").await, "a minute to a year");
}

#[tokio::test]
async fn a_pool_whose_shard_has_outgrown_its_config_map_starts_no_more_pods() {
    let cluster = Cluster::with_gpus(&[2]).await;
    // One long entry stands in for the pods, and leaves no room for another.
    let id = ("b".into(), shard_of("other"));
    let mut shard = Shard::new(&id.0, id.1, &Default::default(), now());
    shard.ended.insert("x".repeat((1 << 20) - shard.write().len() - 40).into(), now());
    let metadata = json!({"namespace": "gres-system", "name": ledger_store::name_of(&id), "labels": {ledger_store::LABEL: "current"}});
    cluster.add(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {ledger_store::KEY: shard.write()}})).await;
    cluster.add(budget(json!({"grpTres": {"gpu": 2}}))).await;
    cluster.start_pod(outsider("last")).await;
    cluster.shows("get grespolicy b", "cannot be written").await;
    mentions(&cluster.stall_pod(outsider("past")).await, "1048576 bytes");
}
