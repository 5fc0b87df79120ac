//! Looking at a booking, changing it and cancelling it.

use serde_json::json;

use super::{Day, Server, WINDOWS, edit, open, unfold};
use crate::bookings::browser::ENTER;
use crate::bookings::{booking, with_allowance};
use crate::harness::*;

#[tokio::test]
async fn a_bar_opens_its_details_and_a_change_says_what_it_costs_or_gives_back() {
    let cluster = Cluster::with_gpus(&[4, 4]).await;
    with_allowance(&cluster, json!({}), 6000).await;
    let day = Day::new();
    let firmware = json!({"nodes": "n1", "startTime": day.at(2), "duration": "4h", "flags": ["Maint"]});
    cluster.add(gres_operator::sandbox::build::reservation("firmware", firmware)).await;
    apply_as(
        &cluster,
        "alice",
        [booking("paper", 2, &day.at(9), "5h"), booking("running", 2, &soon(0).1, "1h")],
    )
    .await;
    cluster.start_pod(owner("train", "running")).await;
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse(&day.view()).await;
    browser.click(".track [data-open=firmware]").await;
    browser.shows("#details", "Nodes\nn1\n").await;
    assert_eq!(browser.value("$('#change')").await, json!(null));
    browser.click("#close").await;
    browser.click(".track [data-open=\"lab/paper\"]").await;
    for fact in [
        "Booked by\nalice",
        "Namespaces: lab",
        "2 NVIDIA-A100-SXM4-80GB GPUs on 1 node",
        "10 GPU-hours",
        "may change until",
    ] {
        browser.shows("#details", fact).await;
    }
    open(&browser, "lab/running").await;
    browser.shows("#details", "1 of 2 GPUs now").await;

    edit(&browser, "lab/paper").await;
    browser.press("7").await;
    browser.shows("#verdict", "It costs 4 GPU-hours more").await;
    browser.fill("#hours", "2").await;
    browser.shows("#verdict", "It gives back 6 GPU-hours").await;
    browser.set("#start", &day.local(12)).await;
    browser.fill("#gpus", &format!("3{ENTER}")).await;
    browser.shows("#details", "paper is changed").await;
    let stored =
        cluster.run("get booking paper -n lab -o jsonpath={.status.endTime},{.status.nodes[0].tres}").await;
    mentions(&stored, &day.at(14));
    mentions(&stored, "\"gpu\":\"3\"");
}

#[tokio::test]
async fn taking_over_and_cancelling_a_series_are_said_first() {
    let cluster = Cluster::with_gpus(&[4]).await;
    with_allowance(&cluster, json!({}), 6000).await;
    let day = Day::new();
    let series = booking("course", 1, &day.at(9), "1h")
        .spec(json!({"repeat": "Daily", "repeatUntil": day.date(3), "timeZone": super::ZONE}));
    apply_as(&cluster, "bob", [booking("paper", 1, &day.at(9), "1h"), series]).await;
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse("").await;
    for window in WINDOWS {
        browser.resize(window).await;
        edit(&browser, "lab/paper").await;
        browser.press(&format!("2{ENTER}")).await;
        browser.shows("#verdict", "This would take the booking over from bob.").await;
        browser.until("document.activeElement.id === 'consent'").await;
        assert_eq!(cluster.run("get booking paper -n lab -o jsonpath={.spec.duration}").await, "1h");

        open(&browser, "lab/course").await;
        browser.click("#cancel").await;
        browser.shows("#details", "It is bob’s booking.").await;
        browser.shows("#details", "It is a series, and 4 occurrences will go.").await;
        assert!(browser.is_in_view("#really-cancel").await);
    }
    browser.click("#skip-one").await;
    browser.shows("#verdict", "This changes the whole series, which then has 3 occurrences.").await;
    browser.shows("#verdict", "It gives back 1 GPU-hour").await;
    browser.click("#send").await;
    browser.shows("#details", "course is changed").await;
    assert_eq!(cluster.run("get booking course -n lab -o jsonpath={.spec.skip[*]}").await, day.date(0));
    open(&browser, "lab/course").await;
    browser.click("#cancel").await;
    browser.click("#really-cancel").await;
    browser.shows("#details", "lab/course is cancelled").await;
    assert!(browser.is_in_view("#details").await);
    assert_eq!(cluster.run("get bookings -n lab -o name").await, "gpubooking.gres.dev/paper\n");
}

