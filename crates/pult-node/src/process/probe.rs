//! Asking a process on this machine whether it is ready.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use pult_api::automation::remote::Readiness;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(5);

async fn connect(port: u16) -> io::Result<TcpStream> {
    let addresses: [SocketAddr; 2] = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let stream = TcpStream::connect(&addresses[..]).await?;
    // The kernel may pick the very port as the source, and TCP then connects the socket to itself.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

pub async fn is_taken(port: u16) -> bool {
    matches!(timeout(PATIENCE, connect(port)).await, Ok(Ok(_)))
}

/// The error says why it is not ready.
pub async fn ask(Readiness { port, path }: &Readiness) -> Result<(), String> {
    let asking = async {
        let mut stream = connect(*port).await.map_err(|_| format!("nothing listens on port {port}"))?;
        let Some(path) = path else { return Ok(()) };
        match status(&mut stream, *port, path).await {
            Some(200..300) => Ok(()),
            Some(status) => Err(format!("GET {path} on port {port} answers {status}")),
            None => Err(format!("port {port} does not answer in HTTP")),
        }
    };
    timeout(PATIENCE, asking)
        .await
        .unwrap_or_else(|_| Err(format!("port {port} does not answer in {PATIENCE:?}")))
}

async fn status(stream: &mut TcpStream, port: u16, path: &str) -> Option<u16> {
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: localhost:{port}\r\nUser-Agent: pult\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(request.as_bytes()).await.ok()?;
    let mut head = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut head).await.ok()?;
    // Servers complain in their logs of a client that leaves early.
    let (mut body, mut nowhere) = (stream.take(1 << 20), tokio::io::sink());
    let _ = timeout(Duration::from_millis(200), tokio::io::copy(&mut body, &mut nowhere)).await;
    str::from_utf8(&head).ok()?.strip_prefix("HTTP/")?.split_once(' ')?.1.parse().ok()
}
