//! A cluster that goes silent, a call that is repeated, and callers other than the page.

use gres_operator::sandbox::build::gpu_node;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::Server;
use crate::bookings::with_allowance;
use crate::harness::*;

#[tokio::test]
async fn old_data_is_never_shown_as_live_and_a_booking_that_hangs_is_made_once() {
    let mut cluster = Cluster::with_gpus(&[4]).await;
    with_allowance(&cluster, json!({}), 6000).await;
    let mut server = Server::start(&cluster, &["--as=alice"]).await;
    let browser = server.browse("").await;
    browser.click("#new").await;
    browser.shows("#verdict", "It fits").await;

    cluster.signal("kube-apiserver", Signal::STOP).unwrap();
    browser.click("#send").await;
    browser.shows("#lost", "This page may be out of date.").await;
    browser.shows("#verdict", "The cluster does not answer. You can safely try again").await;
    assert_eq!(browser.value("$('#lost').hidden").await, false);
    cluster.signal("kube-apiserver", Signal::CONT).unwrap();
    browser.until("$('#lost').hidden").await;
    browser.click("#send").await;
    browser.shows("#details", "lab-1 is booked").await;
    assert_eq!(cluster.run("get bookings -n lab -o name").await, "gpubooking.gres.dev/lab-1\n");

    cluster.restart_api_server().await;
    cluster.add(gpu_node("new", 2, "L4")).await;
    browser.shows("#calendar", "L4").await;
    server.process.kill().await.unwrap();
    browser.shows("#lost", "kubectl gres ui has stopped").await;
}

/// Who seems to call.
struct Caller<'a> {
    secret: &'a str,
    host: &'a str,
    origin: &'a str,
}

async fn submit(server: &Server, caller: &Caller<'_>, form: &Value) -> (u16, String) {
    let request = http::Request::post(format!("/{}/submit", caller.secret))
        .header("host", caller.host)
        .header("origin", caller.origin)
        .header("content-type", "application/json");
    let response =
        server.client().send(request.body(form.to_string().into_bytes().into()).unwrap()).await.unwrap();
    let status = response.status().as_u16();
    (status, String::from_utf8(response.into_body().collect_bytes().await.unwrap().to_vec()).unwrap())
}

fn form(kind: &str) -> Value {
    json!({"fields": {"kind": kind, "gpus": "1", "length": 3600}, "zone": "UTC", "request": "first"})
}

#[tokio::test]
async fn a_request_that_is_repeated_makes_one_booking() {
    let cluster = Cluster::with_gpus(&[8]).await;
    with_allowance(&cluster, json!({}), 1000).await;
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let page =
        Caller { secret: &server.secret, host: &server.host, origin: &format!("http://{}", server.host) };
    let form = form("booking");
    let mut answers = futures::future::join_all((0..4).map(|_| submit(&server, &page, &form))).await;
    answers.push(submit(&server, &page, &form).await);
    for (_, answer) in answers {
        mentions(&answer, "lab-1 is booked");
    }
    assert_eq!(cluster.run("get bookings -A -o name").await, "gpubooking.gres.dev/lab-1\n");
}

#[tokio::test]
async fn the_server_answers_only_its_own_page() {
    let cluster = Cluster::with_gpus(&[4]).await;
    with_allowance(&cluster, json!({}), 1000).await;
    let server = Server::start(&cluster, &["--as=alice"]).await;
    let page =
        Caller { secret: &server.secret, host: &server.host, origin: &format!("http://{}", server.host) };
    for caller in [
        Caller { secret: "guess", ..page },
        Caller { secret: &page.secret[1..], ..page },
        Caller { host: "site.example", origin: "http://site.example", ..page },
        Caller { host: "127.0.0.1.site.example", origin: "http://127.0.0.1.site.example", ..page },
        Caller { origin: "http://site.example", ..page },
        Caller { origin: "http://127.0.0.1:1", ..page },
        Caller { origin: "null", ..page },
    ] {
        assert_eq!(
            submit(&server, &caller, &form("booking")).await.0,
            403,
            "{} {}",
            caller.host,
            caller.origin
        );
    }
    mentions(&submit(&server, &page, &form("reservation")).await.1, "You may not book here");
    assert_eq!(cluster.run("get resv,bookings -A -o name").await, "");
    mentions(&submit(&server, &page, &form("booking")).await.1, "lab-1 is booked");
    assert_ne!(Server::start(&cluster, &[]).await.secret, server.secret);
}
