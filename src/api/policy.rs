//! The GresPolicy custom resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scalar::{Scalar, TresMap, loose, loose_map};
use super::selector::Selector;

/// The most namespaces in `status.usage`. The ledger has them all.
pub const MAX_USAGE_ROWS: usize = 1000;

/// Rules about nodes, about pods, or both. With both it is a partition: its pods run only on its nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "gres.dev",
    version = "v1alpha1",
    kind = "GresPolicy",
    doc = "Slurm's partition, QOS and gres.conf: minimums, defaults, headroom, weights, exclusive nodes, limits and budgets.",
    status = "PolicyStatus",
    shortname = "grespol",
    category = "gres",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Precedence", type_ = "integer", priority = "1", json_path = ".spec.precedence"),
    printcolumn(
        name = "State",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.nodes) || has(self.pods)", "message": "give nodes, pods or both"}]))]
pub struct GresPolicySpec {
    /// Every matching limit and headroom applies. Defaults, weight and count come from the policy
    /// with the highest precedence, and among equals from the first by name. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precedence: Option<i32>,
    /// Rules about nodes, which bind every governed pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<NodeRules>,
    /// Which pods the policy selects, and the rules for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodRules>,
}

/// The most levels in a topology.
pub const MAX_LEVELS: usize = 8;

/// Rules about the selected nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeRules {
    /// Nodes with these labels. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// Nodes with these names, as a hostlist such as gpu[01-08]. With selector, a node must match both.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 262144))]
    pub names: Option<String>,
    /// Of the nodes that a pod fits on, those with the lowest weight go first. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub weight: Option<i64>,
    /// GPU pods spread over these nodes. By default they fill one node before they take another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<bool>,
    /// What pods without a GPU, together, never take of a node that has GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom: Option<Headroom>,
    /// Names for extended resources. A name and its flags hold on all nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub gres: Vec<GresDefinition>,
    /// The levels of the network, widest first. They hold on all nodes. By default they are zone, block and rack, from
    /// well-known labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LEVELS))]
    pub topology: Vec<TopologyLevel>,
    /// Nodes that an autoscaler can add. They count as nodes when a pod is admitted, and cannot be booked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub templates: Vec<NodeTemplate>,
}

/// One level of the network, such as its racks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyLevel {
    /// What gangs and reservations call the level, such as rack.
    #[schemars(length(max = 63))]
    pub name: String,
    /// The node label whose value names a node's domain at this level.
    #[schemars(length(max = 317))]
    pub label: String,
}

/// A node of one pool, as it will be once it runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeTemplate {
    /// The labels that give its GPUs' type, and those that policies, tiers and pods select by.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64))]
    pub labels: BTreeMap<String, String>,
    /// Its resources by their Kubernetes names, such as {nvidia.com/gpu: 4, cpu: 48, memory: 192Gi}.
    #[serde(default)]
    #[schemars(schema_with = "loose_map")]
    pub allocatable: BTreeMap<String, Scalar>,
}

/// Amounts of cpu, memory or ephemeral-storage. With both fields, the larger counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Headroom {
    /// For each installed GPU, such as {cpu: 4, memory: 32Gi}.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub per_gpu: TresMap,
    /// For each node, as an amount or a percentage, such as {memory: 75%}.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub per_node: TresMap,
}

/// A generic resource (GRES).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GresDefinition {
    /// What pods, reservations and limits call it.
    #[schemars(length(min = 1, max = 58))]
    pub name: String,
    /// The extended resource, such as example.com/widget.
    #[schemars(length(min = 1, max = 317))]
    pub resource: String,
    /// The node label whose value is its type, for NAME:TYPE.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub type_label: Option<String>,
    /// Advertise this many on each selected node. Leave it out if something else advertises it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<Scalar>,
    /// Explicit: an exclusive pod gets and pays for only what it asks. NoConsume: the node must
    /// have it, but it is never used up or billed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4), inner(length(max = 32)))]
    pub flags: Vec<String>,
}

/// Each selector that is given narrows the choice. Exempt namespaces are never selected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.namespaces) || has(self.namespaceSelector) || has(self.selector) || has(self.within) || (has(self.optIn) && self.optIn)",
    "message": "say which pods with namespaces, namespaceSelector, selector, within or optIn; namespaceSelector: {} is every governed namespace"
}]))]
pub struct PodRules {
    /// Pods in these namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 5000), inner(length(max = 80)))]
    pub namespaces: Option<Vec<String>>,
    /// Pods in namespaces with these labels. {} is every governed namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// Pods with these labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// Pods that are in one of these partitions or QOS, by naming it or by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1000), inner(length(max = 253)))]
    pub within: Option<Vec<String>>,
    /// Only pods that name this policy in gres.dev/partition or, if it has no nodes, in gres.dev/qos.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opt_in: Option<bool>,
    /// With optIn: also the pods that name no partition or, if it has no nodes, no QOS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<bool>,
    /// Lets a hub say whose pods it submits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_from: Option<UserFrom>,
    /// The least that each pod takes, such as {gpu: 1}.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub minimum: TresMap,
    /// Add (the default) raises a pod's requests to the minimum. Deny refuses the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub when_below_minimum: Option<String>,
    /// What a pod gets if it leaves it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defaults: Option<Defaults>,
    /// Each pod gets a node to itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclusive: Option<bool>,
    /// New pods may borrow reserved GPUs and other teams' guarantees, and are evicted when those are needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemptible: Option<bool>,
    /// For so long after its start, a new pod is not evicted to take back what it borrowed, nor for a higher priority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_runtime: Option<Scalar>,
    /// The pods are never victims of a reservation with the flag Preempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protected: Option<bool>,
    /// Caps and budgets. With this, billingWeights or fairShare, usage is recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// Makes the TRES billing: the sum of each weight times what a pod holds. Memory is per GiB.
    /// The default is {cpu: 1}.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub billing_weights: TresMap,
    /// Of waiting pods of equal priority, those of the namespace with the least usage for each share go
    /// first, and within it those of the user with the least. Usage is billing if there are billingWeights, and else GPUs. Only one policy can have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fair_share: Option<FairShare>,
    /// Lets the selected namespaces make GpuBookings. If several policies do, each must allow a booking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bookings: Option<Bookings>,
}

