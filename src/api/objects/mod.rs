//! The parts of Pods and Nodes that we read.
//!
//! Everything else is skipped while parsing, which keeps a list of thousands of objects small. The patch for
//! a pod is the difference between two [`PodObject`]s, so it cannot touch a field that we do not know.

mod common;
mod node;
mod pod;
mod pod_spec;
mod pod_status;

pub use self::common::*;
pub use self::node::*;
pub use self::pod::*;
pub use self::pod_spec::*;
pub use self::pod_status::*;
