//! What the judge says of a reservation or a GpuBooking. The plugin gets it as data, and `kubectl` as words.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use crate::parse::time::{self, Time};
use crate::parse::{Invalid, Name, listed};
use crate::reservation::allowance::Cost;
use crate::reservation::objection::{HAS_PASSED, Objection};
use crate::reservation::unmet::could_start;

pub const STAYS_PENDING: &str = "it will stay Pending: ";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Judgement {
    Fits(Fit),
    Refused(Refusal),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    /// The start of the occurrence that is open or comes next. `None` if the edit ends the reservation.
    pub start: Option<Time>,
    pub end: Option<Time>,
    /// How many occurrences are not over, as far as a budget would count them.
    pub occurrences: usize,
    pub gpus: i64,
    /// The GPUs that a GpuBooking counts for beside its own, since it takes their CPU or memory.
    pub stranded_gpus: i64,
    pub nodes: usize,
    pub costs: Vec<Cost>,
    /// The running pods that it evicts, unless they end first.
    pub victims: Vec<Victim>,
    /// If there are victims, the first later start that has none.
    pub harmless_start: Option<Time>,
    /// The edit makes a GpuBooking the editor's. This is whose it was.
    pub takes_over_from: Option<Name>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Victim {
    pub at: Time,
    /// Both are `None` if whoever asks may not see the pod.
    pub namespace: Option<Name>,
    pub name: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub objection: Objection,
    /// As in [`Fit`].
    pub stranded_gpus: i64,
    /// It is an edit of a reservation that holds capacity.
    pub is_edit: bool,
    pub later: Later,
}

/// What a later start would come to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Later {
    /// The start is not what is wrong, or cannot change.
    NoHelp,
    /// With this start, and nothing else changed, it is accepted.
    Fits(Time),
    /// What is in the way has no end, or ends too far ahead to look.
    Unknown,
    /// The first start without the first objection has this one, which no later start removes.
    Refused(Box<Objection>),
}

impl Judgement {
    /// The warnings with which a GpuBooking is stored, or its refusal.
    pub fn for_booking(&self) -> Result<Vec<String>, Invalid> {
        match self {
            Self::Fits(fit) => Ok(fit.in_words()),
            Self::Refused(refusal) => Err(refusal.as_invalid()),
        }
    }

    /// The same for a GpuReservation. A new one that finds no room is stored all the same, and waits.
    pub fn for_reservation(&self) -> Result<Vec<String>, Invalid> {
        match self {
            Self::Refused(Refusal { objection: Objection::HasPassed, .. }) => Ok(vec![HAS_PASSED.into()]),
            Self::Refused(refusal) if refusal.objection.is_for_lack_of_room() && !refusal.is_edit => {
                Ok(vec![format!("{STAYS_PENDING}{}", refusal.cause())])
            }
            _ => self.for_booking(),
        }
    }
}

impl Fit {
    fn in_words(&self) -> Vec<String> {
        let mut sentences: Vec<_> = self.costs.iter().map(Cost::to_string).collect();
        if self.stranded_gpus > 0 {
            sentences.push(strands(self.stranded_gpus));
        }
        sentences.extend(self.evictions());
        sentences.extend(
            self.takes_over_from.iter().map(|user| format!("this takes the booking over from {user}")),
        );
        sentences.extend(self.warnings.iter().cloned());
        sentences
    }

    /// As `NAMESPACE/NAME`.
    pub fn named_victims(&self) -> Vec<String> {
        let named =
            self.victims.iter().filter_map(|victim| victim.namespace.as_ref().zip(victim.name.as_ref()));
        named.map(|(namespace, name)| format!("{namespace}/{name}")).collect()
    }

    pub fn evictions(&self) -> Option<String> {
        let first = time::show(self.victims.first()?.at);
        let count = self.victims.len();
        let mut sentence =
            format!("it evicts {count} running pod(s), the first at {first}, unless they end before");
        let names = self.named_victims();
        if !names.is_empty() {
            let _ = write!(sentence, ": {}", listed(&names));
        }
        if !names.is_empty() && names.len() < count {
            sentence += ", and others in namespaces that you may not see";
        }
        if let Some(start) = self.harmless_start {
            let _ = write!(sentence, "; a start at {} would evict nobody", time::show(start));
        }
        Some(sentence)
    }
}

impl Refusal {
    /// The objection, and what a later start would come to.
    pub fn cause(&self) -> String {
        let mut cause = self.objection.to_string();
        if self.stranded_gpus > 0 {
            let _ = write!(cause, "; {}", strands(self.stranded_gpus));
        }
        match &self.later {
            Later::NoHelp => {}
            Later::Fits(start) => cause += &could_start(Some(*start)),
            Later::Unknown => cause += &could_start(None),
            Later::Refused(objection) => {
                let _ = write!(cause, "; a later start would not help, since {objection}");
            }
        }
        cause
    }

    fn as_invalid(&self) -> Invalid {
        let cause = self.cause();
        match &self.objection {
            Objection::Invalid { field, .. } => Invalid::new(field, cause),
            Objection::TooManyBookings => Invalid::new("metadata.namespace", cause),
            objection if !objection.is_for_lack_of_room() => Invalid::new("spec", cause),
            _ if self.is_edit => Invalid::new(
                "spec",
                format!("the edit cannot be met, and the booking stays as it is: {cause}"),
            ),
            _ => Invalid::new("spec", format!("it cannot be booked: {cause}")),
        }
    }
}

impl From<Invalid> for Judgement {
    fn from(invalid: Invalid) -> Self {
        Self::Refused(Refusal {
            objection: invalid.into(),
            stranded_gpus: 0,
            is_edit: false,
            later: Later::NoHelp,
        })
    }
}

fn strands(gpus: i64) -> String {
    format!("it takes the CPU or memory of {gpus} GPU(s) that it does not hold, and counts for those too")
}
