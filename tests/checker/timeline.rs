//! The history by object, for the rules that look back and ahead.

use std::collections::BTreeMap;

use super::Tolerances;
use super::history::{Booking, Change, Node, Pod, Record};

/// Holders renew their Leases every 2 s.
const SILENCE: f64 = 4.5;
/// A new leader that finds the Lease flagged holds back for 35 s.
pub const HANDOVER: f64 = 36.0;

/// From a leader's last word until the next word on its Lease, where it lapsed or changed hands.
pub struct Gap {
    pub from: f64,
    pub until: f64,
    /// Otherwise it is our scheduler's.
    is_operators: bool,
    /// For how long after it the new leader may keep off contested nodes.
    pub handover: f64,
}

impl Gap {
    pub fn is_near(&self, at: f64, before: f64, after: f64) -> bool {
        (self.from - before..self.until + after).contains(&at)
    }
}

/// How an object was from one time until another.
pub struct Spell<'a, T> {
    pub from: f64,
    pub until: f64,
    pub was: &'a T,
}

pub type Spells<'a, T> = BTreeMap<&'a str, Vec<Spell<'a, T>>>;

pub struct Timeline<'a> {
    pub tolerances: Tolerances,
    /// When each pod was given a reason for waiting.
    pub told: BTreeMap<&'a str, Vec<f64>>,
    pub pods: Spells<'a, Pod>,
    pub nodes: Spells<'a, Node>,
    pub bookings: Spells<'a, Booking>,
    pub gaps: Vec<Gap>,
    /// The time of the last change.
    pub end: f64,
}

impl<'a> Timeline<'a> {
    pub fn of(changes: &'a [Change], tolerances: Tolerances) -> Self {
        let mut timeline = Self {
            tolerances,
            told: BTreeMap::new(),
            pods: Spells::new(),
            nodes: Spells::new(),
            bookings: Spells::new(),
            gaps: Vec::new(),
            end: changes.last().map_or(0.0, |last| last.at),
        };
        let mut leases = BTreeMap::new();
        for change @ Change { name, at, .. } in changes {
            match &change.record {
                Record::Pod(pod) => extend(&mut timeline.pods, change, &**pod),
                Record::Node(node) => extend(&mut timeline.nodes, change, node),
                Record::Booking(booking) => extend(&mut timeline.bookings, change, booking),
                Record::Lease(term) => {
                    let last = leases.insert(name, (term, *at));
                    if let Some((_, from)) = last.filter(|(old, from)| *old != term || at - from > SILENCE) {
                        timeline.gaps.push(Gap {
                            from,
                            until: *at,
                            is_operators: name == "gres-operator",
                            handover: HANDOVER,
                        });
                    }
                }
                Record::Handover { is_flagged } => {
                    let handover = if *is_flagged { HANDOVER } else { 1.0 };
                    timeline.gaps.push(Gap { from: *at, until: *at, is_operators: true, handover });
                }
                Record::Told(_) => timeline.told.entry(name).or_default().push(*at),
                _ => {}
            }
        }
        timeline
    }

    /// The gaps in the operator's Lease after which the ledger may know little of a time.
    pub fn forgetful(&self, at: f64) -> impl Iterator<Item = &Gap> {
        self.gaps.iter().filter(move |gap| gap.is_operators && gap.is_near(at, 10.0, 5.0))
    }
}

fn extend<'a, T>(spells: &mut Spells<'a, T>, change: &'a Change, was: &'a T) {
    let spells = spells.entry(&change.name).or_default();
    if let Some(last) = spells.last_mut() {
        last.until = change.at;
    }
    spells.push(Spell { from: change.at, until: if change.is_gone { change.at } else { f64::MAX }, was });
}

/// The ways in which an object was at some time between two others.
pub fn between<'a, T>(spells: &[Spell<'a, T>], from: f64, until: f64) -> impl Iterator<Item = &'a T> + Clone {
    spells.iter().filter(move |spell| spell.from <= until && from <= spell.until).map(|spell| spell.was)
}
