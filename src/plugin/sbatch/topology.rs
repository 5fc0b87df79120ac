//! Turns `--switches` and `--segment` into the keys that keep a gang's nodes close together.
//!
//! Slurm's leaf switches and base blocks both stand for the domains of the cluster's narrowest level.

use anyhow::anyhow;

use super::options::{Given, Level, Options};
use super::shape::count;
use crate::model::cluster::Cluster;
use crate::parse::time::{MINUTE, NEVER, Seconds};
use crate::parse::{Name, Parsed, duration};

/// The default of Slurm's `max_switch_wait`.
const DEFAULT_WAIT: Seconds = 5 * MINUTE;
const WAIT_VARIABLE: &str = "SBATCH_WAIT4SWITCH";
/// The narrowest level of the well-known labels, and of what `import` writes.
const USUAL_LEVEL: &str = "rack";

/// The values of `gres.dev/topology` and `gres.dev/segment`.
#[derive(Default)]
pub struct Keys {
    pub topology: Option<String>,
    pub segment: Option<i64>,
}

/// Whether the options need the cluster's levels.
pub fn is_asked_for(options: &Options) -> bool {
    options.has("switches") || options.has("segment")
}

/// The keys for a job of so many nodes.
pub fn keys(
    options: &Options,
    variable: &dyn Fn(&str) -> Option<String>,
    cluster: Option<&Cluster>,
    nodes: i64,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Keys> {
    let switches = options.get("switches").map(|given| Switches::parse(given, variable)).transpose()?;
    // A job cannot be on more switches than it has nodes.
    let switches = switches.filter(|switches| switches.count < nodes);
    let segment = options.parse("segment", |text| segment_size(text, nodes))?.flatten();
    if let Some((size, given)) = segment.zip(options.get("segment")) {
        if let Some(switches) = switches.filter(|switches| switches.count < nodes / size) {
            warnings.push(switches.given.say("it is ignored, since the job has more segments than that"));
        }
        return Ok(keys_of_segment(given, size, cluster, warnings));
    }
    let Some(switches) = switches else { return Ok(Keys::default()) };
    match switches.keys(options, cluster, nodes, warnings) {
        Ok(keys) => Ok(keys),
        Err(cause) => {
            warnings.push(switches.given.say(format_args!("it is ignored; {cause}")));
            Ok(Keys::default())
        }
    }
}

/// `None` if the job needs no segments. As in Slurm, 0 asks for none, and a job may be smaller than one segment.
fn segment_size(text: &str, nodes: i64) -> Parsed<Option<i64>> {
    if text == "0" {
        return Ok(None);
    }
    let size = count(text)?.min(nodes);
    if nodes % size != 0 {
        return Err(format!("{size} does not divide the job's {nodes} nodes"));
    }
    Ok(if nodes == 1 { None } else { Some(size) })
}

/// A segment needs `gres.dev/topology` only if no node has the last of the levels, as in a cloud with only zones.
fn keys_of_segment(given: &Given, size: i64, cluster: Option<&Cluster>, warnings: &mut Vec<String>) -> Keys {
    let Some(cluster) = cluster else { return Keys { topology: None, segment: Some(size) } };
    match narrowest_level(cluster) {
        Ok(level) => {
            let is_last = cluster.levels().all().last().is_some_and(|last| last.name == level);
            Keys { topology: if is_last { None } else { Some(level.into()) }, segment: Some(size) }
        }
        Err(cause) => {
            warnings.push(given.say(format_args!("it is ignored; {cause}")));
            Keys::default()
        }
    }
}

fn narrowest_level(cluster: &Cluster) -> Parsed<Name> {
    let depth = cluster.find_level(None)?;
    Ok(cluster.levels().all()[depth].name.clone())
}

/// `--switches=COUNT[@WAIT]`.
struct Switches<'a> {
    given: &'a Given,
    count: i64,
    wait: Seconds,
}

impl<'a> Switches<'a> {
    fn parse(given: &'a Given, variable: &dyn Fn(&str) -> Option<String>) -> anyhow::Result<Self> {
        let (number, own_wait) = match given.value.split_once('@') {
            Some((number, wait)) => (number, Some(wait)),
            None => (given.value.as_str(), None),
        };
        // Like any variable, it overrides the script and yields to the command line.
        let is_typed = own_wait.is_some() && given.level == Level::CommandLine;
        let wait = match (variable(WAIT_VARIABLE), own_wait) {
            (Some(text), _) if !is_typed && !text.trim().is_empty() => {
                duration::parse(&text).map_err(|cause| anyhow!("{WAIT_VARIABLE}: {cause}"))?
            }
            (_, Some(text)) => duration::parse(text).map_err(|cause| given.error(cause))?,
            (_, None) => DEFAULT_WAIT,
        };
        Ok(Self { given, count: count(number.trim()).map_err(|cause| given.error(cause))?, wait })
    }

    /// No key counts domains, but a job of `count` equal segments is in `count` domains at most. The error says why
    /// the option cannot be honoured.
    fn keys(
        &self,
        options: &Options,
        cluster: Option<&Cluster>,
        nodes: i64,
        warnings: &mut Vec<String>,
    ) -> Parsed<Keys> {
        let Self { given, count, wait } = *self;
        let level = self.level(options, cluster, warnings)?;
        if nodes % count != 0 {
            return Err(format!(
                "{count} does not divide the job's {nodes} nodes, so it takes the fewest domains that are free, and \
                 does not wait for fewer"
            ));
        }
        let topology =
            if wait == NEVER { level.to_string() } else { format!("{level}@{}", duration::show(wait)) };
        if count == 1 {
            return Ok(Keys { topology: Some(topology), segment: None });
        }
        let size = nodes / count;
        warnings.push(given.say(format_args!(
            "the job waits for {count} groups of {size} nodes, each in one {level}; Slurm would take uneven groups too"
        )));
        Ok(Keys { topology: Some(topology), segment: Some(size) })
    }

    /// The name of the narrowest level. Only a dry run may guess it, since a wrong name gets the job refused.
    fn level(
        &self,
        options: &Options,
        cluster: Option<&Cluster>,
        warnings: &mut Vec<String>,
    ) -> Parsed<Name> {
        if let Some(cluster) = cluster {
            return narrowest_level(cluster);
        }
        if options.text("dry-run").is_none_or(|mode| mode == "server") {
            return Err("you need the view role to find the cluster's levels".into());
        }
        warnings.push(
            self.given.say(format_args!("with no cluster to ask, the level is taken to be {USUAL_LEVEL}")),
        );
        Ok(USUAL_LEVEL.into())
    }
}
