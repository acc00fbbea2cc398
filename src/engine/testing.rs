//! An engine with no sockets and a clock that the test moves, for tests that read as transcripts.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Waker;

use super::{Batch, Engine, Request, Response, Status};
use crate::client::{Doorbell, Handle, Peer};
use crate::clock::Clock;
use crate::command::Context;
use crate::config::Config;
use crate::resp::{split_words, write_command};

/// Unix time at the start of every test, in milliseconds.
pub const START_MS: i64 = 1_800_000_000_000;

pub struct TestEngine {
    engine: Engine,
    now: Rc<Cell<u64>>,
    connections: BTreeMap<String, Batch>,
}

impl TestEngine {
    /// Time stands still until [`Self::advance_ms`].
    pub fn new() -> Self {
        Self::with_config(Config::default(), 0)
    }

    /// Time also moves on by `step_us` whenever the engine looks, so that a script can overrun.
    pub fn with_config(config: Config, step_us: u64) -> Self {
        Self::start(config, step_us).unwrap()
    }

    /// Fails as start-up would, if the users or the renamed commands are wrong.
    pub fn start(config: Config, step_us: u64) -> Result<Self, String> {
        let now = Rc::new(Cell::new(0));
        let mut engine =
            Engine::new(config, Clock::manual(START_MS * 1000, now.clone(), step_us * 1000)).unwrap();
        engine.with(|cx| cx.start_access_control())?;
        Ok(Self { engine, now, connections: BTreeMap::new() })
    }

    pub fn advance_ms(&mut self, milliseconds: u64) {
        self.now.set(self.now.get() + milliseconds * 1_000_000);
    }

    /// Runs the timers once.
    pub fn tick(&mut self) {
        self.engine.send(Request::Alarm);
        self.engine.send(Request::Tick);
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.now.get() / 1_000_000
    }

    /// Loads the files that the settings point to.
    pub fn load(&mut self) -> std::io::Result<()> {
        let mut request = Request::Load;
        loop {
            match self.engine.send(request) {
                Response::Loaded(result) => return result,
                _ => request = Request::Resume,
            }
        }
    }

    /// Writes the log, and begins any snapshot that is due.
    pub fn begin_disk_work(&mut self) {
        self.engine.send(Request::Disk);
    }

    /// Writes the log, and runs any snapshot to its end.
    pub fn finish_disk_work(&mut self) {
        self.engine.send(Request::Disk);
        self.engine.visit(|executor| executor.finish_job()).unwrap();
    }

    /// Leaves a connection open under a name that nothing uses, so that its own name starts a new one.
    pub fn set_aside(&mut self, connection: &str) {
        let batch = self.connections.remove(connection).expect("an open connection");
        self.connections.insert(format!("aside {}", batch.client), batch);
    }

