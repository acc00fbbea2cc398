//! The executor: the one owner of the keyspace, which runs clients' commands one unit at a time.
//!
//! It has no sockets, and its clock is passed in. It lives on a stack of its own and is driven by
//! messages, each a switch of stacks on the same thread. A script that overruns can therefore hand control
//! back to its caller from deep inside Lua, and take other clients' messages right there, with no second
//! reference to the state and no re-entry of the network's runtime.

mod admission;
mod batch;
mod clustering;
mod control;
mod debugger;
mod disk;
mod dispatch;
mod eviction;
mod exec;
mod feeding;
mod following;
mod limits;
mod loading;
pub mod metrics;
mod prefetch;
mod prepared;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
pub mod testing;
#[cfg(test)]
mod tests;
mod timer;
mod waiting;

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem::replace;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

pub use batch::{Batch, Status};
pub use following::Resync;
pub use prepared::Prepared;

use crate::client::{Client, Doorbell, Handle, Peer};
use crate::clock::Clock;
use crate::collections::table::NEVER;
use crate::command::Context;
use crate::config::Config;
use crate::persist::Release;
use crate::resp::Reply;
use crate::script::{Host, Scripts};

/// Address space only: pages become resident as deep recursion in a script reaches them.
const STACK_SIZE: usize = 64 << 20;

pub enum Request {
    Batch(Batch),
    Tick,
    /// Sees to the waiting clients whose time has come.
    Alarm,
    /// Writes the log, and moves snapshots on.
    Disk,
    /// Loads the data. It overruns, as a script does.
    Load,
    /// Lets the script that overran go on.
    Resume,
    /// For what is rare and runs no script.
    Visit(Box<dyn FnOnce(&mut Executor)>),
    Stop,
}

pub enum Response {
    Batch(Batch),
    /// How long until the next tick is due.
    Ticked(Duration),
    /// How long until the next alarm is due, unless the alarm's doorbell rings first.
    Alarmed(Option<Duration>),
    /// How long until the disk needs attention again, unless its doorbell rings first, and which
    /// replies may leave.
    Disk(Duration, Release),
    Loaded(std::io::Result<()>),
    Visited,
    /// The request is held up by a script. Send others, and then [`Request::Resume`] for its response.
    Overrun,
    /// As `Overrun`, but the script is waiting for its debugger, so there is no hurry.
    Paused,
}

pub struct Engine {
    /// Present until the engine is dropped.
    executor: Option<Coroutine<Request, Response, ()>>,
    overrunning: bool,
}

pub struct Executor<'a> {
    cx: Context,
    /// Absent while one of them is running.
    scripts: Option<Box<Scripts>>,
    link: &'a Yielder<Request, Response>,
    scratch: batch::Scratch,
    last_client_id: u64,
    /// Clients that left while a script was running, perhaps on their behalf.
    departed: Vec<Handle>,
    /// The Lua debugging sessions, of which the first may be running.
    debuggers: VecDeque<debugger::Session>,
    alarm_bell: Option<Arc<Doorbell>>,
    /// When the next [`Request::Alarm`] is expected, in Unix milliseconds.
    planned_alarm: i64,
    /// The reading of the clock when idle clients were last looked for.
    tended_at: u64,
    /// At least what all clients hold, while `maxmemory-clients` is set.
    client_memory: usize,
    /// Whether SHUTDOWN ABORT has come since a signal was last answered.
    is_signal_called_off: bool,
}

impl Engine {
    pub fn new(config: Config, clock: Clock) -> std::io::Result<Self> {
        // The closure is copied to the new stack, and must be small.
        let config = Box::new(config);
        let executor = Coroutine::with_stack(DefaultStack::new(STACK_SIZE)?, move |link, mut request| {
            let (cx, scripts) = (Context::new(*config, clock), Some(Box::new(Scripts::new())));
            let mut executor = Executor {
                cx,
                scripts,
                link,
                scratch: Default::default(),
                last_client_id: 0,
                departed: Vec::new(),
                debuggers: VecDeque::new(),
                alarm_bell: None,
                planned_alarm: NEVER,
                tended_at: 0,
                client_memory: 0,
                is_signal_called_off: false,
            };
            while !matches!(request, Request::Stop) {
                let response = executor.handle(request);
                executor.reap_departed();
                request = link.suspend(response);
            }
        });
        Ok(Self { executor: Some(executor), overrunning: false })
    }

    #[inline]
    pub fn send(&mut self, request: Request) -> Response {
        let resumes = matches!(request, Request::Resume);
        let Some(CoroutineResult::Yield(response)) =
            self.executor.as_mut().map(|executor| executor.resume(request))
        else {
            unreachable!("only dropping the engine stops it")
        };
        self.overrunning =
            matches!(response, Response::Overrun | Response::Paused) || self.overrunning && !resumes;
        response
    }

