//! Lua scripts and functions.

mod api;
mod builtins;
mod cache;
mod failure;
mod flags;
mod functions;
mod lib;
mod loader;
mod lua;
mod random;
mod sandbox;
#[cfg(test)]
mod testing;
mod to_lua;
mod to_resp;
