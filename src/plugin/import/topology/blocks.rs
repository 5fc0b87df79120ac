//! Reads the blocks of `topology/block`.
//!
//! Each `BlockName` line is a *base block*. Each larger size in `BlockSizes` is a level, whose domains are runs of
//! consecutive base blocks.

use super::rack::{self, Rack};
use crate::api::keys;
use crate::api::policy::MAX_LEVELS;
use crate::parse::{Name, Parsed, quoted};
use crate::plugin::import::notes::Notes;
use crate::plugin::import::setting::Setting;
use crate::plugin::import::site::Site;

/// The lengths of the runs that Slurm makes if there is no `BlockSizes`.
const DEFAULT_RUN_LENGTHS: [usize; 5] = [1, 2, 4, 8, 16];

pub fn racks(site: &mut Site, notes: &mut Notes) -> anyhow::Result<Vec<Rack>> {
    rack::check_names(&site.blocks, "block")?;
    let Some(first) = site.blocks.first() else { return Ok(Vec::new()) };
    notes.differs(
        &first.place,
        format_args!(
            "each BlockName is a rack, and a gang takes several if none has room, unless it has {}: rack",
            keys::TOPOLOGY
        ),
    );
    let block_count = site.blocks.len();
    let run_lengths = run_lengths(site.global.take("BlockSizes"), block_count, notes)?;
    let mut racks = Vec::new();
    for (position, line) in site.blocks.iter_mut().enumerate() {
        let mut domains = vec![line.name.clone()];
        domains.extend(run_lengths[1..].iter().map(|&length| name_of_run(position, length, block_count)));
        let nodes = rack::take_nodes(line, &site.name_count, notes)?;
        if nodes.is_empty() {
            notes.left_out(&line.place, "BlockName: the block has no Nodes");
        }
        racks.push(Rack { place: line.place.clone(), nodes, domains });
    }
    Ok(racks)
}

/// How many base blocks a domain has at each level, beginning with 1. As in Slurm, the last level is the first at which
/// one domain has all blocks.
fn run_lengths(sizes: Option<Setting>, block_count: usize, notes: &mut Notes) -> anyhow::Result<Vec<usize>> {
    let mut lengths = match &sizes {
        Some(given) => given.parse(parse_sizes)?,
        None => DEFAULT_RUN_LENGTHS.into(),
    };
    if let Some(last) = lengths.iter().position(|&length| length >= block_count) {
        lengths.truncate(last + 1);
    }
    if let Some(given) = &sizes
        && lengths.len() > MAX_LEVELS
    {
        notes.dropped(given, format_args!("only the lowest {MAX_LEVELS} levels are kept"));
        lengths.truncate(MAX_LEVELS);
    }
    Ok(lengths)
}

/// Reads sizes in nodes, such as `18,72`, and returns them as multiples of the first.
fn parse_sizes(text: &str) -> Parsed<Vec<usize>> {
    let mut sizes = Vec::<usize>::new();
    for item in text.split(',').filter(|item| !item.is_empty()) {
        let size = item.trim().parse().ok().filter(|&size| size > 0);
        sizes.push(size.ok_or_else(|| format!("{} is not a count above 0", quoted(item)))?);
    }
    let &base = sizes.first().ok_or("it has no size")?;
    let mut lengths = Vec::new();
    for size in sizes {
        if !size.is_multiple_of(base) || !(size / base).is_power_of_two() {
            return Err(format!("{size} is not the first size, {base}, times a power of two"));
        }
        lengths.push(size / base);
    }
    lengths.sort_unstable();
    lengths.dedup();
    Ok(lengths)
}

/// Names the run that has the base block at this position: `blocks-5-8` is the fifth to the eighth in the file.
fn name_of_run(position: usize, length: usize, block_count: usize) -> Name {
    let start = position / length * length;
    let end = block_count.min(start + length);
    format!("blocks-{}-{end}", start + 1).into()
}
