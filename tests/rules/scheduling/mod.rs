//! Where a pod may run, who waits, and who must leave.

mod domains;
mod evictions;
mod filter;
mod fit;
mod gate;
mod model;
mod preemption;
mod waiting;
