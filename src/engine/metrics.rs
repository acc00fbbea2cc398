//! The server's figures as Prometheus text.
