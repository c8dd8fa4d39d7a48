//! The times of the races between an adapter and the CPU.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file;
use crate::device::DeviceInfo;

/// The oldest make room for more.
const MOST_RACES: usize = 256;

/// All that a race's times depend on, beside the adapter and its driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Course {
    pub format: String,
    pub rows: usize,
    pub width: usize,
    pub batch: usize,
    /// Whether the draws were exact. They always are, so a stored race whose draws were not is run again.
    pub exact: bool,
    pub sketch_bits: Option<u32>,
    pub tier: String,
    /// The GPU's tuned kernel, if it has one, and the CPU's instruction set and threads.
    pub kernel: Option<String>,
    pub isa: String,
    pub threads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Times {
    pub cpu_ms: f64,
    pub gpu_ms: f64,
}

#[derive(Serialize, Deserialize)]
struct Race {
    course: Course,
    times: Times,
}

#[derive(Default, Serialize, Deserialize)]
struct Races {
    races: Vec<Race>,
}

pub(crate) fn path(adapter: &DeviceInfo) -> Option<PathBuf> {
    file::path(adapter, "races.json")
}

/// A file that is stale or damaged only means racing again.
fn read(path: &Path, adapter: &DeviceInfo) -> Vec<Race> {
    let read = file::read::<Races>(path, adapter).inspect_err(|error| log::debug!("{}: {error}", path.display()));
    read.unwrap_or_default().races
}

pub(crate) fn recall(path: &Path, adapter: &DeviceInfo, course: &Course) -> Option<Times> {
    let race = read(path, adapter).into_iter().find(|race| race.course == *course)?;
    (race.times.cpu_ms > 0.0 && race.times.gpu_ms > 0.0).then_some(race.times)
}

/// A load does not fail for want of a folder to write to.
pub(crate) fn remember(path: &Path, adapter: &DeviceInfo, course: Course, times: Times) {
    let mut races = read(path, adapter);
    races.retain(|race| race.course != course);
    races.push(Race { course, times });
    races.drain(..races.len().saturating_sub(MOST_RACES));
    if let Err(error) = file::write(path, adapter, Races { races }) {
        log::debug!("the race is not remembered: {error}");
    }
}
