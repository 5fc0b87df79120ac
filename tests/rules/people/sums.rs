//! Every way to add up usage gives the plain sum of the runs.

use std::collections::{BTreeMap, BTreeSet};

use gres_operator::cache::ledger_store::{id_of, name_of};
use gres_operator::model::pod::account::Account;
use gres_operator::model::policy::periods::Periods;
use gres_operator::parse::time::{DAY, HOUR, Time};
use gres_operator::parse::tres::Tres;
use gres_operator::quota::accounts::Columns;
use gres_operator::quota::history::{Record, RecordId, Span};
use gres_operator::quota::ledger::{Shard, shard_of};
use gres_operator::report::stored::Ledgers;
use gres_operator::report::{Query, Report, Users, by_date, by_period};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::lab::Lab;
use crate::world::START;

const USERS: [&str; 3] = ["alice", "=b, \"ö\"", "system:serviceaccount:lab:default"];
const MIDNIGHT: Time = START + 16 * HOUR;
/// The GPU-minutes that `lab` had in a ledger of version 1.
const OLD: i64 = 7;

#[derive(Clone, Debug)]
enum Step {
    Start(usize, bool, i64),
    End(prop::sample::Index),
    /// In minutes, so that the report's three decimals are exact.
    Wait(i64),
    Crash,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..3usize, any::<bool>(), 1..5i64).prop_map(|(user, in_lab, gpus)| Step::Start(user, in_lab, gpus)),
        3 => any::<prop::sample::Index>().prop_map(Step::End),
        5 => prop_oneof![1..4i64, 1..900i64].prop_map(Step::Wait),
        1 => Just(Step::Crash),
        2 => Just(Step::Restart),
    ]
}

struct Run {
    user: &'static str,
    namespace: &'static str,
    gpus: i64,
    start: Time,
    end: Option<Time>,
}

/// Moves finished days to the history, as the leader does before it stores the shards.
pub fn record_days(lab: &mut Lab, history: &mut BTreeMap<RecordId, String>) {
    loop {
        let usage = &lab.world.cache.usage().by_policy["b"];
        let finished = |shard: &Shard| {
            let (date, used) = shard.finished_day(&usage.periods)?;
            Some((
                RecordId { policy: "b".into(), shard: shard.shard, span: Span::day(date) },
                Record::write(used.to_columns()),
            ))
        };
        let Some((id, text)) = usage.shards.values().find_map(finished) else { return };
        lab.world.cache.note_recorded(&id);
        history.entry(id).or_insert(text);
    }
}

