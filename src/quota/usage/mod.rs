//! The leader's record of usage: each policy's ledger, plus the assumed pods, which are not stored.
//!
//! [`Usage`] has a [`PolicyUsage`] for each policy. That holds the policy's shards, and a [`PoolUsage`] with the sums
//! of each pool, so that checking a pod need not walk the shards.

mod all_policies;
mod charges;
mod held;
mod loading;
mod policy_index;
mod policy_usage;
mod pool_usage;
mod sums;
mod top_ups;

pub use self::all_policies::{LimitedPolicy, Usage};
pub use self::held::Held;
pub use self::policy_usage::{AssumedUse, PolicyUsage};
pub use self::pool_usage::{Horizon, PoolUsage};
pub use self::top_ups::TopUpsLeft;
