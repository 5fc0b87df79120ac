//! Installs the chart in the sandbox.
//!
//! Everything is applied as rendered, except the two objects that need a real node. The
//! Deployment's containers become processes with the same arguments and service account, and the
//! Service becomes a name for a balancer on loopback.

use std::ffi::OsString;
use std::net::Ipv4Addr;

use anyhow::Context;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::wait::await_condition;
use kube::runtime::wait::conditions::is_crd_established;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::chart::{Chart, NAMESPACE};
use super::control_plane::{ControlPlane, START_LIMIT};
use super::{Options, Ports, Sandbox, balancer, build};
use crate::api::{GpuReservation, keys};

impl Sandbox {
    pub(super) async fn install(
        &mut self,
        plane: &mut ControlPlane,
        chart: &Chart,
        options: &Options,
    ) -> anyhow::Result<()> {
        self.create_chart_objects(chart).await?;
        let token = self.account_token(chart).await?;
        let kubeconfig = plane.write_kubeconfig("operator", &token)?;
        self.start_replicas(chart, options, &kubeconfig)?;
        if !options.is_direct {
            self.start_balancer(chart.service, |ports| ports.webhook).await?;
            self.start_balancer(chart.extender, |ports| ports.extender).await?;
        }
        let config = chart.scheduler_config()?;
        let args = chart.args("scheduler", &["--config"])?;
        plane.start_scheduler("gres-scheduler", config.clone(), &token, args)?;
        let scheduler_lease = config["leaderElection"]["resourceName"].as_str().unwrap_or_default();
        self.await_enforcement(plane, scheduler_lease).await
    }

    /// Creates everything but the Deployment, and waits until the CRDs are established.
    async fn create_chart_objects(&self, chart: &Chart) -> anyhow::Result<()> {
        let mut service = chart.object("Service")?.clone();
        service["spec"] = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
        let rendered = chart
            .objects
            .iter()
            .filter(|object| object["kind"] != "Deployment" && object["kind"] != "Service");
        let objects: Vec<_> =
            [build::namespace(NAMESPACE), service].into_iter().chain(rendered.cloned()).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let created = self.kubectl(&["create", "--validate=false", "-f", "-"], &list.to_string()).await?;
        anyhow::ensure!(created.success, "cannot install the chart: {}", created.stderr);
        for crd in objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            let name = crd["metadata"]["name"].as_str().unwrap_or_default();
            let established = await_condition(Api::all(self.client.clone()), name, is_crd_established());
            tokio::time::timeout(START_LIMIT, established)
                .await
                .with_context(|| format!("{name} was not established"))??;
        }
        Ok(())
    }

    fn start_replicas(&mut self, chart: &Chart, options: &Options, kubeconfig: &str) -> anyhow::Result<()> {
        // Replicas share an address here, so each has ports of its own.
        let args = chart.args("operator", &["--webhook-port", "--extender-port", "--health-port"])?;
        let command: Vec<_> =
            options.operator.iter().cloned().chain(args.into_iter().map(OsString::from)).collect();
        for index in 0..options.replicas {
            let ports = if options.is_direct && index == 0 {
                Ports { webhook: chart.service, extender: chart.extender, health: self.ports.take()? }
            } else {
                Ports {
                    webhook: self.ports.take()?,
                    extender: self.ports.take()?,
                    health: self.ports.take()?,
                }
            };
            let supervisor = self.replicas.add(command.clone(), ports, kubeconfig, &self.folder)?;
            self.tasks.spawn(supervisor);
        }
        Ok(())
    }

    /// Passes the connections to `port` on to the `target` port of a replica that is ready.
    async fn start_balancer(&mut self, port: u16, target: fn(Ports) -> u16) -> anyhow::Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        self.tasks.spawn(balancer::run(listener, self.replicas.ready_ports(target)));
        Ok(())
    }

    async fn account_token(&self, chart: &Chart) -> anyhow::Result<String> {
        let name = chart.object("Deployment")?["spec"]["template"]["spec"]["serviceAccountName"]
            .as_str()
            .unwrap_or_default();
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 365 * 86_400}});
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), NAMESPACE);
        let reply: Value =
            accounts.create_subresource("token", name, &PostParams::default(), &request).await?;
        Ok(reply["status"]["token"].as_str().context("the API server gave no token")?.into())
    }

    /// Waits until the rules are enforced. It tries each part with a request to the API server, which takes a
    /// while to start using new webhooks and policies.
    async fn await_enforcement(&self, plane: &mut ControlPlane, scheduler_lease: &str) -> anyhow::Result<()> {
        plane.await_true("the operator", async || self.replicas.are_ready()).await?;
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let is_denied = |error: Option<kube::Error>, cause: &str| {
            error.is_some_and(|error| error.to_string().contains(cause))
        };

        let reservations = Api::<GpuReservation>::all(self.client.clone());
        let for_nobody =
            serde_json::from_value(build::reservation("probe", json!({"duration": "1h", "nodes": "probe"})))?;
        plane
            .await_true("the webhook for reservations", async || {
                is_denied(reservations.create(&dry_run, &for_nobody).await.err(), "admits nobody")
            })
            .await?;

        let pods = Api::<Pod>::namespaced(self.client.clone(), "default");
        let probe = build::pod("default", "gres-sandbox-probe").spec(json!({"schedulerName": "none"}));
        let wrong = probe.clone().key("gres.dev/probe", "").into_pod()?;
        plane
            .await_true("the pod webhook", async || {
                is_denied(pods.create(&dry_run, &wrong).await.err(), "unknown key")
            })
            .await?;

        pods.create(&PostParams::default(), &probe.into_pod()?).await?;
        let edit = Patch::Merge(json!({"metadata": {"annotations": {keys::GRES: "gpu"}}}));
        let params = PatchParams::default().dry_run();
        plane
            .await_true("the policy for pod updates", async || {
                is_denied(pods.patch("gres-sandbox-probe", &params, &edit).await.err(), "cannot be added")
            })
            .await?;
        pods.delete("gres-sandbox-probe", &DeleteParams::default().grace_period(0)).await?;

        let leases = Api::<Lease>::namespaced(self.client.clone(), NAMESPACE);
        plane.await_true("the operator's scheduler", async || leases.get(scheduler_lease).await.is_ok()).await
    }
}
