//! The blocking connections that MIGRATE uses.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConnection, StreamOwned};

use super::tls;
use crate::command::Line;
use crate::config::Config;

impl Line for TcpStream {
    fn set_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.set_read_timeout(Some(timeout))?;
        self.set_write_timeout(Some(timeout))
    }
}

impl Line for StreamOwned<ClientConnection, TcpStream> {
    fn set_timeout(&mut self, timeout: Duration) -> io::Result<()> {
        self.sock.set_timeout(timeout)
    }
}

/// Tries each address of the host in turn, with a share of the timeout for each.
pub fn dial(config: &Config, host: &str, port: u16, timeout: Duration) -> io::Result<Box<dyn Line>> {
    let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for &address in &addresses {
        let share = timeout / addresses.len() as u32;
        outcome = outcome.or_else(|_| connect(address, &config.replication.bind_source_addr, share));
    }
    let stream = outcome?;
    stream.set_nodelay(true)?;
    if !config.network.tls_cluster {
        return Ok(Box::new(stream));
    }
    let connector = tls::connector(&config.network).map_err(|error| io::Error::other(error.to_string()))?;
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let session = ClientConnection::new(connector.config().clone(), name).map_err(io::Error::other)?;
    Ok(Box::new(StreamOwned::new(session, stream)))
}

fn connect(address: SocketAddr, source: &str, timeout: Duration) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if !source.is_empty() {
        socket.bind(&SocketAddr::new(source.parse::<IpAddr>().map_err(io::Error::other)?, 0).into())?;
    }
    socket.connect_timeout(&address.into(), timeout)?;
    Ok(socket.into())
}
