//! The extender that our kube-scheduler calls. It only advises: the binding webhook decides.

pub mod filter;
pub mod preempt;

use crate::runtime::context::Context;
use crate::runtime::endpoint::{Mode, Unanswered};

async fn require_leader(ctx: &Context, mode: Mode) -> Result<(), Unanswered> {
    if mode == Mode::Alone || ctx.leads().await { Ok(()) } else { Err(Unanswered::NeedsLeader) }
}
