//! Works out which GPUs each owner has: those of its `GrpTRES`, or else those of the nodes that it has to itself.

use std::collections::BTreeSet;

use super::classes::{Class, Classes};
use super::scene::{Access, Namespaces, Scene, access_by_groups, allows_qos};
use crate::parse::tres::Tres;
use crate::parse::{Name, listed, quantity};
use crate::plugin::import::nodes::gpus::Gpus;
use crate::plugin::import::nodes::groups::hostlist_of;
use crate::plugin::import::notes::Notes;
use crate::plugin::import::partitions::{Partition, lists_names};
use crate::plugin::import::setting::{Place, Settings};
use crate::plugin::import::site::Site;

/// The GPUs that some accounts own through one partition or QOS.
pub struct Claim {
    /// The name of the partition or the QOS.
    pub name: Name,
    pub place: Place,
    pub team: Namespaces,
    pub gpus: Gpus,
    /// The nodes that those GPUs are on.
    pub nodes: BTreeSet<Name>,
    /// Whether the count is from `GrpTRES`, and not from nodes.
    pub is_ceiling: bool,
}

pub struct Owners<'a> {
    site: &'a Site,
    partitions: &'a [Partition],
    classes: &'a Classes,
    scene: &'a Scene<'a>,
    /// For each partition, who may run pods in it that are not preemptible.
    residents: Vec<Access>,
    /// The nodes whose GPUs are in a claim.
    claimed_nodes: BTreeSet<Name>,
    claims: Vec<Claim>,
}

impl<'a> Owners<'a> {
    pub fn new(site: &'a Site, partitions: &'a [Partition], classes: &'a Classes, scene: &'a Scene) -> Self {
        let mut residents = Vec::new();
        for (index, partition) in partitions.iter().enumerate() {
            let settings = &site.partitions[partition.index].settings;
            residents.push(if classes.are_partitions() && classes.all[index].is_scavenger {
                Access::Accounts(Namespaces::new())
            } else {
                scene.access_to_partition(partition, settings, |qos| !classes.is_scavenger_qos(qos))
            });
        }
        Self {
            site,
            partitions,
            classes,
            scene,
            residents,
            claimed_nodes: BTreeSet::new(),
            claims: Vec::new(),
        }
    }

    pub fn claims(mut self, notes: &mut Notes) -> anyhow::Result<Vec<Claim>> {
        let mut preempting = BTreeSet::new();
        for (index, class) in self.classes.all.iter().enumerate().filter(|(_, class)| class.is_preemptor) {
            if self.classes.are_partitions() {
                preempting.insert(index);
            } else {
                preempting.extend(self.claim_for_qos(class, notes)?);
            }
        }
        // Of two partitions that could have a node, the smaller gets it.
        let mut preempting = Vec::from_iter(preempting);
        preempting.sort_by_key(|&index| self.partitions[index].nodes.len());
        for index in preempting {
            self.claim_for_partition(index, notes)?;
        }
        Ok(self.claims)
    }

    /// Claims the GPUs of the QOS's `GrpTRES`. If it cannot, it returns the owners' partitions in which the QOS preempts.
    fn claim_for_qos(&mut self, class: &Class, notes: &mut Notes) -> anyhow::Result<Vec<usize>> {
        let is_usable = |&index: &usize| {
            let partition = &self.partitions[index];
            let settings = &self.site.partitions[partition.index].settings;
            partition.is_up && allows_qos(settings, &class.name) && self.residents[index].meets(&class.access)
        };
        let mut usable: Vec<_> = (0..self.partitions.len()).filter(is_usable).collect();
        if usable.is_empty() && !self.partitions.is_empty() {
            note_no_quota(&class.title, &class.place, "no partition that is up takes its jobs", notes);
            return Ok(usable);
        }
        if let Access::Accounts(holders) = &class.access {
            let is_admitted = |namespace: &&Name| {
                usable.is_empty() || usable.iter().any(|&index| self.partitions[index].admits(namespace))
            };
            let team: Namespaces = holders.iter().filter(is_admitted).cloned().collect();
            let nodes = usable.iter().flat_map(|&index| &self.partitions[index].nodes).cloned().collect();
            let gpus = ceiling(&self.site.qos[&class.name].settings, &self.scene.gpus.on(&nodes))?;
            if !gpus.is_empty() && !team.is_empty() {
                let name = class.name.clone();
                let place = class.place.clone();
                self.claims.push(Claim { name, place, team, gpus, nodes, is_ceiling: true });
                return Ok(Vec::new());
            }
        }
        usable.retain(|&index| self.kept_for(index) != Access::Anyone);
        if usable.is_empty() {
            note_no_quota(
                &class.title,
                &class.place,
                "neither GrpTRES nor a partition sets GPUs aside for a few accounts",
                notes,
            );
        }
        Ok(usable)
    }

    fn claim_for_partition(&mut self, index: usize, notes: &mut Notes) -> anyhow::Result<()> {
        let Partition { name, place, nodes, .. } = &self.partitions[index];
        let title = format!("partition {name}");
        let team = match self.kept_for(index) {
            Access::Accounts(team) if !team.is_empty() => team,
            access => {
                let reason = match access {
                    Access::Anyone => "it is not kept for a few accounts",
                    Access::Groups => "AllowGroups does not say which accounts own it",
                    Access::Accounts(_) => "no account may use it",
                };
                note_no_quota(&title, place, reason, notes);
                return Ok(());
            }
        };
        // The team's QOS has claimed its GPUs already.
        if !self.classes.are_partitions()
            && self.claims.iter().any(|claim| claim.is_ceiling && claim.team == team)
        {
            return Ok(());
        }
        let on_nodes = self.scene.gpus.on(nodes);
        if on_nodes.is_empty() {
            notes.left_out(place, format_args!("preemption by {title}: slurm.conf gives its nodes no GPUs to guarantee; to keep the nodes for it, book a GpuReservation with maxStartDelay"));
            return Ok(());
        }
        let most = self.own_qos(index).map(|settings| ceiling(settings, &on_nodes)).transpose()?;
        let most = most.filter(|most| (1..on_nodes.total()).contains(&most.total()));
        let is_ceiling = most.is_some();
        let nodes = if is_ceiling { nodes.clone() } else { self.claim_nodes(index, &team, notes) };
        let gpus = most.unwrap_or_else(|| self.scene.gpus.on(&nodes));
        if !gpus.is_empty() {
            let place = place.clone();
            self.claims.push(Claim { name: name.clone(), place, team, gpus, nodes, is_ceiling });
        }
        Ok(())
    }

