//! The commands of replication: those that replicas send, those that change roles, and waiting for replicas.

mod failover;
mod report;
mod roles;
mod sync;
mod wait;

pub use report::{info, stats};

use super::prelude::*;

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    let admin = ADMIN | NOSCRIPT | FINAL;
    vec![
        Command::new("replicaof <host #port|NO ONE>", 3, roles::replicaof).flags(admin | STALE | NO_ASYNC_LOADING)
            .since("5.0.0").about("Makes the server a replica of another, or a primary."),
        Command::new("slaveof <host #port|NO ONE>", 3, roles::replicaof).flags(admin | STALE | NO_ASYNC_LOADING)
            .since("1.0.0").about("The old name of REPLICAOF."),
        Command::new("failover [TO host #port [FORCE]] [ABORT] [TIMEOUT #milliseconds]", -1, failover::failover).flags(admin | STALE)
            .since("6.2.0").about("Exchanges roles with a replica, and loses no write."),
        Command::new("role", 1, report::role).flags(NOSCRIPT | LOADING | STALE | FAST).categories("admin dangerous")
            .since("2.8.12").about("Tells the server's role, and whom it replicates with."),
        Command::new("replconf", -1, sync::replconf).flags(admin | LOADING | STALE | ALLOW_BUSY)
            .since("3.0.0").about("Describes a replica to its primary, and acknowledges offsets."),
        Command::new("psync replicationid #offset", -3, sync::psync).flags(admin | NO_ASYNC_LOADING | NO_MULTI)
            .since("2.8.0").about("Makes the connection a replica's, from an offset or from a snapshot."),
        Command::new("sync", 1, sync::psync).flags(admin | NO_ASYNC_LOADING | NO_MULTI)
            .since("1.0.0").about("Makes the connection a replica's, from a snapshot."),
    ]
}

#[rustfmt::skip]
pub fn waiting_commands() -> Vec<Command> {
    const TIPS: &str = "request_policy:all_shards response_policy:agg_min";
    vec![
        Command::new("wait #numreplicas #timeout", 3, wait::wait).flags(BLOCKING).tips(TIPS)
            .since("3.0.0").about("Waits until replicas have this connection's writes."),
        Command::new("waitaof #numlocal #numreplicas #timeout", 4, wait::waitaof).flags(BLOCKING).tips(TIPS)
            .since("7.2.0").about("Waits until this connection's writes are on disk, here and on replicas."),
    ]
}
