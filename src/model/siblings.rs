//! The other tensors in a table's module. Each must have been read, or be known to leave the answer as it is.

use super::family::lists;
use super::identity::Identity;
use super::names::{self, within};
use super::tensors::{Tensors, vector};
use crate::error::Result;

/// These say how a runtime rounds states for its own kernels. I-BERT's are copies that it fills as it runs.
const HARMLESS: &str = "input_scale input_zero_point input_global_scale weight_integer weight_scaling_factor";
/// These do nothing while they are zero.
const IDLE_AT_ZERO: &str = "weight_zero_point weight_format input_activation_scale output_activation_scale";
/// quanto's, which is one unless it rounds the logits.
const IDLE_AT_ONE: &str = "output_scale";

/// The first tensor beside the table `name` that could change what that gives. The caller reads the parts `later`.
pub(super) fn unread(
    source: &mut dyn Tensors,
    identity: &Identity,
    name: &str,
    later: &[&str],
) -> Result<Option<String>> {
    let (module, outer) = (names::module_of(name), names::outer_module_of(name));
    let beside =
        source.names().into_iter().filter(|other| within(other, outer).is_some() && !source.was_fetched(other));
    for other in Vec::from_iter(beside.map(String::from)) {
        let part = within(&other, module).or(within(&other, outer)).unwrap_or_default();
        // `adapter` answers for those.
        let is_pefts = part.split('.').next().is_some_and(names::is_pefts);
        let is_idle = if lists(IDLE_AT_ZERO, part) {
            source.fetch_small(&other)?.1.bytes().iter().all(|&byte| byte == 0)
        } else {
            part == IDLE_AT_ONE && vector(source, &other)?.iter().all(|&value| value == 1.0)
        };
        if !(is_pefts || is_idle || lists(HARMLESS, part) || identity.knows(part) || later.contains(&part)) {
            return Ok(Some(other));
        }
    }
    Ok(None)
}
