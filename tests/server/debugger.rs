//! The Lua debugger.