/// What a namespace may book, and what its bookings are given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bookings {
    /// The most that one namespace has booked at any instant. A booking also counts for the GPUs that its CPUs or memory
    /// make unusable.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub max_tres: TresMap,
    /// The same for one user, in all these namespaces.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub max_tres_per_user: TresMap,
    /// The longest occurrence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_duration: Option<Scalar>,
    /// How far ahead an occurrence may start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ahead: Option<Scalar>,
    /// Given to each new booking. Any flag of a GpuReservation but Flex and Maint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 32)))]
    pub flags: Vec<String>,
    /// Given to each new booking, as on a GpuReservation. Without it or the flag Preempt, it is the booking's own length
    /// and at least an hour, and the pods that it lets in are evicted for the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_before: Option<Scalar>,
    /// Given to each new booking, as on a GpuReservation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_start_delay: Option<Scalar>,
    /// Given to each new booking, as on a GpuReservation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purge_after_idle: Option<Scalar>,
}

/// Where a hub writes the name of a pod's user.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UserFrom {
    /// An annotation or a label of the pod. If it has both, the annotation counts.
    #[schemars(length(max = 317))]
    pub key: String,
    /// The submitters that are believed, such as system:serviceaccount:jupyter:hub.
    #[schemars(length(min = 1, max = 1000), inner(length(max = 512)))]
    pub set_by: Vec<String>,
}

/// How namespaces share the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FairShare {
    /// After this long, usage counts half. The default is 7d. Budgets never decay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub half_life: Option<Scalar>,
    /// By namespace. The default is 1.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 5000))]
    pub shares: BTreeMap<String, i64>,
}

/// These also size the CPU and memory of a reservation in this partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Defaults {
    /// The CPU request for each GPU, for a container that has GPUs and no CPU request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "loose")]
    pub cpu_per_gpu: Option<Scalar>,
    /// The same for memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "loose")]
    pub memory_per_gpu: Option<Scalar>,
    /// The time limit. It skips the pods of ReplicaSets, StatefulSets and DaemonSets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Scalar>,
    /// The grace period, for a pod whose terminationGracePeriodSeconds is Kubernetes' default of 30.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period: Option<Scalar>,
}

/// Any TRES can be limited, typed or not, and so can billing and pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// Policy (the default) makes one pool of all the pods. Namespace and User make a pool for each.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub per: Option<String>,
    /// The most that a pool's pods hold at once.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub grp_tres: TresMap,
    /// A pool's budget in TRES-minutes, for each period or for all time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub grp_tres_mins: TresMap,
    /// The most that one pod holds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "loose_map")]
    pub max_tres_per_pod: TresMap,
    /// The longest time limit, and that of a pod that has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_wall: Option<Scalar>,
    /// Daily, Weekly, Monthly, Quarterly, Yearly or Never (the default).
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub reset_period: Option<String>,
    /// A date on which a period starts. By default periods are the calendar's, with weeks from Sunday.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub period_start: Option<String>,
    /// The IANA zone of the periods and of expires. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    /// Top-ups. Each raises the budget until it is used up or expires.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5000))]
    pub extra: Vec<Extra>,
    /// What becomes of running pods without a time limit when the budget is spent: Evict or
    /// LetFinish. Required with grpTresMins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub when_spent: Option<String>,
}

/// A top-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Extra {
    /// Only pods of this namespace may use it. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 80))]
    pub namespace: Option<String>,
    /// Only pods of this user may use it. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub user: Option<String>,
    /// TRES-minutes, of TRES that grpTresMins names.
    #[schemars(schema_with = "loose_map")]
    pub tres_mins: TresMap,
    /// The last date on which it counts. By default it never expires. It funds only a GpuBooking that ends by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub expires: Option<String>,
}

/// What the operator makes of the policy. Usage is only shown here: the ledger stores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// This period's usage by namespace. Of more than 1,000, those that used the most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_USAGE_ROWS))]
    pub usage: Vec<NamespaceUsage>,
    /// When usage is next reset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_reset: Option<Time>,
    /// Ready is false when a selector matches nothing, a GRES is on no node, or the ledger cannot be used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// What one namespace has used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceUsage {
    /// The namespace.
    pub namespace: String,
    /// TRES-minutes so far.
    #[serde(default)]
    pub tres_mins: BTreeMap<String, String>,
    /// What its pods hold now.
    #[serde(default)]
    pub running: BTreeMap<String, String>,
    /// For each budget, the TRES-minutes that its pods with a time limit may still use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub promised_mins: BTreeMap<String, String>,
    /// For each budget, the TRES-minutes of its pool that are neither used nor promised. With per: User it has no pool.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_mins: BTreeMap<String, String>,
}
