//! The sockets of the cluster bus: its listener, a task for each link, and its timer.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::connection::Stream;
use super::dial::dial;
use super::{Server, socket, tls};
use crate::cluster::{LinkId, Message, Outbox, bus_port};
use crate::config::Config;
use crate::config::network::{Demand, Network};
use crate::replication::Address;

const TICK: Duration = Duration::from_millis(100);
const READ_SIZE: usize = 16 * 1024;
/// Two for each node of the largest cluster that Redis recommends.
const DESCRIPTORS: u64 = 2000;

pub struct Listener {
    port: u16,
    sockets: Vec<TcpListener>,
    acceptor: Option<tls::Acceptor>,
    task: Option<Waker>,
}

impl Listener {
    pub fn open(config: &Config) -> Result<Self, String> {
        let (port, network) = (bus_port(config)?, &config.network);
        socket::make_room_for(network.maxclients + DESCRIPTORS);
        let acceptor =
            acceptor(network).map_err(|error| format!("cannot set up TLS for the cluster bus: {error}"))?;
        Ok(Self { port, sockets: socket::bind(network, port)?, acceptor, task: None })
    }

    /// Follows CONFIG SET together with the `others`, or fails in Redis's words and changes nothing.
    pub fn change(
        &mut self,
        old: &Config,
        new: &Config,
        others: impl FnOnce() -> Result<(), String>,
    ) -> Result<(), String> {
        let renewed =
            Network::changes_tls(old, new).then(|| acceptor(&new.network)).transpose().map_err(|error| {
                tracing::warn!("cannot set up TLS for the cluster bus: {error}");
                "Unable to update TLS configuration. Check server logs."
            })?;
        let moves = old.network.bind != new.network.bind;
        let moved = if moves { self.rebind(&new.network) } else { Ok(()) };
        if let Err(error) = moved.and_then(|()| others()) {
            return moves.then(|| self.rebind(&old.network)).transpose().and(Err(error));
        }
        self.acceptor = renewed.unwrap_or(self.acceptor.take());
        Ok(())
    }

    fn rebind(&mut self, network: &Network) -> Result<(), String> {
        self.task.iter().for_each(Waker::wake_by_ref);
        self.sockets.clear();
        self.sockets = socket::bind(network, self.port).map_err(|error| {
            tracing::warn!("{error}");
            "Failed to bind to specified addresses."
        })?;
        Ok(())
    }

    fn poll_accept(&mut self, task: &mut Context) -> Poll<io::Result<TcpStream>> {
        self.task = Some(task.waker().clone());
        let ready = self.sockets.iter().map(|socket| socket.poll_accept(task)).find(Poll::is_ready);
        ready.unwrap_or(Poll::Pending).map_ok(|(stream, _)| stream)
    }
}

/// The bus has no password, so a certificate is demanded whatever `tls-auth-clients` says.
fn acceptor(network: &Network) -> Result<Option<tls::Acceptor>, Box<dyn std::error::Error>> {
    let strict = || Network { tls_auth_clients: Demand::Yes, ..network.clone() };
    network.tls_cluster.then(|| tls::Acceptor::new(&strict())).transpose()
}

pub async fn run(server: Rc<Server>, listener: Rc<RefCell<Listener>>) {
    spawn_local(tick(server.clone()));
    loop {
        match poll_fn(|task| listener.borrow_mut().poll_accept(task)).await {
            Ok(stream) => {
                drop(spawn_local(accept(server.clone(), stream, listener.borrow().acceptor.clone())))
            }
            Err(error) => {
                tracing::warn!("cannot accept a link of the cluster bus: {error}");
                sleep(TICK).await;
            }
        }
    }
}

async fn tick(server: Rc<Server>) {
    loop {
        server.engine.borrow_mut().tick_cluster();
        let dials = server.with(|cx| cx.cluster.as_mut().map(|member| std::mem::take(&mut member.dials)));
        for (link, address) in dials.into_iter().flatten() {
            spawn_local(connect(server.clone(), link, address));
        }
        sleep(TICK).await;
    }
}

