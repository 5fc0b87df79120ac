//! The judge's verdict as the page shows it.

use kube::ResourceExt;
use maud::{Markup, html};
use serde::Serialize;

use super::refusal;
use crate::api::GpuReservation;
use crate::api::objects::second;
use crate::api::reservation::Phase;
use crate::model::reservation::Flag;
use crate::parse::listed;
use crate::parse::time::{NEVER, Time};
use crate::plugin::ui::words::{Clock, annotation, count, hours, occurrences};
use crate::reservation::allowance::Cost;
use crate::validation::reservation::judgement::{Fit, Judgement, Later, Refusal};

pub struct Asker {
    pub clock: Clock,
    pub is_edit: bool,
}

#[derive(Default, Serialize)]
pub struct Answer {
    outcome: Outcome,
    /// A few words, to stand beside the pointer.
    brief: String,
    html: String,
    /// The name of the control that is at fault.
    control: Option<&'static str>,
    /// What the user must agree to before it is stored, such as an eviction.
    consent: Option<String>,
}

#[derive(Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome {
    Fits,
    /// It fits, but only with the user's consent.
    Harms,
    #[default]
    Refused,
    Stored,
}

impl Answer {
    pub fn of(judgement: &Judgement, asker: &Asker) -> Self {
        match judgement {
            Judgement::Fits(fit) => Self::fitting(fit, asker),
            Judgement::Refused(refusal) => Self::refusing(refusal, &asker.clock),
        }
    }

    /// Whether it fits, and the user has agreed to just what it would do now.
    pub fn may_be_stored_with(&self, consent: &str) -> bool {
        self.outcome != Outcome::Refused && self.consent.as_deref().is_none_or(|needed| needed == consent)
    }

    fn fitting(fit: &Fit, Asker { clock, is_edit }: &Asker) -> Self {
        let evicts =
            (!fit.victims.is_empty()).then(|| format!("evict {}", count(fit.victims.len(), "running pod")));
        let takes_over =
            fit.takes_over_from.as_ref().map(|user| format!("take the booking over from {user}"));
        let ends = fit.start.is_none().then(|| "end it now".to_owned());
        let harms: Vec<_> = [evicts, takes_over, ends].into_iter().flatten().collect();
        // The consent names the victims, so that it does not hold for others who have come in their place.
        let whom = if fit.victims.is_empty() { String::new() } else { format!(" ({})", victim_names(fit)) };
        let consent = (!harms.is_empty()).then(|| format!("Yes, {}{whom}", harms.join(" and ")));
        let brief =
            if harms.is_empty() { "It fits".into() } else { format!("This would {}", harms.join(" and ")) };
        let html = html! {
            p.fits[harms.is_empty()].warning[!harms.is_empty()] { (brief) "." }
            @if let Some((start, end)) = fit.start.zip(fit.end) {
                p { (count(fit.gpus, "GPU")) " on " (count(fit.nodes, "node")) ", " (clock.stretch(start, end)) "." }
            }
            @if fit.occurrences > 1 {
                @if *is_edit { p.warning { "This changes the whole series, which then has " (occurrences(fit.occurrences)) "." } }
                @else { p { "It is a series, with " (occurrences(fit.occurrences)) "." } }
            }
            (victims(fit, clock))
            @if fit.takes_over_from.is_some() { p { "It will count against your allowance." } }
            @if fit.stranded_gpus > 0 { p { (strands(fit.stranded_gpus)) } }
            @for cost in &fit.costs { p { (if *is_edit { change_of(cost) } else { price_of(cost) }) } }
            @for warning in &fit.warnings { p.muted { (clock.localize(warning)) } }
            @if let Some(start) = fit.harmless_start { (offer(start, ", which evicts nobody", clock)) }
        };
        let outcome = if harms.is_empty() { Outcome::Fits } else { Outcome::Harms };
        Self { outcome, brief, html: html.into(), control: None, consent }
    }

