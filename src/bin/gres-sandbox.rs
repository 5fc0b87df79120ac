use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use gres_operator::operator;
use gres_operator::sandbox::{FeatureGates, Options, Sandbox, demo, samples, tools};
use tokio::signal::unix::{SignalKind, signal};

/// Runs gres-operator on a real Kubernetes control plane on loopback. Only the kubelets are
/// simulated, and your own kube context is never touched.
#[derive(Parser)]
#[command(name = "gres-sandbox", version)]
enum Command {
    /// Tell the stories, and fail unless the cluster really ends up as told
    Demo(Cluster),
    /// Run a cluster until it is stopped, and print "ready" once the rules are enforced
    Up(Up),
    #[command(flatten)]
    Internal(Internal),
}

/// The sandbox runs itself as each replica, so that it needs no second program beside it.
#[derive(Subcommand)]
enum Internal {
    #[command(hide = true, subcommand)]
    Operator(operator::Command),
}

#[derive(Args)]
struct Cluster {
    /// The Kubernetes version, from 1.30 to 1.34
    #[arg(long, value_name = "VERSION", default_value = tools::DEFAULT_VERSION)]
    kubernetes: String,
    /// A folder that has etcd, kube-apiserver, kube-scheduler, kube-controller-manager, kubectl and
    /// helm. Without it, micromamba installs them into your cache
    #[arg(long, value_name = "DIR", env = tools::FOLDER_VARIABLE)]
    tools: Option<PathBuf>,
}

#[derive(Args)]
struct Up {
    /// Where to write kubeconfig, each process's id and the logs. Each start is a fresh cluster
    #[arg(long)]
    dir: PathBuf,
    /// Create no sample nodes, namespaces or objects
    #[arg(long)]
    empty: bool,
    /// How many replicas of the operator to run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=9))]
    replicas: u8,
    /// Install nothing of ours, as a baseline
    #[arg(long)]
    no_operator: bool,
    /// Set a chart value, as for helm: --set 'adoptSchedulers={my-scheduler}'
    #[arg(long = "set", value_name = "KEY=VALUE")]
    values: Vec<String>,
    /// Feature gates for the whole control plane and our scheduler: DRAExtendedResource=true
    #[arg(long, value_name = "LIST")]
    feature_gates: Option<FeatureGates>,
    #[command(flatten)]
    cluster: Cluster,
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Demo(cluster) => until_stopped(tell(cluster), Err(anyhow::anyhow!("interrupted"))),
        Command::Up(options) => until_stopped(up(options), Ok(())),
        Command::Internal(Internal::Operator(options)) => operator::main(options),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Runs `work` until SIGTERM or SIGINT. A signal drops the work, which ends every process that it started.
#[tokio::main]
async fn until_stopped(
    work: impl Future<Output = anyhow::Result<()>>,
    if_stopped: anyhow::Result<()>,
) -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_env_filter("gres_operator=warn")
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    tokio::select! {
        result = work => result,
        _ = terminate.recv() => if_stopped,
        _ = interrupt.recv() => if_stopped,
    }
}

impl Cluster {
    fn options(self, dir: PathBuf) -> anyhow::Result<Options> {
        let operator = vec![std::env::current_exe()?.into(), "operator".into()];
        Ok(Options { tools: self.tools, kubernetes: self.kubernetes, ..Options::new(dir, operator) })
    }
}

async fn tell(cluster: Cluster) -> anyhow::Result<()> {
    let dir = tempfile::Builder::new().prefix("gres-demo-").tempdir()?;
    eprintln!("Starting Kubernetes and the operator on loopback...");
    let sandbox = Sandbox::start(cluster.options(dir.path().into())?).await?;
    demo::run(&sandbox, &mut std::io::stdout()).await
}

async fn up(up: Up) -> anyhow::Result<()> {
    let replicas = if up.no_operator { 0 } else { up.replicas.into() };
    eprintln!("Starting Kubernetes on loopback...");
    let feature_gates = up.feature_gates.unwrap_or_default();
    let sandbox =
        Sandbox::start(Options { replicas, values: up.values, feature_gates, ..up.cluster.options(up.dir)? })
            .await?;
    if !up.empty {
        samples::apply_cluster(&sandbox).await?;
        if !up.no_operator {
            samples::apply_rules(&sandbox).await?;
        }
    }
    let quoted = |path: &std::path::Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    eprintln!("Stop it with Ctrl-C. In another terminal:\n");
    eprintln!(
        "  export KUBECONFIG={} PATH={}:\"$PATH\"",
        quoted(&sandbox.kubeconfig()),
        quoted(&sandbox.tools().bin)
    );
    eprintln!("  kubectl get {}\n", if up.no_operator { "nodes" } else { "gres" });
    std::io::Write::write_all(&mut std::io::stdout(), b"ready\n")?;
    Err(sandbox.failure().await)
}
