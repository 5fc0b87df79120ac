//! Nodes, replicas and connections that fail, and callers that get in the way.

mod failing_nodes;
mod failover;
mod handovers;
mod isolation;
mod outage;
mod two_schedulers;
