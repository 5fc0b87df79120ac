//! Carries over preemption. A *scavenger* is a partition or a QOS whose jobs others may preempt, and its policy becomes
//! preemptible. An *owner* preempts scavengers on GPUs of its own, and those become the guarantee of a GpuQuota.
//!
//! If nothing in the site preempts anything, this step takes out no setting.

mod access;
mod classes;
mod owners;
mod quotas;
pub(crate) mod scavengers;
pub(crate) mod scene;

use self::classes::Classes;
use self::owners::Owners;
use self::scavengers::{RulesByQos, Scavengers};
use self::scene::Scene;
use super::manifests::Manifests;
use super::notes::Notes;
use super::partitions::Partition;
use super::setting::Setting;
use super::site::Site;

/// The keys that this step reads wherever they stand, or that Slurm ignores there.
const KEYS: [&str; 5] = ["GraceTime", "Preempt", "PreemptExemptTime", "PreemptMode", "PreemptType"];

/// Edits the partitions' policies, writes the quotas, and returns what the policy of each QOS must have.
pub fn carry(
    site: &mut Site,
    partitions: &mut [Partition],
    scene: &Scene,
    out: &mut Manifests,
) -> anyhow::Result<RulesByQos> {
    let Some(classes) = Classes::of(site, partitions, scene)? else { return Ok(RulesByQos::new()) };
    classes.note_differences(&mut out.notes);
    let scavengers = Scavengers::carry(site, partitions, &classes, scene, out)?;
    let claims = Owners::new(site, partitions, &classes, scene).claims(&mut out.notes)?;
    quotas::write(claims, scene.gpus, scavengers.reclaim_time, out)?;
    access::keep_others_out(site, partitions, &classes, &scavengers, scene, out)?;
    take_settings(site, &classes, &mut out.notes);
    Ok(scavengers.rules_by_qos)
}

fn take_settings(site: &mut Site, classes: &Classes, notes: &mut Notes) {
    if let Some(given) = site.global.take("PreemptParameters") {
        notes.dropped(&given, "the pods that lose the least work are evicted first");
    }
    let is_read = |setting: &Setting| {
        KEYS.iter().any(|key| setting.has_key(key))
            || (classes.are_partitions() && setting.has_key("PriorityTier"))
    };
    site.global.take_where(is_read);
    for entity in site.partitions.iter_mut().chain(site.qos.values_mut()) {
        entity.settings.take_where(is_read);
    }
}
