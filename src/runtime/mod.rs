//! What every webhook and controller of a replica shares: its [`context`], and the tasks that keep
//! that up to date.

pub(crate) mod callers;
pub(crate) mod certificate;
pub mod clock;
pub(crate) mod context;
pub(crate) mod credentials;
pub(crate) mod deadlines;
pub(crate) mod endpoint;
pub(crate) mod events;
mod health;
pub(crate) mod lease;
mod metrics;
pub(crate) mod options;
pub(crate) mod peers;
pub mod process;
mod registration;
pub(crate) mod stray_claims;
pub mod tls;
pub mod watches;
pub(crate) mod writes;
