//! The loops that keep the states in f32, and so are exact.
//!
//! | Loop | Lanes run along | Serves |
//! |---|---|---|
//! | [`streamed`] | a row's columns | fewer states than a tile: floats as they lie, and any other format once decoded |
//! | [`halves`] | a row's columns | the same for f16, where no instruction converts it |
//! | [`tiled`] | 16 or 32 states | whole tiles of states, in any format |

mod batch;
pub(crate) mod halves;
mod streamed;
mod tile;
mod tiled;

pub(crate) use batch::{converted, decoded, scaled_halves};
pub(crate) use tile::STEP;
