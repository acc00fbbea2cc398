//! WAIT and WAITAOF.

use crate::client::{Handle, Wait, Wake};
use crate::command::persistence::timeout;
use crate::command::prelude::*;
use crate::resp::Reply;

impl Context {
    fn replicas_with_writes_of(&self, client: Handle) -> usize {
        let offset = self.clients[client].replicated;
        self.replication
            .online()
            .filter(|replica| replica.has_acknowledged && replica.applied >= offset)
            .count()
    }

    /// Whether the client's writes are on disk here, and on how many replicas.
    fn disks_with_writes_of(&self, client: Handle) -> (bool, usize) {
        let client = &self.clients[client];
        let is_local =
            self.persistence.aof.as_ref().is_some_and(|aof| aof.is_complete && aof.synced() >= client.logged);
        (
            is_local,
            self.replication.online().filter(|replica| replica.synced >= Some(client.replicated)).count(),
        )
    }

    /// What a client's WAIT or WAITAOF answers now.
    pub(in crate::command) fn answer_wait(&self, client: Handle, name: &[u8], reply: &mut Reply) -> Replied {
        if name.eq_ignore_ascii_case(b"WAIT") {
            return reply.count(self.replicas_with_writes_of(client));
        }
        let (is_local, replicas) = self.disks_with_writes_of(client);
        reply.array(2);
        reply.int(is_local.into());
        reply.count(replicas)
    }
}

fn answer_or_wait(cx: &mut Context, name: &'static [u8], args: Args, is_met: bool, timeout: i64) -> Outcome {
    if is_met || !cx.can_wait() {
        let mut reply = std::mem::take(&mut cx.reply);
        let replied = cx.answer_wait(cx.caller, name, &mut reply);
        cx.reply = reply;
        return Ok(replied);
    }
    if cx.client().replicated > cx.replication.asked_at {
        cx.replication.wants_offsets = true;
    }
    cx.persistence.ring();
    let rewritten = Some([name].iter().chain(args.rest(1)).map(|word| word.to_vec()).collect());
    Ok(cx.wait_for(Wait {
        keys: Vec::new(),
        wake: Wake::Progress,
        timeout,
        on_timeout: Reply::null,
        rewritten,
    }))
}

pub fn wait(cx: &mut Context, args: Args) -> Outcome {
    if cx.replication.is_replica() {
        return Err(Error::Fixed(
            "ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a replica is \
             configured to be writable (which is not the default) writes to replicas are just local and are not propagated.",
        ));
    }
    let (wanted, timeout) = (args.int(1)?, timeout(cx, args[2])?);
    answer_or_wait(cx, b"WAIT", args, cx.replicas_with_writes_of(cx.caller) as i64 >= wanted, timeout)
}

pub fn waitaof(cx: &mut Context, args: Args) -> Outcome {
    let (wants_local, wanted, timeout) = (args.int_in(1, 0..=1)? == 1, args.count(2)?, timeout(cx, args[3])?);
    if cx.replication.is_replica() {
        return Err(Error::Fixed(
            "ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas are just local \
             and are not propagated.",
        ));
    }
    if wants_local && !cx.config.appendonly {
        return Err(Error::Fixed(
            "ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.",
        ));
    }
    let (is_local, replicas) = cx.disks_with_writes_of(cx.caller);
    cx.persistence.is_awaited |= !is_local && cx.config.appendonly;
    answer_or_wait(cx, b"WAITAOF", args, replicas >= wanted && (is_local || !wants_local), timeout)
}
