//! What a run is asked to do.

use super::record::{Op, System};
use crate::{ErrorKind, Format, Model};

/// Copies of a table take turns until they make this many bytes, twice the largest caches of desktop chips.
pub(super) const WORKING_SET: u64 = 256 << 20;

/// What a run needs of the program around it.
pub trait Host {
    fn system(&self) -> System;
    /// The bytes that can still be allocated without swapping.
    fn free_memory(&self) -> Option<u64>;
    fn resident_memory(&self) -> Option<u64>;
    /// `done` is from 0 to 1.
    fn progress(&self, task: &str, done: f64);
}

pub enum Subject {
    Model(Box<Model>),
    /// Either list may be empty, for the usual ones.
    Random {
        shapes: Vec<[usize; 2]>,
        formats: Vec<Format>,
    },
}

pub struct Plan {
    pub subject: Subject,
    /// Empty for the usual ones.
    pub ops: Vec<Op>,
    /// Empty for those that suit each operation.
    pub batches: Vec<usize>,
    /// Real hidden states, for screening.
    pub states: Option<Vec<f32>>,
    /// Cases that would take it past this are skipped.
    pub seconds: Option<f64>,
}

impl Plan {
    /// Whether nothing narrows it.
    pub fn is_default(&self) -> bool {
        let is_usual =
            matches!(&self.subject, Subject::Random { shapes, formats } if shapes.is_empty() && formats.is_empty());
        is_usual && self.ops.is_empty() && self.batches.is_empty()
    }

    /// Left to itself, it loads and screens only the first table of each shape.
    pub(super) fn cases(&self, is_first: bool) -> Vec<(Op, usize)> {
        let screens = self.is_default() || self.states.is_some();
        let extras = [(Op::Screen, screens), (Op::Load, true)].into_iter().filter(|&(_, wanted)| wanted && is_first);
        let usual = [Op::Embed, Op::Project, Op::Sample].into_iter().chain(extras.map(|(op, _)| op)).collect();
        let batches = |op| match op {
            Op::Screen | Op::Load => &[1][..],
            _ if !self.batches.is_empty() => &self.batches,
            Op::Project => &[1, 2, 4, 8, 64],
            Op::Sample => &[1],
            _ => &[1, 256],
        };
        let ops: &Vec<_> = if self.ops.is_empty() { &usual } else { &self.ops };
        ops.iter().flat_map(|&op| batches(op).iter().map(move |&batch| (op, batch))).collect()
    }
}

/// Whether a device did wrong, where other errors say that a case does not fit.
pub(super) fn is_failure(error: &crate::Error) -> bool {
    error.kind() == ErrorKind::Device && !error.is_out_of_memory()
}
