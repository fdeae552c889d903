//! The measures of memory.

use std::io::{self, Read as _, Write as _};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use super::installation::secret_of;
use super::load::{LARGE, SMALL, Shape, chat_request};
use super::mock::Behaviour;
use super::report::{Finding, Report};
use super::rig::Rig;
use super::throughput::Pult;

const OPEN_STREAMS: u32 = 5000;
const STALLED_READERS: u32 = 20;
/// An upstream that could send nothing for this long is being held back.
const STILL: Duration = Duration::from_secs(1);
/// More than the kernel's buffers on both sides of the gateway hold.
const BEYOND_BUFFERS: u64 = 64 << 20;

pub fn memory(rig: &Rig, report: &mut Report) -> Result<()> {
    let idle = Pult::start(rig, 1)?.gateway.process.resident_bytes()?;
    report.add(Finding::within("Memory of an idle gateway", "MB", idle / 1e6, 30.0));
    for shape in [SMALL, LARGE] {
        let name = format!("Memory for each of 5,000 open streams, requests of {}", shape.name);
        report.add(Finding::within(&name, "KB", open_streams(rig, shape)? / 1e3, 64.0));
    }
    let held = stalled_readers(rig)?;
    report.add(Finding::within(
        "Memory for each reader that stalls an endless stream",
        "KB",
        held / 1e3,
        512.0,
    ));
    Ok(())
}

fn open_streams(rig: &Rig, shape: Shape) -> Result<f64> {
    let pult = Pult::start(rig, 1)?;
    pult.mock.behave(Behaviour::Held);
    let before = pult.gateway.process.resident_bytes()?;
    let streams = open(&pult, shape, OPEN_STREAMS)?;
    let grown = pult.gateway.process.resident_bytes()? - before;
    for mut stream in streams {
        stream.set_nonblocking(true)?;
        let mut rest = Vec::new();
        let is_waiting =
            stream.read_to_end(&mut rest).is_err_and(|end| end.kind() == io::ErrorKind::WouldBlock);
        ensure!(is_waiting && !rest.ends_with(b"\r\n0\r\n\r\n"), "a stream did not stay open");
    }
    Ok(grown / f64::from(OPEN_STREAMS))
}

/// Fails unless the upstream stops when the readers do, and goes on when one of them does.
fn stalled_readers(rig: &Rig) -> Result<f64> {
    let pult = Pult::start(rig, 1)?;
    pult.mock.behave(Behaviour::Flood);
    let before = pult.gateway.process.resident_bytes()?;
    let streams = open(&pult, SMALL, STALLED_READERS)?;
    let is_still = |_| {
        let sent = pult.mock.served();
        std::thread::sleep(STILL);
        pult.mock.served() == sent
    };
    ensure!((0..20).any(is_still), "the gateway goes on reading an upstream whose caller reads nothing");
    let (grown, sent) = (pult.gateway.process.resident_bytes()? - before, pult.mock.served());
    let read = io::copy(&mut (&streams[0]).take(BEYOND_BUFFERS), &mut io::sink())?;
    ensure!(read == BEYOND_BUFFERS && pult.mock.served() > sent, "a stream does not go on after a stall");
    Ok(grown / f64::from(STALLED_READERS))
}

/// One after another, each until its answer has begun.
fn open(pult: &Pult, shape: Shape, count: u32) -> Result<Vec<TcpStream>> {
    let body = chat_request(Shape { streamed: true, ..shape }, "mock");
    let request = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nhost: pult\r\nauthorization: Bearer {}\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        secret_of(0),
        body.len()
    );
    let open_one = || {
        let (mut stream, mut start) = (TcpStream::connect(pult.gateway.address)?, [0; 12]);
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.write_all(request.as_bytes())?;
        stream.read_exact(&mut start)?;
        ensure!(&start == b"HTTP/1.1 200", "the answer is {}", start.escape_ascii());
        Ok(stream)
    };
    (0..count).map(|opened| open_one().with_context(|| format!("{opened} streams were open"))).collect()
}
