//! Hidden states as bytes.
//!
//! A product is a sum of *terms*: a group of a row's codes, times 32 bytes of a state, times their step. A state is one
//! *layer* of terms, or two.

use crate::blocks::rounding::{Rounded, median, most_change, safe_peak, short_step, to_shorts};
use crate::simd::{GROUP, MAX_LEVEL, Simd, vectorised};

/// A group gets a second term when its squared error is this many times the median group's.
const COARSE: f32 = 4.0;
/// What a level's high byte counts for. With 255, both of its bytes are from -127 to 127.
pub(super) const BASE: i16 = 255;
const _: () = assert!(127 * (BASE + 1) == MAX_LEVEL as i16);

#[derive(Clone, Copy)]
pub(super) enum Fineness {
    /// Levels of 16 bits with one step for the state, as a layer of high bytes and one of low.
    Shorts,
    /// A step for each group.
    Bytes,
    /// The same, and a group that outliers make far coarser than the rest gets a second term for what the first left over.
    Refined,
}

pub(crate) struct Terms {
    /// The group of each term, in order.
    pub groups: Vec<usize>,
    /// `[layer][term]`, with the layers of a state together.
    pub rounded: Vec<Rounded>,
    /// A bound on the norm of what rounding changed in each state.
    pub changes: Vec<f32>,
}

impl Terms {
    /// `None` if a state is too extreme to round.
    pub(super) fn new<S: Simd>(s: S, states: &[&[f32]], fineness: Fineness) -> Option<Self> {
        let peaks: Vec<f32> = states.iter().map(|state| safe_peak(s, state)).collect::<Option<_>>()?;
        let layers_each = if matches!(fineness, Fineness::Shorts) { 2 } else { 1 };
        let groups = Vec::from_iter(0..states[0].len() / GROUP);
        let mut terms = Terms { groups, rounded: Vec::new(), changes: Vec::new() };
        terms.rounded.reserve(states.len() * layers_each * terms.groups.len());
        for (state, &peak) in states.iter().zip(&peaks) {
            match fineness {
                Fineness::Shorts => terms.add_shorts(s, state, short_step(peak)),
                Fineness::Bytes | Fineness::Refined => terms.add_bytes(s, state),
            }
        }
        Some(if matches!(fineness, Fineness::Refined) { terms.refined(s, states, &peaks) } else { terms })
    }

    fn add_shorts<S: Simd>(&mut self, s: S, state: &[f32], step: f32) {
        let (first, count) = (self.rounded.len(), self.groups.len());
        self.rounded.resize(first + 2 * count, Rounded { levels: [0; GROUP], step, error: 0.0 });
        let (highs, lows) = self.rounded[first..].split_at_mut(count);
        vectorised!(
            s,
            for ((high, low), values) in highs.iter_mut().zip(lows).zip(state.as_chunks().0) {
                high.step = step * f32::from(BASE);
                for ((high, low), level) in high.levels.iter_mut().zip(&mut low.levels).zip(to_shorts(values, step)) {
                    let above_least = (level as u16).wrapping_add(MAX_LEVEL as u16);
                    *high = (above_least / BASE as u16).wrapping_sub(127) as i8;
                    *low = (above_least % BASE as u16).wrapping_sub(127) as i8;
                }
            }
        );
        self.changes.push(most_change(&(state, step)));
    }

    fn add_bytes<S: Simd>(&mut self, s: S, state: &[f32]) {
        let first = self.rounded.len();
        self.rounded.extend(state.as_chunks().0.iter().map(|values| Rounded::new(s, values)));
        self.changes.push(self.rounded[first..].iter().fold(0.0, |change, group| group.with_change(change)));
    }

    fn refined<S: Simd>(self, s: S, states: &[&[f32]], peaks: &[f32]) -> Self {
        let (layers, mut errors) = (self.rounded.chunks(self.groups.len()), vec![0.0; self.groups.len()]);
        for (layer, peak) in layers.clone().zip(peaks) {
            for (error, group) in errors.iter_mut().zip(layer) {
                *error += group.error * (group.step / peak).powi(2);
            }
        }
        let most = COARSE * median(errors.clone());
        let with_repeats = |&group: &usize| std::iter::repeat_n(group, if errors[group] > most { 2 } else { 1 });
        let groups = Vec::from_iter(self.groups.iter().flat_map(with_repeats));
        let mut refined = Terms { groups, rounded: Vec::new(), changes: Vec::new() };
        refined.rounded.reserve(states.len() * refined.groups.len());
        for (layer, state) in layers.zip(states) {
            let mut change = 0.0;
            for ((&first, values), &error) in layer.iter().zip(state.as_chunks().0).zip(&errors) {
                let second = (error > most).then(|| first.remainder(s, values));
                change = second.unwrap_or(first).with_change(change);
                refined.rounded.extend([first].into_iter().chain(second));
            }
            refined.changes.push(change);
        }
        refined
    }
}