async fn accept(server: Rc<Server>, stream: TcpStream, acceptor: Option<tls::Acceptor>) -> Option<()> {
    let (remote, local) = (stream.peer_addr().ok()?.ip(), stream.local_addr().ok()?.ip());
    stream.set_nodelay(true).ok()?;
    let link = server.engine.borrow_mut().step_cluster(move |member| member.accept(remote, local))?;
    let open = async {
        Ok(match acceptor {
            Some(acceptor) => acceptor.accept(stream).await?.0 as Box<dyn Stream>,
            None => Box::new(stream),
        })
    };
    serve(&server, link, open).await
}

async fn connect(server: Rc<Server>, link: LinkId, (host, port): Address) -> Option<()> {
    let open = async {
        let config = server.with(|cx| Box::new(cx.config.clone()));
        let (stream, _) = dial(&config, &host, port, config.network.tls_cluster).await?;
        server.engine.borrow_mut().step_cluster(move |member| member.connected(link));
        Ok(stream)
    };
    serve(&server, link, open).await
}

/// Runs a link until either end closes it.
async fn serve(
    server: &Server,
    link: LinkId,
    open: impl Future<Output = io::Result<Box<dyn Stream>>>,
) -> Option<()> {
    let outbox = server.with(move |cx| cx.cluster.as_mut()?.outbox(link))?;
    let closed = poll_fn(|task| {
        outbox.borrow_mut().task = Some(task.waker().clone());
        if outbox.borrow().is_closed { Poll::Ready(Ok(())) } else { Poll::Pending }
    });
    let carry = async {
        let (input, mut output) = tokio::io::split(open.await?);
        let write = poll_fn(|task| poll_write(&mut outbox.borrow_mut(), Pin::new(&mut output), task));
        tokio::select! { ended = read(server, link, input) => ended, ended = write => ended }
    };
    if let Err(error) = tokio::select! { biased; ended = closed => ended, ended = carry => ended } {
        match error.kind() {
            io::ErrorKind::InvalidData => tracing::warn!("closed a link of the cluster bus: {error}"),
            _ => tracing::debug!("lost a link of the cluster bus: {error}"),
        }
    }
    server.with(move |cx| cx.cluster.as_mut().map(|member| member.hang_up(link)))
}

/// Ends only with an error.
fn poll_write(
    outbox: &mut Outbox,
    mut output: Pin<&mut impl AsyncWrite>,
    task: &mut Context,
) -> Poll<io::Result<()>> {
    outbox.task = Some(task.waker().clone());
    while outbox.unsent > 0 {
        let slices: SmallVec<[_; 64]> =
            outbox.queue.iter().take(64).map(|bytes| IoSlice::new(bytes)).collect();
        let mut written = ready!(output.as_mut().poll_write_vectored(task, &slices))?;
        drop(slices);
        outbox.unsent -= written;
        while let Some(bytes) = outbox.queue.pop_front_if(|bytes| bytes.len() <= written) {
            written -= bytes.len();
        }
        outbox.queue.iter_mut().take(1).for_each(|bytes| bytes.advance(written));
    }
    ready!(output.poll_flush(task))?;
    Poll::Pending
}

/// The buffer grows with the bytes that come, and not with the length that they announce.
async fn read(server: &Server, link: LinkId, mut input: impl AsyncRead + Unpin) -> io::Result<()> {
    let bad = |cause| io::Error::new(io::ErrorKind::InvalidData, format!("a message is refused, as {cause}"));
    let mut buffer = BytesMut::new();
    loop {
        match Message::length(&buffer).map_err(bad)? {
            Some(len) if len <= buffer.len() => {
                let message = Message::decode(&buffer[..len]).map_err(bad)?;
                buffer.advance(len);
                if len > 4 * READ_SIZE {
                    buffer = BytesMut::from(&buffer[..]);
                }
                server.engine.borrow_mut().take_from_bus(link, message);
            }
            Some(len) if len > 1 << 20 && len > server.with(|cx| cx.config.client_query_buffer_limit) => {
                return Err(bad("it is longer than client-query-buffer-limit"));
            }
            _ => {
                buffer.reserve(READ_SIZE / 2);
                if input.read_buf(&mut buffer).await? == 0 {
                    return Ok(());
                }
            }
        }
    }
}
