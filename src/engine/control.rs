//! The commands that save, reload and stop the server, which need the scripts as well as the data.

use std::mem::replace;
use std::path::PathBuf;

use super::Executor;
use crate::client::{Phase, Ticket, Wait, Wake};
use crate::command::scripting::Kill;
use crate::command::{Args, Control, Error, Outcome};
use crate::replication::Shutdown;
use crate::resp::{Replied, Reply};

const NOT_STOPPED: Error = Error::Fixed("ERR Errors trying to SHUTDOWN. Check logs.");
const ALREADY_SAVING: Error = Error::Fixed("ERR Background save already in progress");

impl Executor<'_> {
    pub(super) fn control(&mut self, control: Control, args: Args) -> Outcome {
        let outcome = match control {
            Control::Save => self.save(),
            Control::BackgroundSave => self.background_save(args),
            Control::Rewrite => self.rewrite(),
            Control::Reload => self.reload_snapshot(args),
            Control::ReloadLog => self.reload_log(),
            Control::Shutdown => self.shutdown(args),
        };
        self.cx.clock.read();
        outcome
    }

    fn save(&mut self) -> Outcome {
        if self.cx.persistence.is_saving() {
            return Err(ALREADY_SAVING);
        }
        // A running rewrite goes first. Its outcome is its own business.
        let _ = self.finish_job();
        self.start_save().and_then(|()| self.finish_job()).map_err(Error::new)?;
        Ok(self.cx.reply.ok())
    }

    /// A snapshot cannot start in the middle of a transaction, or beside another.
    fn must_schedule(&mut self) -> bool {
        self.cx.persistence.ring();
        self.cx.persistence.job.is_some() || self.cx.client().session.transaction.open
    }

    fn background_save(&mut self, args: Args) -> Outcome {
        let may_schedule = match args.rest(1) {
            [] => self.cx.client().session.transaction.open,
            [word] if word.eq_ignore_ascii_case(b"SCHEDULE") => true,
            _ => return Err(Error::Syntax),
        };
        if self.cx.persistence.is_saving() {
            return Err(ALREADY_SAVING);
        }
        if !self.must_schedule() {
            self.start_save().map_err(Error::new)?;
            return Ok(self.cx.reply.status("Background saving started"));
        }
        if !may_schedule {
            return Err(Error::Fixed(
                "ERR Another child process is active (AOF?): can't BGSAVE right now. \
                 Use BGSAVE SCHEDULE in order to schedule a BGSAVE whenever possible.",
            ));
        }
        self.cx.persistence.saves.is_scheduled = true;
        Ok(self.cx.reply.status("Background saving scheduled"))
    }

    fn rewrite(&mut self) -> Outcome {
        if self.cx.persistence.is_rewriting() {
            return Err(Error::Fixed("ERR Background append only file rewriting already in progress"));
        }
        if self.must_schedule() {
            self.cx.persistence.rewrites.is_scheduled = true;
            return Ok(self.cx.reply.status("Background append only file rewriting scheduled"));
        }
        const FAILED: &str = "ERR Can't execute an AOF background rewriting. Please check the server logs for more information.";
        self.start_rewrite().map_err(|_| Error::Fixed(FAILED))?;
        Ok(self.cx.reply.status("Background append only file rewriting started"))
    }

    fn reload_snapshot(&mut self, args: Args) -> Outcome {
        // Whatever is running ends first, and its outcome is its own business.
        let _ = self.finish_job();
        match args.rest(2) {
            [] => self.start_save().and_then(|()| self.finish_job()).map_err(Error::new)?,
            [word] if word.eq_ignore_ascii_case(b"NOSAVE") && !self.cx.config.appendonly => {}
            _ => {
                return Err(Error::Fixed(
                    "ERR DEBUG RELOAD takes only NOSAVE, and that only with appendonly off",
                ));
            }
        }
        self.reload(&[self.cx.config.dir.join(&self.cx.config.dbfilename)], false)
    }

    fn reload_log(&mut self) -> Outcome {
        let _ = self.finish_job();
        let aof =
            self.cx.persistence.aof.as_mut().ok_or(Error::Fixed("ERR DEBUG LOADAOF needs appendonly"))?;
        aof.write().map_err(Error::new)?;
        let paths: Vec<_> = aof.manifest.parts().map(|part| aof.manifest.path_of(part)).collect();
        self.reload(&paths, true)
    }

    /// Replaces the data with that of the files. If they do not load, the server stops, as at start-up.
    fn reload(&mut self, paths: &[PathBuf], is_log: bool) -> Outcome {
        if let Some(missing) = paths.iter().find(|path| !path.exists()) {
            return Err(Error::new(format_args!("{} does not exist", missing.display())));
        }
        let (was_logging, changes) =
            (replace(&mut self.cx.db.unit.log.file.wanted, false), self.cx.db.unit.changes);
        (0..self.cx.db.databases().len()).for_each(|db| self.cx.db.flush(db));
        self.scripts = Some(Box::default());
        let replicated = replace(&mut self.cx.db.unit.log.replicas.wanted, false);
        let interrupted = self.switch_caller((self.cx.caller, 0, Reply::default()));
        let loaded = self.load_files(paths, is_log);
        self.switch_caller(interrupted);
        self.cx.stopping =
            loaded.inspect_err(|error| tracing::error!("cannot load the data: {error}")).is_err();
        self.cx.persistence.loading.take_if(|_| !self.cx.stopping);
        self.cx.db.unit.changes = changes;
        self.cx.db.unit.log.file.restart(was_logging);
        self.cx.db.unit.log.replicas.restart(replicated);
        if self.cx.stopping {
            Err(Error::Fixed("ERR Error trying to load the data, check server logs."))
        } else {
            Ok(self.cx.reply.ok())
        }
    }

    fn shutdown(&mut self, args: Args) -> Outcome {
        const OPTIONS: [&[u8]; 5] = [b"NOSAVE", b"SAVE", b"ABORT", b"NOW", b"FORCE"];
        let mut given = [false; OPTIONS.len()];
        for word in args.rest(1) {
            given[OPTIONS
                .iter()
                .position(|option| option.eq_ignore_ascii_case(word))
                .ok_or(Error::Syntax)?] = true;
        }
        let [nosave, save, abort, now, force] = given;
        if nosave && save || abort && (nosave || save || now || force) {
            return Err(Error::Syntax);
        }
        if abort {
            self.call_off_shutdown().then_some(()).ok_or(Error::Fixed("ERR No shutdown in progress."))?;
            return Ok(self.cx.reply.ok());
        }
        if !nosave && let Some(busy) = self.cx.scripting.busy_error() {
            return Err(busy);
        }
        let saves = save || !nosave && !self.cx.config.save.is_empty();
        if !now && !self.is_occupied() && self.cx.awaits_replicas() {
            self.cx.replication.shutdown = Some(Shutdown { saves, is_forced: force });
            let on_timeout = |reply: &mut Reply| reply.error(NOT_STOPPED.text());
            return Ok(self.cx.wait_for(Wait {
                keys: Vec::new(),
                wake: Wake::Progress,
                timeout: 0,
                on_timeout,
                rewritten: None,
            }));
        }
        self.cx.stopping = self.stop(saves) || force;
        // The closed connection is the answer.
        if self.cx.stopping { Ok(Replied) } else { Err(NOT_STOPPED) }
    }

    fn shutdown_waiter(&self) -> Option<Ticket> {
        self.cx.waiters.awaiting_progress().into_iter().find_map(|client| {
            let Phase::Waiting(ticket) = self.cx.clients[client].phase else { return None };
            self.cx.waiters.get(ticket).command[0].eq_ignore_ascii_case(b"SHUTDOWN").then_some(ticket)
        })
    }

    /// Goes on with a SHUTDOWN whose client has not waited for it.
    pub(super) fn tend_shutdown(&mut self) {
        if let Some(Shutdown { saves, is_forced }) = self.cx.replication.shutdown
            && !self.is_occupied()
            && self.shutdown_waiter().is_none()
            && !self.cx.awaits_replicas()
        {
            self.cx.stopping = self.stop(saves) || is_forced;
        }
    }

    /// Returns whether a shutdown was waiting for replicas.
    fn call_off_shutdown(&mut self) -> bool {
        while let Some(ticket) = self.shutdown_waiter() {
            self.cx.fail_waiter(ticket, &NOT_STOPPED);
        }
        self.is_signal_called_off = self.cx.call_off_shutdown();
        self.is_signal_called_off
    }

    /// Returns whether the process can end without losing data that it should keep.
    fn stop(&mut self, save: bool) -> bool {
        self.cx.call_off_shutdown();
        // Half-loaded data must not replace the files that it came from.
        self.cx.persistence.loading.is_some()
            || self
                .prepare_to_stop(save)
                .inspect_err(|error| tracing::error!("cannot stop cleanly: {error}"))
                .is_ok()
    }

    /// Answers a signal: whether the process may end, or `None` if a script or a replica comes first.
    pub(super) fn terminate(&mut self, signal: &str, is_repeated: bool) -> Option<bool> {
        let config = &self.cx.config;
        let options = if signal == "SIGINT" { &config.process.on_sigint } else { &config.process.on_sigterm };
        let [save, nosave, force, now] =
            ["save", "nosave", "force", "now"].map(|option| options.contains(&option));
        let save = save || !nosave && !config.save.is_empty();
        if let Some(script) = self.cx.scripting.overrun.as_mut().filter(|_| save) {
            // Saving now would keep half of the script.
            script.kill = script.can_undo.then_some(Kill::Rollback).or(script.kill);
            return None;
        }
        if std::mem::take(&mut self.is_signal_called_off) && is_repeated {
            return Some(false);
        }
        if !now && !self.is_occupied() && self.cx.awaits_replicas() {
            return None;
        }
        Some(self.stop(save) || force)
    }
}
