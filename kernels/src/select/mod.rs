//! The passes over scores that sampling is made of. Each looks at runs of values with no branch inside, so that it vectorises.

mod bounds;
mod noise;
mod scores;

pub use bounds::{Margin, Rivals, WEIGHTLESS, forbid, mass_of_bounds, reaching, rivals};
pub use noise::{Noise, mix};
pub use scores::{Draw, best, count_equal, exp, masses, next_run_above, winner};
