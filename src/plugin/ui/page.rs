//! The page. Its script fills the parts that [`super::board`] draws.

use std::collections::HashSet;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Html;
use maud::{DOCTYPE, Markup, html};

use super::app::App;
use super::form::markup::form;
use crate::plugin::timeline::track::{Reader, legend};

pub async fn show(State(app): State<Arc<App>>) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "GPU calendar" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="track.css";
                link rel="stylesheet" href="page.css";
                script type="module" src="page.js" {}
            }
            body {
                p #lost role="alert" hidden {}
                header.masthead {
                    h1 { "GPU calendar" }
                    p.muted { (app.user) " in " b { (app.namespace()) } }
                    button #new.primary type="button" { "Book GPUs" }
                    nav #views aria-label="Time shown" {}
                }
                (board())
                aside #panel role="dialog" aria-labelledby="heading" hidden {
                    header { h2 #heading {} button #close type="button" aria-label="Close" { "×" } }
                    #details.scrolls hidden {}
                    (form(&app))
                }
                #tip hidden { b #tip-times {} span #tip-answer {} }
                datalist #types {}
            }
        }
    };
    Html(page.into())
}

fn board() -> Markup {
    html! {
        main {
            .wide { #calendar { p.muted { "Reading the cluster…" } } }
            p.muted.hint { "Drag over a time to book it. The numbers below a lane are the GPUs that stay free." }
            (legend(Reader::User(&HashSet::new())))
            .columns {
                section {
                    header { h2 { "Bookings" } input #find type="search" placeholder="Name or person" aria-label="Find"; }
                    #bookings {}
                    details #over { summary { "Finished bookings" } #finished {} }
                }
                section {
                    h2 { "Budget" }
                    #budget {}
                    h2 { "Waiting pods" }
                    #pods {}
                }
            }
        }
    }
}
