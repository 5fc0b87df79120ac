//! `import`: turns Slurm's configuration into manifests.
//!
//! [`read`] gathers the settings of all files into a [`site::Site`]. Each later step takes out the settings that it
//! carries over, and whatever is left goes into the [`notes`], so nothing can be dropped in silence.

mod account_limits;
mod accounting;
mod accounts;
mod leftovers;
mod limits;
mod manifests;
mod nodes;
mod notes;
mod partitions;
mod preemption;
mod qos;
mod read;
mod reservations;
mod setting;
mod shares;
mod site;
mod topology;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;

use self::accounting::Accounting;
use self::accounts::Tree;
use self::manifests::Manifests;
use self::preemption::scene::Scene;
use self::qos::grants::Grants;
pub use self::read::files::MAX_BYTES;
use super::output::console::print_stderr;
use crate::parse::time::Time;
use crate::runtime::clock::now;

pub struct Imported {
    pub yaml: String,
    pub notes: Vec<String>,
}

pub fn run(paths: &[PathBuf]) -> anyhow::Result<String> {
    let Imported { yaml, notes } = convert(paths, &read_file, &TimeZone::system(), now())?;
    for note in notes {
        print_stderr(&note);
    }
    Ok(yaml)
}

/// Reads a file, or for `-` the standard input. It stops one byte past [`MAX_BYTES`], which is enough to tell that
/// the file is too large.
fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let limit = MAX_BYTES as u64 + 1;
    let mut bytes = Vec::new();
    if path == "-" {
        io::stdin().take(limit).read_to_end(&mut bytes)?;
    } else {
        std::fs::File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// `zone` is the time zone in which scontrol printed its times.
pub fn convert(
    paths: &[PathBuf],
    read: &read::files::Reader,
    zone: &TimeZone,
    now: Time,
) -> anyhow::Result<Imported> {
    let mut out = Manifests::new(now);
    let mut site = read::site(paths, read, &mut out.notes)?;
    let tree = Tree::of(&mut site, &mut out)?;
    let gres = nodes::carry(&mut site, &mut out)?;
    topology::carry(&mut site, &mut out)?;
    let accounting = Accounting::of(&mut site, gres.names, &mut out.notes)?;
    let mut grants = Grants::of(&mut site, &tree, &mut out.notes);
    let mut partitions = partitions::read(&mut site, &tree, &accounting, &mut out)?;
    let partitions_by_qos = partitions::by_qos(&partitions);
    qos::add_implied(&mut site, &mut grants, &partitions_by_qos, &mut out.notes);
    let scene = Scene::new(&tree, &grants, &gres.gpus_by_node);
    let rules_by_qos = preemption::carry(&mut site, &mut partitions, &scene, &mut out)?;
    partitions::write(&partitions, &mut out)?;
    qos::carry(&mut site, &tree, &grants, &partitions_by_qos, &rules_by_qos, &accounting, &mut out)?;
    account_limits::carry(&mut site, &tree, &accounting, &mut out)?;
    shares::carry(&mut site, &tree, &accounting, &mut out)?;
    reservations::carry(&mut site, &tree, zone, &mut out)?;
    leftovers::note_all(site, &mut out.notes);
    Ok(Imported { yaml: out.yaml, notes: out.notes.lines() })
}
