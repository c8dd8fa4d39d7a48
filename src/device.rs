//! Plain facts about devices.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// A processor that bookend can run on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The adapter's name, or `cpu`.
    pub name: String,
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// `vulkan`, `metal`, `dx12` or `webgpu`; for the CPU, its instruction set.
    pub backend: String,
    /// The driver's name and version, where it gives them.
    pub driver: String,
    /// The most bytes in one storage binding. Larger tables are split. `None` for the CPU.
    pub max_binding: Option<u64>,
    /// Whether the adapter offers subgroup operations.
    pub subgroups: bool,
    /// The bytes of memory that the driver gives the GPU as its own, where it says.
    pub memory: Option<u64>,
    /// Whether the driver offers memory that the GPU and the CPU both read. It may still refuse a table.
    pub shares_memory: bool,
}

/// What sort of processor a device is, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A GPU that does not say which it is, as in a browser or a virtual machine.
    Other,
    /// bookend's own SIMD kernels.
    Cpu,
    /// A driver that runs shaders on the CPU, such as lavapipe, SwiftShader or WARP.
    Software,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            DeviceKind::Discrete => "discrete GPU",
            DeviceKind::Integrated => "integrated GPU",
            DeviceKind::Other => "GPU",
            DeviceKind::Cpu => "CPU",
            DeviceKind::Software => "software adapter",
        })
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            DeviceKind::Cpu => write!(f, "{} ({})", self.name, self.backend),
            kind => write!(f, "{} ({kind}, {})", self.name, self.backend),
        }
    }
}

/// Which device to run on. [`str::parse`] takes `auto`, `cpu`, `gpu`, an index or a name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The best hardware GPU that gives right answers and is faster than the CPU, or else the CPU.
    #[default]
    Auto,
    /// The CPU. No GPU driver is loaded.
    Cpu,
    /// The best adapter, even a software one, or an error.
    Gpu,
    /// A position in the list of [`devices`](crate::devices).
    Index(usize),
    /// The best device whose name or backend contains this, in either case.
    Name(String),
}

impl FromStr for Device {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "auto" => Device::Auto,
            "cpu" => Device::Cpu,
            "gpu" => Device::Gpu,
            _ => text.parse().map_or_else(|_| Device::Name(text.into()), Device::Index),
        })
    }
}
