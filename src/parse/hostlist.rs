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
    let mut inside = false;
    let lower = text.to_ascii_lowercase();
    let patterns = lower.split(|c: char| {
        inside = c == '[' || (inside && c != ']');
        !inside && (c == ',' || c.is_whitespace())
    });
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        names.extend(expand_one(pattern, MAX_NAMES - names.len()).map_err(refuse)?);
    }
    if names.is_empty() {
        return Err(refuse("it names no node".into()));
    }
    let mut seen = HashSet::new();
    Ok(names.into_iter().map(Name::from).filter(|name| seen.insert(name.clone())).collect())
}

fn expand_one(pattern: &str, room: usize) -> Parsed<Vec<String>> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while !rest.is_empty() {
        let (endings, tail) = if let Some(opened) = rest.strip_prefix('[') {
            let (ranges, tail) = opened.split_once(']').ok_or("a [ is never closed")?;
            (numbers(ranges, room / names.len())?, tail)
        } else {
            let (literal, tail) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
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
        rest = tail;
    }
    if names.len() > room { Err(too_many()) } else { Ok(names) }
}

/// Expands the inside of one pair of brackets, to at most `room` numbers. Each is padded to the width of its
/// range's low bound, so `08-10` gives 08, 09 and 10.
fn numbers(ranges: &str, room: usize) -> Parsed<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = (low.trim(), high.trim());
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
    let mut groups = BTreeMap::<(&str, &str), Vec<&str>>::new();
    for name in names {
        let end = name.rfind(|c: char| c.is_ascii_digit()).map_or(name.len(), |last| last + 1);
        let prefix = name[..end].trim_end_matches(|c: char| c.is_ascii_digit());
        groups.entry((prefix, &name[end..])).or_default().push(&name[prefix.len()..end]);
    }
    let mut patterns = Vec::new();
    for ((prefix, suffix), mut digits) in groups {
        digits.sort_by_key(|digits| (digits.len(), *digits));
        if digits.len() == 1
            || digits.iter().any(|digits| digits.len() > MAX_DIGITS || digits.parse::<u32>().is_err())
        {
            patterns.extend(digits.iter().map(|digits| format!("{prefix}{digits}{suffix}")));
            continue;
        }
        let follows = |a: &&str, b: &&str| {
            a.parse::<u64>().is_ok_and(|n| format!("{:0width$}", n + 1, width = a.len()) == *b)
        };
        let ranges: Vec<_> = (digits.chunk_by(follows))
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run.concat(),
            })
            .collect();
        patterns.push(format!("{prefix}[{}]{suffix}", ranges.join(",")));
    }
    patterns.join(",")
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
