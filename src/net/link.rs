//! How a connection reaches the engine: at once on the engine's own thread, or by message from another.

use std::future::poll_fn;
use std::task::Poll;

use super::Server;
use super::buffers::{Pool, READ_SIZE};
use crate::client::Handle;
use crate::engine::{Batch, Engine, Request, Response, Status};

pub trait Link: 'static {
    fn buffers(&self) -> &Pool;

    /// Gives the batch back once it has run and its replies may leave.
    async fn run(&self, batch: Batch) -> Batch;

    async fn visit<T: Send + 'static>(&self, visit: impl FnOnce(&mut Engine) -> T + Send + 'static) -> T;

    fn disconnect(&self, client: Handle);
}

impl Server {
    /// Whether [`Self::finish`] would have nothing to do.
    #[inline]
    pub fn may_leave(&self, batch: &Batch) -> bool {
        batch.status != Status::Shutdown && self.gate.is_open(batch.hold)
    }

    /// Takes a batch from the engine's first response to the moment that its replies may leave.
    #[inline]
    pub async fn finish(&self, response: Response) -> Batch {
        let Response::Batch(batch) = self.settle(response).await else {
            unreachable!("a batch comes back as a batch")
        };
        if batch.status == Status::Shutdown {
            self.stop.notify_one();
        }
        poll_fn(|task| self.gate.poll_open(batch.hold, task)).await;
        batch
    }
}

/// Goes behind the tasks that are ready now, with no poll for I/O in between.
///
/// So the replies of one turn leave in a burst. A client process with many connections is then woken once for all
/// of them, and waking it costs the server more than the write itself does.
async fn let_ready_tasks_run() {
    let mut has_waited = false;
    poll_fn(|task| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

impl Link for Server {
    #[inline]
    fn buffers(&self) -> &Pool {
        &self.buffers
    }

    #[inline]
    async fn run(&self, batch: Batch) -> Batch {
        let mut response = self.engine.borrow_mut().send(Request::Batch(batch));
        if let Response::Batch(batch) = &mut response {
            // Other connections read while this one's replies wait.
            self.buffers.return_input(&mut batch.input);
        }
        match response {
            Response::Batch(batch) if self.may_leave(&batch) => {
                if (1..READ_SIZE).contains(&batch.output.len()) && batch.loan.is_none() {
                    let_ready_tasks_run().await;
                }
                batch
            }
            response => self.finish(response).await,
        }
    }

    async fn visit<T>(&self, visit: impl FnOnce(&mut Engine) -> T) -> T {
        visit(&mut self.engine.borrow_mut())
    }

    fn disconnect(&self, client: Handle) {
        self.engine.borrow_mut().disconnect(client);
    }
}
