//! Reads scontrol's `Key=value` words.

mod abbreviation;
mod apply;
mod flags;

use anyhow::{anyhow, bail};

use self::abbreviation::Vocabulary;
use crate::api::booking;
use crate::parse::{At, Parsed, as_object_name, is_object_name, namespace_name, quoted};

/// The annotation that holds Slurm's `Comment`.
pub const COMMENT: &str = "kubernetes.io/description";

const SLURM_KEYS: &[&str] = &[
    "ReservationName",
    "StartTime",
    "EndTime",
    "Duration",
    "TRES",
    "TRESPerNode",
    "Nodes",
    "NodeCnt",
    "CoreCnt",
    "Features",
    "PartitionName",
    "Accounts",
    "Users",
    "Groups",
    "Flags",
    "MaxStartDelay",
    "Comment",
];
/// An abbreviation stands for one of these keys only if it fits none of [`SLURM_KEYS`].
const EXTRA_KEYS: &[&str] =
    &["Skip", "HoldBefore", "Overrun", "TimeZone", "Days", "RepeatUntil", "Topology", "Segment"];
/// Each alias, and the key that it stands for.
const ALIASES: [(&str, &str); 5] = [
    ("Name", "ReservationName"),
    ("NodeCount", "NodeCnt"),
    ("CoreCount", "CoreCnt"),
    ("CPUCnt", "CoreCnt"),
    ("Namespaces", "Accounts"),
];
const UNSUPPORTED_KEYS: &[&str] = &["QOS", "AllowedPartitions", "Licenses", "BurstBuffer", "Watts"];
/// The other kinds of object that scontrol has commands for.
const OTHER_KINDS: [&str; 7] = ["job", "step", "node", "partition", "license", "config", "topology"];

pub fn key_names() -> impl Iterator<Item = &'static str> {
    SLURM_KEYS.iter().chain(EXTRA_KEYS).copied()
}

/// The key that `text` spells, abbreviates or is an alias of.
fn resolve_key(text: &str) -> Parsed<&'static str> {
    let aliases = ALIASES.map(|(alias, _)| alias);
    let keys = Vocabulary {
        noun: "key",
        supported: &[SLURM_KEYS, EXTRA_KEYS, &aliases],
        unsupported: UNSUPPORTED_KEYS,
    };
    let name = keys.resolve(text)?;
    Ok(ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |&(_, key)| key))
}

/// The items of a list that has commas between them.
fn items(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}

/// `=`, `+=` or `-=`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Set,
    Add,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Reservation,
    Booking,
}

impl Kind {
    fn of(word: &str) -> Option<Self> {
        let word = word.to_ascii_lowercase();
        if word == "booking" || word == "bookings" {
            Some(Self::Booking)
        } else if word == "resv" || (word.len() >= 3 && "reservations".starts_with(&word)) {
            Some(Self::Reservation)
        } else {
            None
        }
    }
}

/// One `Key=value`, `Key+=value` or `Key-=value`.
#[derive(Debug)]
struct Pair {
    key: &'static str,
    operation: Operation,
    value: String,
}

impl Pair {
    fn parse(word: &str) -> anyhow::Result<Self> {
        let (key, value) = match word.split_once('=') {
            Some(key_and_value) => key_and_value,
            None if is_skip(word) => (word, ""),
            None => bail!("{} is not KEY=VALUE", quoted(word)),
        };
        let operation = match key.chars().last() {
            Some('+') => Operation::Add,
            Some('-') => Operation::Remove,
            _ => Operation::Set,
        };
        let key = resolve_key(key.trim_end_matches('+')).map_err(|cause| anyhow!(cause))?;
        Ok(Self { key, operation, value: value.trim().into() })
    }

    /// Whether both pairs change the same key in ways that compete. Only `+=` with `-=` does not.
    fn overlaps(&self, other: &Self) -> bool {
        let has_set = self.operation == Operation::Set || other.operation == Operation::Set;
        self.key == other.key && (has_set || self.operation == other.operation)
    }
}

/// `Skip` is the one key that needs no value.
fn is_skip(word: &str) -> bool {
    word.eq_ignore_ascii_case("skip")
}

fn is_other_kind(word: &str) -> bool {
    OTHER_KINDS.iter().any(|kind| kind.eq_ignore_ascii_case(word.trim_end_matches('s')))
}

/// Adds a pair, unless it repeats an earlier pair exactly. It is an error if the two disagree.
fn add_pair(pairs: &mut Vec<Pair>, pair: Pair) -> anyhow::Result<()> {
    let Some(earlier) = pairs.iter().find(|earlier| earlier.overlaps(&pair)) else {
        pairs.push(pair);
        return Ok(());
    };
    if earlier.operation != pair.operation || earlier.value != pair.value {
        bail!("{} is given twice, as {} and {}", pair.key, quoted(&earlier.value), quoted(&pair.value));
    }
    Ok(())
}

/// The arguments of a command such as `create` or `update`.
#[derive(Debug, Default)]
pub struct Words {
    pub kind: Option<Kind>,
    /// The namespace of a GpuBooking whose name was given as `NAMESPACE/NAME`.
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// In the order in which they are applied. The name is not among them.
    pairs: Vec<Pair>,
}

impl Words {
    /// Parses `[reservation|booking] [NAME] KEY=VALUE...`.
    pub fn parse(words: &[String]) -> anyhow::Result<Self> {
        let mut words = words.iter().map(|word| word.trim()).filter(|word| !word.is_empty()).peekable();
        let kind = words.next_if(|word| Kind::of(word).is_some()).and_then(Kind::of);
        if kind.is_none()
            && let Some(word) = words.next_if(|word| is_other_kind(word))
        {
            bail!(
                "this command is for reservations, not {}; see kubectl gres info, queue and explain",
                quoted(word)
            );
        }
        let mut pairs = Vec::new();
        if let Some(name) = words.next_if(|word| !word.contains('=') && !is_skip(word)) {
            pairs.push(Pair { key: "ReservationName", operation: Operation::Set, value: name.into() });
        }
        for word in words {
            add_pair(&mut pairs, Pair::parse(word)?)?;
        }
        let name_pair = pairs.extract_if(.., |pair| pair.key == "ReservationName").last();
        // TimeZone is applied first, since times depend on it. CoreCnt is applied last, since
        // it adds to TRES.
        pairs.sort_by_key(|pair| (pair.key != "TimeZone", pair.key == "CoreCnt"));
        let mut parsed = Self { kind, namespace: None, name: None, pairs };
        if let Some(pair) = name_pair {
            parsed.set_name(&pair.value).at("ReservationName")?;
        }
        Ok(parsed)
    }

    /// `text` is a name, or `NAMESPACE/NAME` for a GpuBooking.
    fn set_name(&mut self, text: &str) -> Parsed<()> {
        let (namespace, name) = booking::split(text);
        if let Some(namespace) = namespace {
            self.namespace = Some(namespace_name(namespace)?.into());
            self.kind = Some(Kind::Booking);
        }
        self.name = Some(object_name(name)?);
        Ok(())
    }

    pub fn has(&self, key: &str) -> bool {
        self.pairs.iter().any(|pair| pair.key == key)
    }

    pub fn is_only_a_name(&self) -> bool {
        self.pairs.is_empty()
    }
}

/// Turns a Slurm name into a Kubernetes one: `Lab_1` becomes `lab-1`.
pub fn object_name(text: &str) -> Parsed<String> {
    let name = as_object_name(text);
    if !is_object_name(&name) {
        return Err(format!("{} is not a name of letters, digits and dashes", quoted(text)));
    }
    Ok(name)
}
