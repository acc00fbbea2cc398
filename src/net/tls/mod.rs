//! TLS, from Redis's settings.

mod ciphers;
mod client;
mod files;
mod sessions;

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use tokio_rustls::rustls::{ServerConfig, SupportedProtocolVersion, version};
use tokio_rustls::server::TlsStream;
use x509_cert::der::Decode;

pub use client::{connect, connector};

use crate::config::network::{Demand, Network};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

type Loaded<T> = Result<T, Box<dyn Error>>;

#[derive(Clone)]
pub struct Acceptor {
    acceptor: TlsAcceptor,
    names_users: bool,
}

impl Acceptor {
    pub fn new(config: &Network) -> Loaded<Self> {
        let provider = Arc::new(ciphers::provider(config)?);
        let identity =
            files::identity(&config.tls_cert_file, &config.tls_key_file, &config.tls_key_file_pass)?;
        let verifier = match config.tls_auth_clients {
            Demand::No => WebPkiClientVerifier::no_client_auth(),
            demand => {
                let builder =
                    WebPkiClientVerifier::builder_with_provider(files::roots(config)?, provider.clone());
                if demand == Demand::Optional { builder.allow_unauthenticated() } else { builder }.build()?
            }
        };
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(config)?)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(identity);
        server.ignore_client_order = config.tls_prefer_server_ciphers;
        server.session_storage = if config.tls_session_caching {
            Arc::new(sessions::Cache::new(config))
        } else {
            Arc::new(NoServerSessionStorage {})
        };
        Ok(Self { acceptor: Arc::new(server).into(), names_users: config.tls_auth_clients_user })
    }

    /// Also gives the user that the client's certificate names, if the settings ask for that.
    pub async fn accept(self, stream: TcpStream) -> io::Result<(Box<TlsStream<TcpStream>>, Option<String>)> {
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await??;
        let chain = stream.get_ref().1.peer_certificates().filter(|_| self.names_users);
        let user = chain.and_then(|chain| common_name(chain.first()?));
        Ok((Box::new(stream), user))
    }
}

fn common_name(certificate: &[u8]) -> Option<String> {
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    Some(certificate.tbs_certificate().subject().common_name().ok()??.into())
}

fn versions(config: &Network) -> Loaded<Vec<&'static SupportedProtocolVersion>> {
    let mut versions = Vec::new();
    for word in &config.tls_protocols {
        match &*word.to_ascii_lowercase() {
            "tlsv1.2" => versions.push(&version::TLS12),
            "tlsv1.3" => versions.push(&version::TLS13),
            "tlsv1" | "tlsv1.1" => tracing::warn!("tls-protocols: {word} is obsolete, and is not offered"),
            _ => return Err(format!("tls-protocols: {word:?} is neither TLSv1.2 nor TLSv1.3").into()),
        }
    }
    Ok(if config.tls_protocols.is_empty() { vec![&version::TLS13, &version::TLS12] } else { versions })
}
