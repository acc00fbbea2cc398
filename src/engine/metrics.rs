//! The server's figures as Prometheus text.
//!
//! The executor makes a [`Reading`], which is a copy of bounded size. Any thread can turn that into text.

use std::collections::HashMap;
use std::fmt;
use std::mem::{replace, take};
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::{Engine, Executor};
use crate::command::{self, Action, Args};
use crate::script::Scripts;
use crate::stats::{CommandStats, Latencies};

/// Clients choose how many scripts and databases there are, so only this many get series of their own.
const MOST_SCRIPTS: usize = 100;
const MOST_DATABASES: usize = 256;
/// The busiest scripts are looked for among this many.
const SCRIPTS_EXAMINED: usize = 10_000;

/// The metrics that are fields of INFO: the name, the field and the help. A counter's name ends in `_total`.
#[rustfmt::skip]
const FROM_INFO: &[(&str, &str, &str)] = &[
    ("uptime_seconds", "uptime_in_seconds", "Time since the server started."),
    ("cpu_user_seconds_total", "used_cpu_user", "Processor time in the server."),
    ("cpu_system_seconds_total", "used_cpu_sys", "Processor time in the kernel."),
    ("commands_processed_total", "total_commands_processed", "Commands run, those of scripts included."),
    ("net_input_bytes_total", "total_net_input_bytes", "Bytes read from clients."),
    ("net_output_bytes_total", "total_net_output_bytes", "Bytes written to clients."),

    ("connected_clients", "connected_clients", "Open connections."),
    ("max_clients", "maxclients", "The setting maxclients."),
    ("blocked_clients", "blocked_clients", "Clients in a blocking command."),
    ("pubsub_clients", "pubsub_clients", "Clients with subscriptions."),
    ("watching_clients", "watching_clients", "Clients that watch keys."),
    ("connections_received_total", "total_connections_received", "Connections accepted."),
    ("rejected_connections_total", "rejected_connections", "Connections turned away."),
    ("auth_failures_total", "acl_access_denied_auth", "Failed attempts to authenticate."),

    ("memory_used_bytes", "used_memory", "Memory allocated."),
    ("memory_resident_bytes", "used_memory_rss", "Memory resident."),
    ("memory_peak_bytes", "used_memory_peak", "The most memory that has been allocated."),
    ("memory_lua_bytes", "used_memory_vm_total", "Memory in the Lua heaps."),
    ("memory_max_bytes", "maxmemory", "The setting maxmemory, or 0 for no limit."),

    ("keyspace_hits_total", "keyspace_hits", "Reads that found their key."),
    ("keyspace_misses_total", "keyspace_misses", "Reads that did not find their key."),
    ("expired_keys_total", "expired_keys", "Keys removed at their deadline."),
    ("evicted_keys_total", "evicted_keys", "Keys removed to stay under maxmemory."),

    ("loading", "loading", "Whether the data is being loaded."),
    ("rdb_changes_since_last_save", "rdb_changes_since_last_save", "Changes that the RDB file lacks."),
    ("rdb_last_save_timestamp_seconds", "rdb_last_save_time", "When the RDB file last matched the data."),
    ("rdb_save_in_progress", "rdb_bgsave_in_progress", "Whether the RDB file is being written."),
    ("rdb_last_save_ok", "rdb_last_bgsave_status", "Whether the latest save succeeded."),
    ("rdb_saves_total", "rdb_saves", "Saves that succeeded."),
    ("aof_enabled", "aof_enabled", "The setting appendonly."),
    ("aof_size_bytes", "aof_current_size", "The size of the append-only file."),
    ("aof_last_write_ok", "aof_last_write_status", "Whether the append-only file can be written."),
    ("aof_rewrite_in_progress", "aof_rewrite_in_progress", "Whether the append-only file is being rewritten."),
    ("aof_last_rewrite_ok", "aof_last_bgrewrite_status", "Whether the latest rewrite succeeded."),
    ("aof_rewrites_total", "aof_rewrites", "Rewrites that succeeded."),

    ("cached_scripts", "number_of_cached_scripts", "Scripts in the cache."),
    ("functions", "number_of_functions", "Functions loaded."),
    ("scripts_rolled_back_total", "scripts_rolled_back", "Runs of scripts and functions that were undone."),
    ("journals_dropped_total", "journals_dropped", "Units that passed journal-max-memory and lost their undo."),
];

