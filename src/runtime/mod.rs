//! What every webhook and controller of a replica shares: its [`context`], and the tasks that keep
//! that up to date.

pub mod callers;
pub mod certificate;
pub mod clock;
pub mod context;
pub mod credentials;
pub mod deadlines;
pub mod endpoint;
pub mod events;
pub mod health;
pub mod lease;
pub mod metrics;
pub mod options;
pub mod peers;
pub mod process;
pub mod registration;
pub mod stray_claims;
pub mod tls;
pub mod watches;
pub mod writes;
