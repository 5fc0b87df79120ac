//! How much of a reservation has been used. It is stored, so that reports keep a reservation that was deleted.

use serde::{Deserialize, Serialize};

use crate::model::reservation::assignment::ReservationInfo;
use crate::parse::Name;
use crate::parse::time::{self, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReservationUse {
    pub name: Name,
    /// When the reservation was first made, which tells it from other reservations of the same name.
    pub made: Time,
    pub start: Time,
    pub gpus: i64,
    /// Over all occurrences so far, as if the reservation had always had its present size.
    pub held_gpu_seconds: i64,
    pub used_gpu_seconds: i64,
}

impl ReservationUse {
    /// `None` if the reservation has no assignment.
    pub fn of(entry: &ReservationInfo, made: Time, used_gpu_seconds: i64, now: Time) -> Option<Self> {
        let assignment = entry.assignment.as_ref()?;
        let gpus = assignment.gpus();
        let windows =
            assignment.schedule.windows(assignment.booked_at).take_while(|window| window.start < now);
        let seconds: i64 =
            windows.map(|window| (window.end.min(now) - window.start.max(assignment.booked_at)).max(0)).sum();
        Some(Self {
            name: entry.reservation.name.clone(),
            made,
            start: assignment.schedule.start,
            gpus,
            held_gpu_seconds: gpus.saturating_mul(seconds),
            used_gpu_seconds,
        })
    }

    /// The name of the ConfigMap that stores this record, and the record's key there. There is one ConfigMap for each
    /// month in which reservations were made, such as `gres-reservations-2027-01`.
    pub fn place(&self) -> (String, String) {
        let config_map = format!("gres-reservations-{:.7}", time::show(self.made));
        let key = format!("{}.{:.200}", self.made, self.name.replace('/', "_"));
        (config_map, key)
    }
}
