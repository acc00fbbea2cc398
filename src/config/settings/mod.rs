//! The table of settings, in groups. redis.conf.example documents each.

use std::path::PathBuf;
use std::sync::LazyLock;

use super::events::{Class, Events};
use super::syntax::*;
use super::{Access, Setting};

const I32: i64 = i32::MAX as i64;

const fn is_list<T, S: Syntax<T>>(_: &S) -> bool {
    S::IS_LIST
}

/// Declares a group: its struct, the way to it from [`Config`], any fields that are not settings, and a row
/// for each setting.
macro_rules! settings {
    (
        pub struct $group:ident at $path:tt { $($(#[$doc:meta])* $visibility:vis $extra:ident: $extra_type:ty,)* }
        $($access:ident $field:ident: $type:ty = $($name:literal)|+, $syntax:expr, $default:literal;)*
    ) => {
        #[derive(Clone)]
        pub struct $group {
            $(pub $field: $type,)*
            $($(#[$doc])* $visibility $extra: $extra_type,)*
        }

        pub(super) static ROWS: &[Setting] = &[$(Setting {
            names: &[$($name),+],
            default: $default,
            access: Access::$access,
            is_list: is_list::<$type, _>(&$syntax),
            set: |config, text| $syntax.update(&mut settings!(@in config $path).$field, text),
            get: |config| $syntax.print(&settings!(@in config $path).$field),
        }),*];

        impl Default for $group {
            fn default() -> Self {
                // Only `dir` can fail, if the working folder is gone, and start-up then says so.
                Self { $($field: $syntax.parse($default).unwrap_or_default(),)* $($extra: Default::default(),)* }
            }
        }
    };
    (@in $config:ident [$($step:ident)?]) => { $config$(.$step)? };
}

pub mod access;
pub mod cluster;
pub mod eviction;
mod inert;
mod lacking;
pub mod network;
pub mod process;
mod replication;

pub static SETTINGS: LazyLock<Vec<&Setting>> = LazyLock::new(|| {
    let own = [network::ROWS, access::ROWS, eviction::ROWS, process::ROWS, ROWS];
    own.into_iter().chain([replication::ROWS, cluster::ROWS, inert::ROWS, lacking::ROWS]).flatten().collect()
});

settings! {
    pub struct Config at [] {
        pub network: network::Network,
        pub access: access::Rights,
        pub eviction: eviction::Eviction,
        pub process: process::Process,
        pub replication: Box<replication::Replication>,
        pub cluster: Box<cluster::Cluster>,
        pub inert: Box<inert::Inert>,
        pub lacking: Box<lacking::Lacking>,
        /// The configuration file, if one was given.
        pub file: Option<PathBuf>,
        /// What the file's paths are relative to until it sets `dir`.
        pub(super) started_in: PathBuf,
        /// The settings without effect that the file or a flag has named.
        pub ignored: std::collections::BTreeSet<&'static str>,
        /// Whether the file or a flag has given save points, which further ones then add to.
        pub(super) has_own_save_points: bool,
    }
    Any proto_max_bulk_len: usize = "proto-max-bulk-len", Memory(1 << 20), "512mb";
    Any hll_sparse_max_bytes: usize = "hll-sparse-max-bytes", Memory(0), "3000";
    Any client_query_buffer_limit: usize = "client-query-buffer-limit", Memory(1 << 20), "1gb";

    Any min_replicas_to_write: usize = "min-replicas-to-write" | "min-slaves-to-write", Int(0, I32), "0";

    Any notify_keyspace_events: Class = "notify-keyspace-events", Events, "";
    Any tracking_table_max_keys: usize = "tracking-table-max-keys", Int(0, i64::MAX), "1000000";
    Any slowlog_log_slower_than: i64 = "slowlog-log-slower-than" | "commandlog-execution-slower-than",
        Int(-1, i64::MAX), "10000";
    Any slowlog_max_len: usize = "slowlog-max-len" | "commandlog-slow-execution-max-len", Int(0, i64::MAX), "128";
    Any slowlog_entry_max_argc: usize = "slowlog-entry-max-argc", Int(2, I32), "32";
    Any slowlog_entry_max_string_len: usize = "slowlog-entry-max-string-len", Int(1, i64::MAX), "128";
    Any latency_monitor_threshold: u64 = "latency-monitor-threshold", Int(0, i64::MAX), "0";
    Any latency_tracking: bool = "latency-tracking", YesNo, "yes";
    Any latency_percentiles: Vec<f64> = "latency-tracking-info-percentiles", Percentiles, "50 99 99.9";
    Unchanged metrics_port: u16 = "metrics-port", Int(0, 65535), "0";

    Any loglevel: LogLevel = "loglevel", LOG_LEVEL, "notice";
    Startup databases: usize = "databases", Int(1, 1 << 16), "16";
    Any hz: u64 = "hz", Int(0, I32), "10";
    Startup enable_protected_configs: Exposure = "enable-protected-configs", EXPOSURE, "no";
    Startup enable_debug_command: Exposure = "enable-debug-command", EXPOSURE, "no";

    Protected dir: PathBuf = "dir", Folder, ".";
    Protected dbfilename: String = "dbfilename", FileName, "dump.rdb";
    Any save: Vec<SavePoint> = "save", SavePoints, "3600 1 300 100 60 10000";
    Any stop_writes_on_bgsave_error: bool = "stop-writes-on-bgsave-error", YesNo, "yes";
    Any rdbcompression: bool = "rdbcompression", YesNo, "yes";
    Startup rdbchecksum: bool = "rdbchecksum", YesNo, "yes";
    Any appendonly: bool = "appendonly", YesNo, "no";
    Any appendfsync: Fsync = "appendfsync", FSYNC, "everysec";
    Startup appenddirname: String = "appenddirname", FileName, "appendonlydir";
    Startup appendfilename: String = "appendfilename", FileName, "appendonly.aof";
    Any auto_aof_rewrite_percentage: u64 = "auto-aof-rewrite-percentage", Int(0, I32), "100";
    Any auto_aof_rewrite_min_size: usize = "auto-aof-rewrite-min-size", Memory(0), "64mb";
    Any aof_load_truncated: bool = "aof-load-truncated", YesNo, "yes";
    Any script_cache_persist: bool = "script-cache-persist", YesNo, "yes";

    Any busy_reply_threshold: u64 = "busy-reply-threshold" | "lua-time-limit", Int(0, i64::MAX), "5000";
    Any script_max_memory: usize = "script-max-memory", Memory(0), "1gb";
    Any script_timeout: u64 = "script-timeout", Int(0, i64::MAX), "0";
    Any script_debug_timeout: u64 = "script-debug-timeout", Int(1, I32), "60";
    Any rollback_on_error: RollbackScope = "rollback-on-error", ROLLBACK_SCOPE, "no";
    Any journal_max_memory: usize = "journal-max-memory", Memory(0), "256mb";

    Any stream_node_max_entries: usize = "stream-node-max-entries", Int(0, i64::MAX), "100";
    Any stream_node_max_bytes: usize = "stream-node-max-bytes", Memory(0), "4096";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_valid_and_every_value_reads_back() {
        let mut config = Config::default();
        for setting in &*SETTINGS {
            assert_eq!((setting.set)(&mut config, setting.default), Ok(()), "{}", setting.names[0]);
            let printed = (setting.get)(&config);
            assert_eq!((setting.set)(&mut config, &printed), Ok(()), "{}", setting.names[0]);
            assert_eq!((setting.get)(&config), printed);
        }
    }

    #[test]
    fn no_two_settings_share_a_name() {
        let mut seen = std::collections::HashSet::new();
        for name in SETTINGS.iter().flat_map(|setting| setting.names) {
            assert!(seen.insert(name), "{name}");
        }
    }
}
