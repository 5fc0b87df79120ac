//! GpuQuotas, as far as the simulator writes them: each guarantees GPUs of any type, and only leaves have namespaces.

use serde_json::Value;

use super::Report;
use super::history::{Booking, Pod, seconds, strings};
use super::view::View;

#[derive(Clone, Debug)]
pub struct Quota {
    pub name: String,
    pub namespaces: Vec<String>,
    parent: Option<String>,
    pub gpus: i64,
    pub reclaim_within: f64,
}

impl Quota {
    pub fn read(object: &Value) -> Self {
        let spec = &object["spec"];
        assert!(spec["namespaceSelector"].is_null(), "the checker cannot read a quota's selector");
        Self {
            name: object["metadata"]["name"].as_str().unwrap().into(),
            namespaces: strings(&spec["namespaces"]),
            parent: spec["parent"].as_str().map(String::from),
            gpus: spec["guarantee"]["gpu"].as_i64().unwrap(),
            reclaim_within: seconds(spec["reclaimWithin"].as_str().unwrap_or("15m")),
        }
    }
}

/// GPUs that a namespace keeps for longer than a team would wait for them.
#[derive(Clone, Copy)]
pub struct Kept<'a> {
    pub namespace: &'a str,
    pub gpus: i64,
}

impl<'a> Kept<'a> {
    pub fn by(pod: &'a Pod) -> Self {
        Self { namespace: &pod.namespace, gpus: pod.load.gpu }
    }
}

impl<'a> View<'a> {
    /// The namespace's quota, and then its ancestors.
    pub fn quotas_of(&self, namespace: &str) -> Vec<&'a Quota> {
        let own = self.quotas.values().find(|quota| quota.namespaces.iter().any(|name| name == namespace));
        std::iter::successors(own, |quota| self.quotas.get(quota.parent.as_deref()?)).copied().collect()
    }

    pub fn is_in(&self, namespace: &str, quota: &Quota) -> bool {
        self.quotas_of(namespace).iter().any(|own| own.name == quota.name)
    }

    /// The GPUs of those of the pods that are in the quota.
    pub fn gpus_in<'p>(&self, quota: &Quota, pods: impl Iterator<Item = &'p Pod>) -> i64 {
        pods.filter(|pod| self.is_in(&pod.namespace, quota)).map(|pod| pod.load.gpu).sum()
    }

    /// What the GpuBookings hold at any time.
    pub fn booked(&self) -> impl Iterator<Item = Kept<'a>> {
        let kept = |booking: &'a Booking| {
            Some(Kept { namespace: booking.namespace.as_deref()?, gpus: booking.gpus() })
        };
        self.bookings.values().filter_map(move |(booking, ..)| kept(booking))
    }

    pub fn booked_in(&self, quota: &Quota) -> i64 {
        self.booked().filter(|kept| self.is_in(kept.namespace, quota)).map(|kept| kept.gpus).sum()
    }

    /// The GPUs that the teams surely have between them, or `None` if the guarantees may have shrunk.
    pub fn whole_capacity(&self) -> Option<i64> {
        let open = self.nodes.values().filter(|node| node.is_open && !node.lacks_slice);
        let reservations = self.bookings.values().filter(|(booking, ..)| booking.namespace.is_none());
        let reserved: i64 = reservations.map(|(booking, ..)| booking.gpus()).sum();
        let owners = self.pods.values().filter(|pod| pod.inside.is_some() && !pod.is_in_booking);
        let capacity = open.map(|node| node.load.gpu).sum::<i64>()
            - reserved
            - owners.map(|pod| pod.load.gpu).sum::<i64>();
        (capacity >= self.claimed(f64::INFINITY, &[])).then_some(capacity)
    }

    /// The GPUs that it takes to give each team what it keeps, or its guarantee if that is more and is due within the
    /// `horizon`.
    pub fn claimed(&self, horizon: f64, kept: &[Kept]) -> i64 {
        let outside = kept.iter().filter(|kept| self.quotas_of(kept.namespace).is_empty());
        outside.map(|kept| kept.gpus).sum::<i64>() + self.claimed_under(None, horizon, kept)
    }

    fn claimed_under(&self, parent: Option<&str>, horizon: f64, kept: &[Kept]) -> i64 {
        let claim = |quota: &&Quota| {
            let own = kept.iter().filter(|kept| quota.namespaces.iter().any(|name| name == kept.namespace));
            let own: i64 = own.map(|kept| kept.gpus).sum();
            let due = if quota.reclaim_within <= horizon { quota.gpus } else { 0 };
            due.max(own + self.claimed_under(Some(&quota.name), horizon, kept))
        };
        self.quotas.values().filter(|quota| quota.parent.as_deref() == parent).map(claim).sum()
    }

    /// Whether one more amount takes no GPU that is guaranteed to another team.
    pub fn leaves_guarantees(&self, capacity: i64, horizon: f64, kept: &[Kept], more: Kept) -> bool {
        self.claimed(horizon, &[kept, &[more]].concat()) <= capacity.max(self.claimed(horizon, kept))
    }

    /// Each `reclaimWithin` that is too short to get the pod's GPUs back.
    pub fn horizons_of(&self, pod: &Pod) -> impl Iterator<Item = f64> {
        let horizons = self.quotas.values().map(|quota| quota.reclaim_within);
        horizons.filter(|&horizon| horizon < pod.keeps_for())
    }
}

/// A pod that has just been bound, and cannot be had back in time, leaves the other teams their guarantees.
pub fn check_binding(view: &View, pod: &Pod, report: &mut Report) {
    if pod.inside.is_some() || view.whole_capacity().is_none() {
        return;
    }
    let capacity = view.nodes.values().map(|node| node.load.gpu).sum();
    for horizon in view.horizons_of(pod) {
        let stays = |other: &&Pod| {
            other.node.as_deref().is_some_and(|node| view.nodes[node].is_ready)
                && other.name != pod.name
                && other.inside.is_none()
                && !other.is_preemptible
                && other.stay() > horizon
                && other.gone_by() > view.at
                && !view.may_be_written_off(other)
        };
        let kept = Vec::from_iter(view.pods.values().copied().filter(stays).map(Kept::by));
        report.check("borrowing", view.leaves_guarantees(capacity, horizon, &kept, Kept::by(pod)), || {
            format!("{} takes for long what others are guaranteed, at {}", pod.name, view.at)
        });
    }
}