    fn visit<T: 'static>(&mut self, visit: impl FnOnce(&mut Executor) -> T + 'static) -> T {
        let result = Rc::new(Cell::new(None));
        let place = result.clone();
        self.send(Request::Visit(Box::new(move |executor| place.set(Some(visit(executor))))));
        result.take().expect("a visit runs at once")
    }

    /// Runs a closure on the server's state.
    pub fn with<T: 'static>(&mut self, visit: impl FnOnce(&mut Context) -> T + 'static) -> T {
        self.visit(|executor| visit(&mut executor.cx))
    }

    pub fn connect(&mut self, peer: Peer, doorbell: Arc<Doorbell>) -> Handle {
        self.visit(|Executor { cx, last_client_id, .. }| {
            *last_client_id += 1;
            cx.stats.connections_received += 1;
            let client = cx.clients.insert(Client::new(*last_client_id, peer, doorbell, cx.clock.read()));
            cx.greet(client);
            client
        })
    }

    /// Answers a signal: whether the process may end, or `None` if that must be asked again in a moment.
    pub fn terminate(&mut self, signal: &'static str, is_repeated: bool) -> Option<bool> {
        self.visit(move |executor| executor.terminate(signal, is_repeated))
    }

    /// The bell rings when an alarm is needed earlier than the engine last said.
    pub fn set_alarm_bell(&mut self, bell: Arc<Doorbell>) {
        self.visit(|executor| executor.alarm_bell = Some(bell));
    }

    pub fn disconnect(&mut self, client: Handle) {
        self.visit(move |executor| executor.disconnect(client));
    }
}

impl Drop for Engine {
    /// An engine that is inside a script is leaked: its stack cannot be unwound through Lua.
    fn drop(&mut self) {
        match self.executor.take() {
            executor if self.overrunning => std::mem::forget(executor),
            Some(mut executor) if !executor.done() => drop(executor.resume(Request::Stop)),
            _ => {}
        }
    }
}

impl Executor<'_> {
    #[inline]
    fn handle(&mut self, request: Request) -> Response {
        match request {
            Request::Batch(mut batch) => {
                self.run_batch(&mut batch);
                Response::Batch(batch)
            }
            Request::Tick => {
                let pause = self.tick();
                self.tend_connections();
                Response::Ticked(pause)
            }
            Request::Alarm => {
                if !self.is_busy() {
                    self.run_debuggers();
                }
                Response::Alarmed(self.sound_alarms())
            }
            Request::Disk => Response::Disk(self.tend_disk(), self.cx.persistence.release(&self.cx.config)),
            Request::Load => Response::Loaded(self.start_up()),
            Request::Visit(visit) => {
                visit(self);
                Response::Visited
            }
            Request::Resume | Request::Stop => unreachable!("sent only in the state that expects it"),
        }
    }

    /// Whether this message arrived in the middle of a script.
    #[inline]
    fn is_busy(&self) -> bool {
        self.scripts.is_none()
    }

    /// Whether the data is in the middle of a script or of being loaded, so that timers must leave it alone.
    fn is_occupied(&self) -> bool {
        self.is_busy() || self.cx.persistence.loading.is_some()
    }

    fn disconnect(&mut self, client: Handle) {
        if self.is_busy() && client == self.cx.caller {
            return self.departed.push(client);
        }
        self.debuggers.retain(|session| session.client != client);
        self.cx.stop_listening(client);
        self.cx.clients.remove(client);
    }

    #[inline]
    fn reap_departed(&mut self) {
        while let Some(client) = self.departed.pop() {
            self.disconnect(client);
        }
    }

    /// Gives the current request an interim response, and handles others until it is resumed.
    fn suspend(&mut self, interim: Response) {
        let interrupted = self.switch_caller((self.cx.caller, self.cx.db.selected, Reply::default()));
        let mut request = self.link.suspend(interim);
        while !matches!(request, Request::Resume) {
            let response = self.handle(request);
            self.cx.caller = interrupted.0;
            request = self.link.suspend(response);
        }
        self.switch_caller(interrupted);
    }

    /// Makes commands run for another client, with its database and output. Returns the old three.
    fn switch_caller(&mut self, (client, db, reply): (Handle, usize, Reply)) -> (Handle, usize, Reply) {
        let cx = &mut self.cx;
        (replace(&mut cx.caller, client), replace(&mut cx.db.selected, db), replace(&mut cx.reply, reply))
    }
}

impl Host for Executor<'_> {
    #[inline]
    fn cx(&mut self) -> &mut Context {
        &mut self.cx
    }

    fn serve_others(&mut self) {
        self.suspend(Response::Overrun);
    }

    fn tell_debugger(&mut self, output: &[u8]) {
        self.cx.client().deliver(output);
    }

    fn await_debugger(&mut self) -> Option<Vec<Vec<u8>>> {
        self.next_debugger_command()
    }
}
