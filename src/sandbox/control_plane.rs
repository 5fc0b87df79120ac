//! etcd, kube-apiserver, kube-controller-manager and the default kube-scheduler.

use std::time::{Duration, Instant};

use anyhow::Context;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client};
use ring::rand::{SecureRandom, SystemRandom};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::Options;
use super::chart::Chart;
use super::folder::{Folder, write_private};
use super::ports::PortPool;
use super::process::Process;
use super::tools::Tools;
use crate::runtime::tls::CertificateAuthority;

pub const START_LIMIT: Duration = Duration::from_secs(120);

/// A program that stops within this time of its start has made a quick exit.
const QUICK_EXIT: Duration = Duration::from_secs(5);
/// A program that makes this many quick exits in a row is not restarted again.
const MAX_QUICK_EXITS: u32 = 5;

struct Program {
    process: Process,
    file: &'static str,
    args: Vec<String>,
    started: Instant,
    quick_exits: u32,
}

pub struct ControlPlane {
    pub client: Client,
    server: String,
    ca: String,
    programs: Vec<Program>,
    tools: Tools,
    folder: Folder,
}

impl ControlPlane {
    pub async fn start(
        tools: &Tools,
        folder: &Folder,
        ports: &PortPool,
        chart: &Chart,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let authority = CertificateAuthority::new("gres-sandbox", 365 * 86_400)?;
        let port = ports.take()?;
        let server = format!("https://127.0.0.1:{port}");
        let ca = authority.pem();
        let admin = token()?;
        let manager = token()?;
        let scheduler = token()?;
        let admin_config = kubeconfig(&server, &ca, &admin)?;
        write_private(&folder.kubeconfig(), &admin_config)?;
        let client = client(&admin_config).await?;
        let mut plane =
            Self { client, server, ca, programs: Vec::new(), tools: tools.clone(), folder: folder.clone() };

        let etcd = plane.start_etcd(ports)?;
        let tokens = format!(
            "{admin},admin,admin,system:masters\n{manager},system:kube-controller-manager,manager\n{scheduler},system:kube-scheduler,scheduler\n"
        );
        let gates = options.feature_gates.flags();
        let flags = [&gates[..], &options.api_server_flags].concat();
        plane.start_api_server(port, &etcd, &authority, &tokens, &flags)?;
        let client = plane.client.clone();
        plane.await_true("the API server", async || is_serving(&client).await).await?;
        plane.start_controller_manager(&manager, &gates)?;
        plane.start_default_scheduler(chart, &scheduler, gates)?;
        Ok(plane)
    }

    fn launch(&self, name: &str, file: &str, args: &[String]) -> anyhow::Result<Process> {
        let mut command = self.tools.command(file, &self.folder);
        command.args(args);
        Process::spawn(name, command, &self.folder)
    }

    fn spawn(&mut self, name: &str, file: &'static str, args: &[String]) -> anyhow::Result<()> {
        let process = self.launch(name, file, args)?;
        self.programs.push(Program {
            process,
            file,
            args: args.to_vec(),
            started: Instant::now(),
            quick_exits: 0,
        });
        Ok(())
    }

    /// Starts again each program that has stopped, as a kubelet would. A scheduler stops when it
    /// loses its Lease.
    pub fn revive(&mut self) -> anyhow::Result<()> {
        for index in 0..self.programs.len() {
            let program = &mut self.programs[index];
            let Err(error) = program.process.check() else { continue };
            program.quick_exits =
                if program.started.elapsed() < QUICK_EXIT { program.quick_exits + 1 } else { 0 };
            if program.quick_exits >= MAX_QUICK_EXITS {
                return Err(error);
            }
            tracing::warn!("{} stopped, and is started again", program.process.name);
            let Program { process, file, args, .. } = &self.programs[index];
            let process = self.launch(&process.name, file, args)?;
            self.programs[index].process = process;
            self.programs[index].started = Instant::now();
        }
        Ok(())
    }

    pub fn signal(&mut self, name: &str, signal: Signal) -> anyhow::Result<()> {
        let program = self.programs.iter_mut().find(|program| program.process.name == name);
        program.with_context(|| format!("there is no {name}"))?.process.signal(signal)
    }

    pub fn add_args(&mut self, name: &str, args: &[&str]) {
        for program in self.programs.iter_mut().filter(|program| program.process.name == name) {
            program.args.extend(args.iter().map(ToString::to_string));
        }
    }

    /// Returns the URL for clients.
    fn start_etcd(&mut self, ports: &PortPool) -> anyhow::Result<String> {
        let url = format!("http://127.0.0.1:{}", ports.take()?);
        let peer = format!("http://127.0.0.1:{}", ports.take()?);
        let args = [
            format!("--data-dir={}", self.folder.file("etcd").display()),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
            // Syncing to disk is not needed, as the data does not outlive the sandbox.
            "--unsafe-no-fsync".into(),
        ];
        self.spawn("etcd", "etcd", &args)?;
        Ok(url)
    }

