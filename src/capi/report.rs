//! Where a vocabulary runs, and what it has done.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::PoisonError;

use serde_json::json;

use super::boundary::{BookendStatus, given, guarded, text};
use super::vocabulary::BookendVocabulary;
use crate::Part;
use crate::error::error;

fn tiers_of(parts: &[Part]) -> String {
    Vec::from_iter(parts.iter().map(|part| part.tier.to_string())).join("+")
}

/// Points `*value` at a fact of where the vocabulary runs now. The text lasts until the vocabulary is freed.
///
/// - "device": the name of the device that runs the head, such as "cpu"
/// - "embedding", "head": that end's tier, such as "shared", or "device+host" if it is split; empty if it is missing
/// - "json": all of it, with the bytes and the reasons, as `placement` in `bookend inspect --json`
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_placement(
    vocabulary: Option<&BookendVocabulary>,
    name: *const c_char,
    value: Option<&mut MaybeUninit<*const c_char>>,
) -> BookendStatus {
    guarded(|| {
        let (vocabulary, out) = (given("vocabulary", vocabulary)?, given("value", value)?);
        let placement = vocabulary.vocab.placement();
        // SAFETY: the header's rules for text.
        let fact = match unsafe { text("name", name) }? {
            "device" => placement.device.name.clone(),
            "embedding" => tiers_of(&placement.embedding),
            "head" => tiers_of(&placement.head),
            "json" => json!(placement).to_string(),
            name => return Err(error!(Input, "there is no fact {name:?}; expected device, embedding, head or json")),
        };
        let fact =
            CString::new(fact).map_err(|cause| error!(Device, "the device's name is no C text").because(cause))?;
        let mut texts = vocabulary.texts.lock().unwrap_or_else(PoisonError::into_inner);
        let at = texts.iter().position(|kept| *kept == fact).unwrap_or(texts.len());
        if at == texts.len() {
            texts.push(fact);
        }
        out.write(texts[at].as_ptr());
        Ok(())
    })
}

/// Writes one count of the work that sampling has done since the load to `*value`.
///
/// - "states": the hidden states
/// - "bytes_read": the bytes of the head and of its sketch
/// - "rows_rescored": the rows that screening scored exactly
/// - "fallbacks": with screening on, the states that took the full scan
/// - "violations": the fallbacks that came of a logit above its bound
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_counter(
    vocabulary: Option<&BookendVocabulary>,
    name: *const c_char,
    value: Option<&mut MaybeUninit<u64>>,
) -> BookendStatus {
    guarded(|| {
        // SAFETY: the header's rules for text.
        let name = unsafe { text("name", name) }?;
        let count = json!(given("vocabulary", vocabulary)?.vocab.counters())[name].as_u64();
        given("value", value)?.write(count.ok_or_else(|| error!(Input, "there is no counter {name:?}"))?);
        Ok(())
    })
}
