//! What the page draws and says.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, gpu_node};
use serde_json::{Value, json};

use super::{Day, Server, WINDOWS};
use crate::bookings::browser::Browser;
use crate::bookings::{booking, with_allowance};
use crate::harness::*;

/// What is on top in each of a lane's eight rows at half past an hour, counted by its CSS class.
async fn drawn_at(browser: &Browser, hour: i64) -> Value {
    let script = format!(
        "(({{x, y, width, height}}) => [0, 1, 2, 3, 4, 5, 6, 7]
            .map((row) => document.elementFromPoint(x + width * {hour}.5 / 24, y + height * (row + 0.5) / 8).className)
            .map((kind) => ['grid', 'track'].includes(kind) ? 'free' : kind)
            .reduce((counts, kind) => ({{...counts, [kind]: (counts[kind] ?? 0) + 1}}), {{}})
        )($('.track').getBoundingClientRect())"
    );
    browser.value(&script).await
}

#[tokio::test]
async fn the_drawing_adds_up_at_every_hour_and_a_clash_looks_like_one() {
    let cluster = Cluster::with_gpus(&[4, 4]).await;
    let day = Day::new();
    let firmware = json!({"nodes": "n1", "startTime": day.at(2), "duration": "4h", "flags": ["Maint"]});
    cluster.add(build::reservation("firmware", firmware)).await;
    for (name, gpus, hour) in [("beside", 3, 2), ("first", 4, 8), ("second", 3, 10), ("third", 4, 12)] {
        cluster.book(name, json!({"startTime": day.at(hour), "duration": "4h", "tres": {"gpu": gpus}})).await;
    }
    cluster.book("both", json!({"startTime": day.at(20), "tres": {"gpu": 8}})).await;
    let server = Server::start(&cluster, &[]).await;
    let browser = server.browse(&day.view()).await;
    browser.shows("#calendar", "third").await;
    for (hour, drawn) in [
        (0, json!({"free": 8})),
        (3, json!({"maintenance": 4, "own": 3, "free": 1})),
        (9, json!({"own": 4, "free": 4})),
        (11, json!({"own": 7, "free": 1})),
        (13, json!({"own": 7, "free": 1})),
        (15, json!({"own": 4, "free": 4})),
    ] {
        assert_eq!(drawn_at(&browser, hour).await, drawn, "{hour}");
    }
    assert_eq!(browser.value("$('.free').textContent").await, "881111884411114488880888");
    assert_eq!(browser.value("$('.track .clash')").await, json!(null));

    cluster.run("cordon n1").await;
    browser.shows("#bookings", "both Not fully available").await;
    assert_eq!(drawn_at(&browser, 0).await, json!({"maintenance": 4, "free": 4}));
    assert_eq!(drawn_at(&browser, 20).await, json!({"own": 8}));
    let last_clash =
        "[...document.querySelectorAll('.track .clash')].find((it) => it.style.left.startsWith('83.3'))";
    assert_eq!(browser.value(&format!("{last_clash}.style.height")).await, "50%");
}

async fn busy_month(day: Day) -> Cluster {
    let types = ["A100", "A100", "H100", "H100", "L4"];
    let nodes = types.iter().enumerate().map(|(index, kind)| gpu_node(&format!("gpu{index}"), 8, kind));
    let cluster = Cluster::start(nodes).await;
    with_allowance(
        &cluster,
        json!({"maxTresPerUser": {"gpu": 16}, "maxDuration": "7d", "maxAhead": "60d"}),
        240_000,
    )
    .await;
    for (name, gres, limit) in
        [("a", "gpu:a100:7", "20h"), ("b", "gpu:h100:8", "14h"), ("c", "gpu:l4:6", "4d")]
    {
        cluster.start_pod(build::pod("default", name).key(keys::GRES, gres).key(keys::TIME, limit)).await;
    }
    let firmware = json!({"nodes": "gpu3", "startTime": day.at(56), "duration": "16h", "flags": ["Maint"]});
    cluster.add(build::reservation("firmware", firmware)).await;
    let of_type = |kind: &str| json!({"features": [kind]});
    let daily = json!({"repeat": "Weekday", "repeatUntil": day.date(25), "timeZone": super::ZONE});
    let alices = [
        booking("paper", 4, &day.at(9), "28h").spec(of_type("a100")),
        booking("demo", 2, &day.at(83), "10m"),
    ];
    apply_as(&cluster, "alice", alices).await;
    let bobs = [
        booking("seminar", 6, &day.at(32), "30h").spec(of_type("a100")),
        booking("course", 2, &day.at(10), "4h").spec(of_type("l4")).spec(daily),
    ];
    apply_as(&cluster, "bob", bobs).await;
    let mut random = fastrand::Rng::with_seed(3);
    let names =
        ["thesis", "protein-folding", "climate", "ablations", "speech", "rebuttal", "vision", "benchmark"];
    for (index, name) in names.into_iter().enumerate() {
        let tres = json!({["gpu:h100", "gpu:a100"][index % 2]: random.i64(3..=8)});
        let start = day.at(index as i64 * 70 + random.i64(0..12));
        let spec = json!({"tres": tres, "startTime": start, "duration": random.i64(30..90) * 60});
        cluster.add(build::booking("other", name, spec)).await;
    }
    let sweep = build::pod("lab", "sweep").key(keys::GRES, "gpu:l4:4").key(keys::TIME, "1d");
    apply_as(&cluster, "alice", [owner("train", "paper"), sweep]).await;
    cluster
}

#[tokio::test]
async fn a_busy_month_can_be_read_in_plain_words_in_a_wide_and_a_narrow_window() {
    let cluster = busy_month(Day::new()).await;
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse("").await;
    browser.shows("#pods", "train (1 GPU) waits for its booking").await;
    browser.shows("#pods", "and is planned for").await;
    for window in WINDOWS {
        browser.resize(window).await;
        for (view, fine_label) in [("Day", "23:00"), ("Month", "Mon"), ("Week", "18")] {
            browser.click(&format!("#{view}")).await;
            browser.shows("[aria-current]", view).await;
            browser.shows(".hours", fine_label).await;
            assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth").await, true);
            browser.screenshot(&format!("calendar-{view}-{}.png", window.0)).await;
        }
        let width = browser.value("$('.track [data-open=\"lab/demo\"]').offsetWidth").await;
        assert!(width.as_i64().unwrap() >= 7, "a bar of ten minutes is {width} px wide");
        let text = browser.value("document.body.innerText").await;
        for jargon in ["gres/gpu", "grpTres", "nodes are available", "gpu-minutes", "Error"] {
            assert!(!text.as_str().unwrap().contains(jargon), "{jargon} in {text}");
        }
        browser.drag("[data-type=H100]", 0.27, 0.35).await;
        browser.shows("#verdict", "It fits").await;
        browser.screenshot(&format!("calendar-form-{}.png", window.0)).await;
        browser.click("#close").await;
    }
    assert_eq!(browser.errors().await, json!([]));
}
