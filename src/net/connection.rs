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

use bytes::{BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::buffers::READ_SIZE;
use super::link::Link;
use crate::client::{Doorbell, Handle};
use crate::engine::{Batch, Status};

/// Replies that wait behind others are gathered into chunks of about this size.
const CHUNK: usize = 16 * 1024;

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

/// Dropping it takes its client out of the engine.
pub struct Connection<L: Link> {
    link: Rc<L>,
    client: Handle,
    doorbell: Arc<Doorbell>,
    batch: Batch,
    unsent: VecDeque<Vec<u8>>,
    /// How much of the first chunk has gone.
    sent: usize,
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
        let (batch, unsent) = (Batch { client, ..Batch::default() }, VecDeque::new());
        let (is_known_stuck, has_ended, is_flooding) = Default::default();
        Self { link, client, doorbell, batch, unsent, sent: 0, is_known_stuck, has_ended, is_flooding }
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
            let mut batch = self.link.run(batch).await;
            let output = std::mem::take(&mut batch.output);
            self.batch = batch;
            self.queue(output);
        }
        // TLS has a farewell, which is not worth waiting for.
        poll_fn(|task| Poll::Ready(Pin::new(&mut stream).poll_shutdown(task).map(drop))).await.is_ready();
        Ok(())
    }

    fn queue(&mut self, output: Vec<u8>) {
        self.batch.unsent += output.len();
        match self.unsent.back_mut() {
            Some(last) if last.len() + output.len() <= CHUNK => last.extend_from_slice(&output),
            None if output.is_empty() => {}
            _ => return self.unsent.push_back(output),
        }
        self.link.buffers().return_output(output);
    }

    /// Writes what it can, and waits until the engine has something to do or the connection is over.
    fn poll_work(&mut self, stream: &mut impl Stream, task: &mut Context) -> Poll<io::Result<bool>> {
        if self.batch.status == Status::Abort {
            return Poll::Ready(Ok(false));
        }
        let flushed = self.poll_flush(stream, task)?;
        let is_closing = self.has_ended || matches!(self.batch.status, Status::Close | Status::Shutdown);
        if is_closing && flushed.is_ready() {
            return Poll::Ready(Ok(false));
        }
        if std::mem::take(&mut self.is_flooding) {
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
        let (buffers, input) = (self.link.buffers(), &mut self.batch.input);
        buffers.lend_input(input);
        // A read that comes up short tells tokio that the socket is drained, which saves the next one.
        let most = READ_SIZE.max(input.len());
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

    fn poll_flush(&mut self, stream: &mut impl Stream, task: &mut Context) -> Poll<io::Result<()>> {
        while let Some(chunk) = self.unsent.front() {
            let written = ready!(Pin::new(&mut *stream).poll_write(task, &chunk[self.sent..]))?;
            (self.sent, self.batch.unsent) = (self.sent + written, self.batch.unsent - written);
            if let Some(chunk) = self.unsent.pop_front_if(|chunk| chunk.len() == self.sent) {
                self.link.buffers().return_output(chunk);
                self.sent = 0;
            }
        }
        Pin::new(stream).poll_flush(task)
    }
}
