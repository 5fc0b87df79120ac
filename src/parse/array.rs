//! The task IDs of a job array, as `sbatch --array` takes them: `0-15:4,20%2`.

use std::collections::BTreeSet;

use super::{Parsed, is_digits, quoted, split_optional};

/// The most pods that an Indexed Job can run with a limit of failures for each.
pub const MAX_TASKS: u32 = 100_000;
const MAX_RANGES: usize = 2000;

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// In order. No two overlap.
    ranges: Vec<IdRange>,
    /// How many tasks may run at once.
    pub at_once: Option<u32>,
}

impl Array {
    pub fn parse(text: &str) -> Parsed<Self> {
        let (list, at_once) = split_optional(text, '%');
        let items = list.trim().trim_start_matches('[').trim_end_matches(']').split(',');
        let mut ranges = items.map(IdRange::parse).collect::<Parsed<Vec<_>>>()?;
        ranges.sort_unstable();
        ranges.dedup();
        let tasks: u64 = ranges.iter().map(|range| u64::from(range.count)).sum();
        if ranges.len() > MAX_RANGES || tasks > MAX_TASKS.into() {
            return Err(format!("an array has at most {MAX_TASKS} tasks in {MAX_RANGES} ranges"));
        }
        let has_overlap = ranges.array_windows().any(|[range, next]| range.last() >= next.first);
        if has_overlap {
            let ids: BTreeSet<_> = ranges.iter().flat_map(|range| range.ids()).collect();
            ranges = ids.into_iter().map(|id| IdRange { first: id, step: 1, count: 1 }).collect();
        }
        if ranges.len() > MAX_RANGES {
            return Err(format!("an array whose ranges overlap has at most {MAX_RANGES} tasks"));
        }
        let at_once = at_once.map(number).transpose()?;
        // Slurm takes %0 for no limit.
        Ok(Self { ranges, at_once: at_once.filter(|&most| most > 0) })
    }

    pub fn count(&self) -> u32 {
        self.ranges.iter().map(|range| range.count).sum()
    }

    /// The ID of the task that a Job knows by this index.
    pub fn id_at(&self, mut index: u32) -> Option<u32> {
        for range in &self.ranges {
            if index < range.count {
                return Some(range.id_at(index));
            }
            index -= range.count;
        }
        None
    }

    pub fn least(&self) -> u32 {
        self.id_at(0).unwrap_or_default()
    }

    pub fn most(&self) -> u32 {
        self.id_at(self.count() - 1).unwrap_or_default()
    }

    pub fn step(&self) -> u32 {
        if let [only] = self.ranges[..] { only.step } else { 1 }
    }
}

/// Evenly spaced IDs. `0-15:4` has the first ID 0, the step 4 and the count 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct IdRange {
    first: u32,
    step: u32,
    count: u32,
}

impl IdRange {
    /// Reads `20`, `0-15` or `0-15:4`.
    fn parse(item: &str) -> Parsed<Self> {
        let (bounds, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = bounds.split_once('-').unwrap_or((bounds, bounds));
        let first = number(first)?;
        let last = number(last)?;
        let step = number(step)?;
        if last < first || step == 0 {
            return Err(format!("the range {} runs backwards or stands still", quoted(item)));
        }
        Ok(Self { first, step, count: (last - first) / step + 1 })
    }

    fn id_at(self, index: u32) -> u32 {
        self.first + self.step * index
    }

    fn last(self) -> u32 {
        self.id_at(self.count - 1)
    }

    fn ids(self) -> impl Iterator<Item = u32> {
        (0..self.count).map(move |index| self.id_at(index))
    }
}

/// Reads a number that has no sign and fits in an `i32`.
fn number(text: &str) -> Parsed<u32> {
    let digits = text.trim();
    if is_digits(digits)
        && let Ok(number) = digits.parse::<i32>()
    {
        return Ok(number.unsigned_abs());
    }
    Err(format!("{} is not a number; write a list such as 0-15:4,20%2", quoted(text)))
}
