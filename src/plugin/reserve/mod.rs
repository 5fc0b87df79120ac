//! `create`, `book`, `update`, `delete` and `when`.

pub(crate) mod show;
pub(crate) mod store;

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};
use jiff::tz::TimeZone;
use kube::ResourceExt;
use serde_json::json;

use self::store::WriteMode;
use super::connection::write::Conflict;
use super::connection::{Target, list_reservations};
use super::output::console::print_stderr;
use super::output::{self, Format, times};
use super::scontrol::{Kind, Words};
use crate::api::GpuReservation;
use crate::parse::time;
use crate::reservation::allowance;
use crate::runtime::clock::now;
use crate::validation::reservation::judgement::{Judgement, Later, Refusal};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum DryRun {
    Client,
    Server,
}

#[derive(clap::Args)]
pub struct Change {
    #[arg(required = true, value_name = "KEY=VALUE")]
    words: Vec<String>,
    /// Change nothing. With =server, the operator judges it too
    #[arg(long, value_enum, num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<DryRun>,
}

/// A new object from these words. It gets a namespace, and so is a GpuBooking, if the words ask for a booking.
async fn new_object(target: &Target, words: &Words, name: &str) -> anyhow::Result<GpuReservation> {
    let mut object = GpuReservation::new(name, Default::default());
    if words.kind == Some(Kind::Booking) {
        object.metadata.namespace = match words.namespace.as_ref().or(target.namespace.as_ref()) {
            Some(namespace) => Some(namespace.clone()),
            None => Some(target.connect().await?.default_namespace().into()),
        };
    }
    words.apply(&mut object, &TimeZone::system(), now())?;
    Ok(object)
}

pub async fn book(target: &Target, mut change: Change, format: Format) -> anyhow::Result<String> {
    change.words.insert(0, "booking".into());
    create(target, change, format).await
}

pub async fn create(target: &Target, change: Change, format: Format) -> anyhow::Result<String> {
    let words = Words::parse(&change.words)?;
    let mut object = new_object(target, &words, words.name.as_deref().unwrap_or_default()).await?;
    store::parse(&object)?;
    object.metadata.name = words.name.clone().or_else(|| store::free_name(&object, |_| false));
    let dry_run_output = render(&object, "created (dry run)", format)?;
    if change.dry_run == Some(DryRun::Client) {
        return Ok(dry_run_output);
    }
    let client = target.connect().await?;
    if words.name.is_none() {
        let taken: HashSet<_> = list_reservations(&client).await?.iter().map(GpuReservation::key).collect();
        object.metadata.name = store::free_name(&object, |key| taken.contains(key));
    }
    print_warnings(store::judge(&client, &object).await?);
    if change.dry_run.is_some() {
        return render(&object, "created (dry run)", format);
    }
    render(&store::create(&client, &object).await?, "created", format)
}

fn print_warnings(warnings: Vec<String>) {
    for warning in warnings {
        let level = if warning.starts_with(allowance::COSTS) { "Note" } else { "Warning" };
        print_stderr(&format!("{level}: {warning}"));
    }
}

/// If someone else writes the object meanwhile, the change is applied afresh to what they wrote.
pub async fn update(target: &Target, change: Change, format: Format) -> anyhow::Result<String> {
    let words = Words::parse(&change.words)?;
    let name =
        words.name.as_deref().context("name the reservation, as in: update reservation lab Duration+=30")?;
    ensure!(!words.is_only_a_name(), "give at least one KEY=VALUE to change");
    let client = target.connect().await?;
    loop {
        let mut object = store::find(&client, &words, name).await?;
        words.apply(&mut object, &TimeZone::system(), now())?;
        store::parse(&object)?;
        let dry_run_output = render(&object, "updated (dry run)", format)?;
        if change.dry_run == Some(DryRun::Client) {
            return Ok(dry_run_output);
        }
        let mode = if change.dry_run.is_some() { WriteMode::DryRun } else { WriteMode::Persist };
        let (stored, warnings) = match store::write(&client, &object, mode).await {
            Err(error) if error.is::<Conflict>() => continue,
            written => written?,
        };
        print_warnings(warnings);
        if mode == WriteMode::DryRun {
            return Ok(dry_run_output);
        }
        let updated = store::await_booked(&client, &stored).await.context("the change is stored")?;
        return render(&updated, "updated", format);
    }
}

pub async fn delete(target: &Target, words: &[String]) -> anyhow::Result<String> {
    let words = Words::parse(words)?;
    let usage = "give only a name, as in: delete reservation lab";
    ensure!(words.is_only_a_name(), usage);
    let name = words.name.as_deref().context(usage)?;
    let client = target.connect().await?;
    let object = store::find(&client, &words, name).await?;
    store::delete(&client, &object).await?;
    render(&object, "deleted", Format::Text)
}

/// The object's manifest, or as text a line such as `Reservation created: lab`.
fn render(object: &GpuReservation, action: &str, format: Format) -> anyhow::Result<String> {
    let kind = object.kind_name().trim_start_matches("Gpu");
    output::document(&store::manifest(object)?, format, || {
        format!("{kind} {action}: {}\n", object.name_any())
    })
}

pub async fn when(target: &Target, words: &[String], format: Format) -> anyhow::Result<String> {
    let words = Words::parse(words)?;
    ensure!(
        words.has("Duration") && !words.has("EndTime"),
        "give a Duration and no EndTime, as in: when TRES=gpu=4 Duration=2h"
    );
    // The name is empty so that no existing reservation's assignment is mistaken for the new object's.
    let mut object = new_object(target, &words, "").await?;
    if object.namespace().is_none() {
        object.spec.access = Some(serde_json::from_value(json!({"users": ["anyone"]}))?);
    }
    store::parse(&object)?;
    let start = match store::ask_judge(&target.connect().await?, &object).await? {
        Judgement::Fits(fit) => {
            print_warnings(fit.evictions().into_iter().collect());
            fit.start.unwrap_or_default()
        }
        Judgement::Refused(Refusal { later: Later::Fits(start), .. }) => start,
        Judgement::Refused(refusal) => bail!(refusal.cause()),
    };
    let now = now();
    let text = || format!("StartTime={}\n", if start <= now { "now".into() } else { times::local(start) });
    output::document(&json!({"startTime": time::show(start.max(now))}), format, text)
}
