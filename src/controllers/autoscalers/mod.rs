//! What we tell autoscalers through annotations.

pub(crate) mod scale_down_protection;
pub(crate) mod scale_up_delay;
