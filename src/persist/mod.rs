//! Data on disk, in Redis's formats.

pub mod rdb;
