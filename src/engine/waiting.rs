//! Parking a client whose command must wait, and giving it another try or its timeout.
//!
//! Waiters run straight after the unit that woke them, each as a unit of its own and before any other
//! command, so that nobody can jump the queue.

use std::time::Duration;

use super::Executor;
use crate::client::{Phase, Ticket, Wait, Waiter};
use crate::collections::table::NEVER;
use crate::command::{self, Args, Flags};
use crate::resp::Reply;

impl Executor<'_> {
    #[cold]
    pub(super) fn park(&mut self, args: Args, wait: Wait) {
        let cx = &mut self.cx;
        let ticket =
            cx.waiters.park(Waiter::new(cx.caller, cx.db.selected, &args, wait, cx.db.now()), &cx.db);
        cx.client().phase = Phase::Waiting(ticket);
        self.set_alarm();
    }

    /// Wakes the alarm's task if it plans to sleep for too long.
    fn set_alarm(&mut self) {
        if let Some((at, _)) = self.cx.waiters.next_alarm().filter(|&(at, _)| at < self.planned_alarm) {
            self.planned_alarm = at;
            self.alarm_bell.iter().for_each(|bell| bell.ring());
        }
    }

    #[inline(never)]
    pub(super) fn serve_waiters(&mut self) {
        while let Some(ticket) = self.cx.waiters.next_ready(&self.cx.db) {
            self.try_again(ticket);
            self.reap_departed();
        }
        self.set_alarm();
    }

    pub(super) fn try_again(&mut self, ticket: Ticket) {
        let waiter = self.cx.waiters.get(ticket);
        let (client, db, words) = (waiter.client, waiter.db, waiter.command.clone());
        let args: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
        let Ok(command) = command::lookup(&args) else { unreachable!("it has run before") };
        let reply = Reply { bytes: Vec::new(), protocol: self.cx.clients[client].session.protocol };
        let interrupted = self.switch_caller((client, db, reply));

        self.begin_unit();
        let admitted = if command.is(Flags::WRITE) { self.cx.check_disk() } else { Ok(()) };
        if let Err(error) = admitted.and_then(|()| self.perform(command, Args(&args))) {
            self.cx.reply.error(error.text());
        }
        self.close_unit();
        let (_, _, reply) = self.switch_caller(interrupted);
        match self.cx.wait.take() {
            Some(wait) => self.cx.waiters.rest(ticket, Some(wait.timeout), &self.cx.db),
            None => self.cx.release(ticket, &reply.bytes),
        }
    }

    /// Times waiters out, and removes the expired keys that others wait on. Returns how long until there is
    /// more to do, if ever.
    pub(super) fn sound_alarms(&mut self) -> Option<Duration> {
        if self.is_busy() {
            return Some(Duration::from_millis(10));
        }
        self.cx.clock.read();
        while let Some(ticket) = self.due_alarm() {
            self.begin_unit();
            let cx = &mut self.cx;
            let waiter = cx.waiters.get(ticket);
            if waiter.times_out_at() <= cx.db.now() {
                cx.time_out(ticket);
                continue;
            }
            for key in &waiter.wait.keys {
                cx.db.slot_in(waiter.db, key);
            }
            cx.waiters.rest(ticket, None, &cx.db);
            self.commit();
        }
        self.planned_alarm = self.cx.waiters.next_alarm().map_or(NEVER, |(at, _)| at);
        let pause = self.planned_alarm.saturating_mul(1000) - self.cx.clock.unix_us();
        // The wall clock may be set meanwhile, so no sleep is long.
        (self.planned_alarm != NEVER).then(|| Duration::from_micros(pause.clamp(0, 1_000_000) as u64))
    }

    #[inline]
    pub(super) fn due_alarm(&self) -> Option<Ticket> {
        let (at, ticket) = self.cx.waiters.next_alarm()?;
        (at <= self.cx.clock.unix_us() / 1000).then_some(ticket)
    }
}
