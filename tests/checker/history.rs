//! What the API server showed, reduced to the little that the checks need.

use std::collections::BTreeMap;

use serde_json::Value;

pub use super::load::GPU;
use super::load::Load;
use super::policies::Policy;
use super::teams::Quota;

pub type ResourceList = BTreeMap<String, i64>;

#[derive(Clone, Debug)]
pub struct Change {
    /// When the watch showed it, in Unix seconds.
    pub at: f64,
    pub name: String,
    pub is_gone: bool,
    pub record: Record,
}

#[derive(Clone, Debug)]
pub enum Record {
    Pod(Box<Pod>),
    Node(Node),
    Booking(Booking),
    Slice {
        node: String,
        gpus: i64,
    },
    Claim(Claim),
    Policy(Box<Policy>),
    Quota(Quota),
    /// A PersistentVolumeClaim, with its node if it is local.
    Volume(Option<String>),
    /// All the planned starts that the leader publishes.
    Plans(Vec<Plan>),
    /// A reason that the pod of this name was given for waiting.
    Told(String),
    /// A warning at the creation of the pod of this name.
    Warned(String),
    /// Another replica has taken over within the second. If the Lease was flagged, it holds back at first.
    Handover {
        is_flagged: bool,
    },
    /// An object that no rule reads.
    Other,
    /// How many leaders there have been.
    Lease(i64),
    /// The operator's Event: the pod's name, and why it was evicted.
    Eviction(String, String),
}

