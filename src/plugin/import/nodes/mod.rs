//! Carries over what slurm.conf and gres.conf say of nodes: their GRES, weights, features and cores for GPUs.

pub(crate) mod gpus;
mod gres;
pub(crate) mod groups;
pub(crate) mod sets;

use std::collections::HashSet;

use serde_json::json;

use self::gres::{AllGres, SiteGres};
use self::groups::{Group, Groups, add_to_group, hostlist_of, note_labels_to_add};
use super::manifests::Manifests;
use super::notes::Notes;
use super::setting::Setting;
use super::site::{Entity, NameCount, Site};
use crate::api::keys;
use crate::parse::{Name, quantity};
use crate::plugin::slurm_names::label_word;

/// What the `NodeName` lines of slurm.conf say.
#[derive(Default)]
struct Nodes {
    names: HashSet<Name>,
    gres: AllGres,
    by_weight: Groups<i64>,
    by_cores_per_gpu: Groups<i64>,
    by_feature_label: Groups<String>,
}

pub fn carry(site: &mut Site, out: &mut Manifests) -> anyhow::Result<SiteGres> {
    let mut nodes = Nodes::default();
    if let Some(types) = site.global.take("GresTypes") {
        nodes.gres.read_types(&types, &mut out.notes);
    }
    for line in &mut site.nodes {
        nodes.read_line(line, &site.name_count, &mut out.notes)?;
    }
    for line in &mut site.gres {
        let mut names = match line.settings.take("NodeName") {
            Some(given) => site.name_count.expand_hostlist(&given.value, &given.place, &mut out.notes)?,
            None => Vec::new(),
        };
        names.retain(|name| !nodes.names.contains(name));
        nodes.gres.read_gres_conf_line(line, &names, &mut out.notes)?;
    }
    nodes.write(out)?;
    Ok(nodes.gres.into_site_gres())
}

impl Nodes {
    fn read_line(
        &mut self,
        line: &mut Entity,
        name_count: &NameCount,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let names = name_count.expand_hostlist(&line.name, &line.place, notes)?;
        for name in &names {
            if !self.names.insert(name.clone()) {
                return Err(line.place.error(format_args!("node {name} is defined twice")));
            }
        }
        if let Some(given) = line.settings.take("Weight") {
            let weight = parse_number(&given)?;
            if weight != 1 {
                add_to_group(&mut self.by_weight, weight, &given.place, &names);
            }
        }
        if let Some(given) = line.settings.take("RestrictedCoresPerGPU") {
            let cores = parse_number(&given)?;
            if cores != 0 {
                add_to_group(&mut self.by_cores_per_gpu, cores, &given.place, &names);
            }
        }
        // The features are not taken out, since node sets need them later.
        if let Some(features) = line.settings.get("Features") {
            name_count.add(names.len() * features.items().count(), &features.place)?;
            for feature in features.items() {
                let label = format!("{}{}=true", keys::FEATURE, label_word(feature));
                add_to_group(&mut self.by_feature_label, label, &features.place, &names);
            }
        }
        if let Some(given) = line.settings.take("Gres") {
            name_count.add(names.len() * given.items().count(), &given.place)?;
            for item in given.items() {
                self.gres.read_slurm_conf_item(item, &given, &names, notes)?;
            }
        }
        Ok(())
    }

    fn write(&self, out: &mut Manifests) -> anyhow::Result<()> {
        self.gres.write(out)?;
        for (weight, Group { place, nodes }) in &self.by_weight {
            let spec = json!({"nodes": {"names": hostlist_of(nodes), "weight": weight}});
            out.add_helper_policy(&format!("weight-{weight}"), spec, place)?;
        }
        for (cores, Group { place, nodes }) in &self.by_cores_per_gpu {
            out.notes.differs(place, "RestrictedCoresPerGPU keeps back so many CPUs, and pins none; double it for cores that have two threads");
            let spec =
                json!({"nodes": {"names": hostlist_of(nodes), "headroom": {"perGpu": {"cpu": cores}}}});
            out.add_helper_policy(&format!("cores-per-gpu-{cores}"), spec, place)?;
        }
        note_labels_to_add(&self.by_feature_label, &mut out.notes);
        Ok(())
    }
}

/// Slurm keeps these numbers in 32 bits, and `UNLIMITED` is the largest.
fn parse_number(given: &Setting) -> anyhow::Result<i64> {
    if given.is_unlimited() {
        return Ok(u32::MAX.into());
    }
    given.parse(|text| quantity::slurm(text, "", 0))
}
