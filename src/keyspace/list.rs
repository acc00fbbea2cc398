//! Changes to a list.
