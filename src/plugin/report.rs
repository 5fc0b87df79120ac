//! `report`: usage from the ledgers, and the use of reservations.

use jiff::civil::{Date, DateTime, Time as TimeOfDay};
use jiff::{ToSpan, Zoned};
use kube::Client;
use serde_json::{Value, json};

use super::connection::review::{ask, may_read_ledger};
use super::connection::snapshot::{Snapshot, load_namespace, snapshot_at};
use super::connection::{Target, list_all, operator_namespace};
use super::output::console::print_stderr;
use super::output::{Format, Table, number, times};
use crate::api::GpuQuota;
use crate::parse::tres::Tres;
use crate::parse::{Name, Parsed, keyword, quoted};
use crate::quota::exceeded::{hours, minutes};
use crate::report::stored::Store;
use crate::report::{self, Query, Question, Report, Row, Users};
use crate::status::reservation_use::ReservationUse;

#[derive(clap::Args)]
pub struct Args {
    /// The default is both, or with CSV or any option of usage the first
    #[arg(value_enum, ignore_case = true)]
    topic: Option<Topic>,
    /// The default is gpu and whatever has a budget
    #[arg(long, value_parser = Tres::parse, value_delimiter = ',')]
    tres: Vec<Tres>,
    /// A row for each namespace (the default), each user, or with namespace,user each of both
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',')]
    by: Vec<By>,
    /// The first day, such as 2027-01-01 or yesterday. With neither this nor --to, usage is shown by the policies' periods
    #[arg(long, value_parser = first_day, value_name = "DATE")]
    from: Option<Date>,
    /// The last day, which is included
    #[arg(long, value_parser = last_day, value_name = "DATE")]
    to: Option<Date>,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    unit: Unit,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Topic {
    Usage,
    #[value(alias = "reservation")]
    Reservations,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    #[value(aliases = ["namespaces", "account"])]
    Namespace,
    #[value(alias = "users")]
    User,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Unit {
    #[default]
    #[value(alias = "minute")]
    Minutes,
    #[value(alias = "hour")]
    Hours,
}

/// The value of `--from` or `--to`.
enum Bound {
    /// A whole day, such as `2027-01-31`.
    Day(Date),
    /// The midnight at which a day starts, such as `2027-01-31T00:00`.
    StartOf(Date),
}

impl Bound {
    fn parse(text: &str) -> Parsed<Self> {
        let text = text.trim();
        if let Ok(days) = keyword(text, &[("yesterday", -1), ("today", 0), ("now", 0), ("tomorrow", 1)]) {
            return Ok(Self::Day(Zoned::now().date().saturating_add(days.days())));
        }
        let Ok(at) = text.trim_end_matches(['Z', 'z']).parse::<DateTime>() else {
            return Err(format!("{} is not a date, such as 2027-01-31, yesterday or today", quoted(text)));
        };
        if at.time() != TimeOfDay::midnight() {
            return Err("usage is kept by whole days, so give a date".into());
        }
        let has_time = text.contains([':', 'T', 't']);
        Ok(if has_time { Self::StartOf(at.date()) } else { Self::Day(at.date()) })
    }
}

fn first_day(text: &str) -> Parsed<Date> {
    let (Bound::Day(date) | Bound::StartOf(date)) = Bound::parse(text)?;
    Ok(date)
}

fn last_day(text: &str) -> Parsed<Date> {
    match Bound::parse(text)? {
        Bound::Day(date) => Ok(date),
        Bound::StartOf(date) => Ok(date.saturating_sub(1.day())),
    }
}

impl Args {
    fn has_usage_options(&self) -> bool {
        self.from.is_some() || self.to.is_some() || !self.by.is_empty()
    }

    /// With no `namespace`, the query is for all namespaces.
    fn query(&self, namespace: Option<&str>) -> Query {
        Query {
            namespace: namespace.map(Name::from),
            by_namespace: self.by.is_empty() || self.by.contains(&By::Namespace),
            by_user: self.by.contains(&By::User),
            from: self.from,
            to: self.to,
            tres: self.tres.clone(),
            in_hours: self.unit == Unit::Hours,
            reader: None,
        }
    }
}

/// An administrator reads the ledger directly. Anyone else asks the operator, which answers for one namespace.
pub async fn run(target: &Target, args: Args, format: Format) -> anyhow::Result<Vec<Table>> {
    let shows_usage = args.topic != Some(Topic::Reservations);
    let shows_reservations = args.topic != Some(Topic::Usage) && !args.has_usage_options();
    anyhow::ensure!(shows_usage || !args.has_usage_options(), "--by, --from and --to are for report usage");
    let client = target.connect().await?;
    let operator_namespace = operator_namespace(&client).await?;
    let (mut snapshot, is_admin) = tokio::try_join!(
        snapshot_at(&client, &operator_namespace),
        may_read_ledger(&client, &operator_namespace)
    )?;
    let quotas = list_all(&client).await?;
    let mut tables = Vec::new();
    if shows_usage && is_admin {
        let query = args.query(target.namespace.as_deref());
        let report = read_usage(&client, &operator_namespace, &mut snapshot, &query).await?;
        tables.push(usage_table(report, &query, &quotas, format));
    } else if shows_usage {
        let namespace = client.default_namespace();
        if target.all_namespaces {
            print_stderr(&format!(
                "Warning: you may not read the ledger, so this is only for namespace {namespace}"
            ));
        }
        let query = args.query(Some(namespace));
        let report = ask(&client, Question::Usage(query.clone())).await?;
        tables.push(usage_table(report, &query, &quotas, format));
    }
    if shows_reservations {
        let stored = if is_admin {
            Store::new(&client, &operator_namespace).reservations().await?
        } else {
            ask(&client, Question::Reservations).await?
        };
        tables.push(reservations_table(&snapshot, stored, args.unit, format));
    }
    Ok(tables)
}

async fn read_usage(
    client: &Client,
    operator_namespace: &str,
    snapshot: &mut Snapshot,
    query: &Query,
) -> anyhow::Result<Report> {
    // A deleted namespace still has past usage, so it is no error if the namespace is not found.
    if let Some(name) = &query.namespace
        && let Err(error) = load_namespace(client, &mut snapshot.cluster, name).await
        && !matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_not_found())
    {
        return Err(error);
    }
    report::usage(client, operator_namespace, &snapshot.cluster, query, snapshot.now).await
}

