//! `timeline`: the pods and reservations that take up the GPUs of each node, domain or type, from now on.

mod axis;
mod bar;
mod blocks;
mod lanes;
mod page;
mod shares;
mod steps;
mod text;
pub(crate) mod track;

use anyhow::Context;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

pub use self::axis::Axis;
pub use self::lanes::{By, NamedLane, Timeline};
use super::connection::Target;
use super::connection::snapshot::snapshot;
use super::domains;
use super::output::{self, Format};
use crate::model::cluster::Cluster;
use crate::parse::time::{self, DAY, MINUTE, Seconds};

/// With more GPU nodes than this, the default is a lane for each GPU type.
const MAX_NODES_SHOWN_BY_DEFAULT: usize = 20;

pub async fn run(target: &Target, by: Option<&str>, span: Seconds, format: Format) -> anyhow::Result<String> {
    anyhow::ensure!((MINUTE..=366 * DAY).contains(&span), "--for must be from a minute to a year");
    let snapshot = snapshot(&target.connect().await?).await?;
    let axis = Axis { from: snapshot.now, until: snapshot.now + span, zone: TimeZone::system() };
    let by = by.map(|word| parse_by(&snapshot.cluster, word)).transpose()?;
    let timeline = match by {
        Some(By::Domain { depth }) => Timeline::with_domains(&snapshot, axis, Some(depth)),
        _ => Timeline::of(&snapshot, axis),
    };
    let default_by = if timeline.node_count <= MAX_NODES_SHOWN_BY_DEFAULT { By::Node } else { By::Type };
    let shown = by.unwrap_or(default_by);
    match format {
        Format::Html => Ok(page::render(&timeline, by).into()),
        Format::Text | Format::Wide => Ok(text::render(&timeline, shown)),
        _ => {
            let lanes: Vec<_> = timeline.lanes(shown).iter().map(lane_as_json).collect();
            output::document(&json!({"lanes": lanes}), format, String::new)
        }
    }
}

/// Any word but `node` and `type` names a level.
fn parse_by(cluster: &Cluster, word: &str) -> anyhow::Result<By> {
    match word.trim().to_ascii_lowercase().as_str() {
        "node" => Ok(By::Node),
        "type" => Ok(By::Type),
        _ => Ok(By::Domain {
            depth: domains::depth_of(cluster, word).context("--by is node, type or a level")?,
        }),
    }
}

fn lane_as_json(NamedLane { name, lane }: &NamedLane) -> Value {
    let mut bars = Vec::new();
    for (bar, gpus) in &lane.bars {
        bars.push(json!({
            "kind": bar.kind,
            "reservation": bar.reservation,
            "start": time::timestamp(bar.start),
            "end": time::timestamp(bar.end),
            "gpus": gpus,
        }));
    }
    json!({"name": name, "gpuType": lane.gpu_type, "gpus": lane.gpus, "bars": bars})
}
