//! Keeps others off the owners' nodes where Slurm did that with `AllowGroups`, `AllowQos` or `DenyQos`.

use serde_json::json;

use super::classes::Classes;
use super::scavengers::Scavengers;
use super::scene::{Access, Namespaces, Scene, allows_qos};
use crate::parse::Name;
use crate::plugin::import::manifests::Manifests;
use crate::plugin::import::notes::Notes;
use crate::plugin::import::partitions::{Partition, lists_names};
use crate::plugin::import::setting::Settings;
use crate::plugin::import::site::Site;

pub fn keep_others_out(
    site: &mut Site,
    partitions: &mut [Partition],
    classes: &Classes,
    scavengers: &Scavengers,
    scene: &Scene,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    for partition in partitions {
        let settings = &mut site.partitions[partition.index].settings;
        let limits_qos = ["AllowQos", "DenyQos"].iter().any(|key| settings.get(key).is_some_and(lists_names));
        if limits_qos {
            make_guests_preemptible(partition, settings, classes, scavengers, scene, out)?;
        }
        // A pod that the default partition is closed to would run under no partition, and so on any node.
        if partition.is_default() {
            continue;
        }
        match scene.access_to_partition(partition, settings, |_| true) {
            Access::Groups => close(partition, settings, &mut out.notes),
            Access::Accounts(namespaces) if limits_qos => narrow(partition, &namespaces, scene),
            _ => {}
        }
    }
    Ok(())
}

/// Selects these namespaces in place of those that the partition's policy had.
fn narrow(partition: &mut Partition, namespaces: &Namespaces, scene: &Scene) {
    let selection = scene.tree.select(namespaces);
    for key in ["namespaces", "namespaceSelector"] {
        partition.spec["pods"][key] = selection[key].clone();
    }
}

/// A guest is an account that Slurm let into the partition only with a scavenger's QOS. Here it can name any of its QOS.
fn make_guests_preemptible(
    partition: &Partition,
    settings: &Settings,
    classes: &Classes,
    scavengers: &Scavengers,
    scene: &Scene,
    out: &mut Manifests,
) -> anyhow::Result<()> {
    let all = scene.holders(|qos| allows_qos(settings, qos)).unwrap_or_default();
    let others = scene.holders(|qos| allows_qos(settings, qos) && !classes.is_scavenger_qos(qos));
    let guests = &all - &others.unwrap_or_default();
    let lets_guests_in = |qos: &Name| {
        let holders = scene.holders(|other| other == qos).unwrap_or_default();
        allows_qos(settings, qos) && !holders.is_disjoint(&guests)
    };
    let Some(terms) = scavengers.longest_terms(lets_guests_in) else { return Ok(()) };
    let mut pods = scene.tree.select(&guests);
    pods["within"] = json!([partition.name]);
    terms.write(&mut pods);
    // A guest that names a scavenger's QOS keeps the times of that QOS.
    let spec = json!({"precedence": -1, "pods": pods});
    out.add_helper_policy(&format!("guests-{}", partition.name), spec, &partition.place)
}

fn close(partition: &mut Partition, settings: &mut Settings, notes: &mut Notes) {
    let Some(groups) = settings.take("AllowGroups") else { return };
    let name = &partition.name;
    let label = format!("partition.slurm.gres.dev/{name}");
    partition.spec["pods"]["namespaceSelector"]["matchLabels"][&label] = "true".into();
    notes.leave_to_do(&groups.place, format_args!("a policy cannot select groups, so partition {name} is closed; to open it to an account, label its namespace {label}=true"));
}
