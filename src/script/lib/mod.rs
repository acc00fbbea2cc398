//! The libraries that scripts find besides Lua's own, and replacements for those of Lua's string functions
//! that a script could use to hang or crash the server.

use super::lua::Frame;

/// What the libraries keep per Lua state. Natives reach it through [`Frame::library`].
#[derive(Default)]
pub struct State {}

impl State {
    /// Called before every run, so that no script sees a setting that an earlier one changed.
    #[inline]
    pub fn reset(&self) {}
}

/// Adds the libraries to the table at `GLOBALS`, and replaces functions in its `string` table. The sandbox
/// then makes every table reachable from there read-only.
pub fn install(_frame: &mut Frame) {}