    pub fn with<T: 'static>(&mut self, visit: impl FnOnce(&mut Context) -> T + 'static) -> T {
        self.engine.with(visit)
    }

    /// Sends a line, quoted as in redis-cli, from the connection named "main".
    pub fn run(&mut self, line: &str) -> Answer {
        self.run_as("main", line)
    }

    /// Sends a line from a named connection, which is opened on first use.
    pub fn run_as(&mut self, connection: &str, line: &str) -> Answer {
        self.call_as(connection, &split_words(line.as_bytes()).expect("balanced quotes"))
    }

    /// Sends a command whose words need no quoting.
    pub fn call<W: AsRef<[u8]>>(&mut self, words: &[W]) -> Answer {
        self.call_as("main", words)
    }

    pub fn call_as<W: AsRef<[u8]>>(&mut self, connection: &str, words: &[W]) -> Answer {
        let mut input = Vec::new();
        write_command(&mut input, &words.iter().map(W::as_ref).collect::<Vec<_>>());
        self.feed(connection, &input)
    }

    /// Whatever has arrived for a connection that did not just ask.
    pub fn receive(&mut self, connection: &str) -> Answer {
        self.feed(connection, b"")
    }

    /// Opens a connection from an address. Any other comes from the loopback interface.
    pub fn connect_from(&mut self, connection: &str, remote: &str) -> Handle {
        let peer = Peer { remote: remote.into(), local: "127.0.0.1:6379".into(), descriptor: 8 };
        let client = self.engine.connect(peer, Doorbell::new(Waker::noop().clone()));
        self.connections.insert(connection.into(), Batch { client, ..Batch::default() });
        client
    }

    /// Opens a connection as the primary's. The engine must be a replica.
    pub fn link_up(&mut self, connection: &str, resync: super::Resync) {
        let client =
            self.engine.link_up(resync, Peer::default(), Doorbell::new(Waker::noop().clone())).unwrap();
        self.connections.insert(connection.into(), Batch { client, ..Batch::default() });
    }

    /// Sends raw bytes. If a script overruns the answer is empty, and [`Self::resume`] gives the real one.
    pub fn feed(&mut self, connection: &str, input: &[u8]) -> Answer {
        if !self.connections.contains_key(connection) {
            self.connect_from(connection, "127.0.0.1:50000");
        }
        let mut batch = self.connections.remove(connection).expect("an open connection");
        batch.input.extend_from_slice(input);
        self.finish(connection, Request::Batch(batch))
    }

    /// Lets the overrunning script of a connection go on, until it ends or serves others again.
    pub fn resume(&mut self, connection: &str) -> Answer {
        self.finish(connection, Request::Resume)
    }

    fn finish(&mut self, connection: &str, mut request: Request) -> Answer {
        let mut output = Vec::new();
        while let Response::Batch(mut batch) = self.engine.send(request) {
            if let Some((place, value)) = batch.loan.take() {
                batch.output.splice(place..place, value.iter().copied());
            }
            output.append(&mut batch.output);
            if batch.status != Status::Unfinished {
                self.connections.insert(connection.into(), batch);
                break;
            }
            request = Request::Batch(batch);
        }
        Answer(output)
    }

    /// What the engine last told a connection to do.
    pub fn status(&self, connection: &str) -> Status {
        self.connections[connection].status
    }

    pub fn disconnect(&mut self, connection: &str) {
        let batch = self.connections.remove(connection).expect("an open connection");
        self.engine.disconnect(batch.client);
    }
}

/// The bytes of any number of replies.
#[derive(Clone, PartialEq)]
pub struct Answer(pub Vec<u8>);

impl Answer {
    /// The replies with no type marks: `[a 1]` for an array, set or push, `{a 1}` for a map, `nil` for a
    /// null, and `-` before an error.
    pub fn text(&self) -> String {
        self.read().0
    }

    /// Every scalar, in order.
    pub fn strings(&self) -> Vec<String> {
        self.read().1
    }

    fn read(&self) -> (String, Vec<String>) {
        let (mut rest, mut replies, mut scalars) = (self.0.as_slice(), Vec::new(), Vec::new());
        while !rest.is_empty() {
            replies.push(render(&mut rest, &mut scalars));
        }
        (replies.join(" "), scalars)
    }

    #[track_caller]
    pub fn is(&self, text: &str) {
        assert_eq!(self.text(), text);
    }

    #[track_caller]
    pub fn is_raw(&self, bytes: &str) {
        assert_eq!(String::from_utf8_lossy(&self.0), bytes);
    }

    #[track_caller]
    pub fn is_error(&self, text: &str) {
        self.is_raw(&format!("-{text}\r\n"));
    }

    #[track_caller]
    pub fn is_null(&self) {
        assert!(matches!(&*self.0, b"_\r\n" | b"$-1\r\n" | b"*-1\r\n"), "not null: {}", self.text());
    }

    /// Nothing was replied: the client waits.
    #[track_caller]
    pub fn is_pending(&self) {
        self.is_raw("");
    }
}

fn render(rest: &mut &[u8], scalars: &mut Vec<String>) -> String {
    let line = rest.split_off(..memchr::memmem::find(rest, b"\r\n").expect("a whole line") + 2).unwrap();
    let text = String::from_utf8_lossy(&line[1..line.len() - 2]).into_owned();
    let mut elements = |count: usize| (0..count).map(|_| render(rest, scalars)).collect::<Vec<_>>().join(" ");
    let scalar = match (line[0], text.parse::<usize>()) {
        (b'*' | b'~' | b'>', Ok(len)) => return format!("[{}]", elements(len)),
        (b'%', Ok(len)) => return format!("{{{}}}", elements(len * 2)),
        (b'_' | b'*' | b'$', Err(_)) => "nil".into(),
        (kind @ (b'$' | b'='), Ok(len)) => {
            let bytes = rest.split_off(..len + 2).expect("a whole string");
            String::from_utf8_lossy(&bytes[if kind == b'=' { 4 } else { 0 }..len]).into_owned()
        }
        (b'-', _) => format!("-{text}"),
        _ => text,
    };
    scalars.push(scalar.clone());
    scalar
}
