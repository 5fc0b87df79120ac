//! The GpuReservation custom resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scalar::{Scalar, TresMap, loose_map};
use super::selector::Selector;

/// The most nodes in one reservation. Its status then still fits in etcd.
pub const MAX_NODES: usize = 5000;

/// What to reserve, when, and for whom.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "gres.dev",
    version = "v1alpha1",
    kind = "GpuReservation",
    doc = "Keeps GPUs, with CPUs and memory to match, for some users for some time. Pods use it by naming it in gres.dev/reservation.",
    status = "ReservationStatus",
    shortname = "gpures",
    shortname = "resv",
    category = "gres",
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(name = "Start", type_ = "string", json_path = ".status.startTime"),
    printcolumn(name = "End", type_ = "string", json_path = ".status.endTime"),
    printcolumn(name = "TRES", type_ = "string", json_path = ".status.totalTres"),
    printcolumn(name = "Nodes", type_ = "string", json_path = ".status.nodeList"),
    printcolumn(
        name = "Why",
        type_ = "string",
        priority = "1",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.duration) || has(self.endTime)",
        "fieldPath": ".duration",
        "message": "give duration or endTime; for no end, write duration: UNLIMITED"
    }
]))]
pub struct GpuReservationSpec {
    /// When it starts, as in 2027-01-04T09:00:00Z. The default is when it is booked. Frozen while
    /// the reservation is active.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub start_time: Option<String>,
    /// How long it lasts: 90s, 2h30m, 7d, 120 (minutes), 2-00:00:00 or UNLIMITED.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<Scalar>,
    /// When it ends, in place of duration. With repeat, the end of the first occurrence.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub end_time: Option<String>,
    /// A total, such as {"gpu:a100": 4}, booked on as few nodes as possible or on nodeCount nodes.
    /// Unless cpu and memory are given, each GPU comes with its share of its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "loose_map")]
    pub tres: Option<TresMap>,
    /// The amounts on each of nodeCount nodes. With neither this nor tres, whole nodes are booked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "loose_map")]
    pub tres_per_node: Option<TresMap>,
    /// How many nodes. For tresPerNode and whole nodes, the default is all of nodes, or else 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_NODES))]
    pub node_count: Option<i32>,
    /// A level such as rack: all its nodes are in one domain of that level. With rack@30m it takes a wider domain if
    /// no rack can be had within 30 minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub topology: Option<String>,
    /// Divides its nodes into groups of this size, each within one rack, or one domain of topology's level. It must
    /// divide nodeCount.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_NODES))]
    pub segment: Option<i32>,
    /// The nodes to choose from: a hostlist such as gpu[01-08], or ALL. A hostlist pins the reservation.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 262_144))]
    pub nodes: Option<String>,
    /// Only nodes with these labels are chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<Selector>,
    /// Only nodes with all these features are chosen. A feature is a label feature.gres.dev/NAME,
    /// or a GPU type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 63)))]
    pub features: Vec<String>,
    /// A GresPolicy. Only its nodes are chosen, and its cpuPerGpu and memoryPerGpu size the booking.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub partition: Option<String>,
    /// Whose pods may use it. Required, except with the flag Maint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<Access>,
    /// Any of IgnoreJobs, Preempt, Flex, Magnetic, Maint, StaticAlloc and NoHoldJobsAfter. StaticAlloc and Maint
    /// pin the reservation to its nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 32)))]
    pub flags: Vec<String>,
    /// Hourly, Daily, Weekday, Weekend, Weekly or Monthly, by the clock of timeZone. Monthly keeps the
    /// start's weekday and week, such as the second Tuesday.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub repeat: Option<String>,
    /// The days of a Weekly series: any of Mon, Tue, Wed, Thu, Fri, Sat and Sun. The default is the
    /// day of startTime.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7), inner(length(max = 16)))]
    pub days: Vec<String>,
    /// The last date on which an occurrence may start, as in 2027-05-31.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub repeat_until: Option<String>,
    /// Dates on which no occurrence starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 512), inner(length(max = 64)))]
    pub skip: Vec<String>,
    /// The IANA zone of repeat, days, repeatUntil and skip. The default is UTC. Only if it is given
    /// may startTime and endTime leave out their offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
    /// Pods with no time limit may take the reserved capacity until so long before the start, and
    /// then run on. By default they may never take it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_before: Option<Scalar>,
    /// How long its pods may outlive it. This time is booked too. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overrun: Option<Scalar>,
    /// While active, lend idle capacity to preemptible pods whose grace period is at most this.
    /// By default nothing is lent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_start_delay: Option<Scalar>,
    /// End this occurrence when no pod has run in it or waited for it for so long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purge_after_idle: Option<Scalar>,
}

/// Everything given must pass. A list either allows names, or denies them with "-name".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    /// The pod's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5000), inner(length(max = 80)))]
    pub namespaces: Option<Vec<String>>,
    /// Who submitted the pod, or the Job, CronJob, Deployment or StatefulSet that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1000), inner(length(max = 512)))]
    pub users: Option<Vec<String>>,
    /// The groups of that user.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1000), inner(length(max = 512)))]
    pub groups: Option<Vec<String>>,
    /// The pod's labels. Anyone can set a label, so this only narrows one of the lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<Selector>,
}

/// Pending holds nothing, Scheduled is booked for later, Active is in use, Completed is over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Scheduled,
    Active,
    Completed,
}

/// The booking. The operator rebuilds its holds from this after a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReservationStatus {
    /// Pending holds nothing, Scheduled is booked for later, Active is in use, Completed is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The start of the current or next occurrence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// Its end. Absent if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Time>,
    /// What is held on each node. The nodes can change until the start, unless the reservation is pinned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NODES))]
    pub nodes: Vec<BookedNode>,
    /// Those nodes as a hostlist, cut short if it is long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_list: Option<String>,
    /// What is held on all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_tres: Option<String>,
    /// When it was first booked, or its start if it waits for a rack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booked_at: Option<Time>,
    /// The generation of the spec that is booked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booked_generation: Option<i64>,
    /// Since when no pod has used it. Only kept with purgeAfterIdle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Time>,
    /// When purgeAfterIdle last ended an occurrence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purged_at: Option<Time>,
    /// How much of the booked GPU time its pods have used, in GPU-seconds. It is stored once a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_gpu_seconds: Option<i64>,
    /// Booked says whether the spec is booked, and Ready whether all of it is really there.
    /// Maintenance is there while a Maint reservation overlaps it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The part of a booking on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BookedNode {
    /// The node's name.
    pub name: String,
    /// What is held, by TRES name.
    #[serde(default)]
    pub tres: BTreeMap<String, String>,
    /// The same by Kubernetes resource name, with the pod slots that are kept for owners.
    #[serde(default)]
    pub resources: BTreeMap<String, String>,
    /// The node's GPU type when it was booked. A node that takes its place has the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_type: Option<String>,
}
