//! Deadlines on hash fields.

use super::prelude::*;

pub fn commands() -> Vec<Command> {
    vec![]
}
