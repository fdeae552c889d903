//! The decision alone: nothing here resolves or dials.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::outside::Refusal::{Metadata, NotHttp, NotListed, NotPublic};
use crate::outside::{Guard, Refusal, check_host_pattern};

fn decide(allowed: &[&str], url: &str) -> Result<(), Refusal> {
    Guard::new(allowed).check_url(&url.parse().unwrap())
}

#[test]
fn patterns_are_checked() {
    let good = "* *:443 a.example A.Example.:80 *.example:1 bücher.example my_service 10.0.0.1 10.0.0.0/8:80 \
                ::1 [::1] [::1]:80 fd00::/8 fd00::/8:80 [fd00::/8]:80";
    for pattern in good.split(' ') {
        assert_eq!(check_host_pattern(pattern), Ok(()), "{pattern}");
    }
    let bad = "|a b|*.|**|a.*|*a.example|a..example|https://a.example|a.example/path|me@a.example|a:0|a:65536|a:|\
               a:+1|10.0.0.1/8|10.0.0.0/33|0x7f.1|2130706433|010.0.0.1|*.10.0.0.1|::ffff:10.0.0.1|[::1";
    for pattern in bad.split('|') {
        assert!(check_host_pattern(pattern).is_err(), "{pattern}");
    }
}

#[test]
fn a_url_must_match_by_name_or_address_and_by_port() {
    for (allowed, url, expected) in [
        ("", "https://a.example", Err(NotListed)),
        ("a.example", "https://A.EXAMPLE.:8443/x", Ok(())),
        ("a.example", "https://b.a.example", Err(NotListed)),
        ("a.example", "https://a.example@b.example", Err(NotListed)),
        ("a.example:443", "https://a.example", Ok(())),
        ("a.example:443", "http://a.example", Err(NotListed)),
        ("*.a.example", "https://c.b.a.example", Ok(())),
        ("*.a.example", "https://a.example", Err(NotListed)),
        ("*.a.example", "https://ba.example", Err(NotListed)),
        ("bücher.example", "https://xn--bcher-kva.example", Ok(())),
        ("0.0.0.0/0", "https://a.example", Err(NotListed)),
        ("a.example", "https://8.8.8.8", Err(NotListed)),
        ("*", "https://8.8.8.8", Ok(())),
        ("*", "https://[2606:4700::1]", Ok(())),
        ("*", "ftp://a.example", Err(NotHttp)),
        ("10.0.0.0/8:80", "http://10.1.2.3", Ok(())),
        ("10.0.0.0/8:80", "http://[::ffff:10.1.2.3]", Ok(())),
        ("10.0.0.0/8:80", "http://10.1.2.3:81", Err(NotPublic)),
        ("::/0", "http://[::ffff:10.1.2.3]", Err(NotPublic)),
        ("169.254.0.0/16", "http://169.254.1.1", Ok(())),
    ] {
        assert_eq!(decide(&[allowed], url), expected, "{allowed} {url}");
    }
}

#[test]
fn a_star_opens_no_internal_address_in_any_spelling() {
    let hosts = "127.0.0.1 0x7f.1 2130706433 0 10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 169.254.1.1 198.18.0.1 \
                 224.0.0.1 255.255.255.255 [::] [::1] [::127.0.0.1] [::ffff:127.0.0.1] [64:ff9b::10.0.0.1] \
                 [64:ff9b:1::8.8.8.8] [2002:7f00:1::] [2001::1] [fc00::1] [fe80::1] [fec0::1] [ff02::1]";
    for host in hosts.split(' ') {
        assert_eq!(decide(&["*"], &format!("http://{host}")), Err(NotPublic), "{host}");
    }
}

#[test]
fn nothing_opens_a_metadata_service() {
    let hosts = "169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 [fd00:ec2::254] [fe80::a9fe:a9fe] \
                 [::ffff:169.254.169.254] [64:ff9b::169.254.169.254] [2002:a9fe:a9fe::]";
    for host in hosts.split(' ') {
        assert_eq!(
            decide(&["*", "0.0.0.0/0", "::/0", host], &format!("http://{host}")),
            Err(Metadata),
            "{host}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_address_is_judged_alike_in_every_form(first in prop_oneof![Just(10u8), Just(127), any::<u8>()], rest: [u8; 3]) {
        let address = Ipv4Addr::new(first, rest[0], rest[1], rest[2]);
        let bits = u128::from(address.to_bits());
        let judge = |address: IpAddr| Guard::new(&["*"]).check_address(address, 80);
        for form in [0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80] {
            prop_assert_eq!(judge(Ipv6Addr::from_bits(form).into()), judge(address.into()));
        }
        prop_assert!(judge(address.into()).is_err() || !(address.is_private() || address.is_loopback()));
    }

    #[test]
    fn no_entry_without_a_zero_prefix_or_its_address_opens_loopback(entry in "[*a-f2-9.:/\\[\\]]{0,12}") {
        prop_assert_eq!(decide(&[&entry], "http://127.0.0.1"), Err(NotPublic));
    }
}
