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
mod folder;
mod install;
mod kubelet;
mod process;
pub mod query;
mod replicas;
pub mod samples;
pub mod tools;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::Context;
use kube::Client;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use self::chart::Chart;
use self::control_plane::ControlPlane;
use self::folder::Folder;
pub use self::process::{Memory, free_port};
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
    /// Chart values, as for `helm --set`.
    pub values: Vec<String>,
    /// More flags for kube-apiserver.
    pub api_server_flags: Vec<String>,
    /// The first replica takes every call, with no balancer in between for a benchmark to count.
    pub is_direct: bool,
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
            values: Vec::new(),
            api_server_flags: Vec::new(),
            is_direct: false,
        }
    }
}

/// Dropping it ends every process that it started.
pub struct Sandbox {
    /// An administrator's client.
    pub client: Client,
    pub replicas: Replicas,
    tasks: JoinSet<()>,
    control_plane: ControlPlane,
    tools: Tools,
    folder: Folder,
    /// Where kubectl finds our plugin: beside the operator.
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
    /// Returns once the rules are enforced.
    pub async fn start(options: Options) -> anyhow::Result<Self> {
        let folder = Folder::prepare(&options.dir)?;
        let tools = Tools::find(options.tools.clone(), options.kubernetes.clone()).await?;
        let chart = Chart::render(&tools, &folder, &options.values).await?;
        let control_plane = ControlPlane::start(&tools, &folder, &chart, &options.api_server_flags).await?;
        let client = control_plane.client.clone();
        let mut tasks = JoinSet::new();
        tasks.spawn(kubelet::run(client.clone()));
        let plugins = options
            .operator
            .first()
            .and_then(|program| Path::new(program).parent())
            .unwrap_or(&options.dir)
            .into();
        let mut sandbox =
            Self { client, replicas: Replicas::default(), tasks, control_plane, tools, folder, plugins };
        if options.replicas > 0 {
            sandbox.install(&chart, &options).await?;
        }
        sandbox.control_plane.await_controllers().await?;
        Ok(sandbox)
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

    /// Runs the real kubectl as the administrator, with `input` on its standard input.
    pub async fn kubectl(&self, args: &[&str], input: &str) -> anyhow::Result<Output> {
        let mut command = tokio::process::Command::from(self.tools.command("kubectl", &self.folder));
        command
            .env("KUBECACHEDIR", self.folder.file("kubectl-cache"))
            .env("PATH", &self.plugins)
            .env("TZ", "UTC")
            .args(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().context("cannot run kubectl")?;
        let mut stdin = child.stdin.take().context("kubectl has no standard input")?;
        // If kubectl leaves its input unread, what it printed says why.
        let feed = async move { drop(stdin.write_all(input.as_bytes()).await) };
        let output = tokio::join!(feed, child.wait_with_output()).1?;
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

    pub async fn restart_api_server(&mut self) -> anyhow::Result<()> {
        self.control_plane.restart_api_server().await
    }

    /// Resolves if a program of the control plane stops.
    pub async fn failure(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.control_plane.check() {
                return error;
            }
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
    }
}
