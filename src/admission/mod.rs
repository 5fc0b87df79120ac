//! Edits a new pod, or refuses it. [`pod::admit`] does so in three stages:
//!
//! 1. [`read`] parses the pod once, into a [`draft`].
//! 2. [`decide`] applies each rule to the draft.
//! 3. [`write`](mod@write) puts the decisions on the pod. It cannot fail.
//!
//! [`workload`] and [`template`] check the pod template of a Job or a Deployment.

mod claims;
mod containers;
mod decide;
mod draft;
pub(crate) mod exemptions;
pub(crate) mod fail_closed;
pub mod pod;
mod read;
pub(crate) mod replaced;
pub mod request;
pub(crate) mod template;
pub mod workload;
mod write;

pub use self::decide::exclusive::backlog_key;
pub use self::decide::identity::named_user;