impl Record {
    pub fn read(kind: &str, object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        match kind {
            "Pod" => Self::Pod(Box::new(Pod::read(object))),
            "Node" => Self::Node(Node::read(object)),
            "GpuReservation" | "GpuBooking" => Self::Booking(Booking::read(object)),
            "ResourceSlice" => Self::Slice {
                node: text(&object["spec"]["nodeName"]),
                gpus: object["spec"]["devices"].as_array().unwrap().len() as i64,
            },
            "ResourceClaim" => {
                let results =
                    object["status"]["allocation"]["devices"]["results"].as_array().into_iter().flatten();
                Self::Claim(Claim {
                    devices: results.map(|result| (text(&result["pool"]), text(&result["device"]))).collect(),
                })
            }
            "GresPolicy" => Self::Policy(Box::new(Policy::read(object))),
            "GpuQuota" => Self::Quota(Quota::read(object)),
            "PersistentVolumeClaim" => Self::Volume(object["node"].as_str().map(String::from)),
            "Plans" => Self::Plans(object["plans"].as_array().unwrap().iter().map(Plan::read).collect()),
            "Told" => Self::Told(text(&object["message"])),
            "Warned" => Self::Warned(text(&object["message"])),
            "Handover" => Self::Handover { is_flagged: object["flagged"] == true },
            "Lease" => Self::Lease(object["spec"]["leaseTransitions"].as_i64().unwrap_or(0)),
            "Event" => Self::Eviction(text(&object["involvedObject"]["name"]), text(&object["message"])),
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub pod: String,
    pub node: String,
    pub start: f64,
}

impl Plan {
    fn read(row: &Value) -> Self {
        let text = |field: &str| row[field].as_str().unwrap().to_owned();
        Self { pod: text("pod"), node: text("node"), start: row["start"].as_f64().unwrap() }
    }
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    pub namespace: String,
    pub node: Option<String>,
    pub user: String,
    /// The UID of its controller.
    pub controller: Option<String>,
    amounts: ResourceList,
    pub load: Load,
    /// It asks for a tier or another resource that is not in its `load`.
    pub asks_for_more: bool,
    pub selector: BTreeMap<String, String>,
    /// The name of its PersistentVolumeClaim.
    pub volume: Option<String>,
    pub host_port: Option<i64>,
    /// Its anti-affinity keeps it from the other pods that have one.
    pub is_shy: bool,
    pub is_in_booking: bool,
    pub has_succeeded: bool,
    /// The claim that was made for it, from a template or for its extended resources.
    pub claim: Option<String>,
    /// It has a claim in its spec, so it cannot use a device plugin.
    pub needs_dra: bool,
    pub named: Option<String>,
    pub inside: Option<String>,
    pub is_preemptible: bool,
    pub min_runtime: f64,
    pub is_exclusive: bool,
    pub priority: i64,
    pub created: f64,
    /// The time that gives its place in the queue: its creation, or that of the evicted pod that it replaces.
    pub queued_since: f64,
    pub grace: i64,
    /// Its gang's name and size.
    pub gang: Option<(String, usize)>,
    pub tie: Option<Tie>,
    /// Its index in its Job, or else the number at the end of its name.
    pub index: Option<usize>,
    /// It went past our scheduler, so nobody tries it again.
    pub is_forced: bool,
    pub is_plain: bool,
    /// It can never start, as when it needs a volume that does not exist.
    pub is_stuck: bool,
    /// It carries a reason for waiting, from the operator or from the scheduler.
    pub has_reason: bool,
    /// When the operator last handed it to the scheduler, and why that last found it no node.
    pub woken_at: Option<f64>,
    pub scheduler_said: String,
    /// The default scheduler places it, and may do so unasked while no replica answers.
    pub is_ordinary: bool,
    pub is_gated: bool,
    pub is_running: bool,
    pub is_finished: bool,
    /// Its kubelet had no room for it.
    pub is_rejected: bool,
    pub limit: Option<f64>,
    pub bound_at: f64,
    pub started_at: Option<f64>,
    pub finished_at: Option<f64>,
    pub leaving_by: Option<f64>,
}

/// A gang's pod shares a rack with its fellows, by its keys or by its affinity.
#[derive(Clone, Copy, Debug)]
pub struct Tie {
    pub segment: Option<usize>,
    /// For how long, if not for ever.
    pub patience: Option<f64>,
}

impl Tie {
    fn read(pod: &Value) -> Option<Self> {
        let key = |key: &str| pod["metadata"]["annotations"][key].as_str();
        let topology = key("gres.dev/topology");
        let segment = key("gres.dev/segment").map(|size| size.parse().unwrap());
        let patience = topology.and_then(|text| text.split_once('@')).map(|(_, time)| seconds(time));
        let has_affinity = pod["spec"]["affinity"]["podAffinity"].is_object();
        (topology.is_some() || segment.is_some() || has_affinity).then_some(Self { segment, patience })
    }
}

fn index_of(meta: &Value) -> Option<usize> {
    let in_job = meta["annotations"]["batch.kubernetes.io/job-completion-index"].as_str();
    in_job.or(meta["name"].as_str()?.rsplit(|c: char| !c.is_ascii_digit()).next())?.parse().ok()
}

#[derive(Clone, Debug)]
pub struct Node {
    /// What is installed, healthy or not.
    pub has: ResourceList,
    pub load: Load,
    labels: BTreeMap<String, String>,
    pub is_ready: bool,
    pub is_open: bool,
    pub has_dra: bool,
    /// Its DRA driver is restarting.
    pub lacks_slice: bool,
}

#[derive(Clone, Debug)]
pub struct Claim {
    /// The pool and the name of each device that it was allocated.
    pub devices: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Booking {
    /// That of a GpuBooking.
    pub namespace: Option<String>,
    /// Whom a GpuBooking counts for.
    pub user: Option<String>,
    /// The namespaces that may use it, if it lists any.
    pub admits: Vec<String>,
    pub shares: BTreeMap<String, ResourceList>,
    pub start: f64,
    pub end: f64,
    pub flags: String,
    pub lends: bool,
    /// Pods without a time limit may take its room until so long before its start.
    pub hold_before: Option<f64>,
    /// Its spec lets it move until it starts.
    pub floats: bool,
    /// It has all of its nodes, also GPUs that were away when its status was written.
    pub is_whole: bool,
    /// The GPUs in `spec.tres`.
    pub asked: Option<i64>,
    pub needs_one_rack: bool,
    /// The status answers the present spec.
    pub is_settled: bool,
}

pub fn amount(amounts: &ResourceList, resource: &str) -> i64 {
    amounts.get(resource).copied().unwrap_or(0)
}

pub fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().map(|text| text.as_str().unwrap().into()).collect()
}

/// CPU in millicores. It knows only the suffixes that the soak and the simulator meet.
pub fn quantities(map: &Value) -> ResourceList {
    let read = |(resource, text): (&String, &Value)| {
        let text = text.as_str().map_or_else(|| text.to_string(), String::from);
        let (digits, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = match suffix {
            "" if resource == "cpu" => 1000,
            "" | "m" => 1,
            "Mi" => 1 << 20,
            "Gi" => 1 << 30,
            _ => panic!("cannot read {text}"),
        };
        (resource.clone(), digits.parse::<i64>().unwrap() * unit)
    };
    map.as_object().into_iter().flatten().map(read).collect()
}

/// A duration such as `15m` or `2h`.
pub fn seconds(text: &str) -> f64 {
    text.parse::<jiff::SignedDuration>().unwrap().as_secs_f64()
}

fn min_runtime(traits: &str) -> Option<f64> {
    traits.split(',').find_map(|word| word.strip_prefix("min-runtime=")?.parse().ok())
}

fn time(text: &Value) -> Option<f64> {
    Some(text.as_str()?.parse::<jiff::Timestamp>().unwrap().as_second() as f64)
}

fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

impl Pod {
    fn read(object: &Value) -> Self {
        let (meta, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
        let key = |key: &str| meta["annotations"][format!("gres.dev/{key}")].as_str().map(String::from);
        let resources = &spec["containers"][0]["resources"];
        let mut amounts = quantities(&resources["limits"]);
        amounts.extend(quantities(&resources["requests"]));
        if let Some((resource, count)) = key("holds").as_deref().and_then(|holds| holds.split_once('=')) {
            amounts.insert(resource.into(), count.parse().unwrap());
        }
        // The soak names each template after its count of GPUs.
        let template = spec["resourceClaims"][0]["resourceClaimTemplateName"].as_str();
        if let Some(count) = template.and_then(|name| name.strip_prefix("gpus-")) {
            *amounts.entry(GPU.into()).or_default() += count.parse::<i64>().unwrap();
        }
        let made = [&status["resourceClaimStatuses"][0], &status["extendedResourceClaimStatus"]];
        let is_in_load = |resource: &String| [GPU, "cpu", "memory"].contains(&resource.as_str());
        Self {
            user: key("user").unwrap_or_default(),
            controller: meta["ownerReferences"][0]["uid"].as_str().map(String::from),
            load: Load::of(&amounts),
            asks_for_more: key("wants").is_some() || !amounts.keys().all(is_in_load),
            selector: serde_json::from_value(spec["nodeSelector"].clone()).unwrap_or_default(),
            volume: spec["volumes"][0]["persistentVolumeClaim"]["claimName"].as_str().map(String::from),
            host_port: spec["containers"][0]["ports"][0]["hostPort"].as_i64(),
            is_shy: spec["affinity"]["podAntiAffinity"].is_object(),
            is_in_booking: key("in-booking").is_some(),
            has_succeeded: status["phase"] == "Succeeded" && meta["deletionTimestamp"].is_null(),
            claim: made.iter().find_map(|made| made["resourceClaimName"].as_str()).map(String::from),
            needs_dra: template.is_some(),
            name: meta["name"].as_str().unwrap().into(),
            namespace: meta["namespace"].as_str().unwrap().into(),
            node: spec["nodeName"].as_str().map(String::from),
            amounts,
            named: key("reservation"),
            inside: key("in-reservation"),
            is_preemptible: key("preemptible").is_some(),
            min_runtime: key("traits").as_deref().and_then(min_runtime).unwrap_or(0.0),
            is_exclusive: key("exclusive").is_some(),
            priority: spec["priority"].as_i64().unwrap_or(0),
            created: time(&meta["creationTimestamp"]).unwrap(),
            queued_since: time(&meta["annotations"]["gres.dev/queued-since"])
                .or(time(&meta["creationTimestamp"]))
                .unwrap(),
            grace: spec["terminationGracePeriodSeconds"].as_i64().unwrap_or(30),
            gang: key("in-gang").or(key("gang")).zip(key("gang-size").map(|size| size.parse().unwrap())),
            tie: Tie::read(object),
            index: index_of(meta),
            is_forced: meta["labels"]["forced"].is_string(),
            is_plain: meta["labels"]["plain"].is_string(),
            is_stuck: meta["labels"]["stuck"].is_string(),
            has_reason: meta["annotations"]["queue.gres.dev/reason"].is_string()
                || key("queued").is_some()
                || condition(object, "PodScheduled")["reason"] == "Unschedulable",
            woken_at: key("woken")
                .and_then(|text| text.parse::<jiff::Timestamp>().ok())
                .map(|at| at.as_duration().as_secs_f64()),
            scheduler_said: condition(object, "PodScheduled")["message"].as_str().unwrap_or_default().into(),
            is_ordinary: spec["schedulerName"] == "default-scheduler" && key("alloc-tres").is_none(),
            is_gated: spec["schedulingGates"].is_array(),
            is_running: status["phase"] == "Running",
            is_rejected: status["reason"].as_str().is_some_and(|reason| reason.starts_with("OutOf")),
            is_finished: status["phase"] == "Succeeded" || status["phase"] == "Failed",
            limit: spec["activeDeadlineSeconds"].as_f64(),
            bound_at: time(&condition(object, "PodScheduled")["lastTransitionTime"])
                .or(time(&meta["creationTimestamp"]))
                .unwrap(),
            started_at: time(&status["startTime"]),
            finished_at: time(&status["containerStatuses"][0]["state"]["terminated"]["finishedAt"]),
            leaving_by: time(&meta["deletionTimestamp"]),
        }
    }

    pub fn asks(&self, resource: &str) -> i64 {
        amount(&self.amounts, resource)
    }

    /// What it counts for under a limit, which may also be on the number of `pods`.
    pub fn counts_for(&self, resource: &str) -> i64 {
        match resource {
            GPU => self.load.gpu,
            "pods" => 1,
            _ => self.asks(resource),
        }
    }

    /// Whether this pod may go wherever the other may, if both are plain.
    pub fn asks_no_more_than(&self, other: &Self) -> bool {
        let kind = |pod: &Self| (pod.namespace.clone(), pod.named.clone(), pod.needs_dra, pod.is_preemptible);
        kind(self) == kind(other)
            && self.resources().all(|resource| self.asks(resource) <= other.asks(resource))
            && self.grace <= other.grace
            && self.limit.unwrap_or(f64::MAX) <= other.limit.unwrap_or(f64::MAX)
    }

    pub fn set_gpus(&mut self, count: i64) {
        self.amounts.insert(GPU.into(), count);
        self.load.gpu = count;
    }

    /// Its time limit and its grace period.
    pub fn stay(&self) -> f64 {
        self.limit.map_or(f64::INFINITY, |limit| limit + self.grace as f64)
    }

    /// How long it takes, from its start, to get its GPUs back.
    pub fn keeps_for(&self) -> f64 {
        if self.is_preemptible { self.stay().min(self.min_runtime + self.grace as f64) } else { self.stay() }
    }

    /// The latest time at which a pod that has a node should be gone.
    pub fn gone_by(&self) -> f64 {
        self.leaving_by.unwrap_or(self.started_at.unwrap_or(self.bound_at) + self.stay())
    }

    pub fn is_fellow_of(&self, other: &Self) -> bool {
        self.gang.is_some() && self.gang == other.gang && self.namespace == other.namespace
    }

    /// A launcher without GPUs does not replace a worker that had some.
    pub fn may_replace(&self, lost: &Self) -> bool {
        self.is_fellow_of(lost) && (self.load.gpu > 0 || lost.load.gpu == 0)
    }

    /// When its grace period or its time limit is over.
    pub fn due(&self) -> f64 {
        let out_of_time = self.started_at.zip(self.limit).map(|(started, limit)| started + limit);
        self.leaving_by.into_iter().chain(out_of_time).fold(f64::MAX, f64::min)
    }

    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.amounts.keys().map(String::as_str)
    }
}

impl Node {
    fn read(object: &Value) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        let (healthy, is_ready) =
            (quantities(&status["allocatable"]), condition(object, "Ready")["status"] == "True");
        let mut has = healthy.clone();
        has.extend(quantities(&status["capacity"]));
        let is_open = is_ready && has == healthy && spec["unschedulable"] != true && spec["taints"].is_null();
        let labels = serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default();
        Self { load: Load::of(&has), has, labels, is_ready, is_open, has_dra: false, lacks_slice: false }
    }

    pub fn rack(&self) -> Option<&str> {
        self.labels.get("rack").map(String::as_str)
    }

    /// Whether the operator knows of the node's rack, which is otherwise a label like any other.
    pub fn has_rack_as_level(&self) -> bool {
        self.labels.contains_key("nvidia.com/gpu.clique")
    }

    pub fn has_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        labels.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

impl Booking {
    fn read(object: &Value) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        let nodes = if status["phase"] == "Completed" { None } else { status["nodes"].as_array() }
            .into_iter()
            .flatten();
        let namespace = object["metadata"]["namespace"].as_str().map(String::from);
        // A GpuBooking has its flags from a policy.
        let grant = object["metadata"]["annotations"]["gres.dev/grant"].as_str();
        let terms = grant.map_or_else(|| spec.clone(), |text| serde_json::from_str(text).unwrap());
        let start = time(&status["startTime"]).unwrap_or(0.0);
        let end = time(&status["endTime"]).unwrap_or(0.0);
        let flags = terms["flags"].to_string();
        Self {
            hold_before: (terms["holdsByLength"] == true).then(|| (end - start).max(3600.0)),
            floats: spec["nodes"].is_null() && !flags.contains("StaticAlloc") && !flags.contains("Maint"),
            admits: namespace.clone().map_or_else(|| strings(&spec["access"]["namespaces"]), |own| vec![own]),
            namespace,
            user: terms["user"].as_str().map(String::from),
            shares: nodes
                .map(|node| (node["name"].as_str().unwrap().into(), quantities(&node["resources"])))
                .collect(),
            start,
            end,
            flags,
            lends: !terms["maxStartDelay"].is_null(),
            is_whole: spec["tres"].is_null() && spec["tresPerNode"].is_null(),
            asked: spec["tres"].as_object().map(|tres| tres.values().filter_map(Value::as_i64).sum()),
            needs_one_rack: spec["topology"] == "rack",
            is_settled: status["bookedGeneration"] == object["metadata"]["generation"],
        }
    }

    pub fn holds(&self, node: &str, resource: &str) -> i64 {
        self.shares.get(node).map_or(0, |share| amount(share, resource))
    }

    pub fn gpus(&self) -> i64 {
        self.shares.values().map(|share| amount(share, GPU)).sum()
    }

    pub fn has(&self, flag: &str) -> bool {
        self.flags.contains(flag)
    }

    pub fn is_open(&self, at: f64) -> bool {
        (self.start..self.end).contains(&at)
    }
}
