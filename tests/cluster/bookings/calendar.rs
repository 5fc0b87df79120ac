//! `kubectl gres ui`, in a real browser.

use gres_operator::api::keys;
use gres_operator::parse::time::{self, DAY, HOUR};
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build::{self, gpu_node};
use gres_operator::sandbox::query::eventually;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::browser::{Browser, ENTER, TAB, client};
use super::{booking, with_allowance};
use crate::harness::*;

/// Five and a half hours ahead of UTC, all year. The plugin runs in UTC.
const ZONE: &str = "Asia/Kolkata";
const OFFSET: i64 = 11 * HOUR / 2;

/// The running plugin, and its address.
async fn serve(cluster: &Cluster, flags: &[&str]) -> (Child, String) {
    let mut plugin = cluster
        .kubectl_command(&[&["gres", "ui", "--no-open", "-n", "lab"], flags].concat())
        .spawn()
        .unwrap();
    match BufReader::new(plugin.stdout.take().unwrap()).lines().next_line().await.unwrap() {
        Some(address) => (plugin, address),
        None => panic!("{:?}", plugin.wait_with_output().await),
    }
}

/// The HTML of each part of the page for `lab`, in UTC.
pub async fn board(cluster: &Cluster) -> Value {
    let (_plugin, address) = serve(cluster, &[]).await;
    let ["http:", "", host, secret, ""] = Vec::from_iter(address.split('/'))[..] else { panic!("{address}") };
    let request =
        http::Request::get(format!("/{secret}/board?zone=UTC")).header("host", host).body(Vec::new());
    client(host.strip_prefix("127.0.0.1:").unwrap()).request(request.unwrap()).await.unwrap()
}

