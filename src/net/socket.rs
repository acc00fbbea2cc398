//! Opening listening sockets, and making sure that there are file descriptors for their clients.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, UnixListener};

use crate::config::network::Network;

/// Descriptors that clients cannot take, so that data files can always be opened.
const RESERVED_DESCRIPTORS: u64 = 32;

/// Listens on `port` at every address of `bind`. Port 0 stands for none.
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

/// A Unix socket's file, which is removed when this is dropped.
pub struct SocketFile(String);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

pub fn bind_unix(config: &Network) -> io::Result<(UnixListener, SocketFile)> {
    let path = &config.unixsocket;
    // Only a socket that a crash has left behind is replaced.
    if std::fs::metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path).is_err()
    {
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SockAddr::unix(path)?)?;
    let file = SocketFile(path.clone());
    if config.unixsocketperm != 0 {
        std::fs::set_permissions(path, PermissionsExt::from_mode(config.unixsocketperm))?;
    }
    socket.listen(config.tcp_backlog)?;
    tracing::info!("Listening on {path}");
    Ok((UnixListener::from_std(socket.into())?, file))
}

/// Raises the limit on open files as far as `clients` need, and returns how many of them it allows.
pub fn make_room_for(clients: u64) -> u64 {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return clients };
    let wanted = (clients + RESERVED_DESCRIPTORS).clamp(soft, hard);
    let limit = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
    limit.saturating_sub(RESERVED_DESCRIPTORS).clamp(1, clients)
}
