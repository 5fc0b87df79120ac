//! Matches a GPU type as a person writes it against a product's name.

use crate::parse::Name;

/// Whether `asked` is made of whole words of `product`, in the same order. Letter case and separators do not
/// matter. So `a100-80gb` and `A10080GB` both match `NVIDIA-A100-SXM4-80GB`, and `a10` does not.
pub fn type_matches(asked: &str, product: &str) -> bool {
    let asked: Name = letters(asked).collect();
    // No product's name is this long.
    if asked.len() >= u128::BITS as usize {
        return false;
    }
    // Bit n is set if some of the words so far spell the first n letters of `asked`.
    let mut spelled = 1u128;
    let has_bit = |bits: u128, index: usize| (bits >> index) & 1 == 1;
    for word in product.split(|c: char| !c.is_ascii_alphanumeric()) {
        let before = spelled;
        for (start, letters) in asked.as_bytes().windows(word.len().max(1)).enumerate() {
            if has_bit(before, start) && letters.eq_ignore_ascii_case(word.as_bytes()) {
                spelled |= 1 << (start + word.len());
            }
        }
    }
    has_bit(spelled, asked.len())
}

/// Whether two types are the same but for letter case and separators.
pub fn is_same_type(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_match_by_whole_words_with_or_without_separators() {
        let cases = [
            (
                "NVIDIA-A100-SXM4-80GB",
                "a100 A100_80GB a10080gb a-100 nvidia_a100-sxm4-80gb",
                "a10 a100-40gb 80gb-a100",
            ),
            (
                "NVIDIA-GeForce-RTX-2080-Ti",
                "RTX rtx2080ti 2080ti rtx_2080_ti rtx2080",
                "rtx208 2080t gtx2080",
            ),
            ("AMD_Instinct_MI300X_OAM", "mi300x mi-300x", "mi300 mi300a"),
            ("nvidia-tesla-t4", "t4 teslat4 Tesla_T4", "t t4g"),
            ("l40s", "L40S l40-s", "l4 l40"),
            ("rtx2080ti", "rtx-2080-ti", "rtx"),
            ("a-ab-c", "abc aabc ac", "bc aa"),
        ];
        for (product, matching, others) in cases {
            for asked in matching.split(' ') {
                assert!(type_matches(asked, product), "{asked} should match {product}");
            }
            for asked in others.split(' ') {
                assert!(!type_matches(asked, product), "{asked} should not match {product}");
            }
        }
        assert!(!type_matches(&"a".repeat(200), &"a-".repeat(200)));
    }
}
