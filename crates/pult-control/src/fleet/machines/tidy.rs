//! One node's facts are rendered into other machines' files, so they are held to their shapes.

use std::net::IpAddr;

use pult_api::fleet::facts::Facts;

use super::nic::is_mac;

const LONGEST_TEXT: usize = 128;

fn keep(text: &mut String, signs: &str, longest: usize) {
    text.retain(|c| c.is_ascii_alphanumeric() || signs.contains(c));
    text.truncate(longest);
}

fn name(text: &mut String) {
    keep(text, "._-:+", 64);
}

/// Nothing that ends a line, a quotation or a statement.
fn words(text: &mut String) {
    keep(text, "._-:+ /,@()[]", LONGEST_TEXT);
}

fn is_address(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok()
}

fn is_prefixed(text: &str) -> bool {
    let is_length = |length: &str| length.len() <= 3 && length.parse::<u8>().is_ok();
    text.split_once('/').is_some_and(|(address, length)| is_address(address) && is_length(length))
}

fn cut<T>(list: &mut Vec<T>, most: usize, truncated: &mut bool) {
    *truncated |= list.len() > most;
    list.truncate(most);
}

pub fn tidied(mut facts: Facts) -> Facts {
    let Facts { hostname, addresses, interfaces, os, cpu, memory: _, disks, gpus, node_version, truncated } =
        &mut facts;
    [hostname, node_version, &mut os.id, &mut os.version, &mut os.kernel, &mut os.architecture]
        .into_iter()
        .for_each(name);
    [&mut os.name, &mut cpu.model].into_iter().for_each(words);
    addresses.retain(|address| is_address(address));
    cut(addresses, 64, truncated);
    interfaces.sort_by_key(|interface| interface.addresses.is_empty());
    cut(interfaces, 64, truncated);
    for interface in interfaces {
        name(&mut interface.name);
        interface.mac.take_if(|mac| !is_mac(mac));
        interface.addresses.retain(|address| is_prefixed(address));
        cut(&mut interface.addresses, 8, truncated);
    }
    cut(disks, 128, truncated);
    for disk in disks {
        name(&mut disk.name);
        disk.model.iter_mut().for_each(words);
    }
    cut(gpus, 64, truncated);
    for gpu in gpus {
        [&mut gpu.pci_address, &mut gpu.vendor].into_iter().chain(&mut gpu.driver).for_each(name);
        words(&mut gpu.model);
    }
    facts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_fact_brings_a_line_of_its_own_or_an_endless_list() {
        let bad = "a;\n\"$`b";
        let facts = json!({
            "hostname": bad, "nodeVersion": bad, "addresses": [bad, "10.0.0.5"],
            "interfaces": [{"name": bad, "mac": bad, "addresses": ["10.0.0.5/24\n", "fd00::5/64"]}],
            "os": {"id": bad, "version": bad, "name": bad, "kernel": bad, "architecture": bad},
            "cpu": {"model": "Chip(R) 9 @ 2.0GHz\n"},
            "disks": vec![json!({"name": bad, "model": bad}); 200],
            "gpus": [{"pciAddress": bad, "vendor": bad, "model": bad, "driver": bad}],
        });
        let facts = tidied(serde_json::from_value(facts).unwrap());
        assert!(!json!(facts).to_string().contains(['\\', ';', '$', '`']));
        assert_eq!(
            [&facts.addresses[..], &facts.interfaces[0].addresses].concat(),
            ["10.0.0.5", "fd00::5/64"]
        );
        assert_eq!(
            (&*facts.cpu.model, facts.disks.len(), facts.truncated),
            ("Chip(R) 9 @ 2.0GHz", 128, true)
        );
    }
}
