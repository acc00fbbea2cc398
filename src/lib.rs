//! Indivis, a Redis-compatible in-memory server for atomic work.

mod collections;
mod glob;
mod keyspace;
mod memory;
mod number;
mod resp;
mod value;
