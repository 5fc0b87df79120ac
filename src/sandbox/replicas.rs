//! Runs the operator's replicas as a Deployment would: probed for readiness, and restarted.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::Client;
use parking_lot::Mutex;
use rustix::process::Signal;

use super::folder::Folder;
use super::process::{Memory, Process};
use super::tools::isolated;

const PROBE_EVERY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Replicas(Vec<Arc<Mutex<Replica>>>);

struct Replica {
    index: usize,
    command: Vec<OsString>,
    kubeconfig: String,
    folder: Folder,
    ports: Ports,
    process: Option<Process>,
    is_ready: bool,
    is_held: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Ports {
    pub webhook: u16,
    pub extender: u16,
    pub health: u16,
}

impl Replicas {
    /// Starts a replica, and returns the task that probes and restarts it.
    pub(super) fn add(
        &mut self,
        command: Vec<OsString>,
        ports: Ports,
        kubeconfig: &str,
        folder: &Folder,
    ) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let mut replica = Replica {
            index: self.0.len(),
            command,
            kubeconfig: kubeconfig.into(),
            folder: folder.clone(),
            ports,
            process: None,
            is_ready: false,
            is_held: false,
        };
        replica.start()?;
        let replica = Arc::new(Mutex::new(replica));
        self.0.push(replica.clone());
        Ok(supervise(replica, probe(ports)?))
    }

    /// A function that gives the ports of the replicas that are ready when it is called.
    pub(super) fn ready_ports(&self, pick: fn(Ports) -> u16) -> impl Fn() -> Vec<u16> + use<> {
        let replicas = self.0.clone();
        move || {
            replicas
                .iter()
                .map(|replica| replica.lock())
                .filter(|replica| replica.is_ready)
                .map(|replica| pick(replica.ports))
                .collect()
        }
    }

    pub fn are_ready(&self) -> bool {
        self.0.iter().all(|replica| replica.lock().is_ready)
    }

    pub fn ports(&self, index: usize) -> Option<Ports> {
        Some(self.0.get(index)?.lock().ports)
    }

    pub fn pid(&self, index: usize) -> Option<u32> {
        self.0.get(index)?.lock().process.as_ref().map(Process::id)
    }

    pub fn memory(&self, index: usize) -> anyhow::Result<Memory> {
        Memory::of(self.pid(index).context("the replica is not running")?)
    }

    pub async fn metrics(&self, index: usize) -> anyhow::Result<String> {
        let probe = probe(self.ports(index).context("there is no such replica")?)?;
        Ok(probe.request_text(http::Request::get("/metrics").body(Vec::new())?).await?)
    }

    pub fn signal(&self, index: usize, signal: Signal) -> anyhow::Result<()> {
        let mut replica = self.0.get(index).context("there is no such replica")?.lock();
        replica.is_ready = false;
        replica.process.as_mut().context("the replica is not running")?.signal(signal)
    }

    /// While `is_held` is set, replicas that stop are not started again.
    #[expect(clippy::fn_params_excessive_bools, reason = "a setter, whose argument is the value")]
    pub fn hold(&self, is_held: bool) {
        for replica in &self.0 {
            replica.lock().is_held = is_held;
        }
    }
}

impl Drop for Replicas {
    fn drop(&mut self) {
        self.hold(true);
        for replica in &self.0 {
            replica.lock().process = None;
        }
    }
}

impl Replica {
    fn start(&mut self) -> anyhow::Result<()> {
        let name = format!("operator-{}", self.index);
        let (program, args) = self.command.split_first().context("no program is named for the operator")?;
        let mut command = isolated(program, Path::new(&self.kubeconfig), &self.folder);
        command.arg0("gres-operator").args(args).env("POD_NAME", &name).env("POD_IP", "127.0.0.1");
        // The image sets this too.
        command.env("MALLOC_ARENA_MAX", "1");
        command.arg(format!("--webhook-port={}", self.ports.webhook));
        command.arg(format!("--extender-port={}", self.ports.extender));
        command.arg(format!("--health-port={}", self.ports.health));
        self.process = Some(Process::spawn(&name, command, &self.folder)?);
        Ok(())
    }

    /// Restarts a replica that has stopped. One call notices the stop and the next restarts it, so that a crash loop
    /// stays slow.
    fn keep_running(&mut self) {
        if let Some(Err(error)) = self.process.as_mut().map(Process::check) {
            tracing::warn!("{}", error.to_string().lines().next().unwrap_or_default());
            self.process = None;
            self.is_ready = false;
        } else if self.process.is_none()
            && !self.is_held
            && let Err(error) = self.start()
        {
            tracing::warn!("{error:#}");
        }
    }
}

fn probe(ports: Ports) -> anyhow::Result<Client> {
    let mut config = kube::Config::new(format!("http://127.0.0.1:{}", ports.health).parse()?);
    // A 503 means "not ready". Retrying it with backoff would delay the next probe.
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}

async fn supervise(replica: Arc<Mutex<Replica>>, probe: Client) {
    let mut timeouts = 0;
    loop {
        replica.lock().keep_running();
        let ask =
            async { probe.send(http::Request::get("/readyz").body(Vec::new().into()).ok()?).await.ok() };
        match tokio::time::timeout(Duration::from_secs(1), ask).await {
            Ok(response) => {
                timeouts = 0;
                let is_ready = response.is_some_and(|response| response.status().is_success());
                replica.lock().is_ready = is_ready;
            }
            // As with a kubelet's probe, it takes three timeouts in a row to make the replica not ready.
            Err(_) => {
                timeouts += 1;
                if timeouts >= 3 {
                    replica.lock().is_ready = false;
                }
            }
        }
        tokio::time::sleep(PROBE_EVERY).await;
    }
}
