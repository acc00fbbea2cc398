//! The RDB format, of snapshot files and of DUMP payloads.