/// Also prints the report's warnings. Borrowed time has a column only if there are quotas, or were.
fn usage_table(
    Report { rows, warnings }: Report,
    query: &Query,
    quotas: &[GpuQuota],
    format: Format,
) -> Table {
    for warning in warnings {
        print_stderr(&format!("Warning: {warning}"));
    }
    let mut columns = vec!["policy", "namespace"];
    if query.by_user {
        columns.push("user");
    }
    let used = if query.in_hours { "usedHours" } else { "usedMinutes" };
    columns.extend(["start", "end", "tres", used, "budget", "left", "promised"]);
    let has_borrowed = |row: &Row| row.borrowed.as_ref().is_some_and(|borrowed| borrowed != "0");
    if !quotas.is_empty() || rows.iter().any(has_borrowed) {
        columns.push(if query.in_hours { "borrowedHours" } else { "borrowedMinutes" });
    }
    let rows = rows.into_iter().map(|row| usage_cells(row, format).into_iter().take(columns.len()).collect());
    Table { name: "usage", rows: rows.collect(), columns }
}

/// The last cell has the borrowed time.
fn usage_cells(row: Row, format: Format) -> Vec<Value> {
    let mut cells = vec![json!(row.policy), json!(row.who.namespace.as_deref().unwrap_or("(all)"))];
    match &row.who.user {
        Users::Named(user) => cells.push(json!(user)),
        Users::Others => cells.push(json!("(others)")),
        Users::Unknown => cells.push(json!("(unknown)")),
        Users::All => {}
    }
    cells.extend([
        json!(row.start.map(|at| times::for_table(format, at))),
        json!(row.end.map(|at| times::for_table(format, at))),
        json!(row.tres),
        number(row.used),
        json!(row.budget.map(number)),
        json!(row.left.map(number)),
        json!(row.promised.map(number)),
        json!(row.borrowed.map(number)),
    ]);
    cells
}

/// Lists the reservations that exist, and then the deleted ones, which only the `stored` records still have.
fn reservations_table(snapshot: &Snapshot, stored: Vec<ReservationUse>, unit: Unit, format: Format) -> Table {
    let Snapshot { cluster, objects, now, .. } = snapshot;
    let mut rows = Vec::new();
    for entry in cluster.reservations() {
        if let Some(usage) = objects.use_of(entry, *now)
            && let Some(object) = objects.reservations.get(&entry.reservation.name)
        {
            rows.push(reservation_cells(&usage, json!(object.status.phase), unit, format));
        }
    }
    for usage in stored {
        // A newer reservation may have the name of a deleted one.
        let exists = cluster
            .reservation(&usage.name)
            .is_some_and(|entry| objects.first_made(&entry.reservation) == usage.made);
        if !exists {
            rows.push(reservation_cells(&usage, json!("Deleted"), unit, format));
        }
    }
    let mut columns = vec!["reservation", "phase", "start", "gpus"];
    match unit {
        Unit::Minutes => columns.extend(["usedMinutes", "idleMinutes"]),
        Unit::Hours => columns.extend(["usedHours", "idleHours"]),
    }
    Table { name: "reservations", columns, rows }
}

fn reservation_cells(usage: &ReservationUse, phase: Value, unit: Unit, format: Format) -> Value {
    let gpu = Tres::new("gpu", None);
    let in_unit = |gpu_seconds: i128| match unit {
        Unit::Minutes => number(minutes(&gpu, gpu_seconds)),
        Unit::Hours => number(hours(&gpu, gpu_seconds)),
    };
    let idle_gpu_seconds = usage.held_gpu_seconds.saturating_sub(usage.used_gpu_seconds).max(0);
    let used = in_unit(usage.used_gpu_seconds.into());
    let idle = in_unit(idle_gpu_seconds.into());
    json!([usage.name, phase, times::for_table(format, usage.start), usage.gpus, used, idle])
}
