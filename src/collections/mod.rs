//! Containers with no Redis semantics.

pub mod btree;
pub mod deque;
pub mod packed;
pub mod table;
pub mod varint;
