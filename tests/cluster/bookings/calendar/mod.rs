//! `kubectl gres ui`, in a real browser.

mod changes;
mod connection;
mod drawing;
mod new;

use gres_operator::parse::time::{self, DAY, HOUR, Time};
use gres_operator::runtime::clock::now;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;

use super::browser::{Browser, ESCAPE, client};
use crate::harness::Cluster;

/// Five and a half hours ahead of UTC, all year. The plugin runs in UTC.
const ZONE: &str = "Asia/Kolkata";
const OFFSET: i64 = 11 * HOUR / 2;
/// A laptop's window and a phone's.
const WINDOWS: [(u32, u32); 2] = [(1280, 800), (390, 720)];

/// The running plugin.
struct Server {
    process: Child,
    host: String,
    secret: String,
}

impl Server {
    async fn start(cluster: &Cluster, flags: &[&str]) -> Self {
        let args = [&["gres", "ui", "--no-open", "-n", "lab"], flags].concat();
        let mut process = cluster.kubectl_command(&args).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap();
        let Some(address) = line else { panic!("{:?}", process.wait_with_output().await) };
        let ["http:", "", host, secret, ""] = Vec::from_iter(address.split('/'))[..] else {
            panic!("{address}")
        };
        Self { process, host: host.into(), secret: secret.into() }
    }

    fn client(&self) -> kube::Client {
        client(self.host.strip_prefix("127.0.0.1:").unwrap())
    }

    async fn get(&self, path: &str) -> Value {
        let request = http::Request::get(format!("/{}/{path}", self.secret)).header("host", &self.host);
        self.client().request(request.body(Vec::new()).unwrap()).await.unwrap()
    }

    /// Opens the page in a laptop's window, and waits until it is drawn.
    async fn browse(&self, fragment: &str) -> Browser {
        let browser = Browser::start(ZONE).await;
        browser.resize(WINDOWS[0]).await;
        browser
            .post("/url", json!({"url": format!("http://{}/{}/#{fragment}", self.host, self.secret)}))
            .await;
        browser.shows(".lane", "GPU").await;
        browser
    }
}

/// The HTML of each part of the page for `lab`, in UTC.
pub async fn board(cluster: &Cluster) -> Value {
    Server::start(cluster, &[]).await.get("board?zone=UTC").await
}

/// Sends the form of a booking with another length, as the page would, and returns the answer.
pub async fn change_length(cluster: &Cluster, key: &str, length: i64) -> Value {
    let server = Server::start(cluster, &[]).await;
    let mut fields = server.get(&format!("details?key={key}&zone=UTC")).await["fields"].take();
    fields["length"] = length.into();
    let request = http::Request::post(format!("/{}/submit", server.secret))
        .header("host", &server.host)
        .header("content-type", "application/json");
    let form = json!({"fields": fields, "zone": "UTC"}).to_string();
    server.client().request(request.body(form.into_bytes()).unwrap()).await.unwrap()
}

/// The day after tomorrow, by the browser's clock.
#[derive(Clone, Copy)]
struct Day(Time);

impl Day {
    fn new() -> Self {
        Self((now() + OFFSET) / DAY * DAY + 2 * DAY - OFFSET)
    }

    /// An hour of the day, as a spec writes it.
    fn at(self, hour: i64) -> String {
        time::show(self.0 + hour * HOUR)
    }

    /// The same, as the browser's control takes it.
    fn local(self, hour: i64) -> String {
        time::show(self.0 + hour * HOUR + OFFSET)[..16].into()
    }

    fn date(self, days_later: i64) -> String {
        self.local(24 * days_later)[..10].into()
    }

    fn view(self) -> String {
        format!("view=Day&date={}", self.date(0))
    }
}

/// Opens a booking's details from its row in the list.
async fn open(browser: &Browser, key: &str) {
    let row = format!(".rows [data-open=\"{key}\"]");
    browser.shows(&row, "").await;
    browser.press(ESCAPE).await;
    browser.click(&row).await;
    browser.shows("#details", "Booked by").await;
}

async fn edit(browser: &Browser, key: &str) {
    open(browser, key).await;
    browser.click("#change").await;
}

/// Opens every section of the form.
async fn unfold(browser: &Browser) {
    browser.value("document.querySelectorAll('#form details').forEach((part) => part.open = true)").await;
}
