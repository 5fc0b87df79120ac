//! The names of trackable resources (TRES), and lists of them as `sbatch --gres` takes them.
//!
//! This is syntax only. [`crate::model::catalog`] knows which names exist.

use std::fmt;

use super::quantity::{self, Scaled};
use super::{Name, Parsed, is_digits, quoted, split_optional};

/// The TRES that is the weighted sum of a pod's resources, counted in thousandths. It exists only in a
/// policy's limits.
pub const BILLING: &str = "billing";

/// The TRES of which each pod has one. It too exists only in limits.
pub const PODS: &str = "pods";

/// A count of GPUs or cores above this is taken for a typing error.
const MAX_COUNT: i64 = 1_000_000;
pub const MAX_ENTRIES: usize = 32;

/// The name of a TRES, in lower case: `cpu`, `gpu:a100`, `tmpx` or `example.com/fpga`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tres {
    pub name: Name,
    /// The part after the colon: a type, such as a GPU's, or a tier.
    pub kind: Option<Name>,
}

impl Tres {
    pub fn new(name: &str, kind: Option<&str>) -> Self {
        Self {
            name: name.to_ascii_lowercase().into(),
            kind: kind.map(|kind| kind.to_ascii_lowercase().into()),
        }
    }

    pub fn parse(text: &str) -> Parsed<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let mut bare = lower.as_str();
        while let Some(("gres" | "gres.dev", unprefixed)) = bare.split_once('/') {
            bare = unprefixed;
        }
        let (name, kind) = match bare.split_once(':') {
            Some((name, kind)) => (name.trim(), Some(kind.trim())),
            None => (bare, None),
        };
        let is_word = |word: &str| word.len() <= 317 && super::is_word(word, "-_./");
        if !is_word(name) || !kind.is_none_or(is_word) {
            return Err(format!("{} is not a TRES name, such as cpu, memory, gpu or gpu:a100", quoted(text)));
        }
        let tres = Self::new(if name == "mem" { "memory" } else { name }, kind);
        if tres.kind.is_some() && tres.is_resource() {
            return Err(format!("{} has no types", quoted(name)));
        }
        Ok(tres)
    }

    pub fn is_gpu(&self) -> bool {
        self.name == "gpu"
    }

    pub fn is_pods(&self) -> bool {
        self.name == PODS && self.kind.is_none()
    }

    pub fn is_cpu_or_memory(&self) -> bool {
        self.name == "cpu" || self.name == "memory"
    }

    /// Whether this is Kubernetes' own name for a resource.
    pub fn is_resource(&self) -> bool {
        self.name == "cpu" || self.name.contains('/') || is_in_bytes(&self.name)
    }

    /// Reads an amount of this TRES, in millicores for `cpu` and otherwise in whole units.
    pub fn amount(&self, text: &str) -> Parsed<i64> {
        let Scaled { value, exact } =
            quantity::parse(text, decimals(&self.name)).map_err(|fault| fault.describe(text))?;
        if !exact && !is_in_bytes(&self.name) {
            let unit = if self.name == "cpu" { "millicores" } else { "units" };
            return Err(format!("{} is not a whole number of {unit}", quoted(text)));
        }
        self.check_plausible(value, text)
    }

    fn check_plausible(&self, value: i64, text: &str) -> Parsed<i64> {
        match self.name.as_str() {
            "gpu" | "cpu" if value > MAX_COUNT * 10i64.pow(decimals(&self.name) as u32) => {
                Err(format!("{} is too large; the most is {MAX_COUNT}", quoted(text)))
            }
            // A number with no unit is probably a mistake: Slurm would read it as MiB, and Kubernetes as
            // bytes.
            "memory" if (1..1 << 20).contains(&value) => {
                Err(format!("{} is less than 1Mi; give a unit, as in 4096Mi or 4Gi", quoted(text)))
            }
            _ => Ok(value),
        }
    }
}

impl fmt::Display for Tres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if let Some(kind) = &self.kind {
            write!(f, ":{kind}")?;
        }
        Ok(())
    }
}

impl serde::Serialize for Tres {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads back whatever was serialized, without the checks of [`Tres::parse`].
impl<'de> serde::Deserialize<'de> for Tres {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Name::deserialize(deserializer)?;
        let (name, kind) = split_optional(&text, ':');
        Ok(Self::new(name, kind))
    }
}

/// How many decimal places of this resource are counted. CPU and billing are counted in thousandths.
pub fn decimals(resource: &str) -> i32 {
    if resource == "cpu" || resource == BILLING { 3 } else { 0 }
}

pub fn is_in_bytes(resource: &str) -> bool {
    resource == "memory" || resource == "ephemeral-storage" || resource.starts_with("hugepages-")
}

/// An amount of the named TRES or resource, as a Kubernetes quantity.
pub fn show(name: &str, amount: i64) -> String {
    match name {
        "cpu" => quantity::cores(amount),
        BILLING => quantity::decimal(amount.into()),
        _ if is_in_bytes(name) => quantity::bytes(amount),
        _ => amount.to_string(),
    }
}

