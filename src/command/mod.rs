//! The command table, and a file for each family of commands.
//!
//! A handler parses, then changes, then replies. It is the same function whether a client, a transaction
//! or a script calls it, and knows nothing of WATCH, the journal or Lua.

mod args;
mod blocking;
mod context;
mod error;
mod keys;
mod listeners;
mod row;
mod sample;
mod scan;
pub mod syntax;
mod table;

mod acl;
mod bitmap;
mod client;
mod cluster;
mod config;
mod connection;
mod database;
mod debug;
mod dump;
mod expire;
mod geo;
mod hash;
mod hash_expiry;
mod hyperloglog;
mod info;
mod introspection;
mod key;
mod list;
mod memory;
mod migrate;
mod object;
mod observe;
mod persistence;
mod pubsub;
mod replication;
pub mod scripting;
mod server;
mod set;
mod sort;
mod stream;
mod string;
mod transaction;
mod zset;

pub use args::Args;
pub use cluster::is_redirect;
pub use context::Context;
pub use error::{Error, JOURNAL_FULL, OUT_OF_MEMORY, Outcome, PRIMARY_DOWN};
pub use migrate::Line;
pub use row::{Action, Command, Flags, Group};
pub use scripting::ScriptRequest;
pub use server::Control;
pub use table::{Refusal, all, by_id, lookup};

fn families() -> Vec<(Group, Vec<Command>)> {
    vec![
        (Group::String, string::commands()),
        (Group::Hash, hash::commands()),
        (Group::List, list::commands()),
        (Group::Set, set::commands()),
        (Group::SortedSet, zset::commands()),
        (Group::Generic, dump::commands()),
        (Group::Generic, migrate::commands()),
        (Group::Stream, stream::commands()),
        (Group::Bitmap, bitmap::commands()),
        (Group::HyperLogLog, hyperloglog::commands()),
        (Group::Geo, geo::commands()),
        (Group::Generic, sort::commands()),
        (Group::Generic, object::commands()),
        (Group::Server, memory::commands()),
        (Group::Hash, hash_expiry::commands()),
        (Group::Generic, key::commands()),
        (Group::Generic, expire::commands()),
        (Group::Transactions, transaction::commands()),
        (Group::Scripting, scripting::commands()),
        (Group::Connection, connection::commands()),
        (Group::Connection, client::commands()),
        (Group::Server, database::commands()),
        (Group::Server, server::commands()),
        (Group::Server, config::commands()),
        (Group::Server, acl::commands()),
        (Group::Server, observe::commands()),
        (Group::Server, debug::commands()),
        (Group::PubSub, pubsub::commands()),
        (Group::Server, persistence::commands()),
        (Group::Server, replication::commands()),
        (Group::Connection, replication::waiting_commands()),
        (Group::Cluster, cluster::commands()),
        (Group::Server, info::commands()),
        (Group::Server, introspection::commands()),
    ]
}

/// What every family's file needs.
mod prelude {
    pub use super::keys::{Keys, usage::*};
    pub use super::row::flags::*;
    pub use super::{Args, Command, Context, Error, Outcome};
    pub use crate::resp::Replied;
}