#[tokio::test]
async fn a_user_books_by_mouse_and_by_keyboard_and_the_page_follows_the_cluster() {
    let cluster = Cluster::start([
        gpu_node("a1", 8, "A100"),
        gpu_node("h1", 4, "H100"),
        gpu_node("h2", 4, "H100"),
        gpu_node("l1", 8, "L4"),
    ])
    .await;
    with_allowance(
        &cluster,
        json!({"maxTresPerUser": {"gpu": 8}, "maxDuration": "2d", "maxAhead": "30d"}),
        20_000,
    )
    .await;
    // The browser's midnight in two days, and an hour of that day as the form takes it.
    let day = (now() + OFFSET) / DAY * DAY + 2 * DAY - OFFSET;
    let date = time::show(day + OFFSET)[..10].to_owned();
    let at = |hour: i64| time::show(day + hour * HOUR);
    let runs = |name: &str, gres: &str, limit: &str| {
        build::pod("default", name).key(keys::GRES, gres).key(keys::TIME, limit)
    };
    for pod in [runs("a", "gpu:a100:3", "20h"), runs("b", "gpu:h100:4", "14h"), runs("c", "gpu:l4:6", "4d")] {
        cluster.start_pod(pod).await;
    }
    cluster
        .add(build::reservation(
            "firmware",
            json!({"nodes": "h2", "startTime": at(56), "duration": "16h", "flags": ["Maint"]}),
        ))
        .await;
    cluster
        .add(build::booking(
            "other",
            "thesis",
            json!({"tres": {"gpu:h100": 8}, "startTime": at(9), "duration": "9h"}),
        ))
        .await;
    cluster.shows("gres info -o csv", ",6,").await;
    let (mut plugin, address) = serve(&cluster, &["--as=alice"]).await;
    let browser = Browser::start(ZONE).await;
    browser.post("/url", json!({"url": format!("{address}#view=Day&date={date}")})).await;
    browser.shows("#calendar", "other/thesis").await;
    assert_eq!(browser.value("$('.ticks').textContent.slice(-15)").await, "18:0020:0022:00");
    assert_eq!(
        browser.value("[...document.querySelectorAll('.free')].map((row) => row.textContent)").await,
        json!(["888888888888", "888800000888", "222222222222"])
    );

    browser.fill("#gpus", "4").await;
    browser.drag("[data-type=A100]", 9.0 / 24.0, 21.5 / 24.0).await;
    browser.shows("#verdict", "It costs 3000 gpu-minutes of GresPolicy labs, which leaves 17000.").await;
    assert_eq!(
        browser.value("[$('#start').value, $('#duration').value]").await,
        json!([format!("{date} 09:00"), "12h30m"])
    );
    browser.click("#send").await;
    browser.shows("#verdict", "gres.dev/reservation: \"lab-1\"").await;
    assert_eq!(cluster.run("get booking lab-1 -n lab -o jsonpath={.status.startTime}").await, at(9));
    browser.click("#copy-new").await;
    browser.shows("#copy-new", "Copied").await;
    browser.shows("#budget", "17000 of 20000").await;
    assert_eq!(browser.value("document.querySelectorAll('.track .own').length").await, 1);

    // Only the keyboard, from the last link on. A mistake is shown beside its field, and what was typed stays.
    let comment = "<img src=x onerror=alert(1)>";
    browser.value("$('#Later').focus()").await;
    browser.press(&format!("{TAB}H{TAB}2{TAB}{date} 10:00{TAB}soon{TAB}Paper{TAB}{comment}{ENTER}")).await;
    browser.shows("#duration-fault", "\"soon\" is not").await;
    assert_eq!(
        browser.value("[$('#name').value, document.activeElement.id]").await,
        json!(["Paper", "duration"])
    );
    browser.fill("#duration", "3d").await;
    browser.shows("#duration-fault", "(maxDuration)").await;
    browser.fill("#duration", "2h").await;
    browser.shows("#offer", "18:00 instead").await;
    browser.shows("#verdict", "it overlaps reservation other/thesis").await;
    browser.press(&format!("{TAB}{TAB}{TAB}{ENTER}")).await;
    browser.shows("#verdict", "It fits").await;
    browser.press(ENTER).await;
    browser.shows("#verdict", "paper is booked").await;
    browser.shows("#bookings", comment).await;
    assert_eq!(browser.value("document.images.length").await, 0);

    browser.click("[data-change=\"lab/paper\"]").await;
    browser.press(&format!("3d{ENTER}")).await;
    browser.shows("#duration-fault", "(maxDuration)").await;
    assert_eq!(browser.value("$('#duration').value").await, "3d");
    for (length, end) in [("5h", 23), ("1h", 19)] {
        browser.click("[data-change=\"lab/paper\"]").await;
        browser.press(&format!("{length}{ENTER}")).await;
        browser.shows("#bookings", &format!("{end}:00")).await;
        assert_eq!(cluster.run("get booking paper -n lab -o jsonpath={.status.endTime}").await, at(end));
    }
    browser.click("[data-cancel=\"lab/paper\"]").await;
    browser.post("/alert/accept", json!({})).await;
    browser.shows("#verdict", "is cancelled").await;
    assert_eq!(cluster.run("get bookings -n lab -o name").await, "gpubooking.gres.dev/lab-1\n");

    apply_as(&cluster, "bob", [booking("seminar", 6, &at(32), "20h").spec(json!({"features": ["a100"]}))])
        .await;
    apply_as(
        &cluster,
        "alice",
        [
            owner("train", "lab-1"),
            build::pod("lab", "sweep").key(keys::GRES, "gpu:l4:4").key(keys::TIME, "1d"),
        ],
    )
    .await;
    browser.click("#Week").await;
    browser.shows("#views", " to ").await;
    browser.click("#Today").await;
    browser.shows("#calendar", "lab/seminar").await;
    browser.shows("#pods", "train Reservation").await;
    browser.shows("#pods", "planned for").await;
    browser.fill("#gpus", "2").await;
    browser.drag("[data-type=H100]", 5.4 / 7.0, 6.2 / 7.0).await;
    browser.shows("#verdict", "It fits").await;
    browser.shows("#budget", "9800 of").await;
    browser.screenshot("calendar-wide.png").await;
    browser.resize(390, 1700).await;
    assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth").await, true);
    browser.screenshot("calendar-narrow.png").await;
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})).await, json!([]));

    plugin.kill().await.unwrap();
    browser.shows("#lost", "kubectl gres ui has stopped").await;
}