    fn refusing(refused: &Refusal, clock: &Clock) -> Self {
        let brief = refusal::sentence(&refused.objection, clock);
        let html = html! {
            p.fault { (brief) }
            @if refused.stranded_gpus > 0 { p { (strands(refused.stranded_gpus)) } }
            @match &refused.later {
                Later::NoHelp => {},
                Later::Fits(start) => (offer(*start, "", clock)),
                Later::Unknown => p { "No later start can be promised, as what is in the way has no known end." },
                Later::Refused(objection) => p { "A later start would not help. " (refusal::sentence(objection, clock)) },
            }
        };
        Self { brief, html: html.into(), control: refusal::control(&refused.objection), ..Self::default() }
    }

    pub fn outdated(brief: String) -> Self {
        let html = html! { p.fault { (brief) } p { "Your changes are not saved." } };
        Self { brief, html: html.into(), ..Self::default() }
    }

    pub fn name_is_taken(other: &GpuReservation) -> Self {
        let is_over = other.status.as_ref().is_some_and(|status| status.phase == Some(Phase::Completed));
        let brief = format!(
            "There is {} booking named {} already.",
            if is_over { "a finished" } else { "a" },
            other.name_any()
        );
        let html = html! {
            p.fault { (brief) }
            p { "Choose another name, or " button #other type="button" data-open=(other.key()) { "look at it" } }
        };
        Self { brief, html: html.into(), control: Some("name"), ..Self::default() }
    }

    pub fn stored(object: &GpuReservation, Asker { clock, is_edit }: &Asker) -> Self {
        let name = object.name_any();
        let status = object.status.clone().unwrap_or_default();
        let is_maintenance = object.spec.flags.iter().any(|flag| Flag::parse(flag) == Ok(Flag::Maint));
        let brief = format!("{name} is {}", if *is_edit { "changed" } else { "booked" });
        let html = html! {
            p.fits { (brief) "." }
            @if let Some(start) = second(&status.start_time) { p { (clock.stretch(start, second(&status.end_time).unwrap_or(NEVER))) "." } }
            @if !is_edit && !is_maintenance { p { "Annotate your pods with " (annotation(&name)) } }
        };
        Self { outcome: Outcome::Stored, brief, html: html.into(), ..Self::default() }
    }
}

fn victims(fit: &Fit, clock: &Clock) -> Markup {
    let Some(first) = fit.victims.first() else { return html! {} };
    let when = if first.at <= clock.now {
        "at once".into()
    } else {
        format!("from {} on, if still running", clock.time(first.at))
    };
    html! { p { "Evicted " (when) ": " (victim_names(fit)) "." } }
}

fn victim_names(fit: &Fit) -> String {
    let mut names = fit.named_victims();
    let hidden = fit.victims.len() - names.len();
    if hidden > 0 {
        names.push(format!("{} of other teams", count(hidden, "pod")));
    }
    listed(names)
}

fn strands(gpus: i64) -> String {
    format!("Its CPUs or memory leave {} unusable, which count as booked too.", count(gpus, "more GPU"))
}

fn price_of(Cost { policy, tres, amount, left, .. }: &Cost) -> String {
    format!("It costs {}, which leaves {} in {policy}.", hours(tres, *amount), hours(tres, *left))
}

fn change_of(Cost { policy, tres, amount, before, left }: &Cost) -> String {
    let difference = hours(tres, (amount - before).abs());
    let change = match amount.total_cmp(before) {
        std::cmp::Ordering::Greater => format!("It costs {difference} more"),
        std::cmp::Ordering::Less => format!("It gives back {difference}"),
        std::cmp::Ordering::Equal => "It costs the same".into(),
    };
    format!("{change}, which leaves {} in {policy}.", hours(tres, *left))
}

fn offer(start: Time, remark: &str, clock: &Clock) -> Markup {
    html! { p { button #offer type="button" value=(start) { "Start " (clock.time(start)) " instead" (remark) } } }
}
