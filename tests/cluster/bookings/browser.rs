//! Headless Chromium, driven by the WebDriver protocol. `chromium` and `chromedriver` must be on the PATH.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gres_operator::sandbox::query::eventually;
use kube::Client;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const PATIENCE: Duration = Duration::from_secs(75);
pub const ESCAPE: &str = "\u{e00c}";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
const FLAGS: &str = "--headless --hide-scrollbars --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage";

pub struct Browser {
    driver: Child,
    client: Client,
    session: String,
    _folder: TempDir,
}

impl Drop for Browser {
    fn drop(&mut self) {
        let group = self.driver.id().and_then(|id| Pid::from_raw(id as i32));
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
    }
}

/// A client for plain HTTP on loopback.
pub fn client(port: &str) -> Client {
    let mut config = kube::Config::new(format!("http://127.0.0.1:{port}").parse().unwrap());
    config.default_retry = false;
    Client::try_from(config).unwrap()
}

impl Browser {
    pub async fn start(zone: &str) -> Self {
        let (folder, mut command) = (TempDir::new().unwrap(), std::process::Command::new("chromedriver"));
        command
            .arg("--port=0")
            .env("TZ", zone)
            .env("TMPDIR", folder.path())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut driver = Command::from(command)
            .spawn()
            .context("chromedriver is not installed; see CONTRIBUTING.md")
            .unwrap();
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port = loop {
            if let Some((_, port)) =
                lines.next_line().await.unwrap().unwrap().split_once("successfully on port ")
            {
                break port.trim_end_matches('.').to_owned();
            }
        };
        let mut args = Vec::from_iter(FLAGS.split(' '));
        args.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        args.extend(geteuid().is_root().then_some("--no-sandbox"));
        let mut browser = Self { driver, client: client(&port), session: String::new(), _folder: folder };
        let capabilities =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": capabilities}})).await;
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser.resize((1440, 900)).await;
        browser
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        let request = http::Request::post(format!("/session{}{path}", self.session))
            .body(body.to_string().into_bytes())
            .unwrap();
        self.client.request::<Value>(request).await.unwrap()["value"].take()
    }

    async fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": params})).await
    }

    pub async fn resize(&self, (width, height): (u32, u32)) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        )
        .await;
    }

    /// The value of an expression in the page, where `$` finds an element.
    pub async fn value(&self, expression: &str) -> Value {
        let script = format!("const $ = (selector) => document.querySelector(selector); return {expression}");
        self.post("/execute/sync", json!({"script": script, "args": []})).await
    }

    /// Waits until an expression is true.
    pub async fn until(&self, expression: &str) {
        let found = eventually(expression, PATIENCE, async || {
            Ok((self.value(expression).await == true).then_some(()))
        });
        assert!(
            found.await.is_ok(),
            "{expression} was never true:\n{}",
            self.value("document.body.innerText").await.as_str().unwrap()
        );
    }

    /// Waits until an element shows this text.
    pub async fn shows(&self, selector: &str, part: &str) {
        self.until(&format!(
            "$('{selector}')?.checkVisibility() && $('{selector}').innerText.includes({})",
            json!(part)
        ))
        .await;
    }

    /// Whether all of an element is in the window, with nothing over its middle.
    pub async fn is_in_view(&self, selector: &str) -> bool {
        let script = format!(
            "(({{left, right, top, bottom}}) => left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight
                && $('{selector}').contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2))
            )($('{selector}').getBoundingClientRect())"
        );
        self.value(&script).await == true
    }

    /// What the page's scripts have logged as errors.
    pub async fn errors(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await
    }

    async fn mouse(&self, actions: Value) {
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}))
            .await;
    }

    /// Presses the mouse at one fraction of an element's width, and moves it to another.
    pub async fn hold(&self, selector: &str, from: f64, to: f64) {
        let rect = self.value(&format!("($('{selector}').scrollIntoView({{block: 'nearest'}}), $('{selector}').getBoundingClientRect().toJSON())")).await;
        let [x, y, width, height] = ["x", "y", "width", "height"].map(|key| rect[key].as_f64().unwrap());
        let go = |part: f64| json!({"type": "pointerMove", "x": (x + width * part).round(), "y": (y + height / 2.0).round()});
        self.mouse(json!([go(from), {"type": "pointerDown", "button": 0}, go(to)])).await;
    }

    pub async fn release(&self) {
        self.mouse(json!([{"type": "pointerUp", "button": 0}])).await;
    }

    pub async fn drag(&self, selector: &str, from: f64, to: f64) {
        self.hold(selector, from, to).await;
        self.release().await;
    }

    pub async fn click(&self, selector: &str) {
        self.drag(selector, 0.5, 0.5).await;
    }

    /// Gives a value to a control whose picker belongs to the browser.
    pub async fn set(&self, selector: &str, value: &str) {
        let changed = "new Event('input', {bubbles: true})";
        self.value(&format!(
            "($('{selector}').value = {}, $('{selector}').dispatchEvent({changed}))",
            json!(value)
        ))
        .await;
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &str) {
        let actions = Vec::from_iter(
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))),
        );
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": actions}]})).await;
    }

    /// Replaces what a control has.
    pub async fn fill(&self, selector: &str, text: &str) {
        self.value(&format!("($('{selector}').focus(), $('{selector}').select())")).await;
        self.press(text).await;
    }

    /// Saves a picture of the whole page in Cargo's folder for tests.
    pub async fn screenshot(&self, name: &str) {
        let picture = self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true})).await;
        std::fs::write(
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(name),
            BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }
}
