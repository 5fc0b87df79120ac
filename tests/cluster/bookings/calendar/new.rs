//! Making a booking.

use gres_operator::api::keys;
use gres_operator::sandbox::build::{self, gpu_node};
use serde_json::json;

use super::{Day, Server, WINDOWS, edit, open, unfold};
use crate::bookings::browser::{ENTER, TAB};
use crate::bookings::with_allowance;
use crate::harness::*;

#[tokio::test]
async fn a_user_drags_sees_the_answer_beside_the_pointer_and_confirms() {
    let cluster = Cluster::start([gpu_node("a1", 8, "A100"), gpu_node("h1", 4, "H100")]).await;
    with_allowance(&cluster, json!({"maxDuration": "2d"}), 12_000).await;
    let day = Day::new();
    let theirs = json!({"tres": {"gpu:h100": 4}, "startTime": day.at(9), "duration": "9h"});
    cluster.add(build::booking("other", "thesis", theirs)).await;
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse(&day.view()).await;
    browser.shows("#calendar", "thesis").await;

    browser.hold("[data-type=A100]", 9.0 / 24.0, 21.5 / 24.0).await;
    browser.shows("#tip", "21:30\nIt fits").await;
    browser.release().await;
    browser.press("4").await;
    browser.shows("#verdict", "09:00 to 21:30 (12 h 30 min)").await;
    browser.shows("#verdict", "It costs 50 GPU-hours, which leaves 150 GPU-hours in labs.").await;
    browser.press(ENTER).await;
    browser.shows("#details", "gres.dev/reservation: \"lab-1\"").await;
    assert_eq!(cluster.run("get booking lab-1 -n lab -o jsonpath={.status.startTime}").await, day.at(9));
    browser.click("#copy").await;
    browser.shows("#copy", "Copied").await;
    browser.shows("#budget", "150 GPU-hours left of 200 GPU-hours").await;
    browser.click("#close").await;

    // The offer can be taken, with the keyboard alone.
    browser.drag("[data-type=H100]", 8.0 / 24.0, 10.0 / 24.0).await;
    browser.shows("#verdict", "This needs 1 H100 GPU, and none is free for all of that time.").await;
    browser.shows("#offer", "18:00 instead").await;
    browser.value("$('#send').focus()").await;
    while browser.value("document.activeElement.id").await != "offer" {
        browser.press(TAB).await;
    }
    browser.press(ENTER).await;
    browser.shows("#verdict", "It fits").await;
    browser.press(ENTER).await;
    browser.shows("#details", "lab-2 is booked").await;
    assert_eq!(cluster.run("get booking lab-2 -n lab -o jsonpath={.status.endTime}").await, day.at(20));
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
async fn the_answer_is_in_view_beside_its_cause_and_for_what_the_form_has_now() {
    let cluster = Cluster::with_gpus(&[4]).await;
    with_allowance(&cluster, json!({"maxTresPerUser": {"gpu": 2}, "maxDuration": "4h"}), 60_000).await;
    let day = Day::new();
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse("").await;
    let marked =
        async || browser.value("[...document.querySelectorAll('[aria-invalid]')].map((it) => it.id)").await;
    for window in WINDOWS {
        browser.resize(window).await;
        browser.click("#new").await;
        assert_eq!(
            browser.value("[$('#start').type, $('#end').type]").await,
            json!(["datetime-local", "datetime-local"])
        );
        browser.fill("#gpus", &format!("3{ENTER}")).await;
        browser.shows("#verdict", "One person may book 2 GPUs at once.").await;
        assert_eq!(marked().await, json!(["gpus"]));
        browser.fill("#gpus", "2").await;
        browser.set("#start", &day.local(9)).await;
        browser.set("#end", &day.local(14)).await;
        browser.shows("#verdict", "A booking may last 4 h, and this one lasts 5 h.").await;
        assert_eq!(marked().await, json!(["end"]));
        browser.fill("#hours", "2").await;
        browser.fill("#minutes", "30").await;
        browser.shows("#verdict", "09:00 to 11:30 (2 h 30 min)").await;
        assert_eq!(browser.value("$('#end').value").await, format!("{}T11:30", day.date(0)));

        // "It fits" goes in the very moment in which the input changes.
        let changed =
            "($('#gpus').dispatchEvent(new Event('input', {bubbles: true})), $('#verdict').innerText)";
        assert_eq!(browser.value(changed).await, "Checking…");
        browser.set("#start", "").await;
        browser.shows("#verdict", "Fill in the marked field.").await;
        assert_eq!(marked().await, json!(["start"]));
        browser.set("#start", &day.local(366 * 24)).await;
        browser.shows("#verdict", &format!(" {} 00:00 to 02:30", &day.date(366)[..4])).await;

        unfold(&browser).await;
        browser.fill("#memory", &format!("plenty{ENTER}")).await;
        browser.shows("#verdict", "\"plenty\"").await;
        assert!(browser.is_in_view("#verdict").await && browser.is_in_view("#send").await);
        browser.set("#memory", "").await;
        browser.click("#close").await;
    }
    assert_eq!(cluster.run("get bookings -n lab -o name").await, "");
}

#[tokio::test]
async fn what_would_evict_says_so_offers_a_harmless_time_and_asks() {
    let cluster = Cluster::with_gpus(&[4]).await;
    with_allowance(&cluster, json!({"flags": ["Preempt"]}), 60_000).await;
    cluster.start_pod(build::pod("lab", "training").gpus(2).key(keys::TIME, "3h").grace(1)).await;
    cluster.start_pod(build::pod("other", "secret").gpus(2).key(keys::TIME, "3h").grace(1)).await;
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse("").await;
    for window in WINDOWS {
        browser.resize(window).await;
        browser.click("#new").await;
        browser.fill("#gpus", "4").await;
        browser.shows("#verdict", "This would evict 2 running pods.").await;
        browser.shows("#verdict", "lab/training, 1 pod of other teams").await;
        browser.click("#send").await;
        browser.until("document.activeElement.id === 'consent'").await;
        assert!(browser.is_in_view("#consent").await);
        assert_eq!(cluster.run("get bookings -n lab -o name").await, "");
        browser.shows("#offer", "which evicts nobody").await;
        browser.click("#offer").await;
        browser.shows("#verdict", "It fits").await;
        browser.click("#close").await;
    }
    browser.click("#new").await;
    browser.shows("#consent-text", "Yes, evict 2 running pods (lab/training").await;
    browser.click("#consent").await;
    // The consent does not hold for a pod that has come in another's place.
    cluster.run("delete pod training -n lab").await;
    cluster.start_pod(build::pod("lab", "newer").gpus(2).grace(1)).await;
    browser.click("#send").await;
    browser.shows("#consent-text", "lab/newer").await;
    browser.click("#consent").await;
    browser.click("#send").await;
    browser.shows("#details", "lab-1 is booked").await;
    cluster.is_gone("other", "secret").await;

    // So does a booking that is shortened below its pod.
    cluster.start_pod(owner("mine", "lab-1").gpus(4).grace(1)).await;
    edit(&browser, "lab/lab-1").await;
    browser.fill("#hours", "0.5").await;
    browser.shows("#verdict", "(30 min)").await;
    browser.shows("#verdict", "This would evict 1 running pod.").await;
}

#[tokio::test]
async fn a_series_on_several_nodes_is_booked_and_text_stays_text() {
    let cluster = Cluster::with_gpus(&[4, 4]).await;
    with_allowance(&cluster, json!({}), 60_000).await;
    let (day, comment) = (Day::new(), "<img src=x onerror=alert(1)>");
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse("").await;
    browser.click("#new").await;
    unfold(&browser).await;
    let start = day.local(9);
    for (control, value) in
        [("#start", &*start), ("#nodeCount", "2"), ("#shape", "perNode"), ("#repeat", "Daily")]
    {
        browser.set(control, value).await;
    }
    browser.shows("#verdict", "only for a series that has a last day").await;
    browser.set("#repeatUntil", &day.date(2)).await;
    browser.fill("#name", " Course ").await;
    browser.fill("#comment", comment).await;
    browser.shows("#verdict", "2 GPUs on 2 nodes").await;
    browser.shows("#verdict", "It is a series, with 3 occurrences.").await;
    browser.shows("#verdict", "It costs 6 GPU-hours").await;
    browser.click("#send").await;
    browser.shows("#details", "course is booked").await;
    assert_eq!(cluster.run("get booking course -n lab -o jsonpath={.spec.timeZone}").await, "Asia/Calcutta");
    open(&browser, "lab/course").await;
    browser.shows("#details", comment).await;
    assert_eq!(browser.value("document.images.length").await, 0);
}

#[tokio::test]
async fn a_finished_booking_that_has_the_name_can_be_seen_and_removed() {
    let cluster = Cluster::with_gpus(&[4]).await;
    with_allowance(&cluster, json!({}), 1000).await;
    apply_as(
        &cluster,
        "alice",
        [build::booking("lab", "paper", json!({"tres": {"gpu": 1}, "duration": "4s"}))],
    )
    .await;
    cluster.shows("get booking paper -n lab -o jsonpath={.status.phase}", "Completed").await;
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse("").await;
    browser.click("#over summary").await;
    browser.shows("#finished", "paper Finished").await;
    browser.click("#new").await;
    unfold(&browser).await;
    browser.fill("#name", "paper").await;
    browser.shows("#verdict", "There is a finished booking named paper already.").await;
    browser.click("#other").await;
    browser.shows("#cancel", "Remove").await;
    browser.click("#cancel").await;
    browser.click("#really-cancel").await;
    browser.shows("#finished", "There are none.").await;
    browser.click("#close").await;
    browser.click("#new").await;
    browser.shows("#verdict", "It fits").await;
    browser.click("#send").await;
    browser.shows("#details", "paper is booked").await;
}

#[tokio::test]
async fn maintenance_takes_whole_nodes() {
    let cluster = Cluster::with_gpus(&[4, 4]).await;
    let server = Server::start(&cluster, &[]).await;
    let browser = server.browse("").await;
    browser.click("#new").await;
    unfold(&browser).await;
    browser.click("[value=Maint]").await;
    browser.fill("#nodes", "n2").await;
    browser.shows("#verdict", "4 GPUs on 1 node").await;
}
