//! GPUs are found on the PCI bus, so they show before any driver is installed.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pult_api::fleet::facts::Gpu;

use super::{entries, text};

const VENDORS: [(&str, &str); 3] = [("0x10de", "nvidia"), ("0x1002", "amd"), ("0x8086", "intel")];
const DISPLAY: &str = "0x03";
const ACCELERATOR: &str = "0x12";

pub fn all(devices: &Path) -> Vec<Gpu> {
    let mut gpus: Vec<_> = entries(devices).into_iter().filter_map(on_bus).collect();
    if gpus.iter().any(|gpu| gpu.driver.as_deref() == Some("nvidia")) {
        complete(&mut gpus, &ask_nvidia().unwrap_or_default());
    }
    gpus
}

fn on_bus((pci_address, device): (String, PathBuf)) -> Option<Gpu> {
    let (class, number) = (text(device.join("class"))?, text(device.join("vendor"))?);
    let vendor = VENDORS.iter().find(|(known, _)| *known == number).map(|(_, name)| (*name).to_owned());
    // Any other display is a management controller's or a hypervisor's.
    if !(class.starts_with(ACCELERATOR) || class.starts_with(DISPLAY) && vendor.is_some()) {
        return None;
    }
    let driver = device.join("driver").read_link().ok();
    Some(Gpu {
        pci_address,
        vendor: vendor.unwrap_or(number),
        model: text(device.join("product_name")).or_else(|| text(device.join("device")))?,
        memory_bytes: text(device.join("mem_info_vram_total")).and_then(|bytes| bytes.parse().ok()),
        driver: driver.and_then(|link| Some(link.file_name()?.to_str()?.to_owned())),
    })
}

/// Its driver tells sysfs neither names nor memory. The tool hangs where a card does.
fn ask_nvidia() -> Option<String> {
    let query = ["--query-gpu=pci.bus_id,memory.total,name", "--format=csv,noheader,nounits"];
    let mut command = Command::new("timeout");
    command
        .args(["-s", "KILL", "10", "nvidia-smi"])
        .args(query)
        .env_remove("PULT_TOKEN")
        .stdin(Stdio::null());
    String::from_utf8(command.output().ok()?.stdout).ok()
}

fn complete(gpus: &mut [Gpu], answer: &str) {
    for line in answer.lines() {
        let [address, mebibytes, name] = line.splitn(3, ", ").collect::<Vec<_>>()[..] else { continue };
        // It writes the PCI domain with eight digits, where the kernel has four.
        if let Some(gpu) =
            gpus.iter_mut().find(|gpu| address.to_ascii_lowercase().ends_with(&gpu.pci_address))
        {
            gpu.model = name.into();
            gpu.memory_bytes = mebibytes.parse::<u64>().ok().map(|size| size.saturating_mul(1 << 20));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::tree;
    use super::*;

    #[test]
    fn cards_are_told_from_other_devices() {
        let devices = [
            ("0000:02:00.0", "0x030000", "0x1a03"),
            ("0000:3b:00.0", "0x030200", "0x10de"),
            ("0000:3b:00.1", "0x040300", "0x10de"),
            ("0000:c1:00.0", "0x120000", "0x1002"),
        ];
        let mut files = vec![("0000:c1:00.0/mem_info_vram_total".to_owned(), "4096")];
        for (address, class, vendor) in devices {
            let each = [("class", class), ("vendor", vendor), ("device", "0x0001")];
            files.extend(each.map(|(name, value)| (format!("{address}/{name}"), value)));
        }
        let bus = tree(&files.iter().map(|(path, value)| (path.as_str(), *value)).collect::<Vec<_>>());
        let mut gpus = all(bus.path());
        complete(&mut gpus, "No devices\n00000000:3B:00.0, 2, Card, large\n");
        let seen: Vec<_> = gpus.iter().map(|gpu| (&*gpu.vendor, &*gpu.model, gpu.memory_bytes)).collect();
        assert_eq!(seen, [("nvidia", "Card, large", Some(2 << 20)), ("amd", "0x0001", Some(4096))]);
    }
}
