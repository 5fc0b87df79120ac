//! `ui`: a calendar in the browser. The plugin serves it on loopback, and does everything with the user's own credentials.
//!
//! The plugin draws and escapes all HTML: the [`page`], the [`board`] that follows the cluster, a booking's [`details`],
//! and the answers to the [`form`]. The scripts in `web` only put those in place.

mod app;
mod board;
mod details;
mod form;
mod guard;
mod live;
mod page;
mod words;

use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use tokio::net::TcpListener;

use self::app::App;
use super::connection::Target;
use super::output::console::print_stderr;
use super::timeline;

const FILES: [(&str, &str); 7] = [
    ("track.css", timeline::track::STYLE),
    ("page.css", include_str!("web/page.css")),
    ("page.js", include_str!("web/page.js")),
    ("call.js", include_str!("web/call.js")),
    ("drag.js", include_str!("web/drag.js")),
    ("form.js", include_str!("web/form.js")),
    ("panel.js", include_str!("web/panel.js")),
];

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
    let app = App::start(target.connect().await?).await?;
    let (routes, secret) = guard::around(routes(app))?;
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

fn routes(app: App) -> Router {
    let mut routes = Router::new()
        .route("/{secret}/", get(page::show))
        .route("/{secret}/board", get(board::show))
        .route("/{secret}/details", get(details::show))
        .route("/{secret}/check", post(form::check))
        .route("/{secret}/submit", post(form::submit))
        .route("/{secret}/cancel", post(details::cancel));
    for (name, text) in FILES {
        let kind = if name.ends_with(".css") { "text/css" } else { "text/javascript" };
        routes = routes.route(&format!("/{{secret}}/{name}"), get(([(CONTENT_TYPE, kind)], text)));
    }
    routes.with_state(Arc::new(app))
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
