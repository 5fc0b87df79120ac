//! Starts a sandbox, and says what is expected of it in few words.

mod direct;
mod helm;
mod objects;
mod users;
mod volumes;

use std::collections::HashMap;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::time::Duration;

pub use self::direct::{call, call_at, path_of};
pub use self::helm::helm;
pub use self::objects::{gpu_nodes, numbered, outsider, owner, reservation, workload};
pub use self::users::{admit, apply_as};
pub use self::volumes::{add_local_volume, with_volume};
use gres_operator::api::reservation::{Phase, ReservationStatus};
use gres_operator::parse::time::{self, Time};
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build::{self, Object};
use gres_operator::sandbox::query::{eventually, is_running, why_waiting};
use gres_operator::sandbox::{Options, Sandbox};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

/// Far below the five minutes after which the scheduler retries a pod by itself.
pub const PATIENCE: Duration = Duration::from_secs(75);
/// A sandbox takes about a gigabyte.
static SANDBOXES: Semaphore = Semaphore::const_new(6);

pub struct Cluster {
    sandbox: Sandbox,
    /// The bytes of each log that were written while the API server restarted.
    during_restart: HashMap<PathBuf, Range<usize>>,
    _dir: TempDir,
    _permit: SemaphorePermit<'static>,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// Every test also checks that the chart's RBAC was enough and that nothing panicked.
impl Drop for Cluster {
    fn drop(&mut self) {
        for log in std::fs::read_dir(self.logs()).unwrap().map(Result::unwrap) {
            let name = log.file_name().into_string().unwrap();
            if name.starts_with("operator-") || name.starts_with("gres-") {
                let text = std::fs::read_to_string(log.path()).unwrap();
                if std::thread::panicking() {
                    text.lines()
                        .rev()
                        .take(15)
                        .collect::<Vec<_>>()
                        .iter()
                        .rev()
                        .for_each(|line| eprintln!("{name}: {line}"));
                } else {
                    let restart = self.during_restart.get(&log.path()).cloned().unwrap_or_default();
                    let mut otherwise = text[..restart.start].lines().chain(text[restart.end..].lines());
                    assert_eq!(otherwise.find(|line| line.contains("is forbidden: User")), None, "in {name}");
                    assert_eq!(text.lines().find(|line| line.contains("panicked")), None, "in {name}");
                }
            }
        }
    }
}

/// A time from now, and how a spec writes it.
pub fn soon(seconds: i64) -> (Time, String) {
    (now() + seconds, time::show(now() + seconds))
}

pub async fn sleep_until(at: Time) {
    while now() < at {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[track_caller]
pub fn mentions(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} does not mention {part:?}");
}

/// Compares text with a snapshot. `UPDATE=1` rewrites that.
pub fn compare(name: &str, text: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots").join(name);
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    let expected = std::fs::read_to_string(path).unwrap();
    assert!(text == expected, "{name} has changed to:\n{text}");
}

pub fn layout(status: &ReservationStatus) -> String {
    status
        .nodes
        .iter()
        .map(|node| format!("{}={}", node.name, node.resources["nvidia.com/gpu"]))
        .collect::<Vec<_>>()
        .join(" ")
}

/// The status and message of a condition.
pub fn condition(status: &ReservationStatus, type_: &str) -> String {
    let found = status.conditions.iter().find(|condition| condition.type_ == type_).unwrap();
    format!("{} {}: {}", found.status, found.reason, found.message)
}

impl Cluster {
    pub async fn start(nodes: impl IntoIterator<Item = Object>) -> Self {
        Self::start_with(nodes, |_| {}).await
    }

    /// Nodes `n1`, `n2`... with so many A100s.
    pub async fn with_gpus(counts: &[i64]) -> Self {
        Self::start(gpu_nodes(counts)).await
    }

    pub async fn start_with(
        nodes: impl IntoIterator<Item = Object>,
        adjust: impl FnOnce(&mut Options),
    ) -> Self {
        let (permit, dir) = (SANDBOXES.acquire().await.unwrap(), TempDir::new().unwrap());
        let mut options = Options::new(dir.path().into(), vec![env!("CARGO_BIN_EXE_gres-operator").into()]);
        options.saves_cpu = true;
        adjust(&mut options);
        let cluster = Self {
            sandbox: Sandbox::start(options).await.unwrap(),
            during_restart: HashMap::new(),
            _dir: dir,
            _permit: permit,
        };
        cluster
            .add_all(nodes.into_iter().map(Value::from).chain(["lab", "other"].map(build::namespace)))
            .await;
        cluster
    }

    pub async fn add(&self, object: impl Into<Value>) -> Value {
        self.create(object).await.unwrap()
    }

    pub async fn add_all(&self, objects: impl IntoIterator<Item = impl Into<Value>>) {
        self.create_all(objects).await.unwrap();
    }

    pub async fn refuses(&self, object: impl Into<Value>, cause: &str) {
        mentions(&self.fails(&["create", "-f", "-"], &object.into().to_string()).await, cause);
    }

    /// Runs kubectl, and returns what it printed.
    pub async fn run(&self, command: &str) -> String {
        let output = self.kubectl(&command.split(' ').collect::<Vec<_>>(), "").await.unwrap();
        assert!(output.success, "kubectl {command}: {}", output.stderr);
        output.stdout
    }

    /// Runs kubectl, which must fail, and returns its error.
    pub async fn fails(&self, args: &[&str], input: &str) -> String {
        let output = self.kubectl(args, input).await.unwrap();
        assert!(!output.success, "kubectl {args:?} succeeded with {input}");
        output.stderr
    }

    /// Waits until kubectl prints something.
    pub async fn shows(&self, command: &str, part: &str) {
        let mut last = String::new();
        let found = eventually(part, PATIENCE, async || {
            last = self.run(command).await;
            Ok(last.contains(part).then_some(()))
        });
        assert!(found.await.is_ok(), "kubectl {command} never showed {part:?}:\n{last}");
    }

    /// Applies a reservation with kubectl, and waits for the verdict.
    pub async fn book(&self, name: &str, spec: Value) -> ReservationStatus {
        self.apply(&reservation(name, spec).to_string()).await.unwrap();
        self.reservation(name).await.unwrap()
    }

    pub async fn status_when(
        &self,
        name: &str,
        is_so: impl Fn(&ReservationStatus) -> bool,
    ) -> ReservationStatus {
        let found =
            eventually(name, PATIENCE, async || Ok(Some(self.reservation(name).await?).filter(&is_so))).await;
        match found {
            Ok(status) => status,
            Err(_) => panic!("reservation {name} stayed as {:#?}", self.reservation(name).await),
        }
    }

    pub async fn reaches(&self, name: &str, phase: Phase) -> ReservationStatus {
        self.status_when(name, |status| status.phase == Some(phase)).await
    }

    pub async fn pod(&self, namespace: &str, name: &str) -> Option<Pod> {
        Api::<Pod>::namespaced(self.client.clone(), namespace).get_opt(name).await.unwrap()
    }

    pub async fn pod_when(&self, namespace: &str, name: &str, is_so: impl Fn(&Pod) -> bool) -> Pod {
        match eventually(name, PATIENCE, async || Ok(self.pod(namespace, name).await.filter(&is_so))).await {
            Ok(pod) => pod,
            Err(_) => panic!(
                "{}",
                self.kubectl(&["describe", "pod", "-n", namespace, name], "").await.unwrap().stdout
            ),
        }
    }

    /// Creates a pod and waits until it runs.
    pub async fn start_pod(&self, pod: Object) -> Pod {
        let meta = &self.add(pod).await["metadata"];
        self.pod_when(meta["namespace"].as_str().unwrap(), meta["name"].as_str().unwrap(), is_running).await
    }

    /// Creates a pod that must wait, and returns the scheduler's reason.
    pub async fn stall_pod(&self, pod: Object) -> String {
        let meta = &self.add(pod).await["metadata"];
        let pod = self
            .pod_when(meta["namespace"].as_str().unwrap(), meta["name"].as_str().unwrap(), |pod| {
                why_waiting(pod).is_some()
            })
            .await;
        why_waiting(&pod).unwrap().into()
    }

    /// The tier of `tmpx` that a dry run of the pod gets.
    pub async fn tier_offered(&self, pod: Object) -> String {
        let tier = r"jsonpath={.metadata.annotations.gres\.dev/tier\.tmpx}";
        self.kubectl(&["create", "--dry-run=server", "-o", tier, "-f", "-"], &pod.0.to_string())
            .await
            .unwrap()
            .stdout
    }

    pub async fn is_gone(&self, namespace: &str, name: &str) {
        eventually(&format!("{name} is gone"), PATIENCE, async || {
            Ok(self.pod(namespace, name).await.is_none().then_some(()))
        })
        .await
        .unwrap();
    }

    /// The names of the pods that run, once things have settled.
    pub async fn running(&self, namespace: &str) -> Vec<String> {
        let pods = self.settled_pods(namespace).await.unwrap();
        pods.into_iter().filter(is_running).filter_map(|pod| pod.metadata.name).collect()
    }

    /// Waits for so many pods to run, and checks that no more do.
    pub async fn runs_exactly(&self, namespace: &str, count: usize) {
        let enough = async || {
            Ok((self.pods(namespace).await?.iter().filter(|pod| is_running(pod)).count() >= count)
                .then_some(()))
        };
        let reached = eventually("enough pods run", PATIENCE, enough).await;
        assert!(
            reached.is_ok(),
            "fewer than {count} run:\n{}",
            self.run(&format!("get pods,events -n {namespace}")).await
        );
        assert_eq!(self.running(namespace).await.len(), count);
    }

    /// Ends a replica, and waits until another process has taken its place.
    pub async fn restart(&self, replica: usize, signal: Signal) {
        let pid = self.replicas.pid(replica);
        self.replicas.signal(replica, signal).unwrap();
        let is_back =
            async || Ok((self.replicas.pid(replica) != pid && self.replicas.are_ready()).then_some(()));
        eventually("it is back", PATIENCE, is_back).await.unwrap();
    }

    /// Ends the only replica, and keeps it down until [`Self::bring_up`].
    pub async fn take_down(&self, signal: Signal) {
        self.replicas.hold(true);
        self.replicas.signal(0, signal).unwrap();
        let has_stopped = async || Ok(self.replicas.pid(0).is_none().then_some(()));
        eventually("it has stopped", PATIENCE, has_stopped).await.unwrap();
    }

    /// A replica can lead and write before it is ready, but webhooks reach it only once it is.
    pub async fn bring_up(&self) {
        self.replicas.hold(false);
        eventually("it is back", PATIENCE, async || Ok(self.replicas.are_ready().then_some(())))
            .await
            .unwrap();
    }

    /// An API server forbids everything until it has read the roles, which says nothing of ours.
    pub async fn restart_api_server(&mut self) {
        let length = |log: &PathBuf| std::fs::metadata(log).unwrap().len() as usize;
        let logs = std::fs::read_dir(self.logs()).unwrap().map(|log| log.unwrap().path());
        let before: Vec<_> = logs.map(|log| (length(&log), log)).collect();
        self.sandbox.restart_api_server().await.unwrap();
        // Refusals that are on their way.
        tokio::time::sleep(Duration::from_secs(1)).await;
        self.during_restart =
            before.into_iter().map(|(start, log)| (log.clone(), start..length(&log))).collect();
    }

    pub async fn lease(&self) -> Lease {
        Api::<Lease>::namespaced(self.client.clone(), "gres-system").get("gres-operator").await.unwrap()
    }

    pub async fn leader(&self) -> usize {
        let holder = self.lease().await.spec.unwrap().holder_identity.unwrap();
        holder.trim_start_matches("operator-").parse().unwrap()
    }

    /// Lets a user do anything, so that only the operator stands in their way.
    pub async fn empower(&self, user: &str) {
        self.run(&format!("create clusterrolebinding {user} --clusterrole=cluster-admin --user={user}"))
            .await;
        eventually("RBAC knows", PATIENCE, async || {
            Ok(self.kubectl(&["get", "ns", "--as", user], "").await?.success.then_some(()))
        })
        .await
        .unwrap();
    }
}
