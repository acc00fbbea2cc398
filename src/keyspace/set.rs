//! Changes to a set.
