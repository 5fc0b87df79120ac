//! Checks a TieredResource against the rest of the cluster.

use crate::model::cluster::Cluster;
use crate::model::tiered::Tiered;
use crate::parse::Invalid;

pub fn validate_tiered(cluster: &Cluster, Tiered { name, .. }: &Tiered) -> Result<(), Invalid> {
    match cluster.catalog.gres.get(name) {
        Some(gres) => {
            Err(Invalid::new("metadata.name", format!("{name} is already a GRES, for {}", gres.resource)))
        }
        None => Ok(()),
    }
}
