//! The network front end: listeners, connections, timers and signals, as tasks on the engine's thread.
//! With `io-threads`, the connections are on threads of their own.

mod arrival;
mod backlog;
mod buffers;
mod bus;
mod connection;
mod courier;
mod dial;
mod gate;
mod link;
mod listener;
mod metrics;
mod socket;
mod timers;
mod tls;
mod upstream;
mod workers;

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local};

use crate::client::Doorbell;
use crate::clock::Clock;
use crate::command::Context;
use crate::config::Config;
use crate::engine::{Engine, Request, Response};

/// What the tasks share.
struct Server {
    engine: RefCell<Engine>,
    buffers: buffers::Pool,
    gate: gate::Gate,
    stop: Notify,
}

impl Server {
    fn with<T: 'static>(&self, visit: impl FnOnce(&mut Context) -> T + 'static) -> T {
        self.engine.borrow_mut().with(visit)
    }

    /// Has the engine handle a request. While a script holds it up, the other tasks get their turns.
    async fn ask(&self, request: Request) -> Response {
        let response = self.engine.borrow_mut().send(request);
        self.settle(response).await
    }

    /// Resumes a request until its response is the final one.
    async fn settle(&self, mut response: Response) -> Response {
        loop {
            match response {
                Response::Overrun => tokio::task::yield_now().await,
                Response::Paused => Box::pin(tokio::time::sleep(Duration::from_millis(2))).await,
                response => return response,
            }
            response = self.engine.borrow_mut().send(Request::Resume);
        }
    }
}

/// Serves until a signal or SHUTDOWN. An error says why the server could not start.
pub fn serve(config: Config) -> Result<(), String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| format!("cannot start the runtime: {error}"))?;
    let tasks = LocalSet::new();
    let outcome = tasks.block_on(&runtime, run(config));
    // The process is about to end, which frees a large dataset much faster than dropping it would.
    std::mem::forget(tasks);
    outcome
}

async fn run(mut config: Config) -> Result<(), String> {
    let watch = |kind| signal(kind).map_err(|error| format!("cannot handle signals: {error}"));
    let (mut terminate, mut interrupt) = (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
    // Ignored, so that a limit on file sizes fails a write as a full disk does, and does not kill the server.
    watch(SignalKind::from_raw(libc::SIGXFSZ)).map(drop)?;
    // Ignored, as Redis does: a closed terminal or a script that rotates logs must not stop the server.
    watch(SignalKind::hangup()).map(drop)?;
    let (listeners, _socket_file) = listener::Listeners::open(&mut config.network)?;
    let (listeners, io_threads) = (Rc::new(RefCell::new(listeners)), config.network.io_threads);
    let bus = config.cluster.enabled.then(|| bus::Listener::open(&config)).transpose()?;
    let bus = bus.map(|listener| Rc::new(RefCell::new(listener)));
    let mut engine =
        Engine::new(config, Clock::system()).map_err(|error| format!("cannot start the engine: {error}"))?;
    engine.with(|cx| cx.start_access_control())?;
    engine.with(|cx| cx.couriers.dial = Some(courier::dial));
    let (for_clients, for_nodes) = (listeners.clone(), bus.clone());
    let change = move |old: &Config, new: &Config| {
        let others = || for_clients.borrow_mut().change(old, new);
        for_nodes.as_ref().map_or_else(others, |bus| bus.borrow_mut().change(old, new, others))
    };
    engine.with(|cx| cx.front_end = Some(Box::new(change)));
    let server = Rc::new(Server {
        engine: RefCell::new(engine),
        buffers: Default::default(),
        gate: Default::default(),
        stop: Notify::new(),
    });
    // Spawned first, so that no client is served before loading has begun.
    let mut disk = spawn_local(timers::disk(server.clone()));
    spawn_local(timers::alarm(server.clone()));
    let workers = (io_threads > 1).then(|| workers::Workers::start(&server, io_threads)).transpose();
    let workers = workers.map_err(|error| format!("cannot start the network threads: {error}"))?;
    spawn_local(listener::accept(server.clone(), listeners, workers));
    bus.into_iter().for_each(|listener| drop(spawn_local(bus::run(server.clone(), listener))));
    metrics::start(&server)?;
    server.engine.borrow_mut().with(|cx| crate::service::listening(&cx.config));
    let cause = loop {
        let signal = tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
            () = server.stop.notified() => break "SHUTDOWN",
            Ok(Err(error)) = &mut disk => return Err(format!("cannot load the data: {error}")),
        };
        tracing::info!("Received {signal}");
        let may_end = async {
            let mut is_repeated = false;
            loop {
                let verdict =
                    server.engine.borrow_mut().terminate(signal, std::mem::replace(&mut is_repeated, true));
                match verdict {
                    Some(may_end) => break may_end,
                    None => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        };
        tokio::select! {
            may_end = may_end => if may_end { break signal },
            () = server.stop.notified() => break "SHUTDOWN",
        }
        tracing::error!(
            "Still running, so as not to lose data. SHUTDOWN NOSAVE FORCE stops the server regardless"
        );
    };
    tracing::info!("Stopped by {cause}");
    Ok(())
}

/// A doorbell that wakes the current task.
async fn doorbell() -> Arc<Doorbell> {
    poll_fn(|task| Poll::Ready(Doorbell::new(task.waker().clone()))).await
}
