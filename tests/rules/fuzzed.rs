//! The fuzzer's properties on its seeds and on seeded edits of them. Its findings are cases in the tables
//! of the code that they concern.

#[path = "../fuzz/properties.rs"]
mod properties;

#[test]
fn edits_of_the_seeds_break_no_property() {
    let (seeds, mut random) =
        (Vec::from_iter(include_str!("../fuzz/seeds.txt").lines()), fastrand::Rng::with_seed(1));
    let pieces = ["", "0", "9", "-", "99999999999999999", ":", ",", "=", ".", " ", "\n", "[", "e", "é", "\""];
    for seed in seeds {
        properties::check(seed.as_bytes());
        for _ in 0..300 {
            let (mut input, at) = (seed.as_bytes().to_vec(), random.usize(1..seed.len()));
            input.splice(at..seed.len().min(at + random.usize(..3)), random.choice(pieces).unwrap().bytes());
            properties::check(&input);
        }
    }
}
