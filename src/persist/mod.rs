//! Data on disk, in Redis's formats. The engine decides when to save and load; this module knows how.

pub mod aof;
pub mod files;
pub mod rdb;
pub mod saver;
mod state;

pub use state::{History, Hold, Job, Loading, Persistence, Purpose, Release};
