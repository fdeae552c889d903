//! A provider or a proxy on loopback.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::io::{
    AsyncBufReadExt as _, AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _, BufReader,
};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

type Script = Box<dyn Fn(&str) -> String + Send>;

pub fn reply(status: u16, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} X\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub struct Mock {
    pub address: SocketAddr,
    /// Each with its head and its body.
    requests: Mutex<Vec<String>>,
    pub connections: Mutex<usize>,
    script: Mutex<Script>,
    /// Holds the port, and refuses connections until the mock listens.
    socket: Mutex<Option<TcpSocket>>,
}

impl Mock {
    pub fn closed() -> Arc<Self> {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Arc::new(Self {
            address: socket.local_addr().unwrap(),
            requests: Mutex::default(),
            connections: Mutex::default(),
            script: Mutex::new(Box::new(|_| reply(200, "{}"))),
            socket: Mutex::new(Some(socket)),
        })
    }

    pub fn start() -> Arc<Self> {
        let mock = Self::closed();
        mock.listen(None);
        mock
    }

    /// With the file of its certificate, which is for 127.0.0.1.
    pub fn secure() -> (Arc<Self>, NamedTempFile) {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let [certificate, key] = [made.cert.pem(), made.signing_key.serialize_pem()].map(|pem| {
            let file = NamedTempFile::new().unwrap();
            std::fs::write(&file, pem).unwrap();
            file
        });
        let mock = Self::closed();
        mock.listen(Some(pult_net::server_tls(certificate.path(), key.path()).unwrap().into()));
        (mock, certificate)
    }

    pub fn listen(self: &Arc<Self>, tls: Option<TlsAcceptor>) {
        let listener = self.socket.lock().take().unwrap().listen(64).unwrap();
        tokio::spawn(Arc::clone(self).accept(listener, tls));
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.address)
    }

    pub fn answer(&self, script: impl Fn(&str) -> String + Send + 'static) {
        *self.script.lock() = Box::new(script);
    }

    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock())
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        while let Ok((tcp, _)) = listener.accept().await {
            *self.connections.lock() += 1;
            let (mock, tls) = (Arc::clone(&self), tls.clone());
            tokio::spawn(async move {
                match tls {
                    Some(tls) => mock.serve(tls.accept(tcp).await?).await,
                    None => mock.serve(tcp).await,
                }
            });
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                if stream.read_line(&mut request).await? == 0 {
                    return Ok(());
                }
            }
            let length =
                header(&request, "content-length").first().map_or(0, |length| length.parse().unwrap());
            (&mut stream).take(length).read_to_string(&mut request).await?;
            let answer = self.script.lock()(&request);
            self.requests.lock().push(request.clone());
            stream.write_all(answer.as_bytes()).await?;
            stream.flush().await?;
            if request.starts_with("CONNECT ") && answer.starts_with("HTTP/1.1 200") {
                let to: SocketAddr = request.split(' ').nth(1).unwrap().parse().unwrap();
                assert!(to.ip().is_loopback());
                tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(to).await?).await?;
            }
        }
    }
}

pub fn header<'a>(request: &'a str, name: &str) -> Vec<&'a str> {
    request.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect()
}

pub fn first_line(request: &str) -> &str {
    request.split_once(" HTTP/1.1\r\n").unwrap().0
}
