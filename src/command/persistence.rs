//! Commands about the data on disk, and INFO's section on it. Those that start a snapshot are the engine's.

use super::info::Report;
use super::prelude::*;
use super::{Action, Control};
use crate::number::parse_int;
use crate::persist::History;

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    let row = |usage, arity, control| Command::interpreted(usage, arity, Action::Control(control));
    let common = ADMIN | NOSCRIPT | NO_ASYNC_LOADING | FINAL;
    vec![
        row("save", 1, Control::Save).flags(common | NO_MULTI)
            .since("1.0.0").about("Writes the RDB file while every client waits."),
        row("bgsave [SCHEDULE]", -1, Control::BackgroundSave).flags(common)
            .since("1.0.0").about("Writes the RDB file while clients go on."),
        row("bgrewriteaof", 1, Control::Rewrite).flags(common)
            .since("1.0.0").about("Replaces the append-only file with a snapshot and what follows it."),
        Command::new("lastsave", 1, |cx, _| Ok(cx.reply.int(cx.persistence.saved_at))).flags(LOADING | STALE | FAST)
            .categories("admin dangerous").tips("nondeterministic_output")
            .since("1.0.0").about("Gives the Unix time of the last successful save."),
    ]
}

/// A number of milliseconds to wait.
pub fn timeout(cx: &Context, text: &[u8]) -> Result<i64, Error> {
    match parse_int(text) {
        None => Err(Error::Fixed("ERR timeout is not an integer or out of range")),
        Some(..0) => Err(Error::Fixed("ERR timeout is negative")),
        Some(timeout) if timeout.checked_add(cx.db.now()).is_none() => {
            Err(Error::Fixed("ERR timeout is out of range"))
        }
        Some(timeout) => Ok(timeout),
    }
}

pub fn info(cx: &Context, report: &mut Report) {
    let (state, now) = (&cx.persistence, cx.clock.unix_us() / 1000);
    let status = |history: &History| if history.failures == 0 { "ok" } else { "err" };
    let running_for =
        |is_running| state.job.as_ref().filter(|_| is_running).map_or(-1, |job| now / 1000 - job.started);
    let is_starting = cx.config.appendonly && state.aof.is_none() && state.loading.is_none();
    report.field("loading", u8::from(state.loading.is_some()));
    report.field("async_loading", 0);
    report.field("current_cow_peak", 0);
    report.field("current_cow_size", 0);
    report.field("rdb_changes_since_last_save", cx.db.unit.changes.saturating_sub(state.saved_changes));
    report.field("rdb_bgsave_in_progress", u8::from(state.is_saving()));
    report.field("rdb_last_save_time", state.saved_at);
    report.field("rdb_last_bgsave_status", status(&state.saves));
    report.field("rdb_last_bgsave_time_sec", state.saves.last_seconds.unwrap_or(-1));
    report.field("rdb_current_bgsave_time_sec", running_for(state.is_saving()));
    report.field("rdb_saves", state.saves.successes);
    report.field("rdb_saves_consecutive_failures", state.saves.failures);
    report.field("rdb_last_cow_size", 0);
    report.field("rdb_last_load_keys_expired", state.keys_expired_on_load);
    report.field("rdb_last_load_keys_loaded", state.keys_loaded);
    report.field("aof_enabled", u8::from(cx.config.appendonly));
    report.field("aof_rewrite_in_progress", u8::from(state.is_rewriting()));
    report.field("aof_rewrite_scheduled", u8::from(state.rewrites.is_scheduled || is_starting));
    report.field("aof_last_rewrite_time_sec", state.rewrites.last_seconds.unwrap_or(-1));
    report.field("aof_current_rewrite_time_sec", running_for(state.is_rewriting()));
    report.field("aof_last_bgrewrite_status", status(&state.rewrites));
    report.field("aof_rewrites", state.rewrites.successes);
    report.field("aof_rewrites_consecutive_failures", state.rewrites.failures);
    report.field(
        "aof_last_write_status",
        state.aof.as_ref().and_then(|aof| aof.fault()).map_or("ok", |_| "err"),
    );
    report.field("aof_last_cow_size", 0);
    if let Some(aof) = &state.aof {
        report.field("aof_current_size", aof.size);
        report.field("aof_base_size", aof.size_when_rewritten);
        report.field("aof_pending_rewrite", u8::from(state.rewrites.is_scheduled));
        report.field("aof_buffer_length", aof.buffer.len());
        report.field("aof_pending_bio_fsync", u8::from(aof.is_syncing()));
        report.field("aof_delayed_fsync", 0);
    }
    if let Some(loading) = &state.loading {
        let share = loading.loaded_bytes as f64 / loading.total_bytes.max(1) as f64;
        let seconds_left = (now - loading.started) as f64 / 1000.0 * (1.0 - share) / share.max(1e-3);
        report.field("loading_start_time", loading.started / 1000);
        report.field("loading_total_bytes", loading.total_bytes);
        report.field("loading_loaded_bytes", loading.loaded_bytes);
        report.field("loading_loaded_perc", format_args!("{:.2}", share * 100.0));
        report.field("loading_eta_seconds", seconds_left.ceil());
    }
}
