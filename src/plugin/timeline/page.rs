//! Draws the timeline as a page with no script and nothing to fetch.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::lanes::{By, NamedLane, Timeline};
use super::track::{self, Reader};
use crate::parse::duration;
use crate::plugin::output::times::in_zone;

const STYLE: &str = include_str!("page.css");
const TICKS: i64 = 16;

/// The whole page. If `by` is `None`, it has a section by type and one by node.
pub(super) fn render(timeline: &Timeline, by: Option<By>) -> Markup {
    let axis = &timeline.axis;
    let sections = by.map_or(vec![By::Type, By::Node], |by| vec![by]);
    html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width";
            title { "GPU timeline" }
            style { (PreEscaped(track::STYLE)) (PreEscaped(STYLE)) }
            h1 { "GPU timeline" }
            p.muted {
                (timeline.node_count) " GPU nodes, for " (duration::show(axis.span())) " from "
                (in_zone(axis.from, &axis.zone, "%a %d %b %Y, %H:%M %Z"))
            }
            (track::legend(Reader::Anyone))
            @for section in sections { (lanes(timeline, section)) }
        }
    }
}

fn title_of(timeline: &Timeline, section: By) -> String {
    match section {
        By::Type => "By GPU type".into(),
        By::Node => "By node".into(),
        By::Domain { .. } => format!("By {}", timeline.level),
    }
}

/// The ticks, and a lane for each type, each domain or each group of nodes.
fn lanes(timeline: &Timeline, by: By) -> Markup {
    let axis = &timeline.axis;
    let (columns, labels): (Vec<_>, Vec<_>) = axis.columns(axis.step_for(TICKS)).into_iter().unzip();
    let class = match by {
        By::Type => "types",
        By::Node => "nodes",
        By::Domain { .. } => "domains",
    };
    html! {
        section class=(class) {
            header {
                h2 { (title_of(timeline, by)) }
                .ticks {
                    @for (column, label) in columns.iter().zip(labels) {
                        span style=(axis.style(column.clone())) { (label) }
                    }
                }
            }
            @for NamedLane { name, lane } in timeline.lanes(by) {
                .lane {
                    p title=(name) {
                        b { (name) }
                        small { (lane.gpus) @if by == By::Type { " GPUs" } @else { " × " (lane.gpu_type) } }
                    }
                    (track::track(timeline, lane, &columns, Reader::Anyone))
                    @if by != By::Node {
                        small.caption { "free throughout" }
                        (track::free_gpus(timeline, lane, &columns))
                    }
                }
            }
        }
    }
}
