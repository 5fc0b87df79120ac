//! Checks and stores what the form has. The operator's judge gives every answer, so the page says what `kubectl` would.

mod answer;
pub mod fields;
pub mod markup;
mod refusal;

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use axum::Json;
use axum::extract::State;
use kube::ResourceExt;
use serde::Deserialize;

use self::answer::{Answer, Asker};
use self::fields::{Fields, Kind};
use super::app::{App, READ_WITHIN, Reply, within};
use super::words::Clock;
use crate::api::{GpuReservation, keys};
use crate::parse::{At, Invalid};
use crate::plugin::connection::write::Conflict;
use crate::plugin::reserve::store::{self, NotBooked, WriteMode};
use crate::plugin::scontrol::object_name;
use crate::validation::reservation::judgement::Judgement;

const STORE_WITHIN: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
pub struct Form {
    fields: Fields,
    zone: String,
    /// It stays the same until a booking has been made, however often the user tries.
    #[serde(default)]
    request: String,
    /// The [`Answer::consent`] that the user has ticked.
    #[serde(default)]
    consent: String,
}

impl Form {
    fn asker(&self) -> Asker {
        Asker { clock: Clock::of(&self.zone), is_edit: !self.fields.key.is_empty() }
    }
}

pub async fn check(State(app): State<Arc<App>>, Json(form): Json<Form>) -> Reply<Answer> {
    let judged = async {
        Ok(match draft(&app, &form).await? {
            Draft::Ready(object) => judge(&app, &form, &object).await?,
            Draft::Stored(object) => settle(&app, &form, &object).await?,
            Draft::Refused(answer) => answer,
        })
    };
    within(READ_WITHIN, judged).await
}

pub async fn submit(State(app): State<Arc<App>>, Json(form): Json<Form>) -> Reply<Answer> {
    // A task of its own goes on if the page is closed, so that what cannot be booked is not left behind.
    let task = tokio::spawn(async move { store_form(&app, &form).await });
    within(STORE_WITHIN, async { task.await? }).await
}

async fn store_form(app: &App, form: &Form) -> anyhow::Result<Answer> {
    loop {
        let object = match draft(app, form).await? {
            Draft::Ready(object) => object,
            Draft::Stored(object) => return settle(app, form, &object).await,
            Draft::Refused(answer) => return Ok(answer),
        };
        let answer = judge(app, form, &object).await?;
        if !answer.may_be_stored_with(&form.consent) {
            return Ok(answer);
        }
        match store::write(&app.client, &object, WriteMode::Persist).await {
            // Someone has written the object meanwhile, who may be an earlier try of this form.
            Err(error) if error.is::<Conflict>() => {}
            outcome => return settle(app, form, &outcome?.0).await,
        }
    }
}

/// Waits until what was stored is booked. A new booking is deleted again only if the operator says no, since a later
/// try may already have told the user that it is booked.
async fn settle(app: &App, form: &Form, stored: &GpuReservation) -> anyhow::Result<Answer> {
    let outcome = store::await_booked(&app.client, stored).await;
    if form.fields.key.is_empty() && outcome.as_ref().is_err_and(|error| error.is::<NotBooked>()) {
        store::delete(&app.client, stored).await?;
    }
    Ok(Answer::stored(&outcome?, &form.asker()))
}

async fn judge(app: &App, form: &Form, object: &GpuReservation) -> anyhow::Result<Answer> {
    Ok(Answer::of(&store::ask_judge(&app.client, object).await?, &form.asker()))
}

/// What the form comes to, before the operator is asked.
enum Draft {
    Ready(GpuReservation),
    /// An earlier try has stored it.
    Stored(GpuReservation),
    Refused(Answer),
}

async fn draft(app: &App, form: &Form) -> anyhow::Result<Draft> {
    let drafted =
        if form.fields.key.is_empty() { draft_new(app, form).await } else { draft_edit(app, form).await };
    let invalid = match drafted {
        Err(error) => error.downcast::<Invalid>()?,
        drafted => return drafted,
    };
    Ok(Draft::Refused(Answer::of(&Judgement::from(invalid), &form.asker())))
}

async fn draft_new(app: &App, form: &Form) -> anyhow::Result<Draft> {
    let mut object = GpuReservation::new("", Default::default());
    if form.fields.kind == Kind::Booking {
        object.metadata.namespace = Some(app.namespace().into());
    }
    if !app.may_change(&object.key()) {
        bail!("you may not book here; ask an administrator for the right to edit {}", app.namespace());
    }
    form.fields.apply(&mut object)?;
    store::parse(&object)?;
    if !form.request.is_empty() {
        object.annotations_mut().insert(keys::REQUEST.into(), form.request.clone());
    }
    let is_ours = |other: &GpuReservation| {
        !form.request.is_empty() && other.annotations().get(keys::REQUEST) == Some(&form.request)
    };
    if let Some(stored) = app.live.made_by(&form.request) {
        return Ok(Draft::Stored(stored));
    }
    let given = form.fields.name.trim();
    let mut taken = Vec::new();
    loop {
        object.metadata.name = if given.is_empty() {
            store::free_name(&object, |key| {
                taken.iter().any(|it| it == key) || app.live.object(key).is_some_and(|it| !is_ours(&it))
            })
        } else {
            Some(object_name(given).at("metadata.name")?)
        };
        // The watch may not have shown an earlier try yet.
        match store::get_opt(&app.client, &object.key()).await? {
            None => return Ok(Draft::Ready(object)),
            Some(stored) if is_ours(&stored) => return Ok(Draft::Stored(stored)),
            Some(other) if given.is_empty() => taken.push(other.key()),
            Some(other) => return Ok(Draft::Refused(Answer::name_is_taken(&other))),
        }
    }
}

async fn draft_edit(app: &App, form: &Form) -> anyhow::Result<Draft> {
    let Fields { key, uid, generation, .. } = &form.fields;
    if !app.may_change(key) {
        bail!("you may not change {key}");
    }
    let stored = store::get_opt(&app.client, key).await?.filter(|stored| stored.uid().as_ref() == Some(uid));
    let Some(stored) = stored else {
        return Ok(Draft::Refused(Answer::outdated(format!(
            "The booking {key} that you opened has been cancelled."
        ))));
    };
    let mut object = stored.clone();
    form.fields.apply(&mut object)?;
    store::parse(&object)?;
    if stored.metadata.generation == Some(*generation) {
        return Ok(Draft::Ready(object));
    }
    if object.spec != stored.spec || object.annotations() != stored.annotations() {
        return Ok(Draft::Refused(Answer::outdated(format!("Someone has changed {key}. Open it again."))));
    }
    Ok(Draft::Stored(stored))
}
