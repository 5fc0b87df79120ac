//! `import`: turns Slurm's configuration into manifests.
//!
//! [`read`] gathers the settings of all files into a [`site::Site`]. Each later step takes out those that it carries over,
//! and whatever is left goes into the [`notes`], so nothing can be dropped in silence.

mod accounts;
mod limits;
mod manifests;
mod nodes;
mod notes;
mod partitions;
mod qos;
mod read;
mod reasons;
mod reservations;
mod shares;
mod site;

use std::io::Read;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;

use self::accounts::Tree;
use self::limits::Accounting;
use self::manifests::Manifests;
pub use self::nodes::label_word;
pub use self::read::files::MAX_BYTES;
use super::output::console::print_stderr;
use crate::parse::time::Time;
use crate::runtime::clock::now;

pub struct Imported {
    pub yaml: String,
    pub notes: Vec<String>,
}

pub fn run(paths: &[PathBuf]) -> anyhow::Result<String> {
    let read = |path: &Path| {
        let (mut bytes, most) = (Vec::new(), MAX_BYTES as u64 + 1);
        match path == "-" {
            true => std::io::stdin().take(most).read_to_end(&mut bytes),
            false => std::fs::File::open(path)?.take(most).read_to_end(&mut bytes),
        }?;
        Ok(bytes)
    };
    let Imported { yaml, notes } = convert(paths, &read, &TimeZone::system(), now())?;
    notes.iter().for_each(|note| print_stderr(note));
    Ok(yaml)
}

/// `zone` is that of the times which scontrol printed.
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
    let accounting = Accounting::of(&mut site, gres, &mut out.notes)?;
    let grants = qos::Grants::of(&mut site, &tree, &mut out.notes);
    let partitions_of_qos = partitions::carry(&mut site, &tree, &accounting, &mut out)?;
    qos::carry(&mut site, &tree, grants, &partitions_of_qos, &accounting, &mut out)?;
    accounts::carry_limits(&mut site, &tree, &accounting, &mut out)?;
    shares::carry(&mut site, &tree, &accounting, &mut out)?;
    reservations::carry(&mut site, &tree, zone, &mut out)?;
    reasons::list_the_rest(site, &mut out.notes);
    Ok(Imported { yaml: out.yaml, notes: out.notes.lines() })
}
