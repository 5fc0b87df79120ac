//! A real Kubernetes control plane on loopback, with the operator running under the chart's own
//! RBAC, webhook and scheduler settings. Only the kubelets are simulated.
//!
//! The `gres-sandbox` program, the integration tests and the benchmark all use this. It never
//! reads or writes the user's kubeconfig.

mod balancer;
pub mod build;
mod chart;
mod control_plane;
pub mod demo;
mod feature_gates;
mod folder;
mod install;
mod kubelet;
mod ports;
mod process;
pub mod query;
mod replicas;
pub mod samples;
pub mod tools;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use kube::Client;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::chart::Chart;
use self::control_plane::ControlPlane;
pub use self::feature_gates::FeatureGates;
use self::folder::Folder;
pub use self::ports::PortPool;
pub use self::process::Memory;
pub use self::replicas::{Ports, Replicas};
use self::tools::Tools;

#[derive(Clone, Debug)]
pub struct Options {
    pub dir: PathBuf,
    /// A folder that already has the Kubernetes programs.
    pub tools: Option<PathBuf>,
    pub kubernetes: String,
    /// With 0, nothing of ours is installed.
    pub replicas: usize,
    /// The program that runs a replica, and its first arguments.
    pub operator: Vec<OsString>,
    /// A chart to install in place of the one that is built in.
    pub chart: Option<PathBuf>,
    /// Chart values, as for `helm --set`.
    pub values: Vec<String>,
    /// For the whole control plane and for our scheduler.
    pub feature_gates: FeatureGates,
    /// More flags for kube-apiserver.
    pub api_server_flags: Vec<String>,
    /// The first replica takes every call directly, so that a benchmark does not also measure the balancer.
    pub is_direct: bool,
    /// The Kubernetes programs collect garbage less often. That saves CPU, and takes more memory than
    /// on a real cluster.
    pub saves_cpu: bool,
}

impl Options {
    pub fn new(dir: PathBuf, operator: Vec<OsString>) -> Self {
        let tools = std::env::var_os(tools::FOLDER_VARIABLE).map(PathBuf::from);
        Self {
            dir,
            tools,
            kubernetes: tools::DEFAULT_VERSION.into(),
            replicas: 1,
            operator,
            chart: None,
            values: Vec::new(),
            feature_gates: FeatureGates::default(),
            api_server_flags: Vec::new(),
            is_direct: false,
            saves_cpu: false,
        }
    }
}

/// Dropping it ends every process that it started.
pub struct Sandbox {
    /// An administrator's client.
    pub client: Client,
    pub replicas: Replicas,
    pub ports: PortPool,
    tasks: JoinSet<()>,
    /// This is `None` until the sandbox has finished starting.
    control_plane: Arc<Mutex<Option<ControlPlane>>>,
    /// Why the control plane could not be kept running.
    failure: watch::Receiver<Option<String>>,
    tools: Tools,
    folder: Folder,
    /// The folder in which kubectl finds our plugin, which is the folder that has the operator's program.
    plugins: PathBuf,
}

