//! Loading the data at start-up, while clients are answered LOADING.
//!
//! Either everything loads or the server does not start. No file is changed before all have been read.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::task::Waker;

use super::Executor;
use crate::client::{Client, Doorbell, Peer};
use crate::command::{self, Action, Args, Command, Error, Flags};
use crate::config::RollbackScope;
use crate::keyspace::Arrivals;
use crate::persist::aof::{self, Aof, Fault, Manifest};
use crate::persist::rdb::{self, Record};
use crate::persist::{Loading, files, saver};
use crate::replication::{History, Position, new_id};
use crate::script::Host;

/// How long loading goes on between turns of answering clients, and between lines in the log.
const TURN: u64 = 5_000_000;
const REPORT: u64 = 2_000_000_000;

const OUT_OF_PLACE: &str = "this command has no place in a log";

/// Any other command would act on the connection that a replay does not have, or is a sign of damage.
fn may_be_logged(command: &Command) -> bool {
    command.is(Flags::WRITE) && command.name != "migrate"
        || matches!(command.action, Action::Script(_))
        || ["select", "pfcount", "ping", "publish", "spublish"].contains(&command.name)
}

/// One file that is being loaded.
struct Source<'a> {
    path: &'a Path,
    /// Bytes in the files before it.
    before: u64,
    /// Whether commands follow that may refer to keys which have expired since.
    is_log: bool,
    next_turn: u64,
    /// Where the data stood in replication.
    position: Option<Position>,
}

impl Source<'_> {
    fn fault(&self, offset: u64, cause: impl std::fmt::Display) -> io::Error {
        io::Error::other(format!("{} at offset {offset}: {cause}", self.path.display()))
    }
}

