//! One connection: read, hand the engine everything that came, write the replies.
//!
//! Reading never waits for writing, so a client may send a long pipeline before it reads anything.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::backlog::Backlog;
use super::buffers::{LARGEST_KEPT, READ_SIZE};
use super::link::Link;
use crate::client::{Doorbell, Handle};
use crate::engine::{Batch, Status};

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// Dropping it takes its client out of the engine.
pub struct Connection<L: Link> {
    link: Rc<L>,
    client: Handle,
    doorbell: Arc<Doorbell>,
    batch: Batch,
    unsent: Backlog,
    /// Whether the engine last heard that output was stuck here.
    is_known_stuck: bool,
    /// Whether the client has sent all that it will.
    has_ended: bool,
    /// Whether the last read suggests that the client has more waiting.
    is_flooding: bool,
}

impl<L: Link> Drop for Connection<L> {
    fn drop(&mut self) {
        self.link.disconnect(self.client);
    }
}

impl<L: Link> Connection<L> {
    pub fn new(link: Rc<L>, client: Handle, doorbell: Arc<Doorbell>) -> Self {
        let (batch, unsent) = (Batch { client, ..Batch::default() }, Backlog::default());
        let (is_known_stuck, has_ended, is_flooding) = Default::default();
        Self { link, client, doorbell, batch, unsent, is_known_stuck, has_ended, is_flooding }
    }

    /// Starts with bytes that were read before.
    pub fn with_input(mut self, input: BytesMut) -> Self {
        (self.batch.input, self.batch.status) = (input, Status::Unfinished);
        self
    }

    pub async fn run(&mut self, mut stream: impl Stream) -> io::Result<()> {
        while poll_fn(|task| self.poll_work(&mut stream, task)).await? {
            let mut batch = std::mem::take(&mut self.batch);
            batch.output = self.link.buffers().lend_output();
            self.is_known_stuck = batch.unsent > 0;
            let received = batch.input.len();
            self.batch = self.link.run(batch).await;
            // A request that fits a shared buffer is read to its end, so that the next can use the same buffer.
            self.is_flooding &= self.batch.input.len() < received || received > LARGEST_KEPT;
            self.unsent.push(
                std::mem::take(&mut self.batch.output),
                self.batch.loan.take(),
                self.link.buffers(),
            );
        }
        // TLS has a farewell, which is not worth waiting for.
        poll_fn(|task| Poll::Ready(Pin::new(&mut stream).poll_shutdown(task).map(drop))).await.is_ready();
        Ok(())
    }

    /// Writes what it can, and waits until the engine has something to do or the connection is over.
    fn poll_work(&mut self, stream: &mut impl Stream, task: &mut Context) -> Poll<io::Result<bool>> {
        if self.batch.status == Status::Abort {
            return Poll::Ready(Ok(false));
        }
        let flushed = self.unsent.poll_flush(stream, task, self.link.buffers())?;
        self.batch.unsent = self.unsent.len();
        let is_closing = self.has_ended || matches!(self.batch.status, Status::Close | Status::Shutdown);
        if is_closing && flushed.is_ready() {
            return Poll::Ready(Ok(false));
        }
        if std::mem::take(&mut self.is_flooding) {
            self.link.buffers().return_input(&mut self.batch.input);
            // Lets the other connections have a turn. A plain wake would run before the next poll for I/O.
            ready!(pin!(tokio::task::yield_now()).poll(task));
        }
        // The engine keeps the limits on output, so it hears when output gets stuck and when it is all gone.
        if self.batch.status == Status::Unfinished
            || self.doorbell.answer()
            || self.is_known_stuck != (self.batch.unsent > 0)
        {
            self.is_flooding = self.batch.status == Status::Unfinished;
            return Poll::Ready(Ok(true));
        }
        if is_closing {
            return Poll::Pending;
        }
        let (buffers, input, lacking) = (self.link.buffers(), &mut self.batch.input, self.batch.lacking);
        buffers.lend_input(input, lacking);
        // A read that comes up short tells tokio that the socket is drained, which saves the next one.
        let most = READ_SIZE + lacking.min(LARGEST_KEPT);
        let read = pin!(stream.read_buf(&mut input.limit(most))).poll(task)?;
        match read {
            Poll::Ready(0) => {
                self.has_ended = true;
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
}
