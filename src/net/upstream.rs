//! The task that links a replica to its primary: connect, shake hands, take a snapshot if need be, and then
//! serve the link as a connection.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::connection::{Connection, Stream};
use super::dial::dial;
use super::{Server, doorbell};
use crate::client::Peer;
use crate::config::Config;
use crate::engine::Resync;
use crate::keyspace::Keyspace;
use crate::replication::incoming::{Dataset, Incoming};
use crate::replication::{Address, Link, Position};
use crate::resp::write_command;

/// The pause after a failure starts here, and doubles up to a second.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const READ_SIZE: usize = 128 * 1024;

struct Plan {
    address: Address,
    config: Config,
    position: Option<Position>,
    /// Whether the other server is to be told to take over.
    is_failover: bool,
}

pub async fn follow(server: Rc<Server>) {
    let (bell, mut pause) = (doorbell().await, FIRST_PAUSE);
    let for_engine = bell.clone();
    server.with(|cx| cx.replication.upstream_bell = Some(for_engine));
    let changed = || poll_fn(|_| if bell.answer() { Poll::Ready(()) } else { Poll::Pending });
    loop {
        bell.answer();
        let Some(plan) = plan(&server) else {
            changed().await;
            continue;
        };
        let synced = tokio::select! {
            biased;
            () = changed() => { pause = FIRST_PAUSE; continue }
            synced = sync(&server, &plan) => synced,
        };
        match synced {
            // A change of role closes this connection itself.
            Ok((mut connection, stream)) => {
                tracing::info!("Replicating from {}:{}", plan.address.0, plan.address.1);
                connection
                    .run(stream)
                    .await
                    .unwrap_or_else(|error| tracing::info!("The primary's link: {error}"));
                pause = FIRST_PAUSE;
            }
            Err(error) => {
                tracing::warn!("cannot sync with {}:{}: {error}", plan.address.0, plan.address.1);
                set_link(&server, Link::Down);
                server.with(|cx| cx.end_failover(Err("the replica did not take over")));
            }
        }
        pause =
            timeout(pause, changed()).await.map_or((2 * pause).min(Duration::from_secs(1)), |()| FIRST_PAUSE);
    }
}

fn plan(server: &Server) -> Option<Plan> {
    server.with(|cx| {
        let state = &mut cx.replication;
        let upstream =
            state.upstream.as_mut().filter(|upstream| !matches!(upstream.link, Link::Stopped(_)))?;
        upstream.link = Link::Connecting;
        let (address, config) = (upstream.address.clone(), cx.config.clone());
        Some(Plan {
            address,
            config,
            position: state.history.position(),
            is_failover: state.failover.is_some(),
        })
    })
}

fn set_link(server: &Server, link: Link) {
    server.with(|cx| cx.replication.upstream.as_mut().map(|upstream| upstream.link = link));
}

async fn sync(server: &Rc<Server>, plan: &Plan) -> io::Result<(Connection<Server>, Box<dyn Stream>)> {
    server.with(|cx| cx.disk_stops_following()).map_or(Ok(()), |cause| Err(io::Error::other(cause)))?;
    let (patience, (host, port)) = (Duration::from_secs(plan.config.replication.timeout), &plan.address);
    let (stream, peer): (_, Peer) =
        timeout(patience, dial(&plan.config, host, *port, plan.config.network.tls_replication)).await??;
    let mut wire = Wire { stream, input: BytesMut::new(), patience };
    set_link(server, Link::Handshake);
    wire.introduce(&plan.config).await?;

    let (id, next) = plan.position.as_ref().map_or(("?", -1), |at| (&at.id, at.offset as i64 + 1));
    let answer =
        wire.ask(&["PSYNC", id, &next.to_string(), "FAILOVER"][..3 + usize::from(plan.is_failover)]).await?;
    let refused = || io::Error::other(format!("PSYNC was answered {answer}"));
    let resync = match answer.split(' ').collect::<Vec<_>>()[..] {
        ["+CONTINUE"] if plan.position.is_some() => Resync::Partial(None),
        ["+CONTINUE", id] if plan.position.is_some() => {
            Resync::Partial(Some(Position::parse(id, "0", 0).ok_or_else(refused)?.id))
        }
        ["+FULLRESYNC", id, offset] => {
            let position = Position::parse(id, offset, 0).ok_or_else(refused)?;
            server.with(|cx| cx.end_failover(Ok(())));
            if plan.config.replication.flushes_before_load() {
                await_engine(server).await;
                server.engine.borrow_mut().discard_data();
            }
            Resync::Full(position, Box::new(wire.receive_snapshot(server).await?))
        }
        _ => return Err(refused()),
    };
    await_engine(server).await;
    let doorbell = doorbell().await;
    let client =
        server.engine.borrow_mut().link_up(resync, peer, doorbell.clone()).map_err(io::Error::other)?;
    Ok((Connection::new(server.clone(), client, doorbell).with_input(wire.input), wire.stream))
}

