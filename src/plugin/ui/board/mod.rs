//! Draws the parts of the page that follow the cluster.

mod bookings;
mod budget;
mod lanes;
mod pods;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Query, State};
use kube::Api;
use kube::api::ListParams;
use maud::{Markup, html};
use serde::Deserialize;

use self::lanes::{Period, View};
use super::app::{App, READ_WITHIN, Reply, is_refusal, plainly, within};
use super::words::Clock;
use crate::api::objects::PodObject;
use crate::plugin::connection::review::ask;
use crate::plugin::connection::snapshot::{load_claims, load_namespace};
use crate::plugin::timeline::Timeline;
use crate::report::Question;

/// How many waiting pods are read, to find the user's own among them.
const PODS_READ: u32 = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Shown {
    view: View,
    /// The first day. The default is today.
    date: Option<jiff::civil::Date>,
    /// Only the bookings that have this text are listed.
    find: String,
    zone: String,
}

/// The HTML of each part, by its element's ID.
type Parts = BTreeMap<&'static str, String>;

pub async fn show(State(app): State<Arc<App>>, Query(shown): Query<Shown>) -> Reply<Parts> {
    within(READ_WITHIN, parts(&app, &shown)).await
}

async fn parts(app: &App, shown: &Shown) -> anyhow::Result<Parts> {
    let pods = Api::<PodObject>::default_namespaced(app.client.clone());
    let waiting = ListParams::default().fields("spec.nodeName=,status.phase=Pending").limit(PODS_READ);
    let question = Question::Budget { namespace: app.namespace().into() };
    let (snapshot, waiting, figures) =
        tokio::join!(app.live.snapshot(&app.client), pods.list(&waiting), ask(&app.client, question));
    let mut snapshot = snapshot?;
    let figures = match figures {
        // It is the operator that says which pods run. While it does not answer, those may be out of date.
        Err(error) if !is_refusal(&error) => return Err(error),
        figures => figures,
    };
    let waiting = waiting.map(|list| list.items).map_err(anyhow::Error::from);
    load_namespace(&app.client, &mut snapshot.cluster, app.namespace()).await?;
    load_claims(&app.client, &mut snapshot.cluster, waiting.as_deref().unwrap_or_default()).await?;

    let clock = Clock::of(&shown.zone);
    let period = Period::new(shown.view, shown.date, &clock)?;
    let timeline = Timeline::of(&snapshot, period.axis(&clock)?);
    let waiting = match waiting {
        Ok(objects) => pods::list(app, &snapshot, &clock, &objects),
        Err(error) => html! { p.muted { (plainly(&error)) } },
    };
    let parts: [(_, Markup); 7] = [
        ("views", period.links(&clock)?),
        ("calendar", lanes::draw(app, &snapshot, &timeline, shown.view, &clock)),
        ("types", html! { @for name in timeline.gpu_types() { option { (name) } } }),
        ("bookings", bookings::ahead(app, &snapshot, &timeline.axis, &shown.find, &clock)),
        ("finished", bookings::finished(app, &snapshot, &shown.find, &clock)),
        ("pods", waiting),
        ("budget", html! { (budget::left(figures, &clock)) (budget::allowance(app, &snapshot)) }),
    ];
    Ok(parts.into_iter().map(|(id, part)| (id, part.into())).collect())
}
