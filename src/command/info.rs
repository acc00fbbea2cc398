//! INFO: the server's state and counters as `name:value` lines, under Redis's names.

use std::fmt::{Display, Write};

use super::prelude::*;
use super::table;
use crate::client::{Client, Role, Space};
use crate::memory;

pub fn commands() -> Vec<Command> {
    vec![
        Command::new("info [section]...", -1, info)
            .flags(LOADING | STALE)
            .categories("dangerous")
            .tips("nondeterministic_output request_policy:all_shards response_policy:special")
            .since("1.0.0")
            .about("Reports the server's state and counters."),
    ]
}

/// The text of the reply.
#[derive(Default)]
pub struct Report(String);

impl Report {
    pub fn field(&mut self, name: impl Display, value: impl Display) {
        // Writing to a string cannot fail.
        let _ = write!(self.0, "{name}:{value}\r\n");
    }

    /// A number of bytes, and the same for a person to read.
    pub fn bytes(&mut self, name: &str, bytes: usize) {
        self.field(name, bytes);
        let unit = (bytes.max(1).ilog2() / 10).min(5);
        let (scaled, letter) =
            (bytes as f64 / (1u64 << (10 * unit)) as f64, char::from(b"BKMGTP"[unit as usize]));
        self.field(
            format_args!("{name}_human"),
            format_args!("{scaled:.*}{letter}", if unit == 0 { 0 } else { 2 }),
        );
    }
}

type Section = (&'static str, fn(&Context, &mut Report));

const SECTIONS: &[Section] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", super::memory::info),
    ("Persistence", super::persistence::info),
    ("Stats", stats),
    ("Replication", super::replication::info),
    ("CPU", cpu),
    ("Modules", |_, _| ()),
    ("Commandstats", commandstats),
    ("Errorstats", errorstats),
    ("Latencystats", latencystats),
    ("Cluster", |cx, report| report.field("cluster_enabled", u8::from(cx.config.cluster.enabled))),
    ("Keyspace", keyspace),
];
const ONLY_ON_REQUEST: &[&str] = &["Commandstats", "Latencystats"];

fn info(cx: &mut Context, args: Args) -> Outcome {
    cx.stats.peak_memory = cx.stats.peak_memory.max(memory::used());
    let is_asked = |name: &str| args.rest(1).iter().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let (all, default) = (is_asked("all") || is_asked("everything"), args.len() == 1 || is_asked("default"));
    let mut report = Report::default();
    for (name, fill) in SECTIONS {
        if all || is_asked(name) || default && !ONLY_ON_REQUEST.contains(name) {
            let gap = if report.0.is_empty() { "" } else { "\r\n" };
            report.0 += &format!("{gap}# {name}\r\n");
            fill(cx, &mut report);
        }
    }
    Ok(cx.reply.verbatim(b"txt", report.0))
}

fn server(cx: &Context, report: &mut Report) {
    let (uptime, network) = (cx.clock.last() / 1_000_000_000, &cx.config.network);
    let path = |path: Option<std::path::PathBuf>| {
        path.unwrap_or_default().display().to_string().replace(['\r', '\n'], " ")
    };
    report.field("redis_version", crate::REDIS_VERSION);
    report.field("indivis_version", env!("CARGO_PKG_VERSION"));
    report.field("redis_mode", cx.mode());
    report.field("os", format_args!("{} {}", std::env::consts::OS, std::env::consts::ARCH));
    report.field("arch_bits", usize::BITS);
    report.field("process_id", std::process::id());
    report.field("run_id", &cx.run_id);
    report.field("tcp_port", if network.port == 0 { network.tls_port } else { network.port });
    report.field("server_time_usec", cx.clock.unix_us());
    report.field("uptime_in_seconds", uptime);
    report.field("uptime_in_days", uptime / 86_400);
    report.field("hz", cx.config.hz.clamp(1, 500));
    report.field("configured_hz", cx.config.hz);
    report.field("executable", path(std::env::current_exe().ok()));
    report.field("config_file", path(cx.config.file.clone()));
    report.field("io_threads_active", u8::from(network.io_threads > 1));
}

fn clients(cx: &Context, report: &mut Report) {
    let count = |holds: fn(&Client) -> bool| cx.connections().filter(|(_, client)| holds(client)).count();
    let most =
        |size: fn(&Client) -> usize| cx.connections().map(|(_, client)| size(client)).max().unwrap_or(0);
    report.field("connected_clients", count(|client| client.role != Role::Replica));
    report.field("cluster_connections", cx.cluster().map_or(0, |cluster| cluster.links().count()));
    report.field("maxclients", cx.config.network.maxclients);
    report.field("client_recent_max_input_buffer", most(|client| client.unread));
    report.field("client_recent_max_output_buffer", most(|client| client.unsent));
    report.field("blocked_clients", count(Client::is_blocked));
    report.field("total_blocking_keys", cx.waiters.key_count());
    report.field("total_blocking_keys_on_nokey", cx.waiters.eager_key_count());
    report.field("tracking_clients", cx.tracking.clients.len());
    report.field("pubsub_clients", count(|client| client.subscriptions.is_some()));
    report.field("watching_clients", count(|client| client.watchlist.len() > 0));
    report.field("total_watched_keys", cx.watches.len());
}

