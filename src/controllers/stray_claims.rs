//! Frees the GPUs of ResourceClaims that no pod on a node has. See [`crate::cache::dra::strays`].

use std::sync::Arc;

use super::controller::Controller;
use crate::runtime::context::Context;
use crate::runtime::stray_claims::free_claims;

#[derive(Default)]
pub struct StrayClaims;

impl Controller for StrayClaims {
    const RUNS_ON_CHANGE: bool = false;

    async fn pass(&mut self, ctx: &Arc<Context>) {
        let claims = ctx.lock().claims_to_free(None);
        free_claims(ctx, claims).await;
    }
}