#[tokio::test]
async fn a_booking_that_was_replaced_or_changed_meanwhile_is_left_alone() {
    let cluster = Cluster::with_gpus(&[4]).await;
    with_allowance(&cluster, json!({}), 6000).await;
    let day = Day::new();
    apply_as(&cluster, "alice", [booking("paper", 1, &day.at(9), "1h")]).await;
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse("").await;
    edit(&browser, "lab/paper").await;
    cluster.run("delete booking paper -n lab").await;
    apply_as(&cluster, "bob", [booking("paper", 2, &day.at(12), "3h")]).await;
    browser.press(&format!("5{ENTER}")).await;
    browser.shows("#verdict", "that you opened has been cancelled").await;

    browser.shows("#bookings", "bob").await;
    edit(&browser, "lab/paper").await;
    apply_as(&cluster, "bob", [booking("paper", 2, &day.at(12), "4h")]).await;
    browser.press(&format!("5{ENTER}")).await;
    browser.shows("#verdict", "Someone has changed lab/paper").await;

    browser.shows("#bookings", "(4 h)").await;
    open(&browser, "lab/paper").await;
    browser.click("#cancel").await;
    apply_as(&cluster, "bob", [booking("paper", 2, &day.at(12), "6h")]).await;
    browser.click("#really-cancel").await;
    browser.shows("#details", "so it is not cancelled").await;
    assert_eq!(cluster.run("get booking paper -n lab -o jsonpath={.spec.duration}").await, "6h");
}

#[tokio::test]
async fn an_administrator_gets_true_answers_for_a_pending_reservation_and_can_change_all_of_it() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let day = Day::new();
    let server = Server::start(&cluster, &[]).await;
    let browser = server.browse("").await;
    browser.click("#new").await;
    browser.set("#start", &day.local(9)).await;
    browser.fill("#gpus", "5").await;
    browser.shows("#verdict", "only 4").await;
    browser.fill("#gpus", &format!("4{ENTER}")).await;
    browser.shows("#details", "lab-1 is booked").await;

    let groups = json!(["cn=ml,ou=groups", "staff"]);
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
    let spec = json!({"startTime": day.at(9), "tres": {"gpu": 2}, "flags": ["STATIC_ALLOC"], "access": {"podSelector": selector, "groups": groups}});
    cluster.book("course", spec).await;
    browser.shows("#bookings", "course Waits for room").await;
    edit(&browser, "course").await;
    browser.press(&format!("2{ENTER}")).await;
    browser.shows("#verdict", "none is free").await;
    browser.until("!$('#send').ariaDisabled").await;
    assert_eq!(cluster.run("get resv course -o jsonpath={.spec.duration}").await, "1h");

    unfold(&browser).await;
    browser.set("#start", &day.local(12)).await;
    browser.fill("#gpus", "3").await;
    browser.fill("#namespaces", "lab, other").await;
    browser.click("[value=Magnetic]").await;
    browser.shows("#verdict", "It fits").await;
    browser.click("#send").await;
    browser.shows("#details", "course is changed").await;
    let spec: serde_json::Value =
        serde_json::from_str(&cluster.run("get resv course -o jsonpath={.spec}").await).unwrap();
    let access = json!({"namespaces": ["lab", "other"], "podSelector": selector, "groups": groups});
    assert_eq!(
        spec,
        json!({"startTime": day.at(12), "duration": "2h", "tres": {"gpu": "3"}, "flags": ["Magnetic", "StaticAlloc"], "access": access})
    );
}
