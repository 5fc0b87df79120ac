//! Booking, schedules, maintenance and repair.

mod booking;
mod calendar;
mod device_loss;
mod idle;
mod maintenance;
mod schedules;
