//! Lua scripts and functions.

mod lib;
mod lua;
#[cfg(test)]
mod testing;
