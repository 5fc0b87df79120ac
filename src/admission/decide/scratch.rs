//! What a container gets beside its tier: a variable that names it, and perhaps a volume.

use serde_json::json;

use crate::admission::containers::set_variable;
use crate::api::keys;
use crate::api::objects::{Container, EnvVar, PodSpec, Volume, VolumeMount};
use crate::model::tiered::{Tier, Tiered};
use crate::parse::{Invalid, quantity};

pub fn variable(tiered: &str) -> String {
    format!("GRES_{}_TIER", tiered.to_ascii_uppercase().replace(['-', '.'], "_"))
}

/// Sets the environment variable that names the container's tier. If no tier is chosen yet, the kubelet reads
/// it from the annotation that is written at binding.
pub fn name_tier(container: &mut Container, tiered: &Tiered, tier: Option<&Tier>) {
    let mut entry = EnvVar { name: variable(&tiered.name), ..EnvVar::default() };
    if let Some(tier) = tier {
        entry.value = Some(tier.name.to_string());
    } else {
        let path = format!("metadata.annotations['{}{}']", keys::TIER, tiered.name);
        entry.value_from = Some(json!({"fieldRef": {"apiVersion": "v1", "fieldPath": path}}));
    }
    set_variable(container, entry);
}

/// Gives the pod a volume of the tier's class, mounted in the named containers.
pub fn mount(
    spec: &mut PodSpec,
    containers: &[String],
    tiered: &Tiered,
    tier: &Tier,
    amount: i64,
) -> Result<(), Invalid> {
    let name = format!("gres-{}", tiered.name.replace('.', "-"));
    let (Some(class), Some(path)) = (&tier.storage_class, &tiered.mount_path) else {
        // This tier has no volume, but a copy of an admitted pod may have one from another tier. Our JSON
        // patch goes by position, so that volume becomes an `emptyDir` and is not removed.
        let stale = spec
            .volumes
            .iter_mut()
            .flatten()
            .filter(|volume| volume.name == name && volume.ephemeral.is_some());
        for volume in stale {
            volume.ephemeral = None;
            volume.empty_dir = Some(json!({}));
        }
        return Ok(());
    };
    let size = amount.checked_mul(tiered.unit).filter(|&size| size <= quantity::MAX);
    let size = size.ok_or_else(|| Invalid::new(tiered.resource(), "is too large for a volume"))?;
    let claim = json!({
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": class,
        "resources": {"requests": {"storage": quantity::bytes(size)}},
    });
    let volume = Volume {
        name: name.clone(),
        ephemeral: Some(json!({"volumeClaimTemplate": {"spec": claim}})),
        ..Volume::default()
    };
    let volumes = spec.volumes.get_or_insert_default();
    match volumes.iter_mut().find(|volume| volume.name == name) {
        Some(own) if own.ephemeral.is_some() || own.empty_dir.is_some() => *own = volume,
        Some(_) => {
            return Err(Invalid::new(
                "spec.volumes",
                format!("the name {name} is needed for the volume of {}", tiered.name),
            ));
        }
        None => volumes.push(volume),
    }
    for container in spec.all_containers_mut().filter(|container| containers.contains(&container.name)) {
        add_mount(container, VolumeMount { name: name.clone(), mount_path: path.clone() }, tiered)?;
    }
    Ok(())
}

fn add_mount(container: &mut Container, wanted: VolumeMount, tiered: &Tiered) -> Result<(), Invalid> {
    let mounts = container.volume_mounts.get_or_insert_default();
    let path = wanted.mount_path.trim_end_matches('/');
    match mounts.iter().find(|mount| mount.mount_path.trim_end_matches('/') == path) {
        None => mounts.push(wanted),
        Some(mount) if mount.name == wanted.name => {}
        Some(mount) => {
            let cause = format!(
                "container {} already mounts {} at {}, where the volume of {} goes",
                container.name, mount.name, wanted.mount_path, tiered.name
            );
            return Err(Invalid::new("volumeMounts", cause));
        }
    }
    Ok(())
}
