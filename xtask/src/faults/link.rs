//! A TCP proxy on loopback, as a link that can fail.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::plan::Fault;

/// Changes bytes in place as they pass, in either direction.
pub type Tamper = fn(&mut [u8]);

#[derive(Clone, Default)]
struct State {
    fault: Option<Fault>,
    /// A connection ends when this rises.
    resets: u64,
    tampers: Vec<Tamper>,
}

pub struct Link {
    pub address: SocketAddr,
    state: watch::Sender<State>,
}

impl Link {
    /// It serves until the runtime ends.
    pub async fn to(server: SocketAddr) -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let link = Arc::new(Self { address: listener.local_addr()?, state: watch::Sender::default() });
        let state = link.state.subscribe();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => drop(tokio::spawn(carry(client, server, state.clone()))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        });
        Ok(link)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn fail(&self, fault: Fault) {
        self.state.send_modify(|state| {
            state.fault = Some(fault);
            state.resets += u64::from(fault == Fault::Cut);
        });
    }

    pub fn heal(&self) {
        self.state.send_modify(|state| {
            let fault = state.fault.take();
            state.resets += u64::from(fault == Some(Fault::LoseAnswers));
        });
    }

    pub fn tamper(&self, tamper: Tamper) {
        self.state.send_modify(|state| state.tampers.push(tamper));
    }
}

async fn carry(mut client: TcpStream, server: SocketAddr, state: watch::Receiver<State>) -> io::Result<()> {
    let State { fault, resets, .. } = state.borrow().clone();
    let connected = if fault == Some(Fault::Cut) { None } else { TcpStream::connect(server).await.ok() };
    let Some(mut server) = connected else { return client.set_zero_linger() };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let requests = pump(from_client, to_server, state.clone(), &[Fault::BlackHole], resets);
    let answers =
        pump(from_server, to_client, state.clone(), &[Fault::BlackHole, Fault::LoseAnswers], resets);
    let mut watched = state.clone();
    let has_closed = tokio::select! {
        _ = async { watched.wait_for(|state| state.resets != resets).await.is_ok() } => false,
        carried = async { tokio::try_join!(requests, answers) } => carried.is_ok(),
    };
    if has_closed { Ok(()) } else { client.set_zero_linger().and(server.set_zero_linger()) }
}

/// The end of the stream is held back like its bytes, so that a peer's death stays unknown too.
async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: watch::Receiver<State>,
    held_by: &[Fault],
    resets: u64,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    let passes =
        |state: &State| state.resets == resets && state.fault.is_none_or(|fault| !held_by.contains(&fault));
    loop {
        let read = from.read(&mut buffer).await;
        let tampers = state.wait_for(passes).await.map_err(io::Error::other)?.tampers.clone();
        let bytes = &mut buffer[..read?];
        if bytes.is_empty() {
            return to.shutdown().await;
        }
        tampers.iter().for_each(|tamper| tamper(bytes));
        to.write_all(bytes).await?;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    async fn connected() -> (Arc<Link>, TcpStream, TcpStream) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let link = Link::to(listener.local_addr().unwrap()).await.unwrap();
        let client = TcpStream::connect(link.address).await.unwrap();
        (link, client, listener.accept().await.unwrap().0)
    }

    async fn is_silent(stream: &mut TcpStream) -> bool {
        timeout(Duration::from_millis(50), stream.read_u8()).await.is_err()
    }

    async fn is_reset(stream: &mut TcpStream) -> bool {
        stream.read_u8().await.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset)
    }

    #[tokio::test]
    async fn a_black_hole_delivers_late() {
        let (link, mut client, mut server) = connected().await;
        link.fail(Fault::BlackHole);
        client.write_u8(1).await.unwrap();
        drop(client);
        assert!(is_silent(&mut server).await);
        link.heal();
        assert_eq!(server.read_u8().await.unwrap(), 1);
    }

    #[tokio::test]
    async fn a_request_arrives_and_its_answer_is_lost() {
        let (link, mut client, mut server) = connected().await;
        link.fail(Fault::LoseAnswers);
        client.write_u8(1).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), 1);
        server.write_u8(2).await.unwrap();
        assert!(is_silent(&mut client).await);
        link.heal();
        assert!(is_reset(&mut client).await);
    }

    #[tokio::test]
    async fn a_cut_resets_both_ends_and_new_connections() {
        let (link, mut client, mut server) = connected().await;
        link.fail(Fault::Cut);
        assert!(is_reset(&mut client).await && is_reset(&mut server).await);
        if let Ok(mut another) = TcpStream::connect(link.address).await {
            assert!(is_reset(&mut another).await);
        }
    }
}
