//! Users, their passwords and their rights.

/// Every user, and the log of refusals.
#[derive(Default)]
pub struct Acl {}

/// Whom a connection acts as.
#[derive(Default)]
pub struct Login {}
