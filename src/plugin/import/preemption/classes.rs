//! Works out who preempts whom. A *class* is a partition under `preempt/partition_prio`, and a QOS under `preempt/qos`.

use std::collections::{BTreeMap, BTreeSet};

use super::scene::{Access, Scene};
use crate::parse::{Name, keyword, listed, quantity};
use crate::plugin::import::notes::Notes;
use crate::plugin::import::partitions::Partition;
use crate::plugin::import::qos::grants::edit_list;
use crate::plugin::import::setting::{Place, Setting, Settings};
use crate::plugin::import::site::Site;

const DEFAULT_TIER: i64 = 1;

/// What happens to a job that is preempted.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Off,
    Requeue,
    Cancel,
    Suspend,
}

/// The words of `PreemptMode`. Those with no mode are options beside it.
const MODES: [(&str, Option<Mode>); 9] = [
    ("OFF", Some(Mode::Off)),
    ("cluster", Some(Mode::Off)),
    ("REQUEUE", Some(Mode::Requeue)),
    ("CANCEL", Some(Mode::Cancel)),
    ("SUSPEND", Some(Mode::Suspend)),
    ("ON", Some(Mode::Suspend)),
    ("GANG", None),
    ("WITHIN", None),
    ("PRIORITY", None),
];

impl Mode {
    fn parse(given: &Setting) -> anyhow::Result<Self> {
        let mut mode = Self::Off;
        for word in given.items() {
            mode = given.parse(|_| keyword(word, &MODES))?.unwrap_or(mode);
        }
        Ok(mode)
    }
}

pub struct Class {
    /// As in `partition debug`.
    pub title: String,
    pub name: Name,
    pub place: Place,
    pub access: Access,
    pub grace_time: Option<Setting>,
    /// Whether its policy becomes preemptible.
    pub is_scavenger: bool,
    /// Whether it may preempt a scavenger, and is none itself.
    pub is_preemptor: bool,
    /// A partition's `PriorityTier`.
    pub tier: i64,
    mode: Mode,
    own_mode: Option<Setting>,
    /// The indexes of the classes that may preempt it.
    above: Vec<usize>,
}

impl Class {
    fn new(kind: &str, name: &Name, place: &Place, settings: &Settings, access: Access) -> Self {
        Self {
            title: format!("{kind} {name}"),
            name: name.clone(),
            place: place.clone(),
            access,
            grace_time: settings.get("GraceTime").cloned(),
            is_scavenger: false,
            is_preemptor: false,
            tier: DEFAULT_TIER,
            mode: Mode::Off,
            own_mode: settings.get("PreemptMode").cloned(),
            above: Vec::new(),
        }
    }

    /// Whether its jobs give up their GPUs when they are preempted. A suspended job keeps them.
    fn is_evicted(&self) -> bool {
        !self.above.is_empty() && matches!(self.mode, Mode::Requeue | Mode::Cancel)
    }
}

pub struct Classes {
    /// If they are partitions, each has the index of its [`Partition`].
    pub all: Vec<Class>,
    /// The index of each QOS, or `None` if the classes are partitions.
    qos_indexes: Option<BTreeMap<Name, usize>>,
    cluster_mode: Setting,
}

impl Classes {
    /// `None` if no class preempts another.
    pub fn of(site: &Site, partitions: &[Partition], scene: &Scene) -> anyhow::Result<Option<Self>> {
        let Some(kind) = site.global.get("PreemptType") else { return Ok(None) };
        let Some(cluster_mode) = site.global.get("PreemptMode") else { return Ok(None) };
        let is_by_qos = kind.is("preempt/qos");
        if !is_by_qos && !kind.is("preempt/partition_prio") {
            return Ok(None);
        }
        let mode = Mode::parse(cluster_mode)?;
        if mode == Mode::Off {
            return Ok(None);
        }
        let mut classes = Self { all: Vec::new(), qos_indexes: None, cluster_mode: cluster_mode.clone() };
        if is_by_qos {
            classes.add_qos(site, scene, mode)?;
        } else {
            classes.add_partitions(site, partitions, scene, mode)?;
        }
        classes.choose_roles();
        let preempts = classes.all.iter().any(|class| !class.above.is_empty());
        Ok(preempts.then_some(classes))
    }

    pub fn are_partitions(&self) -> bool {
        self.qos_indexes.is_none()
    }

    /// The class of a QOS, if the classes are QOS.
    pub fn of_qos(&self, name: &Name) -> Option<&Class> {
        self.all.get(*self.qos_indexes.as_ref()?.get(name)?)
    }

    pub fn is_scavenger_qos(&self, name: &Name) -> bool {
        self.of_qos(name).is_some_and(|class| class.is_scavenger)
    }

