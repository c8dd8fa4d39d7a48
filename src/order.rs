//! The one sort. Each use of the standard library's, on another type or by another key, would add 1.5 kB to the gzipped
//! wasm.

use crate::memory;

/// Sorts by a key, and keeps equal items in their order. There are fewer than 2^32.
pub(crate) fn sort_by<T>(items: &mut Vec<T>, key: impl Fn(&T) -> u32) {
    if items.is_sorted_by_key(&key) {
        return;
    }
    let order = order_of(memory::collected(items.iter().map(key)));
    let mut unsorted = memory::collected(items.drain(..).map(Some));
    items.extend(order.into_iter().filter_map(|position| unsorted[position as usize].take()));
}

/// The positions of some keys, from the lowest key's to the highest's.
pub(crate) fn order_of(keys: Vec<u32>) -> Vec<u32> {
    let mut words = memory::collected(keys.into_iter().enumerate().map(|(at, key)| u64::from(key) << 32 | at as u64));
    words.sort_unstable();
    memory::collected(words.into_iter().map(|word| word as u32))
}

/// A key that puts the largest score first, with both zeros alike. The score is no NaN.
pub(crate) fn descending(score: f32) -> u32 {
    let magnitude = score.abs().to_bits();
    if score < 0.0 { (1 << 31) + magnitude } else { (1 << 31) - magnitude }
}

#[cfg(test)]
#[test]
fn it_sorts_as_the_standard_librarys_stable_sort_does() {
    let normals = crate::bench::random::Random::new(1).normals(300).into_iter().map(|value| (4.0 * value).round());
    let scores = normals.chain([f32::INFINITY, -0.0, f32::NEG_INFINITY, 0.0, 1e-45]);
    let mut found: Vec<_> = scores.enumerate().collect();
    let mut expected = found.clone();
    expected.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap());
    sort_by(&mut found, |&(_, score)| descending(score));
    assert_eq!(found, expected);
}
