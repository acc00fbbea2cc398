//! Opening the listening sockets, and accepting connections on them.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use super::{Server, connection};
use crate::client::Peer;
use crate::config::network::Network;

pub fn bind(config: &Network, port: u16) -> Result<Vec<TcpListener>, String> {
    let mut listeners = Vec::new();
    for word in config.bind.iter().filter(|_| port != 0) {
        // A leading dash marks an address that the machine may lack.
        let host = match word.strip_prefix('-').unwrap_or(word) {
            "*" => "0.0.0.0",
            "::*" => "::",
            host => host,
        };
        let address = (host, port)
            .to_socket_addrs()
            .and_then(|mut found| found.next().ok_or(io::ErrorKind::AddrNotAvailable.into()));
        match address.and_then(|address| listen(address, config.tcp_backlog)) {
            Ok(listener) => {
                tracing::info!("Listening on {host}:{port}");
                listeners.push(listener);
            }
            Err(error) if word.starts_with('-') && error.kind() != io::ErrorKind::AddrInUse => {
                tracing::info!("Not listening on {host}: {error}");
            }
            Err(error) => return Err(format!("cannot listen on {host}:{port}: {error}")),
        }
    }
    if listeners.is_empty() {
        return Err("nothing to listen on: check the settings port and bind".into());
    }
    Ok(listeners)
}

fn listen(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    TcpListener::from_std(socket.into())
}

pub async fn accept(server: Rc<Server>, listener: TcpListener) {
    loop {
        let (stream, remote) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                // Most likely the process is out of file descriptors, which only time can mend.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        // These fail only if the connection is gone already.
        if let Ok(local) = stream.set_nodelay(true).and_then(|()| stream.local_addr()) {
            let peer =
                Peer { remote: remote.to_string(), local: local.to_string(), descriptor: stream.as_raw_fd() };
            tokio::task::spawn_local(connection::serve(server.clone(), stream, peer));
        }
    }
}