type Labels = Vec<(&'static str, String)>;

/// The figures of one command or script.
struct Work {
    labels: Labels,
    times: Latencies,
    nanoseconds: u64,
    /// In the order of [`COMMAND_COUNTS`] or [`SCRIPT_COUNTS`].
    counts: Vec<u64>,
}

const COMMAND_COUNTS: &[(&str, &str)] = &[
    ("command_calls_total", "Calls that ran."),
    ("command_failed_calls_total", "Calls that ran and answered with an error."),
    ("command_rejected_calls_total", "Calls that were refused before they ran."),
];
const SCRIPT_COUNTS: &[(&str, &str)] = &[
    ("script_calls_total", "Runs, those that ended in a retry included."),
    ("script_errors_total", "Runs that ended in an error."),
    ("script_rollbacks_total", "Runs that were undone."),
    ("script_retries_total", "Runs that ended in redis.retry."),
    ("script_commands_total", "Commands that the script called."),
];

#[derive(Default)]
struct Figures {
    info: String,
    is_busy: bool,
    transactions: Vec<(&'static str, u64)>,
    errors: Vec<(String, u64)>,
    /// The number, the keys and the keys with a deadline.
    databases: Vec<(usize, usize, usize)>,
    commands: Vec<Work>,
    scripts: Arc<[Work]>,
}

#[derive(Clone, Default)]
pub struct Reading(Arc<Figures>);

impl Engine {
    /// A running script has the scripts' figures to itself, so they then stay as in the previous reading.
    pub fn read_metrics(&mut self, previous: &Reading) -> Reading {
        let earlier_scripts = previous.0.scripts.clone();
        self.visit(|executor| {
            let (info, Executor { cx, scripts, .. }) = (executor.info(), &*executor);
            let databases =
                cx.db.databases().iter().enumerate().filter(|(index, db)| *index == 0 || db.len() > 0);
            let commands = command::all().iter().zip(&cx.stats.commands);
            let command = |(command, stats): (&command::Command, &CommandStats)| Work {
                labels: vec![("command", command.name.into())],
                times: stats.times.clone(),
                nanoseconds: stats.nanoseconds,
                counts: vec![stats.calls, stats.failed, stats.rejected],
            };
            Reading(Arc::new(Figures {
                info,
                is_busy: cx.scripting.overrun.is_some(),
                transactions: vec![
                    ("committed", cx.stats.transactions_committed),
                    ("watch_aborted", cx.stats.transactions_watch_aborted),
                    ("rolled_back", cx.stats.transactions_rolled_back),
                ],
                errors: cx.stats.errors.clone().into_iter().collect(),
                databases: databases
                    .map(|(index, db)| (index, db.len(), db.volatile()))
                    .take(MOST_DATABASES)
                    .collect(),
                commands: commands
                    .filter(|(_, stats)| stats.calls + stats.rejected > 0)
                    .map(command)
                    .collect(),
                scripts: scripts.as_deref().map_or(earlier_scripts, busiest),
            }))
        })
    }
}

impl Executor<'_> {
    /// The text of INFO, got without counting as a call of it.
    fn info(&mut self) -> String {
        let args = Args(&[b"info", b"server", b"clients", b"memory", b"persistence", b"stats", b"cpu"]);
        let Ok(Action::Run(info)) = command::lookup(&args).map(|command| &command.action) else {
            unreachable!("INFO is an ordinary command")
        };
        let interrupted = take(&mut self.cx.reply);
        self.cx.clock.read();
        // INFO has no way to fail.
        let _ = info(&mut self.cx, args);
        String::from_utf8_lossy(&replace(&mut self.cx.reply, interrupted).bytes).into_owned()
    }
}

fn busiest(scripts: &Scripts) -> Arc<[Work]> {
    let mut all: Vec<_> = scripts.figures().take(SCRIPTS_EXAMINED).collect();
    all.sort_by_cached_key(|(_, _, stats)| std::cmp::Reverse(stats.borrow().nanoseconds));
    let work = all.into_iter().take(MOST_SCRIPTS).map(|(name, kind, stats)| {
        let stats = stats.borrow();
        Work {
            labels: vec![("kind", kind.into()), ("name", label_of(name))],
            times: stats.times.clone(),
            nanoseconds: stats.nanoseconds,
            counts: vec![stats.times.len(), stats.errors, stats.rollbacks, stats.retries, stats.commands],
        }
    });
    work.collect()
}

/// A function's name can be of any length. A long one is cut, and told from its like by a hash.
fn label_of(name: &[u8]) -> String {
    match name.split_at_checked(100) {
        Some((start, [_, ..])) => {
            format!("{}~{:016x}", start.escape_ascii(), xxhash_rust::xxh3::xxh3_64(name))
        }
        _ => name.escape_ascii().to_string(),
    }
}

impl Reading {
    pub fn into_text(self) -> String {
        let (mut registry, mut output) = (Registry::with_prefix("indivis"), String::new());
        registry.register_collector(Box::new(self));
        text::encode_registry(&mut output, &registry).expect("writing to a string cannot fail");
        output
    }
}

impl fmt::Debug for Reading {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Reading")
    }
}