fn minutes(report: &Report, is_meant: impl Fn(Option<&str>, &Users) -> bool) -> i64 {
    let rows = report.rows.iter().filter(|row| is_meant(row.who.namespace.as_deref(), &row.who.user));
    rows.map(|row| row.used.parse::<i64>().unwrap()).sum()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 100, failure_persistence: None, ..Default::default() })]

    #[test]
    fn by_user_by_namespace_and_by_day_it_is_the_sum_of_the_runs(steps in prop::collection::vec(step(), 1..40)) {
        let (mut lab, mut history, mut runs) = (Lab::new(MIDNIGHT - HOUR), BTreeMap::new(), Vec::<Run>::new());
        let period = json!({"start": MIDNIGHT - DAY, "end": null, "used": {"lab": {"gpu": OLD * 60}}});
        let old = json!({"version": 1, "policy": "b", "shard": shard_of("lab"), "asOf": lab.world.now, "period": period, "closed": [], "running": {}, "ended": {}});
        lab.ledger.insert(name_of(&("b".into(), shard_of("lab"))), old.to_string());
        lab.restart();
        for (index, step) in steps.into_iter().chain([Step::Restart, Step::Wait(1)]).enumerate() {
            let now = lab.world.now;
            match step {
                Step::Start(user, in_lab, gpus) if lab.is_up => {
                    let (user, namespace) = (USERS[user], if in_lab { "lab" } else { "other" });
                    lab.user = user;
                    lab.start(&format!("p{}", runs.len()), namespace, gpus);
                    runs.push(Run { user, namespace, gpus, start: now, end: None });
                }
                Step::End(which) if !runs.is_empty() => {
                    let which = which.index(runs.len());
                    if runs[which].end.is_none() {
                        lab.end(&format!("p{which}"), false);
                        runs[which].end = Some(now);
                    }
                }
                Step::Wait(minutes) => {
                    lab.wait(minutes * 60);
                    // A crash may come between the two writes.
                    if lab.is_up && index % 2 == 0 {
                        record_days(&mut lab, &mut history);
                    }
                }
                Step::Crash => lab.is_up = false,
                Step::Restart if !lab.is_up => lab.restart(),
                _ => {}
            }
        }

        let (now, cluster) = (lab.world.now, lab.world.cache.cluster());
        let read = |(name, text): (&String, &String)| Shard::read(text, "b", id_of(name).unwrap().1).unwrap();
        let ledgers = Ledgers { shards: lab.ledger.iter().map(read).collect(), archives: Vec::new() };
        let ran = |from: Time, to: Time, is_meant: &dyn Fn(&Run) -> bool| -> i64 {
            let seconds = |run: &Run| (run.end.unwrap_or(now).min(to) - run.start.max(from)).max(0);
            runs.iter().filter(|run| is_meant(run)).map(|run| run.gpus * seconds(run) / 60).sum()
        };
        let in_span = |from: Time, to: Time| {
            let [from, to] = [from, to - 1].map(|at| Some(Periods::default().date_at(at)));
            let query = Query { by_user: true, by_namespace: true, from, to, ..Query::default() };
            let ids: BTreeSet<_> = history.keys().cloned().collect();
            let (mut sum, wanted) = by_date::begin(cluster, &ledgers, &ids, &query, now).unwrap();
            for id in wanted {
                let used: Columns = Record::read(&history[&id]).unwrap();
                sum.add(&id.policy, &used);
            }
            sum.finish()
        };
        let whole = (MIDNIGHT - DAY, now + 1);
        let days = (MIDNIGHT - DAY..=now).step_by(DAY as usize).map(|start| (start, start + DAY));
        for (from, to) in days.chain([whole]) {
            let (report, old) = (in_span(from, to), if from < MIDNIGHT { OLD } else { 0 });
            prop_assert_eq!(minutes(&report, |namespace, _| namespace == Some("lab")), ran(from, to, &|run| run.namespace == "lab") + old);
            prop_assert_eq!(minutes(&report, |_, user| *user == Users::Unknown), ran(from, to, &|run| run.user == USERS[2]) + old);
            for name in &USERS[..2] {
                prop_assert_eq!(minutes(&report, |_, user| *user == Users::Named((*name).into())), ran(from, to, &|run| run.user == *name));
            }
        }
        let by = |by_user| by_period::report(cluster, ledgers.clone(), &Query { by_user, by_namespace: !by_user, ..Query::default() }, now);
        prop_assert_eq!(minutes(&by(false), |namespace, _| namespace.is_some()), ran(0, now, &|_| true) + OLD);
        prop_assert_eq!(minutes(&by(true), |_, user| *user == Users::Named("alice".into())), ran(now - now % DAY, now, &|run| run.user == "alice"));
    }
}

#[test]
fn a_period_with_very_many_users_forgets_the_idle_ones_and_keeps_their_sum() {
    let (periods, rate) = (Periods::default(), [(Tres::new("gpu", None), 1)].into());
    let mut shard = Shard::new(&"b".into(), shard_of("lab"), &periods, START);
    for index in 0..=3000 {
        let account = Account::new("lab", &format!("u{index}"));
        shard.days.clear();
        shard.start(&periods, &account, "p".into(), &rate, Default::default(), START - 1);
        shard.stop(&periods, &account, &"p".into(), START);
    }
    shard.forget_idle_users();
    assert_eq!(json!(shard.period.by_user)["rows"], json!({"lab": {"": [3000], "u3000": [1]}}));
}
