//! What the kernel says about this machine.

mod gpus;
mod interfaces;

use std::fs;
use std::path::{Path, PathBuf};

use pult_api::fleet::facts::{BlockDevice, Cpu, Facts, Memory, Os};

/// It blocks. What cannot be read is left empty.
pub fn gather() -> Facts {
    let interfaces = interfaces::all().unwrap_or_default();
    let mut addresses: Vec<_> = (interfaces.iter().flat_map(|interface| &interface.addresses))
        .filter_map(|address| Some(address.split_once('/')?.0.to_owned()))
        .collect();
    addresses.sort_by_key(|address| address.contains(':'));
    let system = rustix::system::uname();
    let release = text("/etc/os-release").or_else(|| text("/usr/lib/os-release")).unwrap_or_default();
    Facts {
        hostname: system.nodename().to_string_lossy().into(),
        addresses,
        interfaces,
        os: Os {
            kernel: system.release().to_string_lossy().into(),
            architecture: system.machine().to_string_lossy().into(),
            ..os(&release)
        },
        cpu: cpu(&text("/proc/cpuinfo").unwrap_or_default()),
        memory: memory(&text("/proc/meminfo").unwrap_or_default()),
        disks: disks(Path::new("/sys/block")),
        gpus: gpus::all(Path::new("/sys/bus/pci/devices")),
        node_version: env!("CARGO_PKG_VERSION").into(),
        truncated: false,
    }
}

fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned()).filter(|text| !text.is_empty())
}

/// The names and paths in a folder, in order.
fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        entries.map(|it| (it.file_name().to_string_lossy().into(), it.path())).collect();
    entries.sort();
    entries
}

/// The values of the lines `name<separator>value`.
fn values<'a>(text: &'a str, separator: char, name: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = text.lines().filter_map(move |line| line.split_once(separator));
    pairs.filter(move |(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

fn os(release: &str) -> Os {
    let value =
        |name| values(release, '=', name).last().unwrap_or_default().trim_matches(['"', '\'']).to_owned();
    Os { id: value("ID"), version: value("VERSION_ID"), name: value("PRETTY_NAME"), ..Os::default() }
}

fn cpu(info: &str) -> Cpu {
    // ARM has only a number for its model.
    let model = ["model name", "cpu", "CPU part"].into_iter().find_map(|name| values(info, ':', name).next());
    let count = values(info, ':', "processor").count().try_into().unwrap_or(u32::MAX);
    Cpu { model: model.unwrap_or_default().into(), count }
}

fn memory(info: &str) -> Memory {
    let bytes = |name| {
        let kibibytes =
            values(info, ':', name).find_map(|value| value.strip_suffix(" kB")?.parse::<u64>().ok());
        kibibytes.unwrap_or(0).saturating_mul(1024)
    };
    Memory { total_bytes: bytes("MemTotal"), swap_bytes: bytes("SwapTotal") }
}

/// Loop, RAM and mapped devices have no `device`. The single paths to a multipath NVMe are `hidden`.
fn disks(block: &Path) -> Vec<BlockDevice> {
    let is_set = |path: PathBuf| text(path).is_some_and(|flag| flag == "1");
    let disk = |(name, path): (String, PathBuf)| {
        // The kernel counts in 512 bytes, whatever the disk's sectors are.
        let size_bytes = text(path.join("size"))?.parse::<u64>().ok()?.saturating_mul(512);
        (size_bytes > 0 && path.join("device").exists() && !is_set(path.join("hidden"))).then(|| {
            BlockDevice {
                name,
                model: text(path.join("device/model")),
                size_bytes,
                rotational: is_set(path.join("queue/rotational")),
            }
        })
    };
    entries(block).into_iter().filter_map(disk).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        folder
    }

    #[test]
    fn the_kernels_texts() {
        let system = os("PRETTY_NAME=\"Some OS 12\"\nID_LIKE=other\nID=some\nVERSION_ID='12'\n");
        assert_eq!([system.id, system.version, system.name], ["some", "12", "Some OS 12"]);
        let two = "processor\t: 0\ncpu family\t: 6\nmodel name\t: Chip: 2\n\nprocessor\t: 1\n";
        assert_eq!(cpu(two), Cpu { model: "Chip: 2".into(), count: 2 });
        assert_eq!(memory("MemTotal:    2 kB\nMemFree: 1 kB\n"), Memory { total_bytes: 2048, swap_bytes: 0 });
    }

    #[test]
    fn only_real_disks_count() {
        let block = tree(&[
            ("loop0/size", "8"),
            ("nvme0c0n1/size", "8"),
            ("nvme0c0n1/device/model", "Fast"),
            ("nvme0c0n1/hidden", "1"),
            ("sda/size", "8"),
            ("sda/device/model", "Slow   "),
            ("sda/queue/rotational", "1"),
            ("sr0/size", "0"),
            ("sr0/device/model", "Empty"),
        ]);
        let sda = BlockDevice {
            name: "sda".into(),
            model: Some("Slow".into()),
            size_bytes: 4096,
            rotational: true,
        };
        assert_eq!(disks(block.path()), [sda]);
    }
}
