//! Which device a name or a wish means.

use crate::device::{Device, DeviceInfo, DeviceKind};
use crate::error::{Result, error};

/// The position in `devices`, which are in order of preference, of the one to use, and the reason.
pub(crate) fn choose(devices: &[DeviceInfo], wanted: &Device) -> Result<(usize, String)> {
    let first = |test: &dyn Fn(&DeviceInfo) -> bool| devices.iter().position(test);
    let found = match wanted {
        Device::Auto => first(&|device| device.kind <= DeviceKind::Cpu),
        Device::Cpu => first(&|device| device.kind == DeviceKind::Cpu),
        Device::Gpu => first(&|device| device.kind != DeviceKind::Cpu),
        Device::Index(index) => Some(*index).filter(|&index| index < devices.len()),
        Device::Name(name) => {
            first(&|device| format!("{} {}", device.name, device.backend).to_lowercase().contains(&name.to_lowercase()))
        }
    };
    let index = found.ok_or_else(|| {
        let missing = match wanted {
            Device::Index(index) => format!("there is no device {index}"),
            Device::Name(name) => format!("no device's name contains {name:?}"),
            _ if cfg!(feature = "gpu") => "there is no GPU adapter".into(),
            _ => "bookend was built without its `gpu` feature".into(),
        };
        let listed: Vec<_> = devices.iter().enumerate().map(|(index, device)| format!("{index}: {device}")).collect();
        error!(Device, "{missing}; the devices are {}", listed.join(", "))
    })?;
    let reason = match (wanted, devices[index].kind) {
        (Device::Auto, DeviceKind::Cpu) if devices.len() > 1 => {
            "the only adapters are software ones, which are slower than the CPU path"
        }
        (Device::Auto, DeviceKind::Cpu) => "there is no GPU adapter",
        (Device::Auto, _) => "it is the best GPU here",
        _ => "this device was asked for",
    };
    Ok((index, reason.into()))
}
