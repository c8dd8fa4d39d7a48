//! How a subcommand ends.

use std::io::{self, Write};

/// Whatever goes wrong is printed, and ends the command with status 1.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub fn print_json(value: &serde_json::Value) -> Outcome {
    Ok(writeln!(io::stdout(), "{value:#}")?)
}
