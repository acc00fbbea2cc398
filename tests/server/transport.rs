//! TLS, Unix sockets and addresses.
