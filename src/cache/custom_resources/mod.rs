//! Takes in our custom resources from their watches.

mod policies;
mod quotas;
mod reservations;
mod tiered;
