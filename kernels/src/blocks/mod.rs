//! The loops for block formats, which round the states to integers and multiply those by the codes.
//!
//! | Loop | Lanes run along | Serves |
//! |---|---|---|
//! | [`panel`] | 16 rows | every block format, at any batch |
//! | [`shorts`] | a row's columns | a few states, in Q8_0 and Q4_0 |
//! | `bundles` | a row's columns | the same with AVX-512 |

#[cfg(target_arch = "x86_64")]
mod bundles;
pub(crate) mod panel;
pub(crate) mod rounding;
pub(crate) mod shorts;
