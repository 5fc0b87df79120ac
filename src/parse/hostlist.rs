//! Slurm's hostlists: `gpu[01-04,07].example.org,login1`.

use std::collections::{BTreeMap, HashSet};

use super::{Name, Parsed, is_digits, quoted};

/// The most names that one list may stand for.
pub const MAX_NAMES: usize = 65_536;
const MAX_NAME_LENGTH: usize = 253;
/// The most digits that a number in brackets may have, counting its leading zeros. A `u64` has up to 20.
const MAX_DIGITS: usize = 20;

/// The names that a hostlist stands for, in lower case and in the order given. Repeats are dropped.
pub fn expand(text: &str) -> Parsed<Vec<Name>> {
    let refuse = |cause: String| format!("{} is not a hostlist: {cause}", quoted(text));
    let mut names = Vec::new();
    for pattern in split_patterns(&text.to_ascii_lowercase()) {
        names.extend(expand_pattern(pattern, MAX_NAMES - names.len()).map_err(refuse)?);
    }
    if names.is_empty() {
        return Err(refuse("it names no node".into()));
    }
    let mut seen = HashSet::new();
    let mut distinct = Vec::new();
    for name in names.into_iter().map(Name::from) {
        if seen.insert(name.clone()) {
            distinct.push(name);
        }
    }
    Ok(distinct)
}

/// Splits a hostlist at the commas and spaces that are outside brackets.
fn split_patterns(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    let is_separator = move |c: char| {
        match c {
            '[' => is_in_brackets = true,
            ']' => is_in_brackets = false,
            _ => {}
        }
        !is_in_brackets && (c == ',' || c.is_whitespace())
    };
    text.split(is_separator).filter(|pattern| !pattern.is_empty())
}

/// Expands one pattern, such as `rack[1-2]gpu[01-04]`, to at most `room` names.
fn expand_pattern(pattern: &str, room: usize) -> Parsed<Vec<String>> {
    let mut names = vec![String::new()];
    let mut unread = pattern;
    while !unread.is_empty() {
        let (endings, tail) = if let Some(opened) = unread.strip_prefix('[') {
            let (ranges, tail) = opened.split_once(']').ok_or("a [ is never closed")?;
            (numbers(ranges, room / names.len())?, tail)
        } else {
            let (literal, tail) = unread.split_at(unread.find('[').unwrap_or(unread.len()));
            if let Some(odd) = literal.chars().find(|&c| !c.is_ascii_alphanumeric() && c != '-' && c != '.') {
                return Err(format!("a node name cannot contain {odd:?}"));
            }
            (vec![literal.to_owned()], tail)
        };
        let longest = |texts: &[String]| texts.iter().map(String::len).max().unwrap_or(0);
        if longest(&names) + longest(&endings) > MAX_NAME_LENGTH {
            return Err(format!("a node name has at most {MAX_NAME_LENGTH} characters"));
        }
        names = names
            .iter()
            .flat_map(|name| endings.iter().map(move |ending| format!("{name}{ending}")))
            .collect();
        unread = tail;
    }
    if names.len() > room { Err(too_many()) } else { Ok(names) }
}

/// Expands the inside of one pair of brackets, to at most `room` numbers. Each is padded to the width of its
/// range's low bound, so `08-10` gives 08, 09 and 10.
fn numbers(ranges: &str, room: usize) -> Parsed<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let low = low.trim();
        let high = high.trim();
        let number = |text: &str| {
            if is_digits(text) && text.len() <= MAX_DIGITS { text.parse::<u64>().ok() } else { None }
        };
        let (Some(first), Some(last)) = (number(low), number(high)) else {
            return Err(format!("{} is not a number or a range of numbers", quoted(range)));
        };
        if first > last {
            return Err(format!("the range {} runs backwards", quoted(range)));
        }
        if last - first >= (room - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers.extend((first..=last).map(|n| format!("{n:0width$}", width = low.len())));
    }
    Ok(numbers)
}

fn too_many() -> String {
    format!("it names more than {MAX_NAMES} nodes")
}

/// A short hostlist for these names. Names that differ only in their last number are joined, so `g01` and
/// `g02` become `g[01-02]`.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut groups = BTreeMap::<Affixes, Vec<&str>>::new();
    for name in names {
        let number_end = name.rfind(|c: char| c.is_ascii_digit()).map_or(name.len(), |last| last + 1);
        let (head, suffix) = name.split_at(number_end);
        let prefix = head.trim_end_matches(|c: char| c.is_ascii_digit());
        groups.entry(Affixes { prefix, suffix }).or_default().push(&head[prefix.len()..]);
    }
    let mut patterns = Vec::new();
    for (Affixes { prefix, suffix }, mut numbers) in groups {
        numbers.sort_by_key(|digits| (digits.len(), *digits));
        let fits_in_brackets = |digits: &&str| digits.len() <= MAX_DIGITS && digits.parse::<u32>().is_ok();
        if numbers.len() > 1 && numbers.iter().all(fits_in_brackets) {
            patterns.push(format!("{prefix}[{}]{suffix}", as_ranges(&numbers)));
        } else {
            patterns.extend(numbers.iter().map(|digits| format!("{prefix}{digits}{suffix}")));
        }
    }
    patterns.join(",")
}

/// What comes before and after the last number in a name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Affixes<'a> {
    prefix: &'a str,
    suffix: &'a str,
}

/// Joins sorted numbers, so that 01, 02, 03 and 07 give `01-03,07`.
fn as_ranges(numbers: &[&str]) -> String {
    let are_consecutive = |a: &&str, b: &&str| {
        a.parse::<u64>().is_ok_and(|n| format!("{:0width$}", n + 1, width = a.len()) == *b)
    };
    let as_range = |run: &[&str]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.concat(),
    };
    let ranges: Vec<_> = numbers.chunk_by(are_consecutive).map(as_range).collect();
    ranges.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_and_compress_back() {
        let cases = [
            ("a[2-4,9],b", "a2 a3 a4 a9 b"),
            ("a[09-11]", "a09 a10 a11"),
            ("a[9-11]", "a9 a10 a11"),
            ("a1,a000000000000000000002", "a1 a000000000000000000002"),
            ("x[1-2]y[3-4]", "x1y3 x1y4 x2y3 x2y4"),
            ("a[1-2].example.org", "a1.example.org a2.example.org"),
            (" A1, a[1, 2]\n a3 ,", "a1 a2 a3"),
        ];
        for (text, names) in cases {
            assert_eq!(expand(text).unwrap().join(" "), names);
            assert_eq!(expand(&compress(names.split(' '))).unwrap().join(" "), names);
        }
        assert_eq!(compress(["g07", "g01", "g02", "g03", "g"]), "g,g01,g02,g03,g07");
        assert_eq!(compress(["g07", "g01", "g02", "g03", "login"]), "g[01-03,07],login");
    }

    #[test]
    fn broken_lists_name_their_fault() {
        let cases = [
            ("a[4-2]", "runs backwards"),
            ("a[x-z]", "not a number"),
            ("a[]", "not a number"),
            ("a[000000000000000000002]", "not a number"),
            ("a[1-2", "never closed"),
            ("a1]", "cannot contain ']'"),
            (" , ", "names no node"),
            ("a[0-18446744073709551615]", "more than 65536"),
            ("a[1-300]b[1-300]", "more than 65536"),
            ("a[1-65536],b", "more than 65536"),
            (&"a".repeat(254), "at most 253"),
        ];
        for (text, cause) in cases {
            assert!(expand(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
