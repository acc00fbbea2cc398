//! Limits on connections.
