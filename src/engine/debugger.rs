//! The engine's side of a Lua debugging session.
//!
//! The script cannot run inside its client's batch, whose connection must stay free to carry the debugger's
//! commands. So the client is set aside, and the script starts from the next alarm. While it is paused, that
//! client's commands gather here, and every other client is answered as during an overrun.

use std::collections::VecDeque;

use super::{Executor, Response};
use crate::client::{DebugMode, Handle, Phase};
use crate::command::{self, Args};
use crate::resp::Reply;

pub struct Session {
    pub client: Handle,
    mode: DebugMode,
    /// The EVAL, until it has started.
    command: Option<Vec<Vec<u8>>>,
    input: VecDeque<Vec<Vec<u8>>>,
    /// The memory that `input` takes.
    input_size: usize,
}

fn size(words: &[Vec<u8>]) -> usize {
    size_of_val(words) + words.iter().map(Vec::len).sum::<usize>()
}

fn owned(args: &[&[u8]]) -> Vec<Vec<u8>> {
    args.iter().map(|word| word.to_vec()).collect()
}

impl Executor<'_> {
    #[cold]
    pub(super) fn schedule_debugging(&mut self, mode: DebugMode, args: Args) {
        self.cx.client().phase = Phase::Debugging;
        self.debuggers.push_back(Session {
            client: self.cx.caller,
            mode,
            command: Some(owned(&args)),
            input: VecDeque::new(),
            input_size: 0,
        });
        self.alarm_bell.iter().for_each(|bell| bell.ring());
    }

    #[cold]
    pub(super) fn pass_to_debugger(&mut self, args: Args) {
        let caller = self.cx.caller;
        let Some(session) = self.debuggers.iter_mut().find(|session| session.client == caller) else {
            return;
        };
        let words = owned(&args);
        session.input_size += size(&words);
        session.input.push_back(words);
        if session.input_size > self.cx.config.client_query_buffer_limit {
            self.cx.client().phase = Phase::Killed;
        }
    }

    /// Runs each scheduled session to its end, which also ends its connection.
    pub(super) fn run_debuggers(&mut self) {
        while let Some(Session { client, mode, command, .. }) = self.debuggers.front_mut() {
            let (client, mode, Some(words)) = (*client, *mode, command.take()) else { return };
            let args: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
            let Ok(command) = command::lookup(&args) else { unreachable!("it was admitted") };
            let session = &self.cx.clients[client].session;
            let interrupted = self.switch_caller((
                client,
                session.db,
                Reply { bytes: Vec::new(), protocol: session.protocol },
            ));
            self.cx.clock.read();
            self.begin_unit();
            self.cx.scripting.debugging = Some(mode);
            if let Err(error) = self.perform(command, Args(&args)) {
                self.cx.reply.error(error.text());
            }
            if let Some(wait) = self.cx.wait.take() {
                (wait.on_timeout)(&mut self.cx.reply);
            }
            self.cx.scripting.debugging = None;
            self.close_unit();
            let (_, _, reply) = self.switch_caller(interrupted);
            self.cx.clients[client].deliver(&reply.bytes);
            if !self.cx.clients[client].is_leaving() {
                self.cx.clients[client].phase = Phase::Closing;
            }
            self.debuggers.pop_front();
            self.reap_departed();
            self.commit();
        }
    }

    pub(super) fn next_debugger_command(&mut self) -> Option<Vec<Vec<u8>>> {
        let give_up_at = self
            .cx
            .clock
            .read()
            .saturating_add(self.cx.config.script_debug_timeout.saturating_mul(1_000_000_000));
        loop {
            let is_killed = self.cx.scripting.overrun.as_ref().is_some_and(|script| script.kill.is_some());
            let has_left =
                self.departed.contains(&self.cx.caller) || self.cx.client().phase != Phase::Debugging;
            if is_killed || has_left || self.cx.clock.read() >= give_up_at {
                return None;
            }
            let session = self.debuggers.front_mut()?;
            if let Some(words) = session.input.pop_front() {
                session.input_size -= size(&words);
                return Some(words);
            }
            self.suspend(Response::Paused);
        }
    }
}
