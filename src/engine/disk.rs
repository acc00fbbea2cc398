//! When to write the log, take snapshots and rewrite, and what to do before stopping.
//!
//! One snapshot runs at a time, for the RDB file, a new base of the log, or replicas. It starts between units and
//! advances in short slices between them.

use std::io;
use std::mem::take;
use std::path::PathBuf;
use std::time::Duration;

use super::Executor;
use crate::config::Fsync;
use crate::keyspace::Sink;
use crate::persist::aof::{Aof, Manifest};
use crate::persist::saver::{Destination, Preamble, Saver};
use crate::persist::{Job, Purpose};
use crate::replication::Position;

/// The longest that a snapshot holds clients up at a time, in nanoseconds.
const SLICE: u64 = 500_000;
const SECOND: u64 = 1_000_000_000;
const IDLE: Duration = Duration::from_millis(100);
const WAITING_FOR_DISK: Duration = Duration::from_millis(1);

impl Executor<'_> {
    fn unix_seconds(&self) -> i64 {
        self.cx.clock.unix_us() / 1_000_000
    }

    /// Moves the finished unit's log to the append-only file's buffer.
    #[inline]
    pub(super) fn append_to_log(&mut self) {
        let (log, state) = (&mut self.cx.db.unit.log, &mut self.cx.persistence);
        let buffer = &mut state.aof.as_mut().expect("a log is kept only for the file").buffer;
        let before = buffer.len();
        log.file.drain(|bytes| buffer.extend_from_slice(bytes));
        state.logged += (buffer.len() - before) as u64;
        if before == 0 {
            state.ring();
        }
        if let Some(client) = self.cx.clients.get_mut(self.cx.caller) {
            client.logged = state.logged;
        }
    }

    /// Does what is due, and returns how long until more may be.
    pub(super) fn tend_disk(&mut self) -> Duration {
        self.cx.clock.read();
        self.tend_log();
        if self.is_occupied() {
            return IDLE;
        }
        self.report_syncs();
        let has_news = take(&mut self.cx.replication.has_news) || self.cx.replication.stopping_by.is_some();
        if take(&mut self.cx.persistence.is_awaited) || has_news {
            self.report_progress();
        }
        self.tend_replicas();
        self.stop_unwanted_log();
        if self.cx.persistence.job.is_none() {
            self.start_due_sync();
        }
        if self.cx.persistence.job.is_none() {
            self.start_due_job();
        }
        self.relay_snapshot().unwrap_or_else(|| self.advance_job())
    }

    fn tend_log(&mut self) {
        let cx = &mut self.cx;
        let Some(aof) = &mut cx.persistence.aof else { return };
        // A failure is remembered, and refuses writes until a later try succeeds.
        let _ = aof.write();
        let is_due = match cx.config.appendfsync {
            Fsync::Always => true,
            Fsync::EverySecond => cx.clock.last() - aof.requested_at >= SECOND,
            Fsync::No => false,
        };
        if is_due || cx.persistence.is_awaited {
            aof.requested_at = cx.clock.last();
            aof.request_sync();
        }
        aof.collect_syncs();
    }

    /// Follows `appendonly` and `dir`. If a log is wanted elsewhere, a rewrite then starts it.
    fn stop_unwanted_log(&mut self) {
        let (aof, config) = (&self.cx.persistence.aof, &self.cx.config);
        if aof.as_ref().is_some_and(|aof| !config.appendonly || !aof.manifest.is_in(config)) {
            self.stop_logging();
        }
    }

    pub(super) fn stop_logging(&mut self) {
        if self.cx.persistence.is_rewriting() {
            self.cancel_job();
        }
        if let Some(Err(error)) = self.cx.persistence.aof.take().map(|mut aof| aof.flush()) {
            tracing::error!("the append-only file was closed without its latest writes: {error}");
        }
        self.cx.db.unit.log.file.wanted = false;
    }

    fn start_due_job(&mut self) {
        let (now, state, config) = (self.unix_seconds(), &self.cx.persistence, &self.cx.config);
        let has_grown = |aof: &Aof| {
            let growth = aof.size.saturating_sub(aof.size_when_rewritten).saturating_mul(100)
                / aof.size_when_rewritten.max(1);
            aof.size > config.auto_aof_rewrite_min_size as u64
                && (1..=growth).contains(&config.auto_aof_rewrite_percentage)
        };
        let needs_rewrite =
            state.aof.as_ref().map_or(config.appendonly, |aof| aof.needs_rewrite() || has_grown(aof));
        let (changes, age) = (self.cx.db.unit.changes - state.saved_changes, now - state.saved_at);
        let at_save_point = config.save.iter().any(|point| changes >= point.changes && age >= point.seconds);
        // After a failed save, writes are refused, so no save point might ever be reached.
        let needs_save = at_save_point || state.saves.failures > 0 && !config.save.is_empty();
        // Failures are recorded and logged.
        if state.rewrites.is_scheduled || needs_rewrite && state.rewrites.may_retry(now) {
            let _ = self.start_rewrite();
        } else if state.saves.is_scheduled || needs_save && state.saves.may_retry(now) {
            let _ = self.start_save();
        }
    }

    pub(super) fn start_save(&mut self) -> io::Result<()> {
        self.cx.persistence.saves.is_scheduled = false;
        let (path, changes) = (self.cx.config.dir.join(&self.cx.config.dbfilename), self.cx.db.unit.changes);
        let started = self
            .cx
            .persistence
            .locks
            .claim(&path)
            .and_then(|()| self.start_file(path, Purpose::Save { changes }));
        started.or_else(|error| self.conclude_save(self.unix_seconds(), Err(error)))
    }

    pub(super) fn start_rewrite(&mut self) -> io::Result<()> {
        self.cx.persistence.rewrites.is_scheduled = false;
        self.try_start_rewrite().or_else(|error| self.conclude_rewrite(self.unix_seconds(), Err(error)))
    }

    fn try_start_rewrite(&mut self) -> io::Result<()> {
        let (state, config) = (&mut self.cx.persistence, &self.cx.config);
        let (manifest, path) = if let Some(aof) = &mut state.aof {
            aof.rotate()?;
            aof.manifest.rewritten(1)
        } else {
            state.locks.claim(&Manifest::claim(config))?;
            let old = Manifest::read(config)?;
            old.prepare()?;
            if config.appendonly {
                state.aof.insert(Aof::begin(old, state.logged, state.bell.clone())?).manifest.rewritten(1)
            } else {
                old.rewritten(0)
            }
        };
        self.cx.db.unit.log.file.restart(state.aof.is_some());
        self.start_file(path, Purpose::Rewrite(manifest))
    }

    pub(super) fn preamble(&self, purpose: &Purpose) -> Preamble {
        let (scripts, cx) = (self.scripts.as_ref().expect("no script is running"), &self.cx);
        let is_aof_base = matches!(purpose, Purpose::Rewrite(_));
        let mut position = cx.replication.history.position().filter(|_| !is_aof_base);
        if let Some(position) = position.as_mut().filter(|_| !cx.replication.is_replica()) {
            position.db = cx.db.unit.log.replicas.selected();
        }
        let has_scripts = cx.config.script_cache_persist || matches!(purpose, Purpose::Sync);
        Preamble {
            unix_seconds: self.unix_seconds(),
            is_aof_base,
            libraries: scripts.libraries(),
            scripts: if has_scripts { scripts.pinned_scripts() } else { Vec::new() },
            fields: position.iter().flat_map(Position::to_fields).collect(),
            has_keys: true,
            is_for_valkey: false,
        }
    }

    fn start_file(&mut self, path: PathBuf, purpose: Purpose) -> io::Result<()> {
        tracing::info!("Writing {}", path.display());
        self.start_job(Destination::File(path), &self.preamble(&purpose), purpose)
    }

    pub(super) fn start_job(
        &mut self,
        destination: Destination,
        preamble: &Preamble,
        purpose: Purpose,
    ) -> io::Result<()> {
        let databases = if preamble.has_keys { self.cx.db.databases() } else { &[] };
        let (saver, thread) = Saver::start(destination, &self.cx.config, preamble, databases)?;
        if preamble.has_keys {
            self.cx.db.begin_snapshot(Box::new(saver));
        } else {
            Box::new(saver).finish();
        }
        self.cx.persistence.job = Some(Job { purpose, thread, started: preamble.unix_seconds });
        self.cx.persistence.ring();
        Ok(())
    }

    fn advance_job(&mut self) -> Duration {
        let (started, cx) = (self.cx.clock.read(), &mut self.cx);
        while let Some(saver) = cx.db.sink::<Saver>() {
            if saver.is_congested() {
                return WAITING_FOR_DISK;
            }
            cx.db.advance_snapshot();
            if cx.clock.read() - started >= SLICE {
                return Duration::ZERO;
            }
        }
        match &cx.persistence.job {
            None => IDLE,
            Some(job) if !job.thread.is_finished() => WAITING_FOR_DISK,
            Some(_) => {
                // The outcome is recorded and logged, and another job may be due.
                let _ = self.finish_job();
                Duration::ZERO
            }
        }
    }

    /// Runs the job, if there is one, to its end, while every client waits.
    pub(super) fn finish_job(&mut self) -> io::Result<()> {
        let Some((purpose, started, result)) = self.join_job() else { return Ok(()) };
        match purpose {
            Purpose::Save { changes } => self.conclude_save(started, result.map(|_| changes)),
            Purpose::Rewrite(manifest) => self.conclude_rewrite(started, result.map(|_| manifest)),
            Purpose::Sync => {
                self.conclude_sync(result);
                Ok(())
            }
        }
    }

    fn join_job(&mut self) -> Option<(Purpose, i64, io::Result<u64>)> {
        while let Some(saver) = self.cx.db.sink::<Saver>() {
            saver.wait_for_room();
            self.cx.db.advance_snapshot();
        }
        let Job { purpose, thread, started } = self.cx.persistence.job.take()?;
        let result = thread.join().unwrap_or_else(|_| Err(io::Error::other("the writing thread failed")));
        self.cx.clock.read();
        Some((purpose, started, result))
    }

    pub(super) fn cancel_job(&mut self) {
        if let Some(saver) = self.cx.db.sink::<Saver>() {
            saver.cancel();
        }
        if let Some((Purpose::Sync, ..)) = self.join_job() {
            self.conclude_sync(Err(io::Error::other("the snapshot was cancelled")));
        }
    }

    fn conclude_save(&mut self, started: i64, result: io::Result<u64>) -> io::Result<()> {
        let (now, state) = (self.unix_seconds(), &mut self.cx.persistence);
        state.saves.record(started, now, result.is_ok());
        state.saved_changes = result.inspect_err(|error| tracing::error!("cannot save: {error}"))?;
        state.saved_at = now;
        tracing::info!("DB saved on disk");
        Ok(())
    }

    fn conclude_rewrite(&mut self, started: i64, result: io::Result<Manifest>) -> io::Result<()> {
        let result = result.and_then(|manifest| self.install(manifest));
        let (now, state) = (self.unix_seconds(), &mut self.cx.persistence);
        state.rewrites.record(started, now, result.is_ok());
        match &result {
            Ok(()) => tracing::info!("The append-only file has been rewritten"),
            Err(error) => {
                tracing::error!("cannot rewrite the append-only file: {error}");
                // A log with no base is of no use. The next try starts another.
                state.aof.take_if(|aof| !aof.is_complete);
                self.cx.db.unit.log.file.wanted = state.aof.is_some();
            }
        }
        result
    }

    /// Puts a rewrite's manifest in force, and deletes the files that it no longer lists.
    fn install(&mut self, manifest: Manifest) -> io::Result<()> {
        let aof = &mut self.cx.persistence.aof;
        let old = aof.as_ref().map_or_else(|| manifest.on_disk(), |aof| Ok(aof.manifest.clone()))?;
        manifest.write()?;
        for part in old.parts().filter(|part| manifest.parts().all(|kept| kept.name != part.name)) {
            crate::persist::files::remove_in_background(&old.path_of(part));
        }
        if let Some(aof) = aof {
            aof.rewritten(manifest);
        }
        Ok(())
    }

    /// Leaves the files as a stop should. With a script running, only the log can be seen to.
    pub(super) fn prepare_to_stop(&mut self, save: bool) -> io::Result<()> {
        if !self.is_busy() {
            self.stop_unwanted_log();
            let state = &self.cx.persistence;
            let lacks_base = self.cx.config.appendonly
                && state.aof.as_ref().is_none_or(|aof| !aof.is_complete || aof.needs_rewrite());
            // A rewrite from before the log was turned on has none of the writes since.
            if !(lacks_base && state.is_rewriting() && state.aof.is_some()) {
                self.cancel_job();
                if lacks_base {
                    self.start_rewrite()?;
                }
            }
            self.finish_job()?;
        }
        self.cx.persistence.aof.as_mut().map_or(Ok(()), Aof::flush)?;
        if save {
            self.start_save()?;
            self.finish_job()?;
        }
        Ok(())
    }
}
