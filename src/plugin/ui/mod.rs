//! `ui`: a calendar in the browser. The plugin serves it on loopback, and does everything with the user's own credentials.

mod app;
mod board;
mod form;
mod guard;
mod live;
mod page;

use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use serde_json::json;
use tokio::net::TcpListener;

use self::app::{App, Rights};
use self::live::Live;
use super::connection::review::{may, own_username};
use super::connection::{Target, operator_namespace};
use super::output::console::print_stderr;
use super::timeline;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1. The default is any that is free
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

pub async fn run(target: &Target, Args { port, no_open }: Args) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .with_context(|| format!("cannot listen on port {port}"))?;
    let client = target.connect().await?;
    let may_create = |resource, namespace| {
        may(
            &client,
            json!({"group": "gres.dev", "resource": resource, "namespace": namespace, "verb": "create"}),
        )
    };
    let (live, user, books_here, books_anywhere, reserves) = tokio::try_join!(
        Live::start(&client, operator_namespace(&client).await?),
        own_username(&client),
        may_create("gpubookings", client.default_namespace()),
        may_create("gpubookings", ""),
        may_create("gpureservations", ""),
    )?;
    let app = Arc::new(App {
        client: client.clone(),
        live,
        user,
        rights: Rights { books_here, books_anywhere, reserves },
    });
    let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    let routes = Router::new()
        .route("/{secret}/", get(page::show))
        .route("/{secret}/timeline.css", file("text/css", timeline::page::STYLE))
        .route("/{secret}/page.css", file("text/css", include_str!("page.css")))
        .route("/{secret}/page.js", file("text/javascript", include_str!("page.js")))
        .route("/{secret}/board", get(board::show))
        .route("/{secret}/check", post(form::check))
        .route("/{secret}/submit", post(form::submit))
        .route("/{secret}/cancel", post(form::cancel))
        .with_state(app);
    let (routes, secret) = guard::around(routes)?;
    let address = format!("http://{}/{secret}/", listener.local_addr()?);
    writeln!(std::io::stdout(), "{address}")?;
    print_stderr("Whoever has this address can book as you. Press Ctrl-C to stop.");
    let opening = async {
        if !no_open && let Err(error) = open_browser(&address).await {
            print_stderr(&format!("Open the address yourself, as no browser started: {error}"));
        }
        std::future::pending().await
    };
    tokio::select! {
        served = axum::serve(listener, routes) => Ok(served?),
        stopped = tokio::signal::ctrl_c() => Ok(stopped?),
        never = opening => never,
    }
}

/// Other users can read a command line, so the browser is given a private file that leads to the address. The file is in
/// the home folder, since a confined browser has a temporary folder of its own.
async fn open_browser(address: &str) -> anyhow::Result<()> {
    let folder = std::env::home_dir().context("there is no home folder")?;
    let mut file = tempfile::Builder::new().prefix("kubectl-gres-").suffix(".html").tempfile_in(folder)?;
    write!(file, "<!doctype html><meta http-equiv=refresh content=\"0;url={address}\">")?;
    open::that_detached(file.path())?;
    tokio::time::sleep(Duration::from_secs(30)).await;
    Ok(())
}
