//! Checks whether a pod is within the limits of its policies.
//!
//! [`QuotaCheck`] checks one pod, a gang or a resize. Each check lists the limits as they apply to the pod, with what
//! is left of each in the pod's pool, and compares them with what the pod asks for.

mod applied_limit;
mod gang;
mod pool;
mod quota_check;

pub use self::gang::Outlook;
pub use self::pool::Pools;
pub use self::quota_check::QuotaCheck;
