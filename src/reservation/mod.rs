//! Finds nodes for a reservation, without ever booking the same capacity twice, and looks after its assignment.
//!
//! [`booking`] sets up a [`search`]. To [`find`] an answer, [`survey`] works out what each node has free
//! throughout the schedule, and [`packing`] chooses among the nodes. [`making_way`] moves other reservations if that
//! helps, and [`unmet`] explains a failure. Later,
//! [`repair`] replaces nodes that fail, within their [`homes`], and [`idle`] ends an occurrence that nobody uses.
//! A GpuBooking must also be within its namespace's [`allowance`]. Each refusal is an [`objection`].

pub mod allowance;
pub mod backup;
pub mod booking;
mod find;
pub(crate) mod homes;
pub mod idle;
mod later_start;
pub(crate) mod maintenance;
mod making_way;
pub(crate) mod meter;
pub mod objection;
mod packing;
pub(crate) mod rebook;
pub mod repair;
mod search;
mod survey;
pub mod unmet;
