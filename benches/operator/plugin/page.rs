//! How quickly the calendar shows and answers, on 1,500 nodes with 1,000 bookings.

use std::time::Instant;

use anyhow::{Context, ensure};
use gres_operator::parse::time::{self, HOUR};
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::browser::{Browser, client};
use crate::cluster::Cluster;
use crate::rounds::summary;

const TYPES: [&str; 3] = ["A100", "H100", "L4"];

pub async fn run() -> anyhow::Result<()> {
    let (cluster, mut random) = (Cluster::start(1).await?, fastrand::Rng::with_seed(1));
    cluster
        .create_all((0..1500).map(|index| build::gpu_node(&format!("n{index}"), 8, TYPES[index % 3])))
        .await?;
    cluster.create_all((0..20).map(|index| build::namespace(&format!("lab{index}")))).await?;
    let limits = json!({"per": "Namespace", "grpTresMins": {"gpu": 100_000_000}, "whenSpent": "Evict"});
    cluster.create(build::policy("all", json!({"pods": {"namespaceSelector": {}, "bookings": {"maxTres": {"gpu": 4000}}, "limits": limits}}))).await?;
    let (began, first) = (Instant::now(), now() + HOUR);
    for index in 0..1000 {
        let (start, tres) =
            (time::show(first + random.i64(0..140) * HOUR), format!("gpu:{}", TYPES[index % 3]));
        let spec = json!({"startTime": start, "duration": random.i64(2..24) * 60, "tres": {tres: random.i64(1..=64)}});
        cluster.create(build::booking(&format!("lab{}", index % 20), &format!("b{index}"), spec)).await?;
    }
    println!(
        "The calendar on 1,500 nodes with 1,000 bookings, which took {:.0} s to make:",
        began.elapsed().as_secs_f64()
    );

    let (browser, began) = (Browser::start("UTC").await, Instant::now());
    let mut plugin = cluster.kubectl_command(&["gres", "ui", "--no-open", "-n", "lab7"]).spawn()?;
    let address = BufReader::new(plugin.stdout.take().context("no pipe")?)
        .lines()
        .next_line()
        .await?
        .context("the plugin stopped")?;
    println!("  the plugin prints its address after {:.2} s", began.elapsed().as_secs_f64());
    let mut took = Vec::new();
    for _ in 0..5 {
        browser.post("/url", json!({"url": "about:blank"})).await;
        let began = Instant::now();
        browser.post("/url", json!({"url": address})).await;
        browser.shows("#bookings", "Booked").await;
        took.push(began.elapsed().as_secs_f64());
    }
    println!("  Chromium shows the week after {} s", summary(&took));

    // The page stays open, and goes on following the cluster.
    let (port, path) = address.trim_start_matches("http://127.0.0.1:").split_once('/').context("no path")?;
    let client = client(port);
    for (what, gpus, words) in [("that 8 GPUs fit", "8", "It fits"), ("when 3,900 would", "3900", "instead")]
    {
        let mut took = Vec::new();
        for hour in 40..60 {
            let form = json!({"zone": "UTC", "fields": {"type": "A100", "gpus": gpus, "start": first + hour * HOUR, "length": 4 * HOUR}});
            let request =
                http::Request::post(format!("/{path}check")).header("content-type", "application/json");
            let began = Instant::now();
            let answer: Value = client.request(request.body(form.to_string().into())?).await?;
            took.push(began.elapsed().as_secs_f64() * 1000.0);
            ensure!(answer["html"].as_str().is_some_and(|html| html.contains(words)), "{answer}");
        }
        println!("  it answers {what} in {} ms", summary(&took));
    }
    Ok(())
}
