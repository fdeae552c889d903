//! Listening, draining and TLS, shared by every role.

mod accept;
mod discard;
mod due;
mod eager;
mod joined;
mod listen;
mod mutual;
mod room;
mod tls;

pub use accept::{accept, most_descriptors};
pub use discard::discard_body;
pub use due::Due;
pub use joined::Joined;
pub use listen::{ListenError, Listener};
pub use mutual::{Authority, ClientCertificate, Identity, MutualError};
pub use rustls::{ClientConfig, ServerConfig};
pub use tls::{TlsError, client_tls, http_client, local_http_client, mutual_client_tls, server_tls};
