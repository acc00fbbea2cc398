//! Holding replies back until the append-only file has the writes that they tell of.

use std::cell::{Cell, RefCell};
use std::task::{Context, Poll, Waker};

use crate::persist::{Hold, Release};

#[derive(Default)]
pub struct Gate {
    release: Cell<Release>,
    held: RefCell<Vec<Waker>>,
}

impl Gate {
    #[inline]
    pub fn is_open(&self, hold: Hold) -> bool {
        self.release.get().covers(hold)
    }

    pub fn poll_open(&self, hold: Hold, task: &Context) -> Poll<()> {
        if self.is_open(hold) {
            return Poll::Ready(());
        }
        self.held.borrow_mut().push(task.waker().clone());
        Poll::Pending
    }

    pub fn open(&self, release: Release) {
        if self.release.replace(release) != release {
            self.held.borrow_mut().drain(..).for_each(Waker::wake);
        }
    }
}
