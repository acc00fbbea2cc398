//! The network front end: listeners, connections, the timer and signals, as tasks on the engine's thread.

mod buffers;
mod connection;
mod listener;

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
use crate::config::Config;
use crate::engine::{Engine, Request, Response};

/// What the tasks share.
struct Server {
    engine: RefCell<Engine>,
    buffers: buffers::Pool,
    stop: Notify,
}

impl Server {
    /// Has the engine handle a request. While a script holds it up, the other tasks get their turns.
    #[inline]
    async fn ask(&self, mut request: Request) -> Response {
        loop {
            let response = self.engine.borrow_mut().send(request);
            if !matches!(response, Response::Overrun) {
                return response;
            }
            tokio::task::yield_now().await;
            request = Request::Resume;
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

async fn run(config: Config) -> Result<(), String> {
    let watch = |kind| signal(kind).map_err(|error| format!("cannot handle signals: {error}"));
    let (mut terminate, mut interrupt) = (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
    let listeners = listener::bind(&config)?;
    let engine =
        Engine::new(config, Clock::system()).map_err(|error| format!("cannot start the engine: {error}"))?;
    let server =
        Rc::new(Server { engine: RefCell::new(engine), buffers: Default::default(), stop: Notify::new() });
    for listener in listeners {
        spawn_local(listener::accept(server.clone(), listener));
    }
    spawn_local(tick(server.clone()));
    spawn_local(alarm(server.clone()));
    tracing::info!("Ready to accept connections");
    let cause = tokio::select! {
        _ = terminate.recv() => "SIGTERM",
        _ = interrupt.recv() => "SIGINT",
        () = server.stop.notified() => "SHUTDOWN",
    };
    tracing::info!("Stopped by {cause}");
    Ok(())
}

/// A doorbell that wakes the current task.
async fn doorbell() -> Arc<Doorbell> {
    poll_fn(|task| Poll::Ready(Doorbell::new(task.waker().clone()))).await
}

async fn alarm(server: Rc<Server>) {
    let bell = doorbell().await;
    server.engine.borrow_mut().set_alarm_bell(bell.clone());
    while let Response::Alarmed(pause) = server.ask(Request::Alarm).await {
        let rung = poll_fn(|_| if bell.answer() { Poll::Ready(()) } else { Poll::Pending });
        // Ringing and running out of time call for the same next step.
        let _ = tokio::time::timeout(pause.unwrap_or(Duration::MAX), rung).await;
    }
}

async fn tick(server: Rc<Server>) {
    while let Response::Ticked(pause) = server.ask(Request::Tick).await {
        tokio::time::sleep(pause).await;
    }
}
