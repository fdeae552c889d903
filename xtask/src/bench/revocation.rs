//! How long a revocation takes, from its request to the answer that every replica has it on disk.

use std::io::{Read as _, Write as _};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::json;

use super::installation::{Gateway, Installation, id_of, secret_of};
use super::mock::Mock;
use super::report::{Finding, Report, quantile};
use super::rig::{Cores, Rig};

const KEYS: u32 = 100_000;
const REPLICAS: usize = 3;
const REVOCATIONS: u32 = 500;
const LEAST_LIMIT_MS: f64 = 25.0;

pub fn latency(rig: &Rig, report: &mut Report) -> Result<()> {
    let mock = Mock::start()?;
    let installation = Installation::start(rig, &mock, KEYS, Cores::Both)?;
    let gateways = (0..REPLICAS).map(|_| installation.add_gateway(rig, Cores::Both));
    let gateways = gateways.collect::<Result<Vec<_>>>()?;

    let revoke = |key| {
        expect(&gateways, key, "200")?;
        let started = Instant::now();
        installation.api.send(Method::POST, &format!("/keys/{}:revoke", id_of(key)), Some(json!({})))?;
        let took = started.elapsed();
        expect(&gateways, key, "401")?;
        Ok(took.as_secs_f64() * 1e3)
    };
    let took = (0..KEYS).step_by((KEYS / REVOCATIONS) as usize).map(revoke).collect::<Result<Vec<_>>>()?;
    drop(gateways);

    let [store, disk] = installation.time_bare_writes(REVOCATIONS)?.map(|took| quantile(took, 0.99));
    let [p50, p99] = [0.5, 0.99].map(|share| quantile(took.iter().copied(), share));
    let limit = LEAST_LIMIT_MS.max(5.0 * (store + disk));
    report.add(Finding::within("Verified revocation at p99, 3 replicas, 100,000 keys", "ms", p99, limit));
    report.note(format!(
        "Revocation: p50 {p50:.1} ms. A bare durable write at p99: {store:.2} ms to the store, {disk:.2} ms to a file."
    ));
    Ok(())
}

fn expect(gateways: &[Gateway], key: u32, status: &str) -> Result<()> {
    let secret = secret_of(key);
    let request = format!("GET /v1/models HTTP/1.0\r\nauthorization: Bearer {secret}\r\n\r\n");
    for gateway in gateways {
        let (mut stream, mut answer) = (TcpStream::connect(gateway.address)?, String::new());
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut answer)?;
        ensure!(answer.split(' ').nth(1) == Some(status), "{} should get {status}: {answer}", id_of(key));
    }
    Ok(())
}