async fn await_engine(server: &Server) {
    while server.engine.borrow_mut().is_occupied() {
        sleep(Duration::from_millis(10)).await;
    }
}

struct Wire {
    stream: Box<dyn Stream>,
    input: BytesMut,
    patience: Duration,
}

impl Wire {
    async fn read(&mut self) -> io::Result<()> {
        self.input.reserve(READ_SIZE);
        match timeout(self.patience, self.stream.read_buf(&mut self.input)).await?? {
            0 => Err(io::Error::other("the connection was closed")),
            _ => Ok(()),
        }
    }

    /// The next line that is not empty, made safe for the log. Empty ones keep a slow link alive.
    async fn line(&mut self) -> io::Result<String> {
        loop {
            match memchr::memchr(b'\n', &self.input).map(|end| self.input.split_to(end + 1)) {
                Some(line) if line.trim_ascii().is_empty() => {}
                Some(line) => return Ok(line.trim_ascii().escape_ascii().to_string()),
                None if self.input.len() > 4096 => {
                    return Err(io::Error::other("the other end is not a server"));
                }
                None => self.read().await?,
            }
        }
    }

    async fn ask(&mut self, words: &[&str]) -> io::Result<String> {
        let mut request = Vec::new();
        write_command(&mut request, &words.iter().map(|word| word.as_bytes()).collect::<Vec<_>>());
        self.stream.write_all(&request).await?;
        self.stream.flush().await?;
        self.line().await
    }

    async fn introduce(&mut self, config: &Config) -> io::Result<()> {
        let (settings, network) = (&config.replication, &config.network);
        if !settings.masterauth.is_empty() {
            let user = Some(&*settings.masteruser).filter(|user| !user.is_empty());
            let words: Vec<_> = ["AUTH"].into_iter().chain(user).chain([&*settings.masterauth]).collect();
            let answer = self.ask(&words).await?;
            if answer != "+OK" {
                // A server that does not know AUTH quotes the password.
                let answer = answer.split(", with args").next().unwrap_or_default();
                return Err(io::Error::other(format!("masterauth was answered {answer}")));
            }
        }
        let own_port =
            if network.tls_replication && network.tls_port != 0 { network.tls_port } else { network.port };
        let port = if settings.announce_port != 0 { settings.announce_port } else { own_port }.to_string();
        // An option that the primary does not know does no harm. The version has Valkey send all that it holds.
        let options = [
            ["listening-port", &port],
            ["ip-address", &settings.announce_ip],
            ["capa", "eof"],
            ["capa", "psync2"],
        ];
        for [name, value] in options.into_iter().filter(|[_, value]| !value.is_empty()) {
            self.ask(&["REPLCONF", name, value]).await?;
        }
        self.ask(&["REPLCONF", "version", "9.1.0"]).await.map(drop)
    }

    async fn receive_snapshot(&mut self, server: &Server) -> io::Result<Dataset> {
        set_link(server, Link::Syncing(0, None));
        let header = self.line().await?;
        let (mark, len) =
            (header.strip_prefix("$EOF:"), header.strip_prefix('$').and_then(|len| len.parse().ok()));
        if mark.is_none() && len.is_none() {
            return Err(io::Error::other(format!("{header} came in place of a snapshot")));
        }
        let keyspace = server.with(|cx| Box::new(Keyspace::like(&cx.db)));
        let (mut incoming, mut received) = (Incoming::new(keyspace, len.unwrap_or(u64::MAX)), 0);
        let (dataset, rest) = loop {
            if self.input.is_empty() {
                self.read().await?;
            }
            received += self.input.len() as u64;
            set_link(server, Link::Syncing(received, len));
            match incoming.feed(self.input.split().freeze()) {
                Some(loaded) => {
                    break loaded.map_err(|cause| io::Error::other(format!("its snapshot: {cause}")))?;
                }
                None => tokio::task::yield_now().await,
            }
        };
        self.input.extend_from_slice(&rest);
        let mark = mark.unwrap_or_default().as_bytes();
        while self.input.len() < mark.len() {
            self.read().await?;
        }
        if !self.input.starts_with(mark) || len.is_some_and(|len| len != received - rest.len() as u64) {
            return Err(io::Error::other("its snapshot does not end where it should"));
        }
        self.input.advance(mark.len());
        server.with(move |cx| cx.replication.counters.input_bytes += received);
        Ok(dataset)
    }
}
