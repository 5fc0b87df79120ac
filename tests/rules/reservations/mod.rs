//! Booking, schedules, maintenance and repair.

mod allowances;
mod booking;
mod calendar;
mod device_loss;
mod guarantees;
mod idle;
mod judge;
mod maintenance;
mod schedules;
mod victims;
mod waste;
