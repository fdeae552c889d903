//! Listening, draining and TLS, shared by every role.

mod discard;
mod eager;
mod joined;
mod listen;
mod tls;

pub use discard::discard_body;
pub use joined::Joined;
pub use listen::{ListenError, Listener};
pub use rustls::ServerConfig;
pub use tls::{TlsError, client_tls, http_client, local_http_client, server_tls};
