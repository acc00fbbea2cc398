//! Changes to a zset.