    fn start_api_server(
        &mut self,
        port: u16,
        etcd: &str,
        authority: &CertificateAuthority,
        tokens: &str,
        more_flags: &[String],
    ) -> anyhow::Result<()> {
        let (certificate, key) = authority.issue(&["127.0.0.1", "localhost"])?;
        let signing_key = rcgen::KeyPair::generate()?;
        let args = [
            "--bind-address=127.0.0.1".into(),
            "--advertise-address=127.0.0.1".into(),
            "--endpoint-reconciler-type=none".into(),
            format!("--secure-port={port}"),
            format!("--etcd-servers={etcd}"),
            format!("--tls-cert-file={}", self.folder.write("server.crt", &certificate)?),
            format!("--tls-private-key-file={}", self.folder.write("server.key", &key)?),
            format!("--token-auth-file={}", self.folder.write("tokens.csv", tokens)?),
            "--authorization-mode=RBAC".into(),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            format!(
                "--service-account-key-file={}",
                self.folder.write("accounts.pub", &signing_key.public_key_pem())?
            ),
            format!(
                "--service-account-signing-key-file={}",
                self.folder.write("accounts.key", &signing_key.serialize_pem())?
            ),
            "--service-cluster-ip-range=10.96.0.0/16".into(),
            "--allow-privileged".into(),
            // These plugins would make a new node or namespace unusable until a controller had seen it.
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount".into(),
        ];
        self.spawn("kube-apiserver", "kube-apiserver", &[more_flags, &args].concat())
    }

    fn start_controller_manager(&mut self, token: &str, more_flags: &[String]) -> anyhow::Result<()> {
        let args = [
            format!("--kubeconfig={}", self.write_kubeconfig("kube-controller-manager", token)?),
            "--secure-port=0".into(),
            "--leader-elect=false".into(),
            "--use-service-account-credentials".into(),
            "--kube-api-qps=500".into(),
            "--kube-api-burst=1000".into(),
            // Simulated nodes send no heartbeats.
            "--node-monitor-grace-period=87600h".into(),
            "--node-startup-grace-period=87600h".into(),
        ];
        self.spawn("kube-controller-manager", "kube-controller-manager", &[more_flags, &args].concat())
    }

    fn start_default_scheduler(
        &mut self,
        chart: &Chart,
        token: &str,
        mut args: Vec<String>,
    ) -> anyhow::Result<()> {
        // The default scheduler is the baseline for ours, so it gets the same rate limits.
        let connection = &chart.scheduler_config()?["clientConnection"];
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": connection,
            "leaderElection": {"leaderElect": false},
        });
        args.push("--secure-port=0".into());
        self.start_scheduler("kube-scheduler", config, token, args)
    }

    pub fn start_scheduler(
        &mut self,
        name: &str,
        mut config: Value,
        token: &str,
        mut args: Vec<String>,
    ) -> anyhow::Result<()> {
        config["clientConnection"]["kubeconfig"] = self.write_kubeconfig(name, token)?.into();
        args.push(format!("--config={}", self.folder.write(&format!("{name}.json"), &config.to_string())?));
        self.spawn(name, "kube-scheduler", &args)
    }

    pub fn write_kubeconfig(&self, name: &str, token: &str) -> anyhow::Result<String> {
        self.folder.write(&format!("{name}.kubeconfig"), &kubeconfig(&self.server, &self.ca, token)?)
    }

    pub async fn await_controllers(&mut self) -> anyhow::Result<()> {
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), "default");
        self.await_true("kube-controller-manager", async || accounts.get("default").await.is_ok()).await
    }

    /// Waits for something to start, and gives up at once if a program stops.
    pub async fn await_true(
        &mut self,
        what: &str,
        mut is_ready: impl AsyncFnMut() -> bool,
    ) -> anyhow::Result<()> {
        let began = Instant::now();
        while !is_ready().await {
            for program in &mut self.programs {
                program.process.check()?;
            }
            anyhow::ensure!(
                began.elapsed() < START_LIMIT,
                "{what} did not start; the logs are in {}",
                self.folder.logs().display()
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

pub async fn is_serving(client: &Client) -> bool {
    let Ok(request) = http::Request::get("/readyz").body(Vec::new()) else { return false };
    client.request_text(request).await.is_ok()
}

fn token() -> anyhow::Result<String> {
    let mut bytes = [0; 24];
    SystemRandom::new().fill(&mut bytes).ok().context("the system gives no random bytes")?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

fn kubeconfig(server: &str, ca: &str, token: &str) -> anyhow::Result<String> {
    let name = "gres-sandbox";
    Ok(serde_saphyr::to_string(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": BASE64_STANDARD.encode(ca)}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }))?)
}

async fn client(kubeconfig: &str) -> anyhow::Result<Client> {
    let mut config = kube::Config::from_custom_kubeconfig(
        Kubeconfig::from_yaml(kubeconfig)?,
        &KubeConfigOptions::default(),
    )
    .await?;
    config.proxy_url = None;
    config.default_retry = false;
    Ok(Client::try_from(config)?)
}
