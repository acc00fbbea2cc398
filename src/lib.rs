//! Indivis, a Redis-compatible in-memory server for atomic work.
//!
//! The product is the `indivis` program, and [`run`] is its `main`. docs/architecture.md is the map.

mod acl;
mod cli;
mod client;
mod clock;
mod cluster;
mod collections;
mod command;
mod config;
mod engine;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod glob;
mod keyspace;
mod logging;
mod memory;
mod net;
mod number;
mod persist;
mod replication;
mod resp;
mod script;
mod service;
mod stats;
mod value;

pub use cli::run;

/// The version that clients are told, which decides the features that they use.
const REDIS_VERSION: &str = "7.4.0";
