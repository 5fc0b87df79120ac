//! The form's controls. Each is named after its field, and the script fills them in.

use maud::{Markup, html};

use crate::model::reservation::schedule::REPEATS;
use crate::plugin::ui::app::App;

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const FLAGS: [(&str, &str); 7] = [
    ("Maint", "It is maintenance"),
    ("Preempt", "Evict pods that are in the way"),
    ("IgnoreJobs", "Book busy GPUs, and let their pods run on"),
    ("Magnetic", "Draw in pods that do not name it"),
    ("Flex", "Its pods may run outside it"),
    ("StaticAlloc", "Never change its nodes"),
    ("NoHoldJobsAfter", "Its waiting pods run elsewhere afterwards"),
];

pub fn form(app: &App) -> Markup {
    html! {
        form #form autocomplete="off" novalidate hidden {
            .scrolls {
                (essentials(app))
                details { summary { "Several nodes" } (nodes()) }
                details { summary { "Repeat" } (series()) }
                details { summary { "Name, access and more" } (more()) }
                details.of-reservation { summary { "Terms" } (terms()) }
            }
            footer {
                #verdict role="status" {}
                label #consent-row hidden { input #consent type="checkbox"; " " span #consent-text {} }
                .actions { button #send.primary { "Book" } }
            }
        }
    }
}

fn field(name: &str, label: &str, control: &Markup) -> Markup {
    html! { .field { label for=(name) { (label) } div { (control) } } }
}

fn text(name: &str, label: &str, hint: &str) -> Markup {
    field(name, label, &html! { input id=(name) name=(name) placeholder=(hint); })
}

fn lines(name: &str, label: &str) -> Markup {
    field(
        name,
        label,
        &html! { textarea id=(name) name=(name) rows="2" placeholder="everyone, or one on each line" {} },
    )
}

fn number(name: &str, label: &str, hint: &str) -> Markup {
    field(name, label, &html! { input id=(name) name=(name) type="number" min="1" placeholder=(hint); })
}

fn essentials(app: &App) -> Markup {
    html! {
        .of-new hidden[!app.rights.reserves] {
            (field("kind", "Kind", &html! {
                select #kind name="kind" {
                    option value="booking" { "Booking, charged to " (app.namespace()) }
                    option value="reservation" selected[app.rights.reserves] { "Reservation" }
                }
            }))
        }
        .of-reservation { (field("namespaces", "For namespaces", &html! { input #namespaces name="namespaces" value=(app.namespace()); })) }
        (field("gpus", "GPUs", &html! {
            input #gpus.short name="gpus" type="number" min="1" value="1";
            select #type name="type" aria-label="GPU type" {}
        }))
        (field("start", "Start", &html! {
            input #start type="datetime-local";
            label { input #now type="checkbox"; " Now" }
        }))
        (field("end", "End", &html! {
            input #end type="datetime-local";
            label.of-reservation { input #endless type="checkbox"; " Never" }
        }))
        (field("hours", "Length", &html! {
            label { input #hours.short type="number" min="0" step="any"; " h" }
            label { input #minutes.short type="number" min="0" step="any"; " min" }
        }))
    }
}

fn nodes() -> Markup {
    html! {
        (number("nodeCount", "Nodes", "as few as possible"))
        (field("shape", "The GPUs are", &html! {
            select #shape name="shape" {
                option value="total" { "a total" }
                option value="perNode" { "on each node" }
                option value="wholeNodes" { "all of each node" }
            }
        }))
        (text("topology", "Within one", "rack"))
        (number("segment", "Segment", "nodes that share a rack"))
    }
}

fn series() -> Markup {
    html! {
        (field("repeat", "Repeat", &html! {
            select #repeat name="repeat" { option value="" { "Never" } @for (name, _) in REPEATS { option value=(name) { (name) } } }
        }))
        .of-weekly { (field("days", "On", &html! {
            span #days role="group" { @for day in DAYS { label { input type="checkbox" name="days" value=(day); (day) " " } } }
        })) }
        .of-series {
            (field("repeatUntil", "Last day", &html! { input #repeatUntil name="repeatUntil" type="date"; }))
            (text("skip", "Skip", "2027-04-05, 2027-04-12"))
            (text("timeZone", "Time zone", "this browser’s"))
        }
    }
}

fn more() -> Markup {
    html! {
        .of-new { (text("name", "Name", "chosen for you")) }
        (text("comment", "Comment", ""))
        (text("cpu", "CPUs", "the GPUs’ share"))
        (text("memory", "Memory", "the GPUs’ share, or 64Gi"))
        (text("others", "Other amounts", "tmpx=100Gi"))
        (text("features", "Features", "nvlink"))
        (text("partition", "Partition", ""))
        (lines("users", "Users"))
        (lines("groups", "Groups"))
        (text("podLabels", "Pod labels", "app=train"))
    }
}

fn terms() -> Markup {
    html! {
        (text("nodes", "Named nodes", "gpu[01-08]"))
        (text("nodeLabels", "Node labels", "pool=a"))
        @for (flag, label) in FLAGS { label.flag { input type="checkbox" name="flags" value=(flag); " " (label) } }
        (text("holdBefore", "Hold before", "1d"))
        (text("overrun", "Overrun", "10m"))
        (text("maxStartDelay", "Lend within", "2m"))
        (text("purgeAfterIdle", "End if idle for", "30m"))
    }
}
