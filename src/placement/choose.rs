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
        Device::Name(name) => first(&|device| {
            format!("{} {}", device.name, device.backend).to_ascii_lowercase().contains(&name.to_ascii_lowercase())
        }),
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

#[cfg(test)]
#[test]
fn each_wish_finds_its_device_or_names_what_is_missing() {
    let device = |name, kind| super::tests::device(name, kind, "vulkan", None, false);
    let all = [
        device("Radeon", DeviceKind::Integrated),
        device("cpu", DeviceKind::Cpu),
        device("llvmpipe", DeviceKind::Software),
    ];
    let chosen =
        |devices: &[DeviceInfo], wish: &str| choose(devices, &wish.parse().unwrap()).map_err(|error| error.to_string());
    assert_eq!(["auto", "gpu", "cpu", "0", "2", "LLVM"].map(|wish| chosen(&all, wish).unwrap().0), [0, 0, 1, 0, 2, 2]);
    for (devices, wish, index, reason) in [
        (&all[..], "auto", 0, "best GPU"),
        (&all[1..], "auto", 0, "only adapters are software"),
        (&all[1..2], "auto", 0, "no GPU adapter"),
        (&all[1..], "gpu", 1, "asked for"),
    ] {
        assert!(chosen(devices, wish).is_ok_and(|found| found.0 == index && found.1.contains(reason)), "{reason}");
    }
    let no_gpu = if cfg!(feature = "gpu") { "no GPU adapter" } else { "without its `gpu` feature" };
    for (wish, missing) in [("1", "no device 1"), ("arc", "contains \"arc\""), ("gpu", no_gpu)] {
        assert!(
            chosen(&all[1..2], wish).is_err_and(|error| error.contains(missing) && error.contains("0: cpu")),
            "{wish}"
        );
    }
}
