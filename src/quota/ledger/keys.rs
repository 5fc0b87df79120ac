//! Where a pod is in the ledger: in which shard, and under which key. Both are part of the stored format.

use crate::parse::Name;

/// How many shards a policy's namespaces are spread over.
pub const SHARDS: usize = 16;
/// The index of one more shard, which has no namespace. It holds the policy's [`Draws`](super::draws::Draws).
pub const TOP_UPS: usize = SHARDS;

const FNV_OFFSET_BASIS: u32 = 0x811c_9dc5;
const FNV_PRIME: u32 = 0x0100_0193;

/// The shard that a namespace is in, by the 32-bit FNV-1a hash of its name.
pub fn shard_of(namespace: &str) -> usize {
    let mut hash = FNV_OFFSET_BASIS;
    for byte in namespace.bytes() {
        hash = (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME);
    }
    hash as usize % SHARDS
}

/// A pod's key in the ledger: the last 12 characters of its UID. They are random, and enough to tell the pods
/// of one shard apart.
pub fn key_of(uid: &str) -> Name {
    uid.get(uid.len().saturating_sub(12)..).unwrap_or(uid).into()
}
