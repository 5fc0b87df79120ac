//! The report shows apart the time that teams use beyond their guarantees.

use std::collections::{BTreeMap, BTreeSet};

use gres_operator::api::keys;
use gres_operator::cache::ledger_store::id_of;
use gres_operator::model::cluster::Cluster;
use gres_operator::parse::time::{DAY, HOUR, Time};
use gres_operator::parse::tres::Tres;
use gres_operator::quota::history::{Record, RecordId, Span};
use gres_operator::quota::ledger::Shard;
use gres_operator::quota::spending::usage_rows;
use gres_operator::report::stored::Ledgers;
use gres_operator::report::{Query, Report, Users, by_date, by_period};
use gres_operator::sandbox::build;
use jiff::civil::date;
use serde_json::{from_value, json};

use super::sums::record_days;
use crate::lab::Lab;
use crate::world::{START, World};

const MIDNIGHT: Time = START + 16 * HOUR;

fn guarantee(world: &mut World, gpus: i64) {
    let spec = json!({"namespaces": ["lab"], "guarantee": {"gpu:a100": gpus}});
    world.cache.apply_quota(&from_value(build::quota("lab", spec)).unwrap());
}

/// Each row as `NAMESPACE USER TRES USED BORROWED`, in seconds.
fn lines(report: Report) -> Vec<String> {
    let seconds = |minutes: &String| (minutes.parse::<f64>().unwrap() * 60.0).round().to_string();
    let mut lines = Vec::new();
    for row in report.rows {
        let Some(namespace) = row.who.namespace else { continue };
        let user = if let Users::Named(user) = &row.who.user { user } else { "-" };
        let borrowed = row.borrowed.as_ref().map_or("-".into(), seconds);
        lines.push(format!("{namespace} {user} {} {} {borrowed}", row.tres, seconds(&row.used)));
    }
    lines
}

fn by_user(tres: &[&str]) -> Query {
    let tres = tres.iter().map(|tres| Tres::parse(tres).unwrap()).collect();
    Query { by_user: true, by_namespace: true, tres, ..Query::default() }
}

fn from_history(
    cluster: &Cluster,
    ledgers: &Ledgers,
    history: &BTreeMap<RecordId, String>,
    query: &Query,
) -> Vec<String> {
    let ids: BTreeSet<_> = history.keys().cloned().collect();
    let (mut sum, wanted) = by_date::begin(cluster, ledgers, &ids, query, MIDNIGHT + DAY).unwrap();
    for id in wanted {
        sum.add(&id.policy, &Record::read(&history[&id]).unwrap());
    }
    lines(sum.finish())
}

#[test]
fn borrowed_time_lasts_through_an_outage_and_a_reset_and_ends_when_the_guarantee_has_room() {
    let mut lab = Lab::new(MIDNIGHT - HOUR);
    guarantee(&mut lab.world, 4);
    lab.start("first", "lab", 3);
    lab.start("stranger", "other", 1);
    lab.wait(59);
    lab.user = "bob";
    lab.start("second", "lab", 3);
    // The next count is a second later. From then on, the pod borrows two of its three GPUs.
    lab.wait(1);
    lab.wait(540);
    lab.is_up = false;
    lab.wait(2 * HOUR - 601);
    lab.restart();
    lab.end("first", false);
    lab.wait(1);
    lab.wait(HOUR);
    let mut history = BTreeMap::new();
    record_days(&mut lab, &mut history);
    lab.wait(0);

    let cluster = lab.world.cache.cluster();
    let read = |(name, text): (&String, &String)| Shard::read(text, "b", id_of(name).unwrap().1).unwrap();
    let ledgers = Ledgers { shards: lab.ledger.iter().map(read).collect(), archives: Vec::new() };
    let first_day = Query { to: Some(date(2027, 1, 4)), ..by_user(&["gpu"]) };
    assert!(!history.is_empty());
    assert_eq!(
        from_history(cluster, &ledgers, &history, &first_day),
        ["lab alice gpu 10800 0", "lab bob gpu 10623 7080", "other alice gpu 3600 0"]
    );
    let today = Query { namespace: Some("lab".into()), ..by_user(&["cpu", "gpu:a100"]) };
    let expected =
        ["lab alice cpu 0 -", "lab bob cpu 0 -", "lab alice gpu:a100 10797 0", "lab bob gpu:a100 21600 7200"];
    assert_eq!(lines(by_period::report(cluster, ledgers.clone(), &today, lab.world.now)), expected);
    let today = Query { from: Some(date(2027, 1, 5)), ..today };
    assert_eq!(from_history(cluster, &ledgers, &history, &today), expected);
}

#[test]
fn preemptible_pods_borrow_first_and_borrowing_counts_against_no_limit() {
    let mut world = super::limited(json!({"grpTres": {"gpu": 8}}));
    guarantee(&mut world, 4);
    let preemptible = build::pod("lab", "old").gpus(3).key(keys::PREEMPTIBLE, "true");
    super::run(&mut world, "alice", preemptible).unwrap();
    world.wait(9);
    super::run(&mut world, "bob", build::pod("lab", "young").gpus(3)).unwrap();
    world.wait(1);
    world.wait(50);
    // The guarantee is gone, so nothing is borrowed any more.
    world.cache.remove_quota(&"lab".into());
    world.wait(10);
    world.wait(50);

    let cluster = world.cache.cluster();
    let usage = &world.cache.usage().by_policy["b"];
    let ledgers = Ledgers { shards: usage.shards.values().cloned().collect(), archives: Vec::new() };
    let report = by_period::report(cluster, ledgers, &by_user(&["gpu"]), world.now);
    assert_eq!(lines(report), ["lab alice gpu 360 120", "lab bob gpu 333 0"]);
    let status = usage_rows(cluster, cluster.policy("b").unwrap().limits().unwrap(), usage);
    assert_eq!(json!(status[0].tres_mins), json!({"gpu": "11.55"}));

    guarantee(&mut world, 1);
    world.wait(1);
    super::run(&mut world, "bob", build::pod("lab", "last").gpus(2)).unwrap();
}

/// These files were stored by a release. They must open in every later one, and never be edited.
#[test]
fn a_stored_ledger_and_history_read_the_same_with_and_without_borrowed_time() {
    let cluster = Cluster::default();
    let day = RecordId { policy: "physics".into(), shard: 4, span: Span::day(date(2027, 1, 3)) };
    let history = BTreeMap::from([(day, include_str!("../../fixtures/history-v2.json").into())]);
    let query = Query { from: Some(date(2027, 1, 3)), ..by_user(&["gpu"]) };
    for (text, expected) in [
        (include_str!("../../fixtures/ledger-v2.json"), "lab ada gpu 2400 0"),
        (include_str!("../../fixtures/borrowed-v2.json"), "lab ada gpu 2400 600"),
    ] {
        let shard = Shard::read(text, "physics", 4).unwrap();
        assert_eq!(json!(shard), serde_json::from_str::<serde_json::Value>(text).unwrap());
        let ledgers = Ledgers { shards: vec![shard], archives: Vec::new() };
        assert_eq!(from_history(&cluster, &ledgers, &history, &query), [expected]);
    }
}
