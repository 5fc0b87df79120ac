//! Takes in our custom resources from their watches.

mod policies;
mod reservations;
mod tiered;
