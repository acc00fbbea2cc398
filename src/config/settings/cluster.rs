//! The settings of cluster mode. There is none yet, so the inert ones have nothing to act on.

use super::*;

settings! {
    pub struct Cluster at [cluster] {}
    Startup enabled: bool = "cluster-enabled", Only(YesNo, &["no"], "cluster mode"), "no";
    Inert config_file: String = "cluster-config-file", Text, "nodes.conf";
    Inert config_save_behavior: &'static str = "cluster-config-save-behavior",
        Word(&["sync", "best-effort"]), "sync";
    Inert databases: u64 = "cluster-databases", Int(1, I32), "1";
    Inert port: u16 = "cluster-port", Int(0, 65535), "0";
    Inert node_timeout: u64 = "cluster-node-timeout", Int(0, i64::MAX), "15000";
    Inert link_sendbuf_limit: usize = "cluster-link-sendbuf-limit", Memory(0), "0";
    Inert blacklist_ttl: u64 = "cluster-blacklist-ttl", Int(0, i64::MAX), "60";
    Inert compatibility_sample_ratio: u64 = "cluster-compatibility-sample-ratio", Int(0, 100), "0";
    Hidden ping_interval: u64 = "cluster-ping-interval", Int(0, i64::MAX), "0";

    Inert require_full_coverage: bool = "cluster-require-full-coverage", YesNo, "yes";
    Inert allow_reads_when_down: bool = "cluster-allow-reads-when-down", YesNo, "no";
    Inert allow_pubsubshard_when_down: bool = "cluster-allow-pubsubshard-when-down", YesNo, "yes";
    Inert allow_replica_migration: bool = "cluster-allow-replica-migration", YesNo, "yes";
    Inert migration_barrier: u64 = "cluster-migration-barrier", Int(0, I32), "1";
    Inert manual_failover_timeout: u64 = "cluster-manual-failover-timeout", Int(1, I32), "5000";
    Inert replica_no_failover: bool = "cluster-replica-no-failover" | "cluster-slave-no-failover", YesNo, "no";
    Inert replica_validity_factor: u64 = "cluster-replica-validity-factor" | "cluster-slave-validity-factor",
        Int(0, I32), "10";

    Inert preferred_endpoint_type: &'static str = "cluster-preferred-endpoint-type",
        Word(&["ip", "hostname", "unknown-endpoint"]), "ip";
    Inert announce_ip: String = "cluster-announce-ip", Text, "";
    Inert announce_hostname: String = "cluster-announce-hostname", Text, "";
    Inert announce_human_nodename: String = "cluster-announce-human-nodename", Text, "";
    Inert announce_port: u16 = "cluster-announce-port", Int(0, 65535), "0";
    Inert announce_tls_port: u16 = "cluster-announce-tls-port", Int(0, 65535), "0";
    Inert announce_bus_port: u16 = "cluster-announce-bus-port", Int(0, 65535), "0";
    Inert announce_client_ipv4: String = "cluster-announce-client-ipv4", Text, "";
    Inert announce_client_ipv6: String = "cluster-announce-client-ipv6", Text, "";
    Inert announce_client_port: u16 = "cluster-announce-client-port", Int(0, 65535), "0";
    Inert announce_client_tls_port: u16 = "cluster-announce-client-tls-port", Int(0, 65535), "0";

    Inert slot_stats_enabled: Vec<&'static str> = "cluster-slot-stats-enabled",
        Several(&["no", "yes", "cpu", "net", "mem"]), "no";
    Inert slot_migration_handoff_max_lag_bytes: usize = "cluster-slot-migration-handoff-max-lag-bytes",
        Memory(0), "1mb";
    Inert slot_migration_write_pause_timeout: u64 = "cluster-slot-migration-write-pause-timeout",
        Int(0, i64::MAX), "10000";
    Inert slot_migration_log_max_len: u64 = "cluster-slot-migration-log-max-len", Int(0, i64::MAX), "1000";
    Inert slot_migration_max_failover_repl_bytes: usize = "slot-migration-max-failover-repl-bytes", Memory(0), "0";
}
