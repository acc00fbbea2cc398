//! ACL, and the checks that every command passes.

use super::info::Report;
use super::prelude::*;

pub fn commands() -> Vec<Command> {
    Vec::new()
}

/// The counts of refusals in INFO stats.
pub fn info(_: &Context, _: &mut Report) {}

impl Context {
    /// Sets up users and renamed commands from the settings. An error stops start-up.
    pub fn start_access_control(&mut self) -> Result<(), String> {
        Ok(())
    }

    /// Follows a change of the settings.
    pub(super) fn apply_access_config(&mut self) {}

    /// Gives a new connection its first user.
    pub fn greet(&mut self, _client: crate::client::Handle) {}

    /// Whether the caller may only log in.
    #[inline]
    pub fn needs_login(&self) -> bool {
        false
    }

    /// Refuses, and logs, a script's command that its caller may not run.
    #[inline]
    pub fn authorize_for_script(&mut self, _command: &Command, _args: Args) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the caller may run this. Nothing is logged.
    pub fn is_permitted(&self, _command: &Command, _args: Args) -> bool {
        true
    }
}