    fn add_partitions(
        &mut self,
        site: &Site,
        partitions: &[Partition],
        scene: &Scene,
        cluster_mode: Mode,
    ) -> anyhow::Result<()> {
        for partition in partitions {
            let settings = &site.partitions[partition.index].settings;
            let access = scene.access_to_partition(partition, settings, |_| true);
            let mut class = Class::new("partition", &partition.name, &partition.place, settings, access);
            class.mode = class.own_mode.as_ref().map_or(Ok(cluster_mode), Mode::parse)?;
            // `Priority` is the older key, which sets the tier too.
            if let Some(tier) = settings.get("PriorityTier").or(settings.get("Priority")) {
                class.tier = tier.parse(|text| quantity::slurm(text, "", 0))?;
            }
            self.all.push(class);
        }
        let tiers: Vec<_> = self.all.iter().map(|class| class.tier).collect();
        for (class, partition) in self.all.iter_mut().zip(partitions) {
            if class.mode != Mode::Off {
                let higher =
                    (0..tiers.len()).filter(|&other| partitions[other].is_up && tiers[other] > class.tier);
                class.above =
                    higher.filter(|&other| partition.shares_nodes_with(&partitions[other])).collect();
            }
        }
        Ok(())
    }

    fn add_qos(&mut self, site: &Site, scene: &Scene, cluster_mode: Mode) -> anyhow::Result<()> {
        let mut indexes = BTreeMap::new();
        for (name, qos) in &site.qos {
            let mut class = Class::new("QOS", name, &qos.place, &qos.settings, scene.access_to_qos(name));
            // For a QOS, OFF means the cluster's mode.
            let own = class.own_mode.as_ref().map(Mode::parse).transpose()?;
            class.mode = own.filter(|&mode| mode != Mode::Off).unwrap_or(cluster_mode);
            indexes.insert(name.clone(), self.all.len());
            self.all.push(class);
        }
        for (index, qos) in site.qos.values().enumerate() {
            let Some(list) = qos.settings.get("Preempt") else { continue };
            if self.all[index].access.is_nobody() {
                continue;
            }
            for name in edit_list(&BTreeSet::new(), list) {
                if let Some(&victim) = indexes.get(&name).filter(|&&victim| victim != index) {
                    self.all[victim].above.push(index);
                }
            }
        }
        self.qos_indexes = Some(indexes);
        Ok(())
    }

    /// Here there are only two tiers, so a class in the middle is either a scavenger or a preemptor.
    fn choose_roles(&mut self) {
        let evicting = self.above_those(Class::is_evicted);
        for index in 0..self.all.len() {
            let class = &self.all[index];
            let is_owner = evicting.contains(&index) && self.is_for_owners(class);
            self.all[index].is_scavenger = class.is_evicted() && !is_owner;
        }
        for index in self.above_those(|class| class.is_scavenger) {
            self.all[index].is_preemptor = !self.all[index].is_scavenger;
        }
    }

    /// The indexes of the classes that may preempt any class which `counts` accepts.
    fn above_those(&self, counts: impl Fn(&Class) -> bool) -> BTreeSet<usize> {
        self.all.iter().filter(|class| counts(class)).flat_map(|class| &class.above).copied().collect()
    }

    /// Whether it is closed to most, and its own accounts have no higher class to turn to.
    fn is_for_owners(&self, class: &Class) -> bool {
        match &class.access {
            Access::Anyone => false,
            Access::Groups => true,
            Access::Accounts(own) => !class.above.iter().any(|&index| self.all[index].access.is_among(own)),
        }
    }

    pub fn note_differences(&self, notes: &mut Notes) {
        note_options(&self.cluster_mode, notes);
        for class in &self.all {
            if let Some(given) = &class.own_mode {
                note_options(given, notes);
            }
            if !class.above.is_empty() {
                self.note_on_victim(class, notes);
            }
        }
    }

    fn note_on_victim(&self, class: &Class, notes: &mut Notes) {
        let Class { title, place, .. } = class;
        let above = || class.above.iter().map(|&index| &self.all[index]);
        if class.mode == Mode::Suspend {
            notes.left_out(place, format_args!("SUSPEND for {title}: a pod cannot be suspended, and an eviction would lose its work, so its pods run on; to have them evicted, set pods.preemptible"));
            return;
        }
        if !class.is_scavenger {
            let above = listed(above().map(|other| &other.name));
            notes.left_out(place, format_args!("a third tier: {title} is an owner's, so {above} cannot preempt its pods; for urgent work, book a GpuReservation with the flag Preempt"));
            return;
        }
        if class.mode == Mode::Cancel {
            notes.differs(place, "CANCEL evicts a pod as REQUEUE does, so its Job starts again; to end the Job instead, give it a podFailurePolicy that fails it on DisruptionTarget");
        }
        for other in above().filter(|other| other.is_scavenger) {
            notes.left_out(&other.place, format_args!("a third tier: {} is preemptible too, so it has no right to evict the pods of {title}; give those a lower PriorityClass", other.title));
        }
    }
}

fn note_options(mode: &Setting, notes: &mut Notes) {
    if mode.has_item("GANG") {
        notes.left_out(&mode.place, "GANG: pods do not take turns on the same CPUs or GPUs");
    }
    for option in ["WITHIN", "PRIORITY"].into_iter().filter(|option| mode.has_item(option)) {
        notes.left_out(
            &mode.place,
            format_args!(
                "{option}: a job's priority decides no eviction; give pods PriorityClasses for that"
            ),
        );
    }
}