impl Executor<'_> {
    pub(super) fn load(&mut self) -> io::Result<()> {
        let config = self.cx.config.clone();
        let snapshot = config.dir.join(&config.dbfilename);
        if !config.save.is_empty() || snapshot.exists() {
            match self.cx.persistence.locks.claim(&snapshot) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => return Err(error),
                // Nothing can be written here, so nothing can be overwritten. A save will say so again.
                Err(error) => tracing::warn!("saving will fail: {error}"),
                Ok(()) => {}
            }
        }
        config.replication.replicaof.iter().for_each(|address| self.cx.follow(address.clone()));
        let mut has_log = false;
        if config.appendonly {
            self.cx.persistence.locks.claim(&Manifest::claim(&config))?;
            has_log = self.load_log()?;
        }
        if !has_log && snapshot.try_exists().map_err(files::about(&snapshot))? {
            let position = self.load_files(&[snapshot], false)?;
            position.into_iter().for_each(|position| self.resume_history(position));
        }
        let cx = &mut self.cx;
        (cx.persistence.saved_at, cx.persistence.saved_changes) =
            (cx.clock.unix_us() / 1_000_000, cx.db.unit.changes);
        cx.reset_stats();
        if config.appendonly && !has_log {
            self.start_rewrite()?;
            self.finish_job()?;
        }
        self.cx.persistence.loading = None;
        Ok(())
    }

    /// Lets replication go on from where a snapshot was taken, without a full sync.
    fn resume_history(&mut self, position: Position) {
        let cx = &mut self.cx;
        if position.db >= cx.config.databases || cx.persistence.keys_expired_on_load > 0 {
            return;
        }
        cx.replication.history = History::from(position);
        if !cx.replication.is_replica() {
            cx.replication.history.branch(new_id());
            cx.db.unit.log.replicas.restart(true);
        }
    }

    /// Returns whether there is a log.
    fn load_log(&mut self) -> io::Result<bool> {
        let mut manifest = Manifest::read(&self.cx.config)?;
        let single_file = manifest.single_file(&self.cx.config.dir);
        let paths: Vec<_> = match &single_file {
            Some(path) => vec![path.clone()],
            None if manifest.is_empty() => return manifest.check_folder_is_unused().map(|()| false),
            None => manifest.parts().map(|part| manifest.path_of(part)).collect(),
        };
        self.load_files(&paths, true)?;
        single_file.map_or(Ok(()), |path| manifest.adopt(&path))?;
        let state = &mut self.cx.persistence;
        state.aof = Some(Aof::resume(manifest, state.logged, state.bell.clone())?);
        self.cx.db.unit.log.file.restart(true);
        Ok(true)
    }

    /// Returns where the data stood in replication, if the last file says.
    pub(super) fn load_files(&mut self, paths: &[PathBuf], is_log: bool) -> io::Result<Option<Position>> {
        let size =
            |path: &PathBuf| path.metadata().map(|metadata| metadata.len()).map_err(files::about(path));
        let sizes = paths.iter().map(size).collect::<io::Result<Vec<u64>>>()?;
        let (cx, total_bytes) = (&mut self.cx, sizes.iter().sum());
        let started = cx.clock.read();
        cx.persistence.loading =
            Some(Loading { started: cx.clock.unix_us() / 1000, total_bytes, loaded_bytes: 0 });
        // Commands run on behalf of a client.
        cx.caller =
            cx.clients.insert(Client::new(0, Peer::default(), Doorbell::new(Waker::noop().clone()), started));
        let (mut before, mut position) = (0, None);
        for (path, size) in paths.iter().zip(sizes) {
            tracing::info!("Loading {}, {size} bytes", path.display());
            let mut source = Source { path, before, is_log, next_turn: 0, position: None };
            before += size;
            if let Some(whole) = self.load_file(&mut source, size)? {
                self.cut_torn_end(&source, whole, size, before == total_bytes)?;
            }
            position = source.position;
        }
        let cx = &mut self.cx;
        cx.clients.remove(cx.caller);
        let keys: usize = cx.db.databases().iter().map(|database| database.len()).sum();
        tracing::info!("Loaded {keys} keys in {:.3} seconds", (cx.clock.read() - started) as f64 / 1e9);
        Ok(position)
    }

    fn cut_torn_end(&self, source: &Source, whole: u64, size: u64, is_last: bool) -> io::Result<()> {
        if !is_last {
            return Err(source.fault(whole, "the file ends inside a unit, but later files hold more"));
        }
        if !self.cx.config.aof_load_truncated {
            return Err(source.fault(whole, "the file ends inside a unit, and aof-load-truncated is no"));
        }
        let (path, lost) = (source.path, size - whole);
        tracing::warn!(
            "{} ends in an incomplete unit: truncated at offset {whole}, dropping {lost} bytes",
            path.display()
        );
        let file = File::options().write(true).open(path);
        file.and_then(|file| file.set_len(whole).and_then(|()| file.sync_all())).map_err(files::about(path))
    }

    /// Returns how much of the file is whole, if its end is torn.
    fn load_file(&mut self, source: &mut Source, size: u64) -> io::Result<Option<u64>> {
        let mut input =
            BufReader::with_capacity(1 << 18, File::open(source.path).map_err(files::about(source.path))?);
        let start = input.fill_buf().map_err(files::about(source.path))?;
        // The name counts too, or a base that has lost its start would pass for a log with a torn end.
        let is_snapshot = !source.is_log
            || source.path.to_string_lossy().ends_with(".base.rdb")
            || [&b"REDIS"[..], b"VALKEY"].iter().any(|magic| start.starts_with(magic));
        self.cx.db.selected = 0;
        self.begin_replayed_unit();
        let offset = if is_snapshot { self.load_snapshot(source, &mut input, size)? } else { 0 };
        if source.is_log { self.replay(source, aof::Reader::new(input, offset)) } else { Ok(None) }
    }

    /// Returns where the snapshot ends.
    fn load_snapshot(
        &mut self,
        source: &mut Source,
        input: &mut BufReader<File>,
        size: u64,
    ) -> io::Result<u64> {
        let mut reader = rdb::Reader::new(input, size).map_err(|it| source.fault(it.offset, it.cause))?;
        let (mut arrivals, mut fields) = (Arrivals::default(), Vec::new());
        // A replica leaves expiry to its primary.
        let drops_expired = !source.is_log && !self.cx.replication.is_replica();
        loop {
            let at = reader.offset();
            let Some(record) = reader.next().map_err(|it| source.fault(it.offset, it.cause))? else { break };
            let (cx, scripts) = (&mut self.cx, self.scripts.as_mut().expect("no script is running"));
            match record {
                // Replicas that resume from this snapshot's position must be told of each removal.
                Record::Entry { entry, .. }
                    if drops_expired && fields.is_empty() && entry.is_expired(cx.db.now()) =>
                {
                    cx.persistence.keys_expired_on_load += 1;
                }
                Record::Entry { db, entry } => {
                    cx.persistence.keys_loaded += 1;
                    arrivals.add(&mut cx.db, db, entry).map_err(|cause| source.fault(at, cause))?;
                }
                Record::Function(code) => {
                    scripts.restore_library(cx, &code).map_err(|it| source.fault(at, it.for_log()))?
                }
                Record::Aux(name, code) if name == saver::SCRIPT_FIELD && cx.config.script_cache_persist => {
                    scripts.restore_script(cx, &code).map_err(|it| source.fault(at, it.for_log()))?;
                }
                Record::Aux(name, value) if Position::FIELDS.contains(&&name[..]) => {
                    fields.push((name, value))
                }
                Record::Aux(..) => {}
            }
            let state = &self.cx.persistence;
            if (state.keys_loaded + state.keys_expired_on_load).is_multiple_of(32) {
                self.make_progress(source, at);
            }
        }
        arrivals.finish(&mut self.cx.db).map_err(|cause| source.fault(reader.offset(), cause))?;
        source.position = Position::from_fields(&fields).filter(|_| !source.is_log);
        Ok(reader.offset())
    }

    fn replay(
        &mut self,
        source: &mut Source,
        mut reader: aof::Reader<impl BufRead>,
    ) -> io::Result<Option<u64>> {
        loop {
            let torn_at = match reader.read_unit() {
                Ok(true) => None,
                Ok(false) => return Ok(None),
                Err(Fault::Torn(whole)) => Some(whole),
                Err(Fault::Damaged(at, cause)) => return Err(source.fault(at, cause)),
            };
            self.begin_replayed_unit();
            for (at, words) in reader.unit() {
                let mut words: smallvec::SmallVec<[&[u8]; 16]> = words.collect();
                // This server logs real names. Redis logs the new name of a renamed command.
                let found = command::lookup(&words).or_else(|_| self.cx.resolve(&mut words));
                let failed = |error: Error| {
                    source.fault(
                        at,
                        format_args!(
                            "{:.64} failed: {}",
                            words[0].escape_ascii().to_string(),
                            error.for_log()
                        ),
                    )
                };
                let command = found.map_err(|refusal| failed(refusal.error(&words)))?;
                if !may_be_logged(command) {
                    return Err(failed(Error::new(OUT_OF_PLACE)));
                }
                // A torn unit is only checked: were its EXEC damaged, the whole rest of the file would be in it.
                if torn_at.is_none() {
                    self.replay_command(command, Args(&words)).map_err(failed)?;
                }
            }
            if torn_at.is_some() {
                return Ok(torn_at);
            }
            self.close_unit();
            self.make_progress(source, reader.offset());
        }
    }

    pub(super) fn replay_command(&mut self, command: &'static Command, args: Args) -> Result<(), Error> {
        if command.is(Flags::ADMIN | Flags::UNQUEUED) && !command.is(Flags::WRITE) {
            return Err(Error::new(OUT_OF_PLACE));
        }
        let earlier_output = self.cx.reply.bytes.len();
        // What was logged has happened, whatever this server would make of a new script that fails.
        let scope = std::mem::replace(&mut self.cx.config.rollback_on_error, RollbackScope::No);
        let undone = self.cx.stats.scripts_rolled_back;
        let outcome = self.perform(command, args);
        self.cx.config.rollback_on_error = scope;
        self.cx.reply.bytes.truncate(earlier_output);
        self.cx.wait = None;
        // Redis before 7 logged whole scripts, also those that failed after a write. Anything else is logged
        // only if it worked, so a failure means that the data is not what it was.
        let may_fail = matches!(command.action, Action::Script(request) if request.runs_code())
            && self.cx.stats.scripts_rolled_back == undone;
        outcome.map(drop).or_else(|error| {
            if may_fail && !error.text().starts_with(b"NOSCRIPT") { Ok(()) } else { Err(error) }
        })
    }

    pub(super) fn begin_replayed_unit(&mut self) {
        self.begin_unit();
        (self.cx.is_out_of_memory, self.cx.db.unit.keeps_expired) = (false, false);
        self.cx.db.unit.suspend_expiry();
    }

    #[inline]
    fn make_progress(&mut self, source: &mut Source, offset: u64) {
        let now = self.cx.clock.read();
        let Some(loading) = self.cx.persistence.loading.as_mut().filter(|_| now >= source.next_turn) else {
            return;
        };
        loading.loaded_bytes = source.before + offset;
        if source.next_turn > 0 && now / REPORT > (source.next_turn - TURN) / REPORT {
            tracing::info!(
                "Loaded {}% of {} bytes",
                loading.loaded_bytes * 100 / loading.total_bytes,
                loading.total_bytes
            );
        }
        source.next_turn = now + TURN;
        self.serve_others();
        self.begin_replayed_unit();
    }
}
