//! Serialising values.

use super::prelude::*;

pub fn commands() -> Vec<Command> {
    vec![]
}
