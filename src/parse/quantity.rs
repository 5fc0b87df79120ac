//! Reads and prints Kubernetes quantities, using only integer arithmetic.

use super::{Parsed, quoted};

/// The largest amount that we count. Thousands of them still add up within an `i128`, and a few
/// within an `i64`.
pub const MAX: i64 = 1 << 60;

/// A quantity in the unit that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scaled {
    /// Rounded up, as kube-scheduler does.
    pub value: i64,
    pub exact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Malformed,
    Negative,
    TooLarge,
}

impl Fault {
    pub fn describe(self, text: &str) -> String {
        let cause = match self {
            Self::Malformed => "is not an amount, such as 4, 500m or 32Gi",
            Self::Negative => "is negative",
            Self::TooLarge => "is too large",
        };
        format!("{} {cause}", quoted(text))
    }
}

/// Reads `text` in units of 10^-`decimals`: 3 gives millicores, 0 gives bytes or devices.
///
/// Beyond Kubernetes' own grammar, it takes `32 GiB`, `32gi` and `32GB`.
pub fn parse(text: &str, decimals: i32) -> Result<Scaled, Fault> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err(Fault::Malformed);
    }
    let multiplier = Multiplier::parse(suffix.trim_start()).ok_or(Fault::Malformed)?;
    let fraction = fraction.trim_end_matches('0');
    let digits = digits_as_number(whole.bytes().chain(fraction.bytes())).ok_or(Fault::TooLarge)?;
    let mantissa = digits.checked_mul(1 << multiplier.power_of_two).ok_or(Fault::TooLarge)?;
    if mantissa == 0 {
        return Ok(Scaled { value: 0, exact: true });
    }
    if text.starts_with('-') {
        return Err(Fault::Negative);
    }
    let exponent = i64::from(multiplier.power_of_ten) + i64::from(decimals) - fraction.len() as i64;
    scale(mantissa, exponent)
}

/// `None` if the number overflows.
fn digits_as_number(digits: impl Iterator<Item = u8>) -> Option<u128> {
    let mut number = 0u128;
    for digit in digits {
        number = number.checked_mul(10)?.checked_add(u128::from(digit - b'0'))?;
    }
    Some(number)
}

/// `mantissa` × 10^`exponent`, rounded up. `mantissa` is not 0.
fn scale(mantissa: u128, exponent: i64) -> Result<Scaled, Fault> {
    let power = u32::try_from(exponent.unsigned_abs()).ok().and_then(|n| 10u128.checked_pow(n));
    let within_max =
        |value: u128| i64::try_from(value).ok().filter(|&value| value <= MAX).ok_or(Fault::TooLarge);
    if exponent >= 0 {
        let value = power.and_then(|power| mantissa.checked_mul(power)).ok_or(Fault::TooLarge)?;
        return Ok(Scaled { value: within_max(value)?, exact: true });
    }
    // A divisor that overflows is larger than any mantissa.
    let Some(divisor) = power else { return Ok(Scaled { value: 1, exact: false }) };
    Ok(Scaled { value: within_max(mantissa.div_ceil(divisor))?, exact: mantissa.is_multiple_of(divisor) })
}

/// What a suffix multiplies by: `Ki` is 2¹⁰, and `k` is 10³.
struct Multiplier {
    power_of_two: u32,
    power_of_ten: i32,
}

impl Multiplier {
    fn parse(suffix: &str) -> Option<Self> {
        let decimal = |power_of_ten| Some(Self { power_of_two: 0, power_of_ten });
        match suffix {
            "" => return decimal(0),
            "m" => return decimal(-3),
            "u" => return decimal(-6),
            "n" => return decimal(-9),
            _ => {}
        }
        if let Some(exponent) = suffix.strip_prefix(['e', 'E']).and_then(|digits| digits.parse().ok()) {
            return decimal(exponent);
        }
        let lower = suffix.to_ascii_lowercase();
        let (letter, ending) = lower.split_at_checked(1)?;
        let step = "kmgtpe".find(letter)? as u32 + 1;
        match ending {
            "i" | "ib" => Some(Self { power_of_two: 10 * step, power_of_ten: 0 }),
            "" | "b" => decimal(3 * step as i32),
            _ => None,
        }
    }
}

/// Reads an amount as Slurm writes it, where `4G` and `4GB` are 4 × 2³⁰. A bare number has the given `unit`, such as `M`.
pub fn slurm(text: &str, unit: &str, decimals: i32) -> Parsed<i64> {
    let clean = text.trim().to_ascii_uppercase();
    let number = clean.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let letters = &clean[number.len()..];
    let unit = if letters.is_empty() { unit } else { letters.trim_end_matches('B').trim_end_matches('I') };
    if !letters.is_empty() && !["K", "M", "G", "T", "P"].contains(&unit) {
        return Err(format!("{} is not an amount, such as 500 or 4G", quoted(text)));
    }
    let suffix = if unit.is_empty() { "" } else { "i" };
    parse(&format!("{}{unit}{suffix}", number.trim()), decimals)
        .map(|scaled| scaled.value)
        .map_err(|fault| fault.describe(text))
}

/// Millicores as Kubernetes prints them.
pub fn cores(milli: i64) -> String {
    if milli % 1000 == 0 { (milli / 1000).to_string() } else { format!("{milli}m") }
}

/// Prints thousandths as a decimal number, so 1500 gives `1.5`.
pub fn decimal(milli: i128) -> String {
    let padded = format!("{}.{:03}", milli / 1000, (milli % 1000).abs());
    padded.trim_end_matches('0').trim_end_matches('.').into()
}

/// Prints bytes with the largest binary suffix that needs no rounding, as in `1536Mi`.
pub fn bytes(value: i64) -> String {
    let units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    match units.iter().find(|(shift, _)| value != 0 && value % (1 << shift) == 0) {
        Some((shift, suffix)) => format!("{}{suffix}", value >> shift),
        None => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_exact_or_rounded_up() {
        let cases = [
            ("4", 0, 4, true),
            ("1e3", 0, 1000, true),
            ("1E", 0, 1_000_000_000_000_000_000, true),
            ("0.5", 3, 500, true),
            ("500m", 3, 500, true),
            ("1n", 3, 1, false),
            ("1e-2000000000", 0, 1, false),
            ("2254857830400m", 0, 2_254_857_831, false),
            ("1.5Gi", 0, 3 << 29, true),
            (" 32 gib ", 0, 32 << 30, true),
            ("32GB", 0, 32_000_000_000, true),
            ("-0", 0, 0, true),
        ];
        for (text, decimals, value, exact) in cases {
            assert_eq!(parse(text, decimals), Ok(Scaled { value, exact }), "{text}");
        }
    }

    #[test]
    fn bad_amounts_name_their_fault() {
        for text in ["", "Gi", ".", "1.2.3", "1x", "1,5", "--1", "1é"] {
            assert_eq!(parse(text, 0), Err(Fault::Malformed), "{text}");
        }
        for text in ["9223372036854775807", "1e30", "8Ei", "1e2000000000", &"9".repeat(60)] {
            assert_eq!(parse(text, 0), Err(Fault::TooLarge), "{text}");
        }
        assert_eq!(parse("-1", 0), Err(Fault::Negative));
    }

    #[test]
    fn printing_loses_nothing() {
        assert_eq!([cores(32_000), cores(1500)], ["32", "1500m"]);
        assert_eq!(
            [bytes(256 << 30), bytes(1536 << 20), bytes(1001), bytes(0)],
            ["256Gi", "1536Mi", "1001", "0"]
        );
    }
}
