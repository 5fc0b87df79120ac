//! The page. Its script fills the parts that [`super::board`] draws.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Html;
use maud::{DOCTYPE, Markup, html};

use super::app::App;
use crate::plugin::timeline::page::calendar_legend;

pub async fn show(State(app): State<Arc<App>>) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "GPU calendar" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="timeline.css";
                link rel="stylesheet" href="page.css";
                script type="module" src="page.js" {}
            }
            body {
                p #lost role="alert" hidden {}
                .masthead {
                    h1 { "GPU calendar" }
                    p.muted { (app.user) " in namespace " b { (app.namespace()) } }
                    nav #views aria-label="Time shown" {}
                }
                main {
                    #calendar { p.muted { "Reading the cluster…" } }
                    (calendar_legend())
                    .columns {
                        (form(&app))
                        div { #budget {} #bookings {} #pods {} }
                    }
                }
            }
        }
    };
    Html(page.into())
}

fn form(app: &App) -> Markup {
    let field = |name: &str, label: &str, control: Markup| {
        html! {
            .field { label for=(name) { (label) } (control) p.fault id={ (name) "-fault" } aria-live="polite" {} }
        }
    };
    let input = |name: &str, label: &str, value: &str, hint: &str| {
        field(
            name,
            label,
            html! { input id=(name) name=(name) value=(value) placeholder=(hint) aria-describedby={ (name) "-fault" }; },
        )
    };
    html! {
        form #form autocomplete="off" aria-labelledby="heading" {
            h2 #heading { "Book GPUs" }
            input #key type="hidden" name="key";
            fieldset {
                @if app.rights.reserves {
                    (field("kind", "Kind", html! {
                        select #kind name="kind" { option value="reservation" { "Reservation" } option value="booking" { "Booking for " (app.namespace()) } }
                    }))
                    (input("namespaces", "For namespaces", app.namespace(), "physics, chemistry"))
                }
                (field("type", "GPU type", html! { select #type name="type" aria-describedby="type-fault" {} }))
                (input("gpus", "GPUs", "1", ""))
                (input("start", "Start", "", "now, or tomorrow 09:00"))
            }
            (input("duration", "Duration", "", "90m, 2h or 1d"))
            fieldset { (input("name", "Name", "", "optional")) (input("comment", "Comment", "", "optional")) }
            #verdict role="status" { p.muted { "Drag over a time in the calendar, or fill in a duration." } }
            .actions {
                button #offer type="button" hidden {}
                button #send .primary { "Book" }
                button #leave type="button" hidden { "Keep it as it is" }
            }
        }
    }
}

/// The annotation that puts a pod into a reservation, with a button to copy it.
pub fn annotation(name: &str, id: &str) -> Markup {
    // Quoted, since YAML would read a name such as 42 as a number.
    let text = format!("{}: \"{name}\"", crate::api::keys::RESERVATION);
    html! { code { (text) } " " button type="button" id=(id) data-copy=(text) aria-label={ "Copy the annotation for " (name) } { "Copy" } }
}