/// Reads a list such as `gpu:a100:2,Process,TmpX=190`. A missing count means 1, and an entry with a count of
/// 0 is dropped.
pub fn parse_list(text: &str) -> Parsed<Vec<(Tres, i64)>> {
    let mut list: Vec<(Tres, i64)> = Vec::new();
    for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let (tres, count) = parse_entry(entry)?;
        if list.iter().any(|(earlier, _)| *earlier == tres) {
            return Err(format!("{tres} is given twice"));
        }
        if list.len() == MAX_ENTRIES {
            return Err(format!("a list has at most {MAX_ENTRIES} entries"));
        }
        list.push((tres, count));
    }
    list.retain(|&(_, count)| count > 0);
    Ok(list)
}

/// Reads `name[:type][:count]`, where `=` may also come before the count.
fn parse_entry(entry: &str) -> Parsed<(Tres, i64)> {
    if let Some(at) = entry.rfind([':', '=']) {
        let name = &entry[..at];
        let last = entry[at + 1..].trim();
        if let Some(count) = parse_count(last) {
            let tres = Tres::parse(name)?;
            let count = count.map_err(|fault| fault.describe(last))?;
            let scaled = count.saturating_mul(10i64.pow(decimals(&tres.name) as u32));
            return tres.check_plausible(scaled, last).map(|count| (tres, count));
        }
        if entry[at..].starts_with('=') || name.contains(':') || last.is_empty() {
            return Err(format!("{} does not end in a count; write name[:type][:count]", quoted(entry)));
        }
    }
    let tres = Tres::parse(entry)?;
    tres.amount("1").map(|one| (tres, one))
}

/// Reads a count as Slurm does, where `10K` is 10240 and `10KB` is 10000. Returns `None` if the text is not a
/// count, and the caller then takes it for a type.
fn parse_count(text: &str) -> Option<Result<i64, quantity::Fault>> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = text[number.len()..].to_ascii_lowercase();
    let unit = match suffix.as_bytes() {
        [] => "",
        [b'k' | b'm' | b'g' | b't' | b'p'] => "i",
        // The suffix `ti` is left out, because `2080ti` is a type of GPU.
        [b'k' | b'm' | b'g' | b'p', b'i']
        | [b'k' | b'm' | b'g' | b't' | b'p', b'b']
        | [b'k' | b'm' | b'g' | b't' | b'p', b'i', b'b'] => "",
        _ => return None,
    };
    if !is_digits(number.strip_prefix('-').unwrap_or(number)) {
        return None;
    }
    Some(quantity::parse(&format!("{number}{suffix}{unit}"), 0).map(|scaled| scaled.value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(text: &str) -> String {
        let list = parse_list(text).unwrap();
        list.iter().map(|(tres, count)| format!("{tres}={count}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn lists_read_as_sbatch_reads_them() {
        let cases = [
            ("gpu", "gpu=1"),
            ("gpu:a100", "gpu:a100=1"),
            ("GRES/GPU:A100:2", "gpu:a100=2"),
            ("gres/gpu:a100=2", "gpu:a100=2"),
            ("gres/gres.dev/tmpx:2", "tmpx=2"),
            ("gpu:2080", "gpu=2080"),
            ("gpu:2080ti", "gpu:2080ti=1"),
            ("gpu:1g.5gb", "gpu:1g.5gb=1"),
            ("gpu:1.5", "gpu:1.5=1"),
            ("tmp:10K,a:10kib,b:10KB,c:1m", "tmp=10240 a=10240 b=10000 c=1048576"),
            ("gpu:0", ""),
            (" gpu : a100 : 2 , Process,,TmpX:190 ", "gpu:a100=2 process=1 tmpx=190"),
            ("example.com/fpga:2,cpu=4,mem=4G", "example.com/fpga=2 cpu=4000 memory=4294967296"),
        ];
        for (text, expected) in cases {
            assert_eq!(listed(text), expected);
        }
    }

    #[test]
    fn broken_lists_name_their_fault() {
        let cases = [
            ("gpu:", "does not end in a count"),
            ("gpu=x", "does not end in a count"),
            ("gpu:a:b", "does not end in a count"),
            ("gpu:-1", "is negative"),
            ("gpu:1g", "too large"),
            ("tmp:99999999999999999999", "too large"),
            ("gpu:a:b:1", "not a TRES name"),
            ("gpu,GPU:2", "given twice"),
            ("cpu:fast:1", "has no types"),
        ];
        for (text, cause) in cases {
            assert!(parse_list(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn amounts_suit_their_tres() {
        let amount = |name, text| Tres::parse(name).unwrap().amount(text);
        assert_eq!(amount("CPU", "1.5"), Ok(1500));
        assert_eq!(amount("mem", "4Gi"), Ok(4 << 30));
        assert!(amount("gpu", "0.5").unwrap_err().contains("whole number"));
        assert!(amount("memory", "4096").unwrap_err().contains("give a unit"));
    }
}