    /// The partition's residents, if it is the partition that keeps the others out. An account that has only
    /// scavengers' QOS is a resident nowhere, which makes no partition an owner's.
    fn kept_for(&self, index: usize) -> Access {
        let partition = &self.partitions[index];
        let settings = &self.site.partitions[partition.index].settings;
        let stays = |qos: &Name| !self.classes.is_scavenger_qos(qos);
        let stays_here = |qos: &Name| stays(qos) && allows_qos(settings, qos);
        let preempts = |qos: &Name| self.classes.of_qos(qos).is_some_and(|class| class.is_preemptor);
        let is_for_preemptors = settings.get("AllowQos").is_some_and(lists_names)
            && self.site.qos.keys().filter(|qos| stays_here(qos)).all(preempts);
        let keeps_some_out = self.scene.holders(stays_here) != self.scene.holders(stays);
        if partition.allowed.is_some() || is_for_preemptors || keeps_some_out {
            self.residents[index].clone()
        } else {
            access_by_groups(settings)
        }
    }

    /// The settings of the partition's QOS, unless another partition shares its limits.
    fn own_qos(&self, index: usize) -> Option<&Settings> {
        let name = &self.partitions[index].qos.as_ref()?.value;
        let sharing = self.partitions.iter().flat_map(|other| &other.qos).filter(|qos| qos.value == *name);
        if sharing.count() > 1 {
            return None;
        }
        self.site.qos.get(name).map(|qos| &qos.settings)
    }

    /// The nodes with GPUs on which only the team may run pods that are not preemptible. A guarantee of any other
    /// node's GPUs would keep out pods that Slurm let in.
    fn claim_nodes(&mut self, index: usize, team: &Namespaces, notes: &mut Notes) -> BTreeSet<Name> {
        let Partition { name, place, nodes, .. } = &self.partitions[index];
        let with_gpus: BTreeSet<_> = nodes.iter().filter(|node| self.scene.gpus.has(node)).cloned().collect();
        let mut shared = BTreeSet::new();
        let mut sharers = Vec::new();
        for (other_index, other) in self.partitions.iter().enumerate() {
            if other.is_closed()
                || self.residents[other_index].is_among(team)
                || other.nodes.is_disjoint(&with_gpus)
            {
                continue;
            }
            if self.is_for_urgent_work(other_index, index) {
                notes.differs(&other.place, format_args!("the pods of partition {} get an owner's GPUs only by borrowing, as short or preemptible pods; for urgent work, book a GpuReservation with the flag Preempt", other.name));
            } else {
                shared.extend(other.nodes.intersection(&with_gpus).cloned());
                sharers.push(&other.name);
            }
        }
        if !shared.is_empty() {
            let shared = hostlist_of(&shared);
            let sharers = listed(sharers);
            notes.left_out(place, format_args!("preemption by partition {name} on {shared}: a guarantee of those GPUs would keep out the long pods of {sharers}; if that is right, add them to a GpuQuota"));
        }
        let own = &(&with_gpus - &shared) - &self.claimed_nodes;
        self.claimed_nodes.extend(own.iter().cloned());
        own
    }

    /// Whether a partition is for a few, and lies above an owner's and beyond it, as one for administrators does.
    fn is_for_urgent_work(&self, index: usize, owner: usize) -> bool {
        self.classes.are_partitions()
            && self.residents[index] != Access::Anyone
            && self.classes.all[index].tier > self.classes.all[owner].tier
            && self.partitions[index].nodes.len() > self.partitions[owner].nodes.len()
    }
}

fn note_no_quota(title: &str, place: &Place, reason: &str, notes: &mut Notes) {
    notes.left_out(place, format_args!("preemption by {title}: {reason}, so its pods evict nobody; write a GpuQuota for its owners, or give its pods a higher PriorityClass"));
}

/// The GPUs in a QOS's `GrpTRES`. `usable` are those of the nodes on which the QOS can be used, if slurm.conf has any.
fn ceiling(settings: &Settings, usable: &Gpus) -> anyhow::Result<Gpus> {
    let mut typed = Gpus::default();
    let mut total = None;
    for given in settings.values().filter(|given| given.has_key("GrpTRES") && !given.is_unlimited()) {
        let Some(tres) = Tres::parse(&given.tres).ok().filter(Tres::is_gpu) else { continue };
        let mut count = given.parse(|text| quantity::slurm(text, "", 0))?;
        if !usable.is_empty() {
            count = count.min(usable.count(&tres));
        }
        if tres.kind.is_some() {
            typed.add(&tres, count);
        } else {
            total = Some(count);
        }
    }
    let Some(total) = total.filter(|&total| total != typed.total()) else { return Ok(typed) };
    let only_type = if usable.0.len() == 1 { usable.0.keys().next() } else { None };
    let mut gpus = Gpus::default();
    gpus.add(only_type.unwrap_or(&Tres::new("gpu", None)), total);
    Ok(gpus)
}