impl Collector for Reading {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (figures, mut out) = (&*self.0, Output(encoder));
        let one = |name, value: &dyn fmt::Display| vec![(name, value.to_string())];
        let version = one("version", &env!("CARGO_PKG_VERSION"));
        out.family("build_info", "Always 1, with the version as a label.", [(version, 1)])?;
        let fields: HashMap<_, _> = figures.info.lines().filter_map(|line| line.split_once(':')).collect();
        for (name, field, help) in FROM_INFO {
            if let Some(&value) = fields.get(field) {
                out.single(name, help, value.parse().unwrap_or(f64::from(value == "ok")))?;
            }
        }
        out.single(
            "script_busy",
            "Whether a script has run past busy-reply-threshold.",
            figures.is_busy.into(),
        )?;
        let outcomes = figures.transactions.iter().map(|(outcome, count)| (one("outcome", outcome), *count));
        out.family("transactions_total", "Transactions, by how they ended.", outcomes)?;
        let errors = figures.errors.iter().map(|(code, count)| (one("code", code), *count));
        out.family("errors_total", "Error replies, by their first word.", errors)?;
        let databases = figures.databases.iter();
        out.family("db_keys", "Keys.", databases.clone().map(|(db, keys, _)| (one("db", db), *keys as u64)))?;
        let expiring = databases.map(|(db, _, keys)| (one("db", db), *keys as u64));
        out.family("db_keys_expiring", "Keys that have a deadline.", expiring)?;
        out.work("command_duration_seconds", COMMAND_COUNTS, &figures.commands)?;
        out.work("script_duration_seconds", SCRIPT_COUNTS, &figures.scripts)
    }
}

/// The encoder writes OpenMetrics, where a counter's samples are named apart from its family. Writing every
/// sample as a gauge's gives Prometheus's own format, which every scraper reads.
struct Output<'a>(DescriptorEncoder<'a>);

fn type_of(name: &str) -> MetricType {
    if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge }
}

impl Output<'_> {
    fn single(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, type_of(name))?;
        if value.fract() == 0.0 { metric.encode_gauge(&(value as i64)) } else { metric.encode_gauge(&value) }
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, type_of(name))?;
        series
            .into_iter()
            .try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&(value as i64)))
    }

    fn work(&mut self, histogram: &str, counts: &[(&str, &str)], all: &[Work]) -> fmt::Result {
        for (index, (name, help)) in counts.iter().enumerate() {
            self.family(name, help, all.iter().map(|work| (work.labels.clone(), work.counts[index])))?;
        }
        let mut family =
            self.0.encode_descriptor(histogram, "The time of a call.", None, MetricType::Histogram)?;
        for Work { labels, times, nanoseconds, .. } in all.iter().filter(|work| work.times.len() > 0) {
            let (sum, buckets) = (*nanoseconds as f64 / 1e9, buckets(times));
            family.encode_family(labels)?.encode_histogram::<NoLabelSet>(sum, times.len(), &buckets, None)?;
        }
        Ok(())
    }
}

/// How many durations fall between each two powers of four, from a microsecond to 17 seconds, and beyond.
fn buckets(times: &Latencies) -> Vec<(f64, u64)> {
    let steps = times.cumulative();
    let within = |limit: u64| steps.iter().rfind(|(bound, _)| *bound <= limit).map_or(0, |(_, count)| *count);
    let bounds = (0..=12).map(|power| 4u64.pow(power)).map(|limit| (limit as f64 / 1e6, within(limit)));
    let mut below = 0;
    bounds
        .chain([(f64::INFINITY, times.len())])
        .map(|(bound, count)| (bound, count - replace(&mut below, count)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_duration_falls_in_the_first_bucket_that_holds_it() {
        let mut times = Latencies::default();
        for nanoseconds in [500, 3_000, 3_500, 900_000, 60_000_000_000] {
            times.record(nanoseconds);
        }
        let mut buckets = buckets(&times);
        buckets.retain(|(_, count)| *count > 0);
        assert_eq!(buckets, [(0.000001, 1), (0.000004, 2), (0.001024, 1), (f64::INFINITY, 1)]);
    }
}
