//! Tests of the built program, over TCP on loopback.

mod atomicity;
mod busy;
mod examples;
mod payloads;
mod protocol;
mod redis_tools;
mod startup;
mod support;
