//! Finds nodes for a reservation, without ever booking the same capacity twice, and looks after its assignment.
//!
//! [`booking`] sets up a [`search`]. To [`find`] an answer, [`survey`] works out what each node has free
//! throughout the schedule, and [`packing`] chooses among the nodes. [`unmet`] explains a failure. Later,
//! [`repair`] replaces nodes that fail, and [`idle`] ends an occurrence that nobody uses. A GpuBooking must also be
//! within its namespace's [`allowance`].

pub mod allowance;
pub mod backup;
pub mod booking;
pub mod find;
pub mod idle;
mod later_start;
pub mod maintenance;
pub mod meter;
pub mod packing;
pub mod rebook;
pub mod repair;
pub mod search;
pub mod survey;
pub mod unmet;
