//! The tasks that call on the engine when no client does.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::{Server, doorbell};
use crate::client::Doorbell;
use crate::engine::{Request, Response};

/// Sleeps until the pause is over or the bell rings. With no pause, the connections still get a turn.
async fn rest(pause: Duration, bell: &Doorbell) {
    if pause.is_zero() {
        return tokio::task::yield_now().await;
    }
    let rung = poll_fn(|_| if bell.answer() { Poll::Ready(()) } else { Poll::Pending });
    // Ringing and running out of time call for the same next step.
    let _ = tokio::time::timeout(pause, rung).await;
}

pub async fn tick(server: Rc<Server>) {
    while let Response::Ticked(pause) = server.ask(Request::Tick).await {
        if server.with(|cx| cx.stopping) {
            return server.stop.notify_one();
        }
        tokio::time::sleep(pause).await;
    }
}

pub async fn alarm(server: Rc<Server>) {
    let bell = doorbell().await;
    server.engine.borrow_mut().set_alarm_bell(bell.clone());
    while let Response::Alarmed(pause) = server.ask(Request::Alarm).await {
        rest(pause.unwrap_or(Duration::MAX), &bell).await;
    }
}

/// Loads the data, and then sees to the disk for ever. It ends only if loading fails.
///
/// The first write of a round rings this task's bell, which queues it behind the connections that are
/// ready. So one write to the log serves them all.
pub async fn disk(server: Rc<Server>) -> std::io::Result<()> {
    let bell = doorbell().await;
    let for_engine = bell.clone();
    server.engine.borrow_mut().with(|cx| cx.persistence.bell = Some(for_engine));
    if let Response::Loaded(result) = server.ask(Request::Load).await {
        result?;
    }
    tracing::info!("Ready to accept connections");
    crate::service::ready();
    tokio::task::spawn_local(tick(server.clone()));
    tokio::task::spawn_local(super::upstream::follow(server.clone()));
    while let Response::Disk(pause, released) = server.ask(Request::Disk).await {
        server.gate.open(released);
        rest(pause, &bell).await;
    }
    Ok(())
}
