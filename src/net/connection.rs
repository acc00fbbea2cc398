//! One connection: read, hand the engine everything that came, write the replies.
//!
//! Reading never waits for writing, so a client may send a long pipeline before it reads anything.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::Server;
use super::buffers::READ_SIZE;
use crate::client::{Doorbell, Peer};
use crate::engine::{Batch, Request, Response, Status};

/// Replies that wait behind others are gathered into chunks of about this size.
const CHUNK: usize = 16 * 1024;

struct Connection<S> {
    server: Rc<Server>,
    stream: S,
    doorbell: Arc<Doorbell>,
    batch: Batch,
    unsent: VecDeque<Vec<u8>>,
    /// How much of the first chunk has gone.
    sent: usize,
    /// Whether the last read suggests that the client has more waiting.
    is_flooding: bool,
}

pub async fn serve(server: Rc<Server>, stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer) {
    let doorbell = super::doorbell().await;
    let client = server.engine.borrow_mut().connect(peer, doorbell.clone());
    let batch = Batch { client, ..Batch::default() };
    let mut connection =
        Connection { server, stream, doorbell, batch, unsent: VecDeque::new(), sent: 0, is_flooding: false };
    if let Err(error) = connection.run().await {
        tracing::debug!("lost a connection: {error}");
    }
    connection.server.engine.borrow_mut().disconnect(client);
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    async fn run(&mut self) -> io::Result<()> {
        while poll_fn(|task| self.poll_work(task)).await? {
            let mut batch = std::mem::take(&mut self.batch);
            batch.output = self.server.buffers.lend_output();
            let Response::Batch(mut batch) = self.server.ask(Request::Batch(batch)).await else {
                unreachable!("a batch comes back as a batch")
            };
            let output = std::mem::take(&mut batch.output);
            self.batch = batch;
            self.queue(output);
            if self.batch.status == Status::Shutdown {
                self.server.stop.notify_one();
            }
        }
        Ok(())
    }

    fn queue(&mut self, output: Vec<u8>) {
        self.batch.unsent += output.len();
        match self.unsent.back_mut() {
            Some(last) if last.len() + output.len() <= CHUNK => last.extend_from_slice(&output),
            None if output.is_empty() => {}
            _ => return self.unsent.push_back(output),
        }
        self.server.buffers.return_output(output);
    }

    /// Writes what it can, and waits until the engine has something to do or the connection is over.
    fn poll_work(&mut self, task: &mut Context) -> Poll<io::Result<bool>> {
        if self.batch.status == Status::Abort {
            return Poll::Ready(Ok(false));
        }
        ready!(self.server.gate.poll_open(self.batch.hold, task));
        let flushed = self.poll_flush(task)?;
        if matches!(self.batch.status, Status::Close | Status::Shutdown) {
            return flushed.map(|()| Ok(false));
        }
        if std::mem::take(&mut self.is_flooding) {
            // Lets the other connections have a turn. A plain wake would run before the next poll for I/O.
            ready!(pin!(tokio::task::yield_now()).poll(task));
        }
        if self.batch.status == Status::Unfinished || self.doorbell.answer() {
            self.is_flooding = self.batch.status == Status::Unfinished;
            return Poll::Ready(Ok(true));
        }
        let (buffers, input) = (&self.server.buffers, &mut self.batch.input);
        buffers.lend_input(input);
        // A read that comes up short tells tokio that the socket is drained, which saves the next one.
        let most = READ_SIZE.max(input.len());
        let read = pin!(self.stream.read_buf(&mut input.limit(most))).poll(task)?;
        match read {
            Poll::Ready(0) => {
                self.batch.status = Status::Close;
                flushed.map(|()| Ok(false))
            }
            Poll::Ready(len) => {
                self.is_flooding = len >= READ_SIZE;
                Poll::Ready(Ok(true))
            }
            Poll::Pending => {
                buffers.return_input(input);
                Poll::Pending
            }
        }
    }

    fn poll_flush(&mut self, task: &mut Context) -> Poll<io::Result<()>> {
        while let Some(chunk) = self.unsent.front() {
            self.sent += ready!(Pin::new(&mut self.stream).poll_write(task, &chunk[self.sent..]))?;
            if let Some(chunk) = self.unsent.pop_front_if(|chunk| chunk.len() == self.sent) {
                self.batch.unsent -= chunk.len();
                self.server.buffers.return_output(chunk);
                self.sent = 0;
            }
        }
        Poll::Ready(Ok(()))
    }
}
