//! Carries over the GRES of slurm.conf and gres.conf. A device plugin counts GPUs. Each other GRES becomes an extended
//! resource, with policies that say how many each node has.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::gpus::GpusByNode;
use super::groups::{Groups, add_to_group, hostlist_of, note_labels_to_add};
use crate::api::keys;
use crate::model::gpu::NVIDIA;
use crate::model::gres::gres_name;
use crate::parse::tres::{self, Tres};
use crate::parse::{Name, Parsed, hostlist, quantity, quoted, slug};
use crate::plugin::import::manifests::Manifests;
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::{Place, Setting, lower};
use crate::plugin::import::site::Entity;
use crate::plugin::slurm_names::label_word;

const DOMAIN: &str = "slurm.gres.dev";

#[derive(Default)]
struct Gres {
    place: Place,
    flags: BTreeSet<&'static str>,
    has_types: bool,
    /// By node, as slurm.conf has them.
    slurm_conf_counts: BTreeMap<Name, i64>,
    /// By node, as gres.conf has them. They are kept only for nodes that slurm.conf does not describe.
    gres_conf_counts: BTreeMap<Name, i64>,
}

/// What the later steps need to know of the GRES.
pub struct SiteGres {
    /// The GRES that the manifests define.
    pub names: BTreeSet<Name>,
    pub gpus_by_node: GpusByNode,
}

#[derive(Default)]
pub struct AllGres {
    gpus_by_node: GpusByNode,
    by_name: BTreeMap<Name, Gres>,
    nodes_by_type_label: Groups<String>,
}

impl AllGres {
    /// Reads slurm.conf's `GresTypes`.
    pub fn read_types(&mut self, types: &Setting, notes: &mut Notes) {
        for name in types.items() {
            self.get_or_add(name, &types.place, notes);
        }
    }

    /// Reads one item of the `Gres=` that slurm.conf has for these nodes.
    pub fn read_slurm_conf_item(
        &mut self,
        item: &str,
        given: &Setting,
        nodes: &[Name],
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let Some(Item { tres, count, no_consume }) = given.parse(|_| Item::parse(item))? else {
            return Ok(());
        };
        let Some(gres) = self.get_or_add(&tres.name, &given.place, notes) else { return Ok(()) };
        if !tres.is_gpu() {
            if no_consume {
                gres.flags.insert("NoConsume");
            }
            if tres.kind.is_some() && nodes.iter().any(|node| gres.slurm_conf_counts.contains_key(node)) {
                notes.differs(
                    &given.place,
                    format_args!("a node has one type of {}, so its counts are added up", tres.name),
                );
            }
            add_to_counts(&mut gres.slurm_conf_counts, nodes, count);
        } else if no_consume {
            notes.dropped(given, "a GPU is always used up, despite no_consume");
        }
        if tres.is_gpu() {
            self.gpus_by_node.add(nodes, &tres, count);
        }
        if let Some(kind) = &tres.kind {
            self.add_type(&tres.name, kind, &given.place, nodes);
        }
        Ok(())
    }

    /// `nodes` are the line's nodes that slurm.conf does not describe.
    pub fn read_gres_conf_line(
        &mut self,
        line: &mut Entity,
        nodes: &[Name],
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let count = line.settings.take("Count");
        let kind = line.settings.take("Type");
        let flags = line.settings.take("Flags");
        let file = line.settings.take("File");
        let name = lower(&line.name);
        let Some(gres) = self.get_or_add(&name, &line.place, notes) else { return Ok(()) };
        if flags.is_some_and(|flags| flags.has_item("Explicit")) {
            gres.flags.insert("Explicit");
        }
        if name != "gpu" {
            let count = match count {
                Some(count) => count.parse(|text| quantity::slurm(text, "", 0))?,
                None => file.as_ref().map_or(1, count_device_files),
            };
            add_to_counts(&mut gres.gres_conf_counts, nodes, count);
            if let Some(file) = &file {
                notes.dropped(file, "the GRES is only counted; to hand devices to pods, use their device plugin's resource, and drop count");
            }
        }
        if let Some(kind) = kind {
            self.add_type(&name, &kind.value, &kind.place, nodes);
        }
        Ok(())
    }

    /// `None`, with a note, for a GRES that cannot be carried over.
    fn get_or_add(&mut self, name: &str, place: &Place, notes: &mut Notes) -> Option<&mut Gres> {
        let name = lower(name);
        if let Err(reason) = check_name(&name) {
            notes.left_out(place, format_args!("the GRES {}: {reason}", quoted(&name)));
            return None;
        }
        Some(self.by_name.entry(name).or_insert_with(|| Gres { place: place.clone(), ..Gres::default() }))
    }

