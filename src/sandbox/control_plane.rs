//! etcd, kube-apiserver, kube-controller-manager and the default kube-scheduler.

use std::time::{Duration, Instant};

use anyhow::Context;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client};
use ring::rand::{SecureRandom, SystemRandom};
use serde_json::{Value, json};

use super::chart::Chart;
use super::folder::{Folder, write_private};
use super::process::{Process, free_port};
use super::tools::Tools;
use crate::tls::Authority;

const START_LIMIT: Duration = Duration::from_secs(120);

pub struct ControlPlane {
    pub client: Client,
    server: String,
    ca: String,
    processes: Vec<Process>,
    api_server_args: Vec<String>,
    tools: Tools,
    folder: Folder,
}

impl ControlPlane {
    pub async fn start(
        tools: &Tools,
        folder: &Folder,
        chart: &Chart,
        api_server_flags: &[String],
    ) -> anyhow::Result<Self> {
        let (authority, port) = (Authority::new("gres-sandbox", 365 * 86_400)?, free_port()?);
        let (server, ca) = (format!("https://127.0.0.1:{port}"), authority.pem());
        let [admin, manager, scheduler] = [token()?, token()?, token()?];
        let admin_config = kubeconfig(&server, &ca, &admin)?;
        write_private(&folder.kubeconfig(), &admin_config)?;
        let client = client(&admin_config).await?;
        let mut plane = Self {
            client,
            server,
            ca,
            processes: Vec::new(),
            api_server_args: api_server_flags.to_vec(),
            tools: tools.clone(),
            folder: folder.clone(),
        };

        let etcd = plane.start_etcd()?;
        let tokens = format!(
            "{admin},admin,admin,system:masters\n{manager},system:kube-controller-manager,manager\n{scheduler},system:kube-scheduler,scheduler\n"
        );
        plane.start_api_server(port, &etcd, &authority, &tokens)?;
        plane.await_api_server().await?;
        plane.start_controller_manager(&manager)?;
        // As a baseline it must be as free to write as ours is.
        let connection = &chart.scheduler_config()?["clientConnection"];
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": connection,
            "leaderElection": {"leaderElect": false},
        });
        plane.start_scheduler("kube-scheduler", config, &scheduler, vec!["--secure-port=0".into()])?;
        Ok(plane)
    }

    fn spawn(&mut self, name: &str, program: &str, args: &[String]) -> anyhow::Result<()> {
        let mut command = self.tools.command(program, &self.folder);
        command.args(args);
        self.processes.push(Process::spawn(name, command, &self.folder)?);
        Ok(())
    }

    fn start_etcd(&mut self) -> anyhow::Result<String> {
        let [url, peer] = [free_port()?, free_port()?].map(|port| format!("http://127.0.0.1:{port}"));
        let args = [
            format!("--data-dir={}", self.folder.file("etcd").display()),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
            // The data does not outlive the sandbox.
            "--unsafe-no-fsync".into(),
        ];
        self.spawn("etcd", "etcd", &args).map(|()| url)
    }

    fn start_api_server(
        &mut self,
        port: u16,
        etcd: &str,
        authority: &Authority,
        tokens: &str,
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
            // With these, a new node or namespace would be unusable until a controller had seen it.
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount".into(),
        ];
        self.api_server_args.extend(args);
        self.spawn("kube-apiserver", "kube-apiserver", &self.api_server_args.clone())
    }

    async fn await_api_server(&mut self) -> anyhow::Result<()> {
        let client = self.client.clone();
        self.await_true("the API server", async || {
            let Ok(request) = http::Request::get("/readyz").body(Vec::new()) else { return false };
            client.request_text(request).await.is_ok()
        })
        .await
    }

    /// Kills it and starts it again, which cuts every watch and makes it too old to resume.
    pub async fn restart_api_server(&mut self) -> anyhow::Result<()> {
        self.processes.retain(|process| process.name != "kube-apiserver");
        self.spawn("kube-apiserver", "kube-apiserver", &self.api_server_args.clone())?;
        self.await_api_server().await
    }

    fn start_controller_manager(&mut self, token: &str) -> anyhow::Result<()> {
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
        self.spawn("kube-controller-manager", "kube-controller-manager", &args)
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

    pub fn check(&mut self) -> anyhow::Result<()> {
        self.processes.iter_mut().try_for_each(Process::check)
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
            self.check()?;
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
    (config.proxy_url, config.default_retry) = (None, false);
    Ok(Client::try_from(config)?)
}
