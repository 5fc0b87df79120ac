//! `budget`: the caller's limits in one namespace, and their place in fair share.

use serde_json::{Value, json};

use super::connection::Target;
use super::connection::review::ask;
use super::output::console::print_stderr;
use super::output::{Format, Table, number, times};
use crate::report::Question;
use crate::report::budget::{Budget, LimitRow, Standing};

pub async fn run(target: &Target, format: Format) -> anyhow::Result<Vec<Table>> {
    let client = target.connect().await?;
    let namespace = client.default_namespace();
    let Budget { limits, fair_share } =
        ask(&client, Question::Budget { namespace: namespace.into() }).await?;
    if limits.is_empty() {
        print_stderr(&format!("No GresPolicy limits the pods of namespace {namespace}."));
    }
    Ok(vec![limits_table(limits, format), fair_share_table(fair_share, namespace)])
}

fn limits_table(limits: Vec<LimitRow>, format: Format) -> Table {
    let columns = vec![
        "policy",
        "onlyFor",
        "per",
        "field",
        "tres",
        "limit",
        "used",
        "usedByYou",
        "promised",
        "left",
        "nextReset",
    ];
    Table { name: "limits", columns, rows: limits.into_iter().map(|row| limit_cells(row, format)).collect() }
}

fn limit_cells(row: LimitRow, format: Format) -> Value {
    json!([
        row.policy,
        row.only_for,
        row.per,
        row.field,
        row.tres,
        number(row.limit),
        row.used.map(number),
        row.used_by_caller.map(number),
        row.promised.map(number),
        row.left.map(number),
        row.next_reset.map(|at| times::for_table(format, at))
    ])
}

fn fair_share_table(standing: Option<Standing>, namespace: &str) -> Table {
    let mut rows = Vec::new();
    if let Some(Standing { policy, tres, shares, usage, rank, callers_usage, callers_rank }) = standing {
        rows.push(json!([
            policy,
            namespace,
            shares,
            tres,
            number(usage),
            rank,
            number(callers_usage),
            callers_rank
        ]));
    }
    let columns =
        vec!["fairShare", "namespace", "shares", "tres", "decayedMinutes", "rank", "yourMinutes", "yourRank"];
    Table { name: "fairShare", columns, rows }
}
