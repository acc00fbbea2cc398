//! Tests of the built program, over TCP on loopback.

mod access;
mod atomicity;
mod busy;
mod certificates;
mod cluster;
mod cluster_bus;
mod cluster_clients;
mod configuration;
mod debugger;
mod durability;
mod eviction;
mod examples;
mod limits;
mod metadata;
mod metrics;
mod migration;
mod moving_keys;
mod payloads;
mod protocol;
mod redis_tools;
mod replication;
mod sentinel;
mod startup;
mod support;
mod transport;
