//! GpuBookings through kubectl.

use gres_operator::api::keys;
use gres_operator::parse::time::{DAY, HOUR};
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::annotation;
use rustix::process::Signal;
use serde_json::json;

use super::{booking, with_allowance};
use crate::harness::*;

async fn refused(cluster: &Cluster, command: &str, cause: &str) {
    mentions(&cluster.fails(&Vec::from_iter(command.split(' ')), "").await, cause);
}

#[tokio::test]
async fn an_editor_of_one_namespace_books_within_the_allowance_and_nowhere_else() {
    let cluster = Cluster::with_gpus(&[4, 4]).await;
    with_allowance(&cluster, json!({"maxTres": {"gpu": 6}, "maxTresPerUser": {"gpu": 4}, "maxDuration": "4h", "maxAhead": "7d", "flags": ["Preempt"]}), 1500).await;
    cluster.book("paper", json!({"startTime": soon(5 * DAY).1, "tres": {"gpu": 1}})).await;
    let made = cluster
        .kubectl(&["gres", "book", "paper", "TRES=gpu:a100=3", "Duration=1h", "-n", "lab", "--as=alice"], "")
        .await
        .unwrap();
    assert_eq!(made.stdout, "Booking created: paper\n", "{}", made.stderr);
    mentions(&made.stderr, "Note: it costs 180 gpu-minutes of GresPolicy labs, which leaves 1320");
    mentions(&made.stderr, "there is a GpuReservation paper too");
    apply_as(&cluster, "bob", numbered(4, |name| owner(name, "paper"))).await;
    cluster.add_all(numbered(6, outsider)).await;
    cluster.runs_exactly("lab", 3).await;
    cluster.runs_exactly("other", 5).await;
    cluster.run("delete pods --all -n other --wait=false").await;

    for (words, cause) in [
        ("TRES=gpu=2 Duration=1h --as=alice", "(maxTresPerUser)"),
        ("TRES=gpu=4 Duration=1h --as=bob", "(maxTres)"),
        ("TRES=gpu=1 Duration=5h --as=bob", "(maxDuration)"),
        ("TRES=gpu=1 Duration=1h StartTime=now+8days --as=bob", "(maxAhead)"),
        ("TRES=gpu=1 Duration=1h Flags=Maint --as=bob", "only a GpuReservation can set that"),
        ("TRES=gpu=1 Duration=1h Accounts=other --as=bob", "only for its own namespace"),
        (
            "TRES=gpu=4 Duration=4h StartTime=now+1days Flags=Daily RepeatUntil=2099-01-01 --as=bob",
            "(maxAhead)",
        ),
        ("other/x TRES=gpu=1 Duration=1h --as=bob", "cannot create resource \"gpubookings\""),
        ("default/x TRES=gpu=1 Duration=1h", "no GresPolicy has bookings for namespace default"),
    ] {
        refused(&cluster, &format!("gres book -n lab {words}"), cause).await;
    }
    cluster.run("gres book theirs -n other TRES=gpu=4 Duration=2h").await;
    refused(&cluster, "gres book -n lab TRES=gpu=2 Duration=1h --as=bob", "it could start at").await;
    mentions(&cluster.run("gres when booking -n lab TRES=gpu=2 Duration=1h --as=bob").await, "StartTime=2");
    for command in [
        "gres update other/theirs Duration=1",
        "gres delete booking theirs -n other",
        "delete booking theirs -n other",
        "gres delete reservation paper -n lab",
    ] {
        refused(&cluster, &format!("{command} --as=alice"), "forbidden").await;
    }
    refused(&cluster, "gres delete paper -n lab --as=alice", "both a reservation and a booking").await;

    // Neither the record of who booked nor the policy's terms can be edited.
    let grant = r"get booking paper -n lab -o jsonpath={.metadata.annotations.gres\.dev/grant}";
    let before = cluster.run(grant).await;
    mentions(&before, r#""creator":"alice""#);
    cluster.run("annotate booking paper -n lab --overwrite gres.dev/grant={} --as=bob").await;
    assert_eq!(cluster.run(grant).await, before);
    apply_as(&cluster, "bob", [booking("forged", 1, &soon(DAY).1, "1h").key(keys::GRANT, "{}")]).await;
    mentions(&cluster.run(&grant.replace("paper", "forged")).await, r#""chargedTo":["labs"]"#);

    // Whoever enlarges a booking takes it over, and a restore changes nothing.
    let of_forged = grant.replace("paper", "forged");
    for (change, creator) in
        [("Duration=30 --as=alice", "bob"), ("Duration=45", "bob"), ("Duration=60 --as=alice", "alice")]
    {
        cluster.run(&format!("gres update booking forged -n lab {change}")).await;
        mentions(&cluster.run(&of_forged).await, &format!(r#""creator":"{creator}""#));
    }
    cluster.shows("get booking paper -n lab -o yaml", keys::BOOKING).await;
    let backup = cluster.run("get booking paper -n lab -o yaml").await;
    assert!(cluster.kubectl(&["replace", "--force", "-f", "-"], &backup).await.unwrap().success);
    cluster.shows("get booking paper -n lab", "Active").await;
    assert_eq!(cluster.run(grant).await, before);

    assert_eq!(
        cluster.run("gres update booking paper Duration+=30 -n lab --as=alice").await,
        "Booking updated: paper\n"
    );
    let shown = cluster.run("gres show booking paper -o -n lab --as=alice").await;
    assert_eq!(shown.lines().count(), 1);
    for part in ["ReservationName=lab/paper", "Duration=01:30:00", "Flags=PREEMPT", "Accounts=lab"] {
        mentions(&shown, part);
    }
    cluster.run("gres book big -n lab TRES=gpu=4 Duration=4h StartTime=now+2days --as=bob").await;
    let one_more =
        ["gres", "book", "-n", "lab", "TRES=gpu=4", "Duration=1h", "StartTime=now+3days", "--as=bob"];
    let refusal = cluster.fails(&one_more, "").await;
    let left = refusal.split("the booking needs 240 and ").nth(1).unwrap().split(' ').next().unwrap();
    // The second in which paper was replaced may be charged to both copies.
    assert!((209.9..=210.0).contains(&left.parse::<f64>().unwrap()), "{refusal}");
    assert_eq!(cluster.run("gres delete big -n lab --as=bob").await, "Booking deleted: big\n");
    assert_eq!(
        cluster.run("gres book -n lab TRES=gpu=4 Duration=1h StartTime=now+3days --as=bob").await,
        "Booking created: lab-1\n"
    );
}

#[tokio::test]
async fn bookings_that_are_sent_at_once_never_pass_the_allowance_together() {
    let cluster = Cluster::start_with(gpu_nodes(&[32]), |options| options.replicas = 2).await;
    with_allowance(&cluster, json!({"maxTres": {"gpu": 5}}), 1_000_000).await;
    for (round, hands_over) in [(1, false), (2, true)] {
        let start = soon(round * 2 * HOUR).1;
        let send = async |index| {
            let Object(object) = booking(&format!("b{round}-{index}"), 2, &start, "1h");
            loop {
                match cluster.create(object.clone()).await.map_err(|error| format!("{error:#}")) {
                    Err(cause) if hands_over && !cause.contains("(maxTres)") => {
                        tokio::time::sleep(std::time::Duration::from_millis(200)).await
                    }
                    outcome => return outcome.map(drop),
                }
            }
        };
        let hand_over = async {
            if hands_over {
                cluster.restart(cluster.leader().await, Signal::TERM).await;
            }
        };
        let (outcomes, ()) = tokio::join!(futures::future::join_all((0..8).map(send)), hand_over);
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 2, "{outcomes:?}");
        outcomes
            .iter()
            .filter_map(|outcome| outcome.as_ref().err())
            .for_each(|cause| mentions(cause, "(maxTres)"));
    }
    cluster
        .shows("get bookings -n lab -o jsonpath={..phase}", "Scheduled Scheduled Scheduled Scheduled")
        .await;
}

#[tokio::test]
async fn a_booking_that_is_half_used_costs_all_of_its_time_and_a_cancelled_one_none() {
    let cluster = Cluster::with_gpus(&[8]).await;
    with_allowance(&cluster, json!({}), 100).await;
    let (start, text) = soon(8);
    apply_as(&cluster, "alice", [booking("paper", 4, &text, "15s"), booking("dropped", 4, &text, "15s")])
        .await;
    cluster.run("delete booking dropped -n lab --as=alice").await;
    let pods = numbered(2, |name| owner(name, "paper").key("sandbox.gres.dev/run-for", "5s"));
    apply_as(&cluster, "bob", pods).await;
    let usage = "get grespolicy labs -o jsonpath={.status.usage[0]['tresMins.gpu','leftMins.gpu']}";
    cluster.runs_exactly("lab", 2).await;
    assert_eq!(annotation(&cluster.pods("lab").await.unwrap()[0], keys::RESERVATION), "paper");
    sleep_until(start + 18).await;
    cluster.shows(usage, "1 99").await;
    let report = cluster.run("gres report usage --by user -o csv").await;
    assert!(report.lines().any(|line| line.contains("alice") && line.contains(",1,")), "{report}");
    cluster.shows("gres report reservations", "lab/paper").await;
}

#[tokio::test]
async fn a_series_shows_its_zone_and_dates_and_an_unknown_account_is_warned_of() {
    let cluster = Cluster::with_gpus(&[4]).await;
    let words = "gres create reservation course StartTime=2031-01-14T09:00 Duration=2h TRES=gpu=2 Accounts=lab,phisics Flags=MONTHLY \
        TimeZone=Europe/Berlin RepeatUntil=2031-06-30 Skip=2031-02-11";
    let made = cluster.kubectl(&Vec::from_iter(words.split(' ')), "").await.unwrap();
    mentions(&made.stderr, "namespaces that do not exist: phisics");
    let shown = cluster.run("gres -o show reservation").await;
    mentions(&shown, "Flags=MONTHLY");
    mentions(&shown, " TimeZone=Europe/Berlin Days=(null) RepeatUntil=2031-06-30 Skip=2031-02-11");
    cluster
        .add(build::reservation("repair", json!({"nodes": "n1", "duration": "1h", "flags": ["Maint"]})))
        .await;
    cluster.shows("gres timeline", "maintenance ▒▒").await;
}
