//! Plays a script of the simulator on the control plane, in real time.

use std::collections::BTreeMap;

use gres_operator::parse::time::{NEVER, Seconds, Time};
use gres_operator::runtime::clock::now;
use gres_operator::sandbox::build::Object;
use gres_operator::simulation::script::{Job, Step, Volume, Work};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::bound_at;
use crate::harness::{Cluster, add_local_volume, admit, sleep_until, workload};

/// Steps with their seconds. Those of second 0 set the cluster up, and the clock starts after them.
pub type Script = Vec<(Seconds, Step)>;
/// The second at which each pod got its node, by the simulator's name for the pod.
pub type Starts = BTreeMap<String, Seconds>;

struct Player {
    cluster: Cluster,
    /// Every pod as last seen, even if it is gone, by the simulator's name for it.
    pods: BTreeMap<String, Pod>,
}

/// Plays the script until so many pods have started, or to the second `end`. Its users may be `alice` and `bob`, and
/// it may use the PriorityClass `high`, of value 100.
pub async fn play(script: &Script, starts: usize, end: Seconds) -> Starts {
    let cluster = Cluster::with_gpus(&[]).await;
    admit(&cluster, &["alice", "bob"], &["lab", "other"]).await;
    cluster.run("create priorityclass high --value=100").await;
    let mut player = Player { cluster, pods: BTreeMap::new() };
    player.take_steps(script, 0).await;
    let began = now() + 1;
    for second in 1..=end {
        sleep_until(began + second).await;
        player.take_steps(script, second).await;
        player.look().await;
        if player.starts(began).len() >= starts {
            break;
        }
    }
    player.starts(began)
}

impl Player {
    async fn take_steps(&self, script: &Script, second: Seconds) {
        for (_, step) in script.iter().filter(|(at, _)| *at == second) {
            match step {
                Step::Apply(object) => _ = self.cluster.add(object.clone()).await,
                Step::Submit(work) => self.create("api/v1", "pods", &work.user, pod_of(work)).await,
                Step::SubmitJob(job) => {
                    self.create("apis/batch/v1", "jobs", &job.template.user, job_of(job)).await
                }
                Step::FailPod(name) => self.fail(&self.pods[name.as_str()]).await,
                Step::AddVolume(Volume { namespace, claim, node: Some(node) }) => {
                    add_local_volume(&self.cluster, namespace, claim, &[node]).await;
                }
                step => panic!("{step:?} cannot be played yet"),
            }
        }
    }

    /// Creates an object in a user's name. A run of kubectl would take too long.
    async fn create(&self, group: &str, resource: &str, user: &str, Object(object): Object) {
        let namespace = object["metadata"]["namespace"].as_str().unwrap();
        let request = http::Request::post(format!("/{group}/namespaces/{namespace}/{resource}"))
            .header("impersonate-user", user)
            .header("content-type", "application/json")
            .body(object.to_string().into_bytes());
        self.cluster.client.request::<Value>(request.unwrap()).await.unwrap();
    }

    async fn fail(&self, pod: &Pod) {
        let api = Api::<Pod>::namespaced(self.cluster.client.clone(), &pod.namespace().unwrap());
        let at_once = json!({"sandbox.gres.dev/end": "Error", "sandbox.gres.dev/run-for": null});
        let patch = Patch::Merge(json!({"metadata": {"annotations": at_once}}));
        api.patch(&pod.name_any(), &PatchParams::default(), &patch).await.unwrap();
    }

    async fn look(&mut self) {
        for pod in Api::<Pod>::all(self.cluster.client.clone()).list(&ListParams::default()).await.unwrap() {
            self.pods.insert(self.name_of(&pod), pod);
        }
    }

    /// The pod of a Job is `train-0`, and its replacements are `train-0-r1` and so on.
    fn name_of(&self, pod: &Pod) -> String {
        let Some(index) = pod.labels().get("batch.kubernetes.io/job-completion-index") else {
            return pod.name_any();
        };
        let first = format!("{}-{index}", pod.labels()["batch.kubernetes.io/job-name"]);
        let replacements = (1..).map(|tries| format!("{first}-r{tries}"));
        let is_its_own = |name: &String| self.pods.get(name).is_none_or(|known| known.uid() == pod.uid());
        [first.clone()].into_iter().chain(replacements).find(is_its_own).unwrap()
    }

    fn starts(&self, began: Time) -> Starts {
        self.pods.iter().filter_map(|(name, pod)| Some((name.clone(), bound_at(pod)? - began))).collect()
    }
}

/// The pod, with the annotations by which the sandbox's kubelet acts out its program.
fn pod_of(Work { pod, program, .. }: &Work) -> Object {
    let pod = Object(pod.clone()).key("sandbox.gres.dev/stop-after", &format!("{}s", program.stops_in));
    match program.runs_for {
        NEVER => pod,
        seconds => pod.key("sandbox.gres.dev/run-for", &format!("{seconds}s")),
    }
}

fn job_of(job: &Job) -> Object {
    workload("batch/v1", "Job", &job.template.name(), pod_of(&job.template)).spec(json!({
        "completionMode": "Indexed",
        "parallelism": job.parallelism,
        "completions": job.parallelism,
        "backoffLimit": job.backoff_limit,
    }))
}