/// What kubectl printed.
#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// Starts a sandbox, and returns once the operator's rules are enforced.
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let folder = Folder::prepare(&options.dir)?;
        let mut tools = Tools::find(options.tools.clone(), options.kubernetes.clone()).await?;
        if options.saves_cpu {
            tools.gc_percent = 400;
        }
        let ports = PortPool::default();
        let chart = Chart::render(&tools, &folder, &ports, &options).await?;
        let mut plane = ControlPlane::start(&tools, &folder, &ports, &chart, &options).await?;
        let client = plane.client.clone();
        let mut tasks = JoinSet::new();
        tasks.spawn(kubelet::run(client.clone()));
        let operator_folder = options.operator.first().and_then(|program| Path::new(program).parent());
        let plugins = operator_folder.unwrap_or(&options.dir).into();
        let (failed, failure) = watch::channel(None);
        let replicas = Replicas::default();
        let control_plane = Arc::default();
        let mut sandbox =
            Self { client, replicas, ports, tasks, control_plane, failure, tools, folder, plugins };
        if options.replicas > 0 {
            sandbox.install(&mut plane, &chart, &options).await?;
        }
        plane.await_controllers().await?;
        *sandbox.control_plane.lock() = Some(plane);
        sandbox.tasks.spawn(supervise(Arc::downgrade(&sandbox.control_plane), failed));
        Ok(sandbox)
    }

    /// Starts a further program, which gets a log beside the others and ends when the result is dropped.
    pub fn spawn(&self, name: &str, command: std::process::Command) -> anyhow::Result<impl Drop + use<>> {
        process::Process::spawn(name, command, &self.folder)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.kubeconfig()
    }

    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    pub fn logs(&self) -> PathBuf {
        self.folder.logs()
    }

    /// The real kubectl as the administrator, with pipes for all three streams.
    pub fn kubectl_command(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::from(self.tools.command("kubectl", &self.folder));
        command
            .env("KUBECACHEDIR", self.folder.file("kubectl-cache"))
            .env("PATH", &self.plugins)
            .env("TZ", "UTC")
            .args(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    /// Runs [`Self::kubectl_command`], with `input` on its standard input.
    pub async fn kubectl(&self, args: &[&str], input: &str) -> anyhow::Result<Output> {
        let mut child = self.kubectl_command(args).spawn().context("cannot run kubectl")?;
        let mut stdin = child.stdin.take().context("kubectl has no standard input")?;
        // A failed write is ignored. If kubectl leaves its input unread, its own output says why.
        let feed = async move { drop(stdin.write_all(input.as_bytes()).await) };
        let ((), output) = tokio::join!(feed, child.wait_with_output());
        let output = output?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Output {
            success: output.status.success(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        })
    }

    /// `kubectl apply`, which must succeed.
    pub async fn apply(&self, manifests: &str) -> anyhow::Result<Output> {
        let output = self.kubectl(&["apply", "-f", "-"], manifests).await?;
        anyhow::ensure!(output.success, "kubectl apply failed: {}", output.stderr);
        Ok(output)
    }

    /// Signals a program of the control plane, such as `gres-scheduler`. A program that stops is started again.
    pub fn signal(&self, program: &str, signal: Signal) -> anyhow::Result<()> {
        self.control_plane
            .lock()
            .as_mut()
            .context("the control plane has not started")?
            .signal(program, signal)
    }

    /// Gives the API server more flags from its next start on. They override its earlier ones.
    pub fn add_api_server_flags(&self, flags: &[&str]) {
        if let Some(plane) = self.control_plane.lock().as_mut() {
            plane.add_args("kube-apiserver", flags);
        }
    }

    /// Kills the API server and waits until it is back. That cuts every watch, and leaves each
    /// too old to resume.
    pub async fn restart_api_server(&self) -> anyhow::Result<()> {
        self.signal("kube-apiserver", Signal::KILL)?;
        let limit = Duration::from_secs(120);
        let is_down = async || Ok((!control_plane::is_serving(&self.client).await).then_some(()));
        query::eventually("the API server restarts", limit, is_down).await?;
        let is_up = async || Ok(control_plane::is_serving(&self.client).await.then_some(()));
        query::eventually("the API server restarts", limit, is_up).await
    }

    /// Resolves if a program of the control plane keeps stopping.
    pub async fn failure(&self) -> anyhow::Error {
        let mut failure = self.failure.clone();
        let cause = failure.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        anyhow::Error::msg(cause.unwrap_or_default())
    }
}

/// Restarts the programs of the control plane that stop. The reference is weak, so that dropping the sandbox
/// ends them at once.
async fn supervise(plane: Weak<Mutex<Option<ControlPlane>>>, failed: watch::Sender<Option<String>>) {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let revived = plane.upgrade().and_then(|plane| plane.lock().as_mut().map(ControlPlane::revive));
        if let Some(Err(error)) = revived {
            let _ = failed.send(Some(format!("{error:#}")));
            return;
        }
    }
}
