//! Teams that own GPUs, lend them and get them back.

mod answers;
mod reclaim;
