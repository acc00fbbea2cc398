//! Configuration files, logs and running as a service.
