//! Parking a client whose command must wait, and giving it another try or its timeout.
//!
//! Waiters run straight after the unit that woke them, each as a unit of its own and before any other
//! command, so that nobody can jump the queue.

use std::time::Duration;

use super::Executor;
use crate::client::{Phase, Ticket, Wait, Waiter};
use crate::collections::table::NEVER;
use crate::command::{self, Args, Command, Error, Flags};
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

    /// Waiters are left alone during a pause, since they could write.
    fn next_alarm(&self) -> i64 {
        self.cx.pause.next_change().or(self.cx.waiters.next_alarm().map(|(at, _)| at)).unwrap_or(NEVER)
    }

    /// Wakes the alarm's task if it plans to sleep for too long.
    fn set_alarm(&mut self) {
        if self.next_alarm() < self.planned_alarm {
            self.planned_alarm = self.next_alarm();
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
        if self.cx.client().session.no_touch {
            self.cx.db.unit.leave_access_times();
        }
        // Whoever waits in a slot that is being imported came with ASKING.
        self.cx.client().session.route.is_asking = true;
        let admitted =
            self.readmit(command, Args(&args)).inspect_err(|it| self.cx.count_rejection(Some(command), it));
        if let Err(error) = admitted.and_then(|()| self.perform(command, Args(&args))) {
            self.cx.reply.error(error.text());
        }
        self.cx.client().session.route.is_asking = false;
        // The reply comes before any message that the unit sends to the same client.
        let (reply, wait) = (std::mem::take(&mut self.cx.reply), self.cx.wait.take());
        if wait.is_none() {
            self.cx.release(ticket, &reply.bytes);
        }
        self.close_unit();
        if wait.is_some() {
            self.cx.waiters.rest(ticket, wait, &self.cx.db);
        }
        self.switch_caller(interrupted);
    }

    /// Checks what may have changed while a command waited.
    fn readmit(&mut self, command: &Command, args: Args) -> Result<(), Error> {
        self.cx.authorize(command, args)?;
        self.route(command, args, false)?;
        if command.is(Flags::WRITE) { self.cx.check_writable() } else { Ok(()) }
    }

    /// Times waiters out, and removes the expired keys that others wait on. Returns how long until there is
    /// more to do, if ever.
    pub(super) fn sound_alarms(&mut self) -> Option<Duration> {
        if self.is_occupied() {
            return Some(Duration::from_millis(10));
        }
        self.cx.clock.read();
        self.cx.pause.advance(self.cx.clock.unix_us() / 1000, &mut self.cx.clients);
        while let Some(ticket) = self.due_alarm() {
            if self.cx.waiters.get(ticket).wait.wake.due() <= self.cx.clock.unix_us() / 1000 {
                self.try_again(ticket);
                self.serve_waiters();
                continue;
            }
            self.begin_unit();
            let cx = &mut self.cx;
            let waiter = cx.waiters.get(ticket);
            if waiter.times_out_at() <= cx.db.now() {
                cx.time_out(ticket);
                continue;
            }
            for key in waiter.wait.keys.iter().filter(|_| !cx.replication.is_replica()) {
                cx.db.slot_in(waiter.db, key);
            }
            cx.waiters.rest(ticket, None, &cx.db);
            self.commit();
        }
        self.planned_alarm = self.next_alarm();
        let pause = self.planned_alarm.saturating_mul(1000) - self.cx.clock.unix_us();
        // The wall clock may be set meanwhile, so no sleep is long.
        (self.planned_alarm != NEVER).then(|| Duration::from_micros(pause.clamp(0, 1_000_000) as u64))
    }

    #[inline]
    pub(super) fn due_alarm(&self) -> Option<Ticket> {
        let (at, ticket) = self.cx.waiters.next_alarm()?;
        (at <= self.cx.clock.unix_us() / 1000 && !self.cx.pause.is_on()).then_some(ticket)
    }
}
