//! The GpuBooking custom resource.
//!
//! Everything else in the program sees a GpuBooking as a [`GpuReservation`] that has a namespace, so both kinds share
//! every rule and record.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::reservation::{Access, GpuReservation, MAX_NODES, ReservationStatus};
use super::scalar::{Scalar, TresMap, loose_map};
use crate::parse::{Invalid, Name};

/// What to book, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "gres.dev",
    version = "v1alpha1",
    kind = "GpuBooking",
    doc = "A reservation that a namespace makes for itself, within the allowance of a GresPolicy. Its pods use it by naming it in gres.dev/reservation.",
    namespaced,
    status = "ReservationStatus",
    shortname = "booking",
    shortname = "bookings",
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
    printcolumn(
        name = "Why",
        type_ = "string",
        priority = "1",
        json_path = ".status.conditions[?(@.type==\"Ready\")].message"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct GpuBookingSpec {
    /// When it starts, as in 2027-01-04T09:00:00Z. The default is when it is booked. Frozen while it is active.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub start_time: Option<String>,
    /// How long it lasts: 90s, 2h30m, 7d, 120 (minutes) or 2-00:00:00.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<Scalar>,
    /// When it ends, in place of duration. With repeat, the end of the first occurrence.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub end_time: Option<String>,
    /// A total, such as {"gpu:a100": 4}. Unless cpu and memory are given, each GPU comes with its share of its node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "loose_map")]
    pub tres: Option<TresMap>,
    /// The amounts on each of nodeCount nodes. With neither this nor tres, whole nodes are booked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "loose_map")]
    pub tres_per_node: Option<TresMap>,
    /// How many nodes.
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
    /// Only nodes with all these features are chosen. A feature is a label feature.gres.dev/NAME, or a GPU type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(max = 63)))]
    pub features: Vec<String>,
    /// A partition that the namespace's pods may name. The default is theirs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub partition: Option<String>,
    /// Which of the namespace's pods may use it. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<Access>,
    /// Hourly, Daily, Weekday, Weekend, Weekly or Monthly, by the clock of timeZone.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub repeat: Option<String>,
    /// The days of a Weekly series: any of Mon, Tue, Wed, Thu, Fri, Sat and Sun.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 7), inner(length(max = 16)))]
    pub days: Vec<String>,
    /// The last date on which an occurrence may start. Under a budget or maxAhead, a series needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub repeat_until: Option<String>,
    /// Dates on which no occurrence starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 512), inner(length(max = 64)))]
    pub skip: Vec<String>,
    /// The IANA zone of repeat, days, repeatUntil and skip. The default is UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

impl From<&GpuBooking> for GpuReservation {
    fn from(GpuBooking { metadata, spec, status }: &GpuBooking) -> Self {
        // Every field of a GpuBooking is one of a GpuReservation.
        let spec = serde_json::from_value(json!(spec)).unwrap_or_default();
        Self { metadata: metadata.clone(), spec, status: status.clone() }
    }
}

impl TryFrom<&GpuReservation> for GpuBooking {
    type Error = Invalid;

    fn try_from(GpuReservation { metadata, spec, status }: &GpuReservation) -> Result<Self, Invalid> {
        let all = json!(spec);
        let spec: GpuBookingSpec = serde_json::from_value(all.clone()).unwrap_or_default();
        let kept = json!(spec);
        match all.as_object().into_iter().flatten().find(|(field, _)| kept[field].is_null()) {
            Some((field, _)) => {
                Err(Invalid::new(format_args!("spec.{field}"), "only a GpuReservation can set that"))
            }
            None => Ok(Self { metadata: metadata.clone(), spec, status: status.clone() }),
        }
    }
}

/// The name under which the operator knows a namespace's booking. No reservation's has a slash.
pub fn key(namespace: &str, name: &str) -> Name {
    format!("{namespace}/{name}").into()
}

/// Whether the name under which the operator knows a reservation is the [`key`] of a GpuBooking.
pub fn is_key(name: &str) -> bool {
    name.contains('/')
}

/// The namespace, if it is a booking's, and the object's name.
pub fn split(key: &str) -> (Option<&str>, &str) {
    key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name))
}

impl GpuReservation {
    /// Its name, or if it stands for a GpuBooking, the [`key`] of that.
    pub fn key(&self) -> Name {
        self.namespace().map_or_else(|| self.name_any().into(), |namespace| key(&namespace, &self.name_any()))
    }

    pub fn kind_name(&self) -> &'static str {
        if self.metadata.namespace.is_some() { "GpuBooking" } else { "GpuReservation" }
    }
}
