//! Teams that own GPUs, lend them and get them back.

mod answers;
mod bad_input;
mod reclaim;