#[tokio::test]
async fn an_administrator_reserves_in_the_page_and_is_told_when_the_cluster_is_away() {
    let mut cluster = Cluster::with_gpus(&[4]).await;
    let (_plugin, address) = serve(&cluster, &[]).await;
    let browser = Browser::start(ZONE).await;
    browser.post("/url", json!({"url": format!("{address}#view=Month")})).await;
    browser.shows("#calendar", "A100").await;
    for (control, text) in
        [("#namespaces", "lab, other"), ("#gpus", "5"), ("#duration", "2h"), ("#name", "course")]
    {
        browser.fill(control, text).await;
    }
    browser.shows("#gpus-fault", "only 4").await;
    browser.fill("#gpus", &format!("4{ENTER}")).await;
    browser.shows("#bookings", "course Active reservation").await;
    assert_eq!(
        cluster.run("get resv course -o jsonpath={.spec.access.namespaces}").await,
        r#"["lab","other"]"#
    );
    browser.click("[data-change=course]").await;
    browser.press(&format!("3h{ENTER}")).await;
    browser.shows("#verdict", "course is changed").await;

    cluster.signal("kube-apiserver", Signal::STOP).unwrap();
    browser.shows("#lost", "the cluster does not answer").await;
    cluster.signal("kube-apiserver", Signal::CONT).unwrap();
    cluster.restart_api_server().await;
    let is_back = async || Ok((browser.value("$('#lost').hidden").await == true).then_some(()));
    eventually("the page is back", PATIENCE, is_back).await.unwrap();
    cluster.add(gpu_node("new", 2, "L4")).await;
    browser.shows("#calendar", "L4").await;
}

#[tokio::test]
async fn the_server_answers_only_its_own_page() {
    let cluster = Cluster::with_gpus(&[4]).await;
    with_allowance(&cluster, json!({}), 1000).await;
    let (_plugin, address) = serve(&cluster, &["--as=alice"]).await;
    let ["http:", "", host, secret, ""] = Vec::from_iter(address.split('/'))[..] else { panic!("{address}") };
    let (client, origin) = (client(host.strip_prefix("127.0.0.1:").unwrap()), format!("http://{host}"));
    let send = async |secret: &str, host: &str, origin: &str, kind: &str| {
        let request =
            http::Request::post(format!("/{secret}/submit")).header("host", host).header("origin", origin);
        let body = json!({"kind": kind, "namespaces": "lab", "gpus": "1", "duration": "1h"})
            .to_string()
            .into_bytes();
        let response = client
            .send(request.header("content-type", "application/json").body(body.into()).unwrap())
            .await
            .unwrap();
        (
            response.status().as_u16(),
            String::from_utf8(response.into_body().collect_bytes().await.unwrap().to_vec()).unwrap(),
        )
    };
    for (secret, host, origin) in [
        ("guess", host, &*origin),
        (&secret[1..], host, &origin),
        (secret, "site.example", "http://site.example"),
        (secret, "127.0.0.1.site.example", "http://127.0.0.1.site.example"),
        (secret, host, "http://site.example"),
        (secret, host, "http://127.0.0.1:1"),
        (secret, host, "null"),
    ] {
        assert_eq!(send(secret, host, origin, "booking").await.0, 403, "{secret} {host} {origin}");
    }
    mentions(&send(secret, host, &origin, "reservation").await.1, "forbidden");
    assert_eq!(cluster.run("get resv,bookings -A -o name").await, "");
    mentions(&send(secret, host, &origin, "booking").await.1, "lab-1 is booked");
    assert_ne!(serve(&cluster, &[]).await.1.split('/').nth(3), Some(secret));
}