fn stats(cx: &Context, report: &mut Report) {
    let (stats, keys, [commands, input, output]) = (&cx.stats, &cx.db.counters, cx.stats.rates());
    report.field("total_connections_received", stats.connections_received);
    report.field("total_commands_processed", stats.commands_processed);
    report.field("instantaneous_ops_per_sec", commands as u64);
    report.field("total_net_input_bytes", stats.input_bytes);
    report.field("total_net_output_bytes", stats.output_bytes);
    report.field("instantaneous_input_kbps", format_args!("{:.2}", input / 1024.0));
    report.field("instantaneous_output_kbps", format_args!("{:.2}", output / 1024.0));
    report.field("rejected_connections", stats.connections_rejected);
    report.field("expired_subkeys", keys.expired_fields);
    report.field("expired_keys", keys.expired);
    super::memory::eviction_info(cx, report);
    report.field("evicted_clients", stats.evicted_clients);
    report.field("evicted_scripts", cx.scripting.census.evicted_scripts);
    report.field("keyspace_hits", keys.hits);
    report.field("keyspace_misses", keys.misses);
    report.field("pubsub_channels", cx.pubsub.count(Space::Channels));
    report.field("pubsub_patterns", cx.pubsub.count(Space::Patterns));
    report.field("pubsubshard_channels", cx.pubsub.count(Space::Shards));
    for (what, count) in ["keys", "items", "prefixes"].into_iter().zip(cx.tracking.census()) {
        report.field(format_args!("tracking_total_{what}"), count);
    }
    report.field("total_forks", 0);
    report.field("migrate_cached_sockets", cx.couriers.idle_count());
    report.field("total_error_replies", stats.error_replies);
    report.field("client_query_buffer_limit_disconnections", stats.input_disconnections);
    report.field("client_output_buffer_limit_disconnections", stats.output_disconnections);
    report.field("transactions_committed", stats.transactions_committed);
    report.field("transactions_watch_aborted", stats.transactions_watch_aborted);
    report.field("transactions_rolled_back", stats.transactions_rolled_back);
    report.field("scripts_rolled_back", stats.scripts_rolled_back);
    report.field("journals_dropped", stats.journals_dropped);
    super::replication::stats(cx, report);
    super::acl::info(cx, report);
}

fn cpu(_: &Context, report: &mut Report) {
    let (user, system) = memory::processor_time();
    report.field("used_cpu_sys", format_args!("{system:.6}"));
    report.field("used_cpu_user", format_args!("{user:.6}"));
}

fn commandstats(cx: &Context, report: &mut Report) {
    for (command, stats) in table::all().iter().zip(&cx.stats.commands) {
        let (calls, micros, rejected, failed) =
            (stats.calls, stats.nanoseconds / 1000, stats.rejected, stats.failed);
        if calls + rejected > 0 {
            let mean = stats.nanoseconds as f64 / 1000.0 / calls.max(1) as f64;
            report.field(
                format_args!("cmdstat_{}", command.name),
                format_args!(
                    "calls={calls},usec={micros},usec_per_call={mean:.2},rejected_calls={rejected},failed_calls={failed}"
                ),
            );
        }
    }
}

fn latencystats(cx: &Context, report: &mut Report) {
    for (command, stats) in
        table::all().iter().zip(&cx.stats.commands).filter(|(_, stats)| stats.times.len() > 0)
    {
        let percentile =
            |&percent: &f64| format!("p{percent}={:.3}", stats.times.percentile(percent) as f64 / 1000.0);
        let percentiles: Vec<_> = cx.config.latency_percentiles.iter().map(percentile).collect();
        report.field(format_args!("latency_percentiles_usec_{}", command.name), percentiles.join(","));
    }
}

fn errorstats(cx: &Context, report: &mut Report) {
    for (code, count) in &cx.stats.errors {
        report.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

fn keyspace(cx: &Context, report: &mut Report) {
    for (index, db) in cx.db.databases().iter().enumerate().filter(|(_, db)| db.len() > 0) {
        let (keys, expires, ttl) = (db.len(), db.volatile(), db.average_ttl(cx.db.now()));
        report.field(
            format_args!("db{index}"),
            format_args!(
                "keys={keys},expires={expires},avg_ttl={ttl},subexpiry={}",
                db.hashes_with_deadlines()
            ),
        );
    }
}

#[cfg(test)]
mod tests {
    use crate::engine::testing::TestEngine;

    #[test]
    fn info_reports_the_sections_asked_for_in_crlf_lines() {
        let mut db = TestEngine::new();
        db.run("SET k v PX 500").is("OK");
        db.run("INCR k").is_error("ERR value is not an integer or out of range");
        db.run("INFO keyspace ERRORSTATS").is(
            "# Errorstats\r\nerrorstat_ERR:count=1\r\n\r\n# Keyspace\r\ndb0:keys=1,expires=1,avg_ttl=500,subexpiry=0\r\n",
        );
        assert!(db.run("INFO").text().starts_with("# Server\r\nredis_version:7.4.0\r\nindivis_version:"));
    }
}
