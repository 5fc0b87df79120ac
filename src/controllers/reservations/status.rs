//! Puts a reservation's status together.

use crate::api::reservation::{Phase, ReservationStatus};
use crate::cache::objects::Stored;
use crate::model::reservation::assignment::{Assignment, NodeAllocation, ReservationInfo};
use crate::model::tres_list::{add_tres, show_tres};
use crate::parse::time::Time;
use crate::parse::{Invalid, hostlist};
use crate::status::condition::{ConditionValue, api_time, condition};
use crate::status::reservation::Assessment;

/// A longer hostlist is cut to [`SHORTENED_NODE_LIST`] characters, and followed by the number of nodes.
const MAX_NODE_LIST: usize = 80;
const SHORTENED_NODE_LIST: usize = MAX_NODE_LIST - 20;

/// The state of a reservation, as one pass saw it.
pub(super) struct Observation<'a> {
    pub(super) entry: &'a ReservationInfo,
    pub(super) assessment: Assessment,
    pub(super) idle_since: Option<Time>,
    pub(super) used_gpu_seconds: Option<i64>,
    pub(super) now: Time,
}

pub(super) fn of(observation: &Observation, stored: &Stored<ReservationStatus>) -> ReservationStatus {
    let assessment = &observation.assessment;
    let booked = match &stored.invalid {
        Some(invalid) => ConditionValue::invalid(invalid),
        None => assessment.booked.clone(),
    };
    let condition =
        |type_, value| condition(type_, value, stored.generation, &stored.status.conditions, observation.now);
    let mut status = ReservationStatus {
        phase: Some(assessment.phase),
        start_time: assessment.window.and_then(|window| api_time(window.start)),
        end_time: assessment.window.and_then(|window| api_time(window.end)),
        used_gpu_seconds: observation.used_gpu_seconds,
        idle_since: observation.idle_since.and_then(api_time),
        conditions: vec![condition("Booked", &booked), condition("Ready", &assessment.ready)],
        ..ReservationStatus::default()
    };
    if let Some(maintenance) = &assessment.maintenance {
        status.conditions.push(condition("Maintenance", maintenance));
    }
    if let Some(assignment) = &observation.entry.assignment {
        add_assignment(&mut status, assignment);
    }
    status
}

/// The status of a reservation whose spec was never valid.
pub(super) fn of_invalid(
    invalid: &Invalid,
    stored: &Stored<ReservationStatus>,
    now: Time,
) -> ReservationStatus {
    let value = ConditionValue::invalid(invalid);
    let condition = |type_| condition(type_, &value, stored.generation, &stored.status.conditions, now);
    ReservationStatus {
        phase: Some(Phase::Pending),
        conditions: vec![condition("Booked"), condition("Ready")],
        ..ReservationStatus::default()
    }
}

fn add_assignment(status: &mut ReservationStatus, assignment: &Assignment) {
    let mut total = Vec::new();
    for allocation in &assignment.allocations {
        add_tres(&mut total, &allocation.tres);
    }
    status.nodes = assignment.allocations.iter().map(NodeAllocation::to_status).collect();
    status.node_list = Some(node_list(assignment));
    status.total_tres = Some(show_tres(total.iter().map(|(tres, amount)| (tres, *amount))));
    status.booked_at = api_time(assignment.booked_at);
    status.booked_generation = Some(assignment.generation);
    status.purged_at = assignment.schedule.purged.and_then(api_time);
}

fn node_list(assignment: &Assignment) -> String {
    let whole = hostlist::compress(assignment.allocations.iter().map(|allocation| allocation.node.as_str()));
    if whole.len() <= MAX_NODE_LIST {
        return whole;
    }
    let beginning: String = whole.chars().take(SHORTENED_NODE_LIST).collect();
    format!("{beginning}... ({} nodes)", assignment.allocations.len())
}