    fn add_type(&mut self, name: &Name, kind: &str, place: &Place, nodes: &[Name]) {
        if let Some(gres) = self.by_name.get_mut(name) {
            gres.has_types = true;
        }
        if !nodes.is_empty() {
            let label = format!("{}={}", type_label(name), label_word(kind));
            add_to_group(&mut self.nodes_by_type_label, label, place, nodes);
        }
    }

    pub fn write(&self, out: &mut Manifests) -> anyhow::Result<()> {
        for (name, gres) in &self.by_name {
            if name != "gpu" {
                gres.write_policies(name, out)?;
            } else if !gres.flags.is_empty() {
                let definition = json!({"name": "gpu", "resource": NVIDIA, "flags": gres.flags});
                out.add_helper_policy("gres-gpu", json!({"nodes": {"gres": [definition]}}), &gres.place)?;
            }
        }
        note_labels_to_add(&self.nodes_by_type_label, &mut out.notes);
        Ok(())
    }

    pub fn into_site_gres(self) -> SiteGres {
        SiteGres { names: self.by_name.into_keys().collect(), gpus_by_node: self.gpus_by_node }
    }
}

impl Gres {
    /// Writes one policy for each count that nodes have of this GRES.
    fn write_policies(&self, name: &str, out: &mut Manifests) -> anyhow::Result<()> {
        let place = &self.place;
        let type_label = if self.has_types { Some(type_label(name)) } else { None };
        let resource = format!("{DOMAIN}/{name}");
        let mut definition =
            json!({"name": name, "resource": resource, "typeLabel": type_label, "flags": self.flags});
        let mut nodes_by_count = BTreeMap::<i64, BTreeSet<Name>>::new();
        for (node, &count) in self.slurm_conf_counts.iter().chain(&self.gres_conf_counts) {
            nodes_by_count.entry(count).or_default().insert(node.clone());
        }
        let stem = format!("gres-{}", slug(name));
        if nodes_by_count.is_empty() {
            out.notes.leave_to_do(
                place,
                format_args!(
                    "no line says which nodes have the GRES {name}; give its policy a count and nodes"
                ),
            );
            out.add_helper_policy(&stem, json!({"nodes": {"gres": [definition]}}), place)?;
        }
        for (count, nodes) in nodes_by_count {
            definition["count"] = count.into();
            let spec = json!({"nodes": {"names": hostlist_of(&nodes), "gres": [definition]}});
            out.add_helper_policy(&format!("{stem}-{count}"), spec, place)?;
        }
        Ok(())
    }
}

/// One item of a node's `Gres=`.
struct Item {
    tres: Tres,
    count: i64,
    no_consume: bool,
}

impl Item {
    /// Reads `name[:type][:no_consume][:count]`, which may be followed by sockets as in `(S:0-1)`. It is `None` if the
    /// item comes to nothing.
    fn parse(text: &str) -> Parsed<Option<Self>> {
        let without_sockets = text.split('(').next().unwrap_or_default();
        let (marks, parts): (Vec<_>, Vec<_>) =
            without_sockets.split(':').partition(|part| part.eq_ignore_ascii_case("no_consume"));
        let entry = tres::parse_list(&parts.join(":"))?.pop();
        Ok(entry.map(|(tres, count)| Self { tres, count, no_consume: !marks.is_empty() }))
    }
}

/// The error says why a GRES of this name cannot be carried over.
fn check_name(name: &str) -> Parsed<()> {
    match name {
        "gpu" => Ok(()),
        "mps" | "shard" => {
            Err("GPUs are shared by their device plugin, and pods then ask for gpu:shared".into())
        }
        _ => {
            gres_name(name)?;
            if label_word(name) == name { Ok(()) } else { Err("a resource cannot have this name".into()) }
        }
    }
}

/// The key of the label that gives a node's type of this GRES.
fn type_label(name: &str) -> String {
    if name == "gpu" { keys::GPU_TYPE.into() } else { format!("{DOMAIN}/{name}-type") }
}

/// `/dev/fpga[0-3]` stands for four files. With dashes for its slashes, it can be expanded as a hostlist.
fn count_device_files(file: &Setting) -> i64 {
    hostlist::expand(&file.value.replace(['/', '_'], "-")).map_or(1, |files| files.len() as i64)
}

fn add_to_counts(counts: &mut BTreeMap<Name, i64>, nodes: &[Name], count: i64) {
    for node in nodes {
        let sum = counts.entry(node.clone()).or_default();
        *sum = sum.saturating_add(count);
    }
}
