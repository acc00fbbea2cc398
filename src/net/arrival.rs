//! A connection's life from the listener to its close: admission, the TLS handshake, and leaving.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::rc::Rc;

use super::connection::Connection;
use super::link::Link;
use super::{doorbell, tls};
use crate::client::Peer;

/// A socket that belongs to no runtime yet, so that any thread can take it.
pub enum Arrival {
    Tcp(std::net::TcpStream, Option<tls::Acceptor>),
    Unix(std::os::unix::net::UnixStream),
}

impl Arrival {
    fn peer(&self) -> io::Result<Peer> {
        let (remote, local, descriptor) = match self {
            Self::Tcp(stream, _) => {
                (stream.peer_addr()?.to_string(), stream.local_addr()?.to_string(), stream.as_raw_fd())
            }
            Self::Unix(stream) => {
                let name =
                    format!("{}:0", stream.local_addr()?.as_pathname().unwrap_or("".as_ref()).display());
                (name.clone(), name, stream.as_raw_fd())
            }
        };
        Ok(Peer { remote, local, descriptor })
    }

    pub async fn serve(self, link: Rc<impl Link>) {
        if let Err(error) = self.try_serve(link).await {
            tracing::debug!("lost a connection: {error}");
        }
    }

    async fn try_serve(self, link: Rc<impl Link>) -> io::Result<()> {
        let (peer, doorbell) = (self.peer()?, doorbell().await);
        let for_engine = doorbell.clone();
        let Some(client) = link.visit(|engine| engine.admit_client(peer, for_engine)).await else {
            const FULL: &[u8] = b"-ERR max number of clients reached\r\n";
            return match self {
                Self::Tcp(mut stream, None) => stream.write_all(FULL),
                Self::Unix(mut stream) => stream.write_all(FULL),
                Self::Tcp(_, Some(_)) => Ok(()),
            };
        };
        let mut connection = Connection::new(link.clone(), client, doorbell);
        match self {
            Self::Tcp(stream, None) => connection.run(tokio::net::TcpStream::from_std(stream)?).await,
            Self::Unix(stream) => connection.run(tokio::net::UnixStream::from_std(stream)?).await,
            Self::Tcp(stream, Some(acceptor)) => {
                // Boxed, so that the tasks of plain connections do not have room for a handshake.
                let (stream, user) =
                    Box::pin(acceptor.accept(tokio::net::TcpStream::from_std(stream)?)).await?;
                if let Some(user) = user {
                    link.visit(move |engine| engine.with(move |cx| cx.log_in_by_certificate(client, &user)))
                        .await;
                }
                connection.run(stream).await
            }
        }
    }
}
