//! Stopping writes until replicas have caught up: for FAILOVER, and before a shutdown.

use super::roles::address;
use crate::client::Reason;
use crate::command::prelude::*;
use crate::number::parse_int;
use crate::replication::{Failover, Replica, Stage};

pub fn failover(cx: &mut Context, args: Args) -> Outcome {
    cx.outside_cluster("ERR FAILOVER not allowed in cluster mode. Use CLUSTER FAILOVER command instead.")?;
    if args.len() == 2 && &*args.keyword(1) == b"ABORT" {
        cx.replication.failover.as_ref().ok_or(Error::Fixed("ERR No failover in progress."))?;
        cx.end_failover(Err("it was aborted"));
        return Ok(cx.reply.ok());
    }
    let (mut target, mut timeout, mut is_forced, mut options) = (None, None, false, args.options(1));
    while let Some(keyword) = options.keyword() {
        match &*keyword {
            b"TIMEOUT" if timeout.is_none() => {
                let given = parse_int(options.value()?).ok_or(Error::NotInteger)?;
                let given = u64::try_from(given).ok().filter(|&given| given > 0);
                timeout = Some(given.ok_or(Error::Fixed("ERR FAILOVER timeout must be greater than 0"))?);
            }
            b"TO" if target.is_none() => {
                target = Some(address(options.value()?, options.value()?).map_err(|_| Error::NotInteger)?)
            }
            b"FORCE" if !is_forced => is_forced = true,
            _ => return Err(Error::Syntax),
        }
    }
    let state = &cx.replication;
    let chosen =
        target.as_ref().map(|target| state.replicas.iter().find(|replica| replica.address == *target));
    let refusals = [
        (state.failover.is_some(), "ERR FAILOVER already in progress."),
        (state.is_replica(), "ERR FAILOVER is not valid when server is a replica."),
        (state.replicas.is_empty(), "ERR FAILOVER requires connected replicas."),
        (
            is_forced && (timeout.is_none() || target.is_none()),
            "ERR FAILOVER with force option requires both a timeout and target HOST and IP.",
        ),
        (matches!(chosen, Some(None)), "ERR FAILOVER target HOST and PORT is not a replica."),
        (
            chosen.flatten().is_some_and(|replica| !matches!(replica.stage, Stage::Online)),
            "ERR FAILOVER target replica is not online.",
        ),
    ];
    if let Some((_, text)) = refusals.iter().find(|(holds, _)| *holds) {
        return Err(Error::Fixed(text));
    }
    let deadline =
        timeout.map_or(u64::MAX, |ms| cx.clock.last().saturating_add(ms.saturating_mul(1_000_000)));
    cx.replication.failover = Some(Failover { target, is_forced, deadline });
    cx.let_replicas_catch_up(Reason::FAILOVER);
    Ok(cx.reply.ok())
}

impl Context {
    fn let_replicas_catch_up(&mut self, reason: Reason) {
        self.replication.wants_offsets = true;
        self.pause.reasons |= reason;
        self.persistence.ring();
    }

    /// Hands over to a replica once it has everything, or gives up.
    pub fn advance_failover(&mut self) {
        let state = &self.replication;
        let Some(failover) = state.failover.as_ref().filter(|_| !state.is_replica()) else { return };
        let is_candidate =
            |it: &&Replica| failover.target.as_ref().map_or(it.address.1 != 0, |to| *to == it.address);
        let ready =
            state.online().filter(is_candidate).find(|replica| replica.applied == state.history.offset());
        let is_late = self.clock.last() >= failover.deadline;
        let forced = failover.target.as_ref().filter(|_| is_late && failover.is_forced);
        match ready.map(|replica| &replica.address).or(forced).cloned() {
            Some(successor) => self.follow(successor),
            None if is_late => self.end_failover(Err("no replica caught up in time")),
            None => {}
        }
    }

    /// A failover that fails leaves this server the primary.
    pub fn end_failover(&mut self, outcome: Result<(), &str>) {
        if self.replication.failover.take().is_some() {
            if let Err(cause) = outcome {
                tracing::warn!("the failover has ended: {cause}");
                self.promote();
            }
            self.pause.lift(Reason::FAILOVER, &mut self.clients);
        }
    }

    /// Whether a shutdown should still wait for replicas to have every write. Writes pause meanwhile.
    pub fn awaits_replicas(&mut self) -> bool {
        let (state, now) = (&self.replication, self.clock.read());
        let lagging =
            state.online().filter(|it| it.applied < state.history.offset() && !it.offer.is_legacy).count();
        let deadline =
            state.stopping_by.unwrap_or(now + self.config.replication.shutdown_timeout * 1_000_000_000);
        if lagging > 0 && now >= deadline {
            tracing::warn!("{lagging} replicas lack the latest writes");
        } else if lagging > 0 && self.replication.stopping_by.replace(deadline).is_none() {
            tracing::info!("Waiting for replicas before stopping");
            self.let_replicas_catch_up(Reason::SHUTDOWN);
        }
        lagging > 0 && now < deadline
    }

    /// Returns whether a shutdown was waiting.
    pub fn call_off_shutdown(&mut self) -> bool {
        self.pause.lift(Reason::SHUTDOWN, &mut self.clients);
        self.replication.shutdown = None;
        self.replication.stopping_by.take().is_some()
    }
}
