//! The names of our labels and annotations.

pub const PREFIX: &str = "gres.dev/";

// What a user sets on a pod, as an annotation or a label.
pub const RESERVATION: &str = "gres.dev/reservation";
pub const GRES: &str = "gres.dev/gres";
pub const CONTAINER: &str = "gres.dev/container";
pub const TIME: &str = "gres.dev/time";
pub const PREEMPTIBLE: &str = "gres.dev/preemptible";
pub const PARTITION: &str = "gres.dev/partition";
pub const QOS: &str = "gres.dev/qos";
pub const EXCLUSIVE: &str = "gres.dev/exclusive";
pub const GANG_SIZE: &str = "gres.dev/gang-size";
pub const GANG: &str = "gres.dev/gang";
pub const TOPOLOGY: &str = "gres.dev/topology";
pub const SEGMENT: &str = "gres.dev/segment";
pub const ARRAY: &str = "gres.dev/array";
pub const REQUEUE: &str = "gres.dev/requeue";

pub const SET_BY_USER: &[&str] = &[
    RESERVATION,
    GRES,
    CONTAINER,
    TIME,
    PREEMPTIBLE,
    PARTITION,
    QOS,
    EXCLUSIVE,
    GANG_SIZE,
    GANG,
    TOPOLOGY,
    SEGMENT,
    ARRAY,
    REQUEUE,
];

/// On a booking that the calendar has made: which try of the form made it, so that a second try makes no other.
pub const REQUEST: &str = "gres.dev/request";

// What the operator writes on a pod.
pub const CHANGES: &str = "gres.dev/changes";
pub const ALLOC_TRES: &str = "gres.dev/alloc-tres";
pub const IN_RESERVATION: &str = "gres.dev/in-reservation";
/// Beside [`IN_RESERVATION`], if that names a GpuBooking of the pod's namespace.
pub const IN_BOOKING: &str = "gres.dev/in-booking";
/// The name of its gang, from whichever key or controller gave one.
pub const IN_GANG: &str = "gres.dev/in-gang";
/// Followed by the name of a TieredResource.
pub const TIER: &str = "gres.dev/tier.";
/// The TRES that the pod's node must offer, where its requests alone do not say: `gpu:a100`.
pub const NEEDS: &str = "gres.dev/needs";
/// A nonce and our signature, which tell one pass through the pod webhook from another.
pub const ADMISSION: &str = "gres.dev/admission";
/// The node on which capacity was assumed for the pod, because its tier or its exclusive requests were chosen
/// for that node.
pub const PROMISED_NODE: &str = "gres.dev/promised-node";
/// Who made the pod, or the workload that it comes from.
pub const SUBMITTER: &str = "gres.dev/submitter";
/// The user for whom the pod is limited and charged.
pub const USER: &str = "gres.dev/user";
/// The traits that policies and its reservation gave the pod when it was created: `exclusive,protected`.
pub const TRAITS: &str = "gres.dev/traits";
/// The tiered resources whose tier is chosen with the pod's node: `tmpx=190`.
pub const WANTS: &str = "gres.dev/wants";
/// What the pod holds beyond its requests, such as those tiers once they are chosen: `example.com/tmp1=190`.
pub const HOLDS: &str = "gres.dev/holds";
/// The GPUs that it has through DRA, as JSON.
pub const CLAIMED: &str = "gres.dev/claimed";
/// The policies that are charged for the pod.
pub const CHARGED_TO: &str = "gres.dev/charged-to";
/// The time limit, in seconds, for which its budgets were checked.
pub const FUNDED_FOR: &str = "gres.dev/funded-for";
/// Why the pod waits behind our scheduling gate, which has the same name.
pub const QUEUED: &str = "gres.dev/queued";
/// The values that the pod came with and that we replaced, as JSON.
pub const REPLACED: &str = "gres.dev/replaced";
/// Changed to make the scheduler try a waiting pod again.
pub const WOKEN: &str = "gres.dev/woken";
/// The mark of a pod that we are about to evict, or have evicted: when we began.
pub const EVICTED_AT: &str = "gres.dev/evicted-at";
/// Beside [`EVICTED_AT`]: the finalizer that we took from the pod, and put back if the pod stays.
pub const REMOVED_FINALIZER: &str = "gres.dev/removed-finalizer";
/// On the replacement of an evicted pod: the time from which its age in the queue counts.
pub const QUEUED_SINCE: &str = "gres.dev/queued-since";

/// Why the pod waits, as JSON. It is outside our prefix, since no rule reads it.
pub const REASON: &str = "queue.gres.dev/reason";

/// A label on each pod that must pass through the pod webhook. Its value says how the pod will get its node:
/// from a `scheduler`, by naming a `node`, or `either` way, in case a later webhook names one. It is outside
/// our prefix, as it matters only at creation.
pub const VIA: &str = "admission.gres.dev/via";

/// Our signature of a DaemonSet's name. We put it on the pod template of a system-critical DaemonSet that an
/// administrator made. It is outside our prefix, so that the DaemonSet's pods stay ungoverned.
pub const VOUCHED: &str = "admission.gres.dev/vouched";

/// Whether the operator writes this key when the pod gets its node.
pub fn is_set_at_binding(key: &str) -> bool {
    key.starts_with(TIER)
        || [ALLOC_TRES, IN_RESERVATION, IN_BOOKING, HOLDS, CLAIMED, CHARGED_TO, FUNDED_FOR].contains(&key)
}

pub fn is_set_by_operator(key: &str) -> bool {
    is_set_at_binding(key)
        || [
            VIA,
            REASON,
            CHANGES,
            NEEDS,
            ADMISSION,
            PROMISED_NODE,
            SUBMITTER,
            USER,
            TRAITS,
            WANTS,
            QUEUED,
            REPLACED,
            WOKEN,
            IN_GANG,
            EVICTED_AT,
            REMOVED_FINALIZER,
            QUEUED_SINCE,
        ]
        .contains(&key)
}

/// Whether a key is under our prefix, in any letter case.
pub fn is_ours(key: &str) -> bool {
    key.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}

/// On a GpuReservation: a copy of its assignment, for backups.
pub const BOOKING: &str = "gres.dev/booking";
/// On a GpuBooking: who made it, and what its policies gave it, as JSON.
pub const GRANT: &str = "gres.dev/grant";
/// On a GpuQuota: its parent and the GRES that it names, once we have seen that they exist. It is for backups.
pub const SEEN: &str = "gres.dev/seen";

// The labels and annotations on a node.
pub const GPU_TYPE: &str = "gres.dev/gpu-type";
/// How many physical cards it has, where no other label says so, or says it wrongly.
pub const GPU_CARDS: &str = "gres.dev/gpu-cards";
/// Followed by the name of a feature.
pub const FEATURE: &str = "feature.gres.dev/";
/// The node is part of a reservation's assignment.
pub const BOOKED: &str = "gres.dev/booked";
/// The resources that we advertise on it, so that we can take them away again.
pub const ADVERTISED: &str = "gres.dev/advertised";
