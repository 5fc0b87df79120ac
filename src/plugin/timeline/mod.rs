//! `timeline`: the pods and reservations that take up each node's or each type's GPUs, from now on.

mod axis;
mod blocks;
mod lanes;
pub(crate) mod page;
mod steps;
mod text;

use jiff::tz::TimeZone;
use serde_json::{Value, json};

pub use self::axis::Axis;
use self::lanes::NamedLane;
pub use self::lanes::{By, Timeline};
use super::connection::Target;
use super::connection::snapshot::snapshot;
use super::output::{self, Format};
use crate::parse::time::{self, DAY, MINUTE, Seconds};

/// With more GPU nodes than this, the default is a lane for each GPU type.
const MAX_NODES_SHOWN_BY_DEFAULT: usize = 20;

pub async fn run(target: &Target, by: Option<By>, span: Seconds, format: Format) -> anyhow::Result<String> {
    anyhow::ensure!((MINUTE..=366 * DAY).contains(&span), "--for must be from a minute to a year");
    let snapshot = snapshot(&target.connect().await?).await?;
    let axis = Axis { from: snapshot.now, until: snapshot.now + span, zone: TimeZone::system() };
    let timeline = Timeline::of(&snapshot, axis);
    let default_by = if timeline.node_count <= MAX_NODES_SHOWN_BY_DEFAULT { By::Node } else { By::Type };
    let lanes = timeline.lanes(by.unwrap_or(default_by));
    match format {
        Format::Html => Ok(page::render(&timeline, by).into()),
        Format::Text | Format::Wide => Ok(text::render(&timeline, lanes)),
        _ => {
            let lanes: Vec<_> = lanes.iter().map(lane_as_json).collect();
            output::document(&json!({"lanes": lanes}), format, String::new)
        }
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
