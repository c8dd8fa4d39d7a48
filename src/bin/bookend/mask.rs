//! `--mask`: the allowed tokens, in the forms that people save them in. A file that could be two of those is refused.

use std::collections::HashSet;
use std::path::Path;

use bookend::Head;

use crate::npy::{self, Array};
use crate::outcome::Outcome;
use crate::run::{checked_ids, read_ids};

const FORMS: &str =
    "a bool for each token, int32 or uint32 words with the lowest bit first, or a text file of the allowed ids";

/// One mask for all steps, or one for each.
pub struct Masks {
    values: Vec<u32>,
    words: usize,
}

/// llguidance's Python arrays hold the words as signed.
fn word(value: i128) -> Outcome<u32> {
    let word = u32::try_from(value).or_else(|_| i32::try_from(value).map(i32::cast_unsigned));
    word.map_err(|_| format!("{value} does not fit a 32-bit word").into())
}

impl Masks {
    pub fn read(path: &Path, steps: usize, head: &Head) -> Outcome<Masks> {
        let name = path.display();
        if !npy::is_meant(path) {
            let listed = read_ids(path)?.values;
            return Masks::of_list(&listed, head).map_err(|error| format!("{name}: {error}").into());
        }
        let (Array { shape, values }, size) = npy::read_integers_or_flags(path, word)?;
        let length = match shape[..] {
            [length] => length,
            [count, length] if count == 1 || count == steps => length,
            _ => return Err(format!("{name}: its shape is {shape:?}; expected [words] or [{steps}, words]").into()),
        };
        if are_flags(&values, length, head) {
            return Ok(Masks::of_flags(&values, length));
        }
        match why_not_words(&values, length, size, head) {
            Some(doubt) => Err(format!("{name}: {doubt}; expected {FORMS}").into()),
            None => Ok(Masks { values, words: length }),
        }
    }

    fn of_flags(flags: &[u32], tokens: usize) -> Masks {
        let word = |flags: &[u32]| flags.iter().rev().fold(0, |word, flag| word << 1 | flag);
        Masks {
            values: flags.chunks(tokens).flat_map(|step| step.chunks(32).map(word)).collect(),
            words: tokens.div_ceil(32),
        }
    }

    fn of_list(listed: &[i128], head: &Head) -> Outcome<Masks> {
        let ids = checked_ids(listed, head.table().rows())?;
        if are_flags(&ids, ids.len(), head) {
            return Ok(Masks::of_flags(&ids, ids.len()));
        }
        let mut values = vec![0; head.table().rows().div_ceil(32)];
        for id in ids {
            let (word, bit) = (&mut values[id as usize / 32], 1 << (id % 32));
            if *word & bit != 0 {
                return Err(format!("it has {id} twice, so it may be no list of ids; expected {FORMS}").into());
            }
            *word |= bit;
        }
        Ok(Masks { words: values.len(), values })
    }

    pub fn of_step(&self, step: usize) -> &[u32] {
        self.values.get(step * self.words..(step + 1) * self.words).unwrap_or(&self.values)
    }
}

/// Whether each step of `length` values has a 0 or a 1 for every token.
fn are_flags(values: &[u32], length: usize, head: &Head) -> bool {
    length >= head.tokens().max(2) && values.iter().all(|&value| value <= 1)
}

/// `size` is the bytes of the array's type.
fn why_not_words(values: &[u32], length: usize, size: u64, head: &Head) -> Option<String> {
    let (tokens, rows) = (head.tokens(), head.table().rows());
    let could_be_ids = |step: &[u32]| {
        step.iter().all(|&value| (value as usize) < rows) && HashSet::<_>::from_iter(step).len() == step.len()
    };
    // A tokenizer's mask may leave out the head's padding, and llguidance may add a word.
    let has_usual_length = ((tokens - tokens / 16).div_ceil(32)..=rows.div_ceil(32) + 1).contains(&length);
    match size {
        1 if (tokens.div_ceil(8)..=rows.div_ceil(8)).contains(&length) => {
            Some("its bytes look like those of np.packbits, and do not show which end of a byte comes first".into())
        }
        1 | 2 => Some(format!(
            "its {length} values are not a 0 or a 1 for each of {tokens} tokens, and too narrow for words"
        )),
        _ if length == 0 => None,
        _ if (length > 1 || size > 4) && values.chunks(length).all(could_be_ids) => {
            Some("it could be words or ids".into())
        }
        _ if has_usual_length => None,
        _ => Some(format!(
            "its {length} values are neither a 0 or a 1 for each of {tokens} tokens, nor {} words",
            tokens.div_ceil(32)
        )),
    }
}
