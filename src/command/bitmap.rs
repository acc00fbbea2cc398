//! Bitmap commands.

use super::prelude::*;

pub fn commands() -> Vec<Command> {
    vec![]
}
