//! Indivis, a Redis-compatible in-memory server for atomic work.

mod glob;
mod memory;
mod number;
mod resp;
