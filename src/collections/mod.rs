//! Containers with no Redis semantics.

pub mod packed;
pub mod table;
pub mod varint;
